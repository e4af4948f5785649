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
    reviews = _Reviews(actor, pruning, planned, dry_run=dry_run)
    if (planned.changes or pruning.listings or also or drifted or reviews.overtaken) and not dry_run:
        with roomy_cache(), journal(actor.name) as audit:
            if is_outdated := planned.is_outdated(audit.base_revision):
                planned, pruning, prepared = plan()  # Something changed while it was being checked.
                drifted = drift.since_last_apply(actor, pruning.entries, planned.changes)
            if is_outdated or reviews.have_changed():
                reviews = _Reviews(actor, pruning, planned)
            if pruning.listings:
                audit.revise()  # So that another manifest that is being checked is planned again.
                pruning.store_listings()
            drift.settle(drifted)
            for stale in reviews.overtaken:
                forget_unmade(stale, but=pruning.entries)
                waiting.close(audit, stale, Review.State.WITHDRAWN, waiting.SUPERSEDED)
            if prepared:
                prepared.store(audit)
                planned.warnings += waiting.after_storing(audit, reviews.undercut)
            if also:
                also(audit)
            review = reviews.submit(audit)
    warnings = [*planned.warnings, *pruning.warnings]
    withdrawn = reviews.overtaken
    warnings += (f"This manifest withdraws your earlier request, review {it.pk}: {it.title}." for it in withdrawn)
    return Report(planned.changes, len(planned.unchanged), warnings, review, planned.needs_review, drifted)


class _Reviews:
    """What a plan means for the open reviews. They are slow to read and to make, so this comes before the lock."""

    def __init__(self, actor: Actor, pruning: Pruning, plan: Plan, *, dry_run: bool = False) -> None:
        is_stored = bool(plan.changes) and not (dry_run or plan.needs_review)
        self._plan, self._query = plan, waiting.open_reviews().filter(Q() if is_stored else Q(author=actor.user))
        self._open = list(self._query)
        self._own = [review for review in self._open if review.author == actor.user]
        of_manifests = [] if pruning.manifest is None else [it for it in self._own if it.manifest is not None]
        same = [review for review in of_manifests if _asks_the_same(review, plan)]  # A pipeline has run again.
        # What an earlier state of the same files asked for. Passing it now would undo the newer state.
        self.overtaken = [review for review in of_manifests if review not in same and pruning.supersedes(review)]
        self.undercut = waiting.undercut_by(plan.changes, self._open) if is_stored else []
        self._request = None
        if plan.needs_review and not dry_run:
            self._request = same[0] if same else _request_for(actor, plan, pruning.manifest)

    def have_changed(self) -> bool:
        """What a review asks for never changes; only whether it is open does."""
        return list(self._query.values_list("pk", flat=True)) != [review.pk for review in self._open]

    def submit(self, audit: Journal) -> Review | None:
        """None if the plan needs no review."""
        review, changes = self._request, self._plan.changes
        if review and review.pk is None:
            self._plan.warnings += waiting.replace_earlier(audit, self._own, review.changes)
            _add_import_notes(review.changes)
            review.save()
            risks = sorted({risk for change in changes for risk in change.risks})
            audit.record(
                "review.requested", review.title, namespace=changes[0].namespace, review=review.pk, risks=risks
            )
        return review


def _asks_the_same(review: Review, plan: Plan) -> bool:
    """The entries are compared too, since only they hold the secrets."""
    if not plan.needs_review:
        return False
    asked = [{key: change.get(key) for key in ("before", "after", "risks")} for change in review.changes]
    now = [{"before": change.before, "after": change.after, "risks": change.risks} for change in plan.changes]
    if not is_same(asked, now):
        return False
    return is_same([entry.document for entry in _entries_in(review)], [it.entry.document for it in plan.changes])


def _entries_in(review: Review) -> list[ManifestEntry]:
    return [ManifestEntry(**entry) for entry in codec.decode(crypto.unseal(review.sealed or b"", "review"))]


def _request_for(actor: Actor, plan: Plan, manifest: list[str] | None) -> Review:
    assert actor.user is not None
    first, others = plan.changes[0], len(plan.changes) - 1
    title = f"{first.name} {first.verb}" + (f", and {others} more" if others else "")
    changes = list(map(_for_review, plan.changes))
    sealed = crypto.seal(codec.encode([vars(change.entry) | {"expected": None} for change in plan.changes]), "review")
    return Review(author=actor.user, title=title, changes=changes, sealed=sealed, manifest=manifest)


def _for_review(change: Change) -> Document:
    if change.section != "reachpoints" or not change.after:
        return change.as_document()
    draft = change.row and change.row.draft
    is_from_draft = bool(draft) and is_same({**draft, "status": change.after["status"]}, change.after)
    return {**change.as_document(), "is_from_draft": is_from_draft}


def _add_import_notes(changes: list[Document]) -> None:
    """Under the lock, since an import stores them in the same transaction."""
    points = [change for change in changes if change["section"] == "reachpoints" and change["after"]]
    baselines = Baseline.objects.filter(system__in={point["after"]["system"] for point in points})
    notes = dict(baselines.values_list("point", "notes"))
    for point in points:
        point["notes"] = notes.get(point["name"], [])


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
