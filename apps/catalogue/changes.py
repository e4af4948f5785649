"""The one way to change the catalogue. The console, the API, `apply` and the importers all come through `apply`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from apps.access.people import Actor
from apps.access.scopes import Scope
from apps.audit.changes import Journal, current_revision, journal
from apps.catalogue import drift, planning, storing, waiting
from apps.catalogue.documents import is_same
from apps.catalogue.drift import Drift
from apps.catalogue.manifest import ManifestEntry
from apps.catalogue.models import Baseline, Review
from apps.catalogue.planning import Plan
from apps.catalogue.proposed import Change
from apps.catalogue.pruning import Pruning, forget_unmade
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.core.errors import Code, Conflict, Forbidden, Invalid, ReachError
from apps.core.runtime.staging import roomy_cache

PLANS_WITHOUT_THE_LOCK = 3  # If the catalogue changes during each of them, the next is made under the lock.


@dataclass(frozen=True)
class Report:
    changes: list[Change]
    unchanged: int
    warnings: list[str]
    review: Review | None = None  # If it is set, nothing has changed yet.
    needs_review: bool = False  # Also of a dry run.
    drift: list[Drift] = field(default_factory=list)

    @property
    def risks(self) -> list[str]:
        return [f"{change.name}: {risk}" for change in self.changes for risk in change.risks]


def apply(
    actor: Actor,
    entries: list[ManifestEntry],
    *,
    dry_run: bool = False,
    prune: bool = False,
    typed_secrets: bool = False,
    only_narrows: bool = False,
    also: Callable[[Journal], None] | None = None,
) -> Report:
    """
    All or nothing. If anything widens risk and `actor` does not skip review, all of it waits for security.

    `typed_secrets` lets an entry hold a secret's value, as a form does and a file must not. `also` runs in the
    same transaction, once the changes are stored, or before they are submitted. `only_narrows` spares the review, for
    a caller that has made sure of that, where a new role would look like a wider grant.
    """
    if not dry_run and actor.scope not in (Scope.FULL, Scope.APPLY):
        raise Forbidden(f"This key's scope is {actor.scope}, so it cannot change the catalogue.")

    def plan() -> tuple[Plan, Pruning, storing.Prepared | None]:
        pruning = Pruning(actor, entries, prune=prune)
        made = planning.make_plan(actor, pruning.entries, typed_secrets=typed_secrets)
        made.needs_review &= not only_narrows
        is_stored = made.changes and not (dry_run or made.needs_review)
        return made, pruning, storing.Prepared(actor.name, made.changes) if is_stored else None

    for _attempt in range(PLANS_WITHOUT_THE_LOCK):
        planned, pruning, prepared = plan()
        if dry_run or planned.revision == current_revision():
            break
    review = None
    drifted = drift.since_last_apply(actor, pruning.entries, planned.changes)
    overtaken = _overtaken(actor, pruning, planned)
    if (planned.changes or pruning.listings or also or drifted or overtaken) and not dry_run:
        with roomy_cache(), journal(actor.name) as audit:
            if audit.base_revision != planned.revision or planning.is_outdated(actor, entries):
                planned, pruning, prepared = plan()  # Something changed while it was being checked.
                drifted = drift.since_last_apply(actor, pruning.entries, planned.changes)
            if pruning.listings:
                audit.revise()  # So that another manifest that is being checked is planned again.
                pruning.store_listings()
            drift.settle(drifted)
            for stale in (overtaken := _overtaken(actor, pruning, planned)):
                forget_unmade(stale, but=pruning.entries)
                waiting.close(audit, stale, Review.State.WITHDRAWN, waiting.SUPERSEDED)
            if prepared:
                prepared.store(audit)
                planned.warnings += waiting.after_storing(audit, planned.changes)
            if also:
                also(audit)
            review = _submit(audit, actor, planned, pruning.manifest) if planned.needs_review else None
    warnings = [*planned.warnings, *pruning.warnings]
    warnings += (f"This manifest withdraws your earlier request, review {it.pk}: {it.title}." for it in overtaken)
    return Report(planned.changes, len(planned.unchanged), warnings, review, planned.needs_review, drifted)


def _overtaken(actor: Actor, pruning: Pruning, plan: Plan) -> list[Review]:
    """What an earlier state of the same files asked for. Passing it now would undo the newer state."""
    if pruning.manifest is None or actor.user is None:
        return []
    own = Review.objects.filter(author=actor.user, state=Review.State.OPEN)
    return [review for review in own if pruning.supersedes(review) and not _asks_the_same(review, plan)]


def _asks_the_same(review: Review, plan: Plan) -> bool:
    """The entries are compared too, since only they hold the secrets."""
    asked = [{key: change.get(key) for key in ("before", "after", "risks")} for change in review.changes]
    now = [{"before": change.before, "after": change.after, "risks": change.risks} for change in plan.changes]
    if not (plan.needs_review and is_same(asked, now)):
        return False
    return is_same([entry.document for entry in _entries_in(review)], [it.entry.document for it in plan.changes])


def _entries_in(review: Review) -> list[ManifestEntry]:
    return [ManifestEntry(**entry) for entry in codec.decode(crypto.unseal(review.sealed or b"", "review"))]


def _submit(audit: Journal, actor: Actor, plan: Plan, manifest: list[str] | None) -> Review:
    assert actor.user is not None
    own = Review.objects.filter(author=actor.user, state=Review.State.OPEN, manifest__isnull=False)
    if manifest is not None and (same := next((review for review in own if _asks_the_same(review, plan)), None)):
        return same  # A pipeline has run again.
    first, others = plan.changes[0], len(plan.changes) - 1
    title = f"{first.name} {first.verb}" + (f", and {others} more" if others else "")
    systems = {change.spec.system for change in plan.changes if change.section == "reachpoints" and change.spec}
    notes = dict(Baseline.objects.filter(system__in=systems).values_list("point", "notes"))
    changes = [_for_review(change, notes) for change in plan.changes]
    sealed = crypto.seal(codec.encode([vars(change.entry) | {"expected": None} for change in plan.changes]), "review")
    plan.warnings += waiting.replace_earlier(audit, actor.user, changes)
    review = Review.objects.create(author=actor.user, title=title, changes=changes, sealed=sealed, manifest=manifest)
    risks = sorted({risk for change in plan.changes for risk in change.risks})
    audit.record("review.requested", title, namespace=first.namespace, review=review.pk, risks=risks)
    return review


def _for_review(change: Change, import_notes: dict[str, list[str]]) -> Document:
    if change.section != "reachpoints" or not change.after:
        return change.as_document()
    draft = change.row and change.row.draft
    is_from_draft = bool(draft) and is_same({**draft, "status": change.after["status"]}, change.after)
    return {**change.as_document(), "notes": import_notes.get(change.name, []), "is_from_draft": is_from_draft}


def visible_reviews(actor: Actor) -> QuerySet[Review]:
    return Review.objects.filter(Q() if actor.oversees else Q(author=actor.user)).select_related("author")


def decide_review(actor: Actor, review_id: int, *, passes: bool, comment: str = "") -> Review:
    """Security passes or refuses a change; its author can only withdraw it."""
    if "\0" in comment:
        raise Invalid([("comment", _("holds a NUL character."))])
    review = _open_review(actor, review_id)
    if passes:
        actor.require_oversight(gettext_noop("pass a change"))
        if review.author == actor.user and not actor.is_administrator:
            raise Forbidden(_("Nobody but an administrator passes their own change."))
    planned, prepared = _as_reviewed(review) if passes else (None, None)
    with roomy_cache(), journal(actor.name) as audit:
        review = _open_review(actor, review_id)
        if planned and planned.revision != audit.base_revision:
            planned, prepared = _as_reviewed(review)
        if prepared:
            audit.actor = review.author.get_username()
            prepared.store(audit)
            audit.actor = actor.name
        else:
            forget_unmade(review)
        refused = Review.State.WITHDRAWN if review.author == actor.user else Review.State.REFUSED
        waiting.close(audit, review, Review.State.PASSED if passes else refused, comment)
    return review


def _open_review(actor: Actor, review_id: int) -> Review:
    # What a large review holds is slow to read, and passing it needs none of that under the lock.
    review = visible_reviews(actor).filter(pk=review_id).defer("changes", "sealed").first()
    if review is None:
        raise ReachError(Code.NOT_FOUND, _("There is no such review."))
    if review.state != Review.State.OPEN:
        closed: dict[str, str] = {
            Review.State.PASSED: _("This review is already passed."),
            Review.State.REFUSED: _("This review is already refused."),
            Review.State.WITHDRAWN: _("This review is already withdrawn."),
        }
        raise Conflict(closed[review.state])
    return review


def why_orphaned(review: Review, author: Actor) -> str:
    """Empty while its author may still make the change."""
    homes, said = {change.get("namespace") for change in review.changes}, {"author": author.name}
    if not review.author.is_active:
        return _("Its author, %(author)s, is switched off. Refuse it; someone else may ask for it.") % said
    if all(author.owns(home) if home else author.oversees for home in homes):
        return ""
    return _("Its author, %(author)s, has lost the right to make it. Refuse it; someone else may ask for it.") % said


def _as_reviewed(review: Review) -> tuple[Plan, storing.Prepared]:
    """Plans the change again under its author's present rights. It must still be what the reviewer saw."""
    if problem := why_orphaned(review, author := Actor(review.author)):
        raise Conflict(problem)
    plan = planning.make_plan(author, _entries_in(review), typed_secrets=True)
    shown = {(change["section"], change["name"]): change for change in review.changes}
    for change in plan.changes:
        reviewed = shown[change.section, change.name]
        if not is_same(change.before, reviewed["before"]):
            problem = _("%(name)s has changed since this was submitted. Refuse it, and ask for it again.")
            raise Conflict(problem % {"name": change.name})
        change.is_from_draft = reviewed.get("is_from_draft", False)
    return plan, storing.Prepared(review.author.get_username(), plan.changes)
