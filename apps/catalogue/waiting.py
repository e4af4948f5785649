"""The changes that wait for security, and what becomes of them when their entries change meanwhile."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from apps.audit.changes import Journal
from apps.catalogue.documents import is_same
from apps.catalogue.models import Review
from apps.catalogue.plain.sentences import in_words, systems_after
from apps.catalogue.proposed import Change
from apps.catalogue.pruning import forget_unmade
from apps.core.codec import Document

MOST_SENTENCES = 10  # In one warning.
# The gateway's own comments on a review that it withdraws.
REPLACED = gettext_noop("Replaced by a newer request.")
SUPERSEDED = gettext_noop("Replaced by a newer manifest.")
DISCARDED = gettext_noop("Its draft was discarded.")
ARCHIVED = gettext_noop("What it would change was archived.")


@dataclass(frozen=True)
class Waiting:
    review: Review
    change: Document


def waiting_in(section: str, name: str | None = None) -> list[Waiting]:
    """It checks nobody's rights."""
    waiting = (Waiting(review, change) for review in open_reviews() for change in review.changes)
    return [it for it in waiting if it.change["section"] == section and name in (None, it.change["name"])]


def open_reviews() -> QuerySet[Review]:
    return Review.objects.filter(state=Review.State.OPEN).select_related("author").order_by("pk")


def is_outdated(change: Document, stored: Document | None) -> bool:
    """Whether its entry is no longer what the reviewer is shown, so that it cannot be passed."""
    return not (is_same(stored, change["before"]) or is_same(stored, change["after"]))


def close(audit: Journal, review: Review, state: str, comment: str) -> None:
    review.state, review.reviewer, review.comment = state, audit.actor, comment
    review.decided_at, review.sealed = timezone.now(), None
    review.save(update_fields=["state", "reviewer", "comment", "decided_at", "sealed"])
    audit.record(f"review.{state}", review.title, review=review.pk, comment=comment)


def withdraw_with_draft(audit: Journal, point: str) -> list[str]:
    """Like the two functions below, it returns warnings for whoever acts."""
    sent = [it for it in waiting_in("reachpoints", point) if it.change.get("is_from_draft")]
    return [_withdraw(audit, it, DISCARDED) for it in sent]


def undercut_by(changes: list[Change], reviews: list[Review]) -> list[tuple[Waiting, Change]]:
    """What can no longer be passed once the change beside it is stored."""
    stored = {(change.section, change.name): change for change in changes}
    pairs = ((review, it, stored.get((it["section"], it["name"]))) for review in reviews for it in review.changes)
    return [(Waiting(review, it), change) for review, it, change in pairs if change and is_outdated(it, change.after)]


def after_storing(audit: Journal, undercut: list[tuple[Waiting, Change]]) -> list[str]:
    warnings = []
    for it, change in undercut:
        if it.review.state != Review.State.OPEN:
            continue
        if change.after is None:
            warnings.append(_withdraw(audit, it, ARCHIVED))
        elif not is_outdated(it.change, change.before):
            problem = _(
                "The change to %(name)s that waits for security can no longer be passed. It must be sent again."
            )
            warnings.append(problem % {"name": change.name})
    return warnings


def replace_earlier(audit: Journal, own: list[Review], changes: list[Document]) -> list[str]:
    """A request for the same entries replaces the author's earlier one. They are told what only that one held."""
    warnings = []
    for review in own:
        if review.state == Review.State.OPEN and _entries(review.changes) == _entries(changes):
            close(audit, review, Review.State.WITHDRAWN, REPLACED)
            if dropped := list(_only_in(review.changes, changes)):
                problem = _("This replaces your earlier request, which is withdrawn. Only that one said: %(changes)s")
                shown = [*dropped[:MOST_SENTENCES], *["…"] * (len(dropped) > MOST_SENTENCES)]
                warnings.append(problem % {"changes": " ".join(shown)})
    return warnings


def _entries(changes: list[Document]) -> dict[tuple[str, str], None]:
    return {(change["section"], change["name"]): None for change in changes}


def _only_in(earlier: list[Document], later: list[Document]) -> Iterator[str]:
    newer = dict(zip(_entries(later), later, strict=True))
    old_systems, new_systems = systems_after(earlier), systems_after(later)
    for old in earlier:
        new = newer[old["section"], old["name"]]
        if not is_same(old["after"], new["after"]) or old.get("has_new_secret"):
            kept = {sentence.translated for sentence in in_words(new, new_systems)}
            yield from (said for sentence in in_words(old, old_systems) if (said := sentence.translated) not in kept)


def _withdraw(audit: Journal, waiting: Waiting, comment: str) -> str:
    forget_unmade(waiting.review)
    close(audit, waiting.review, Review.State.WITHDRAWN, comment)
    said = _("The request that waited for security is withdrawn too. Changes in it: %(count)s.")
    return said % {"count": len(waiting.review.changes)}
