"""One import: what it would change, and then the change itself."""

from collections import defaultdict
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace

from django.utils.translation import gettext as _

from apps.audit.changes import Journal
from apps.catalogue.changes import Report, apply
from apps.catalogue.documents import is_same, merge
from apps.catalogue.importing.baselines import PreparedBaselines
from apps.catalogue.importing.bypasses import bypasses
from apps.catalogue.importing.comparing import ADDED, CHANGED, REMOVED, UNCHANGED, Item, compare
from apps.catalogue.importing.destination import Destination
from apps.catalogue.importing.parsed_source import ParsedSource, Skipped
from apps.catalogue.manifest import ManifestEntry, edit_token, edited_since_read
from apps.catalogue.models import Baseline
from apps.catalogue.proposed import ProposedCatalogue
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.core.errors import Conflict, Invalid
from apps.core.messages import Message
from apps.core.runtime.staging import StagedRows
from apps.registry.models import ReachPoint

DRAFT, ACTIVE = ReachPoint.Status.DRAFT.value, ReachPoint.Status.ACTIVE.value


class Import:
    """An operation that the catalogue refuses moves from `items` to `skipped`, and the rest go on."""

    def __init__(self, destination: Destination, parsed: ParsedSource, *, by_endpoint: bool = False) -> None:
        self.destination, self.parsed, self.skipped = destination, parsed, list(parsed.skipped)
        self._actor, self._prerequisites = destination.actor, destination.entries_for(parsed)
        proposed = ProposedCatalogue(self._actor)
        self.items = compare(
            parsed,
            proposed,
            destination.system,
            destination.defaults,
            by_endpoint=by_endpoint,
            accept_read_only=destination.accept_read_only,
        )
        if claimed := [i.name for i in self.items if i.operation.claims_to_read and i.merged["action"] != "read"]:
            proposal = _(
                "Proposed as reads, on the server's word: %(names)s. They stay writes until you import them with "
                "--accept-read-only, or with that box ticked in the console."
            )
            parsed.notes.append(proposal % {"names": ", ".join(claimed)})

    def leave_archived(self) -> None:
        """Skips the points that a person archived. For an import in which nobody ticks each operation."""
        reason = _("%(name)s was archived. To bring it back, tick it on the console's Import page.")
        self.skipped += (Skipped(i.operation.key, reason % {"name": i.name}) for i in self.items if i.stays_archived)
        self.items = [item for item in self.items if not item.stays_archived]

    def bypass_warnings(self) -> dict[str, Message]:
        """By name, for the points that seem able to do what another needs approval for."""
        return dict(bypasses(self.destination, {item.name: item.merged for item in self.items if item.stated}))

    def check(self, items: Collection[Item] | None = None) -> Report:
        """Validates the items as a dry run."""
        proposed = [item for item in (self.items if items is None else items) if item.state in (ADDED, CHANGED)]
        return self._apply(proposed, lambda item: DRAFT, dry_run=True)

    def run(self, chosen: Collection[str], *, publish: bool = False) -> Report:
        """Imports the operations with these keys. A chosen one that the source has dropped is archived."""
        picked = [item for item in self.items if item.operation.key in chosen]
        # A baseline must not move while its point waits for a review that may refuse it. So drafts come first.
        at_once = publish and (self._actor.is_administrator or not self.destination.row)
        published = {item.name for item in picked if at_once and _may_publish(item)}
        if drafted := [i for i in picked if i.state == CHANGED and i.is_live and i.name not in published]:
            self.check(drafted)
        direct = [
            item
            for item in picked
            if item.name in published or item.state == REMOVED or (item.state != UNCHANGED and not item.is_live)
        ]

        def status(item: Item) -> str:
            return _published_status(item) if item.name in published else DRAFT

        report = self._apply(direct, status, remember=lambda: self._remembering(chosen, published))
        return self._publish(chosen, report) if publish and not at_once and not report.review else report

    def _publish(self, chosen: Collection[str], stored: Report) -> Report:
        items = [item for item in self.items if item.operation.key in chosen and _may_publish(item)]
        entries = [
            ManifestEntry.of("reachpoints", {**item.merged, "status": _published_status(item)}) for item in items
        ]
        report = apply(self._actor, entries)
        return replace(report, changes=report.changes or stored.changes, warnings=stored.warnings)

    def _apply(
        self,
        items: list[Item],
        status: Callable[[Item], str],
        *,
        dry_run: bool = False,
        remember: Callable[[], Callable[[Journal], None]] | None = None,
    ) -> Report:
        while True:
            entries = [_entry(item, status(item)) for item in items]
            if not self.items:
                return Report([], 0, [])
            also = remember() if remember else None
            try:
                return apply(self._actor, [*self._prerequisites, *entries], dry_run=dry_run, also=also)
            except Invalid as error:
                refused = self._skip(error, {entry.place: item for entry, item in zip(entries, items, strict=True)})
                items = [item for item in items if item.name not in refused]

    def _skip(self, error: Invalid, by_place: dict[str, Item]) -> set[str]:
        reasons, others = defaultdict(list), []
        for place, problem in error.faults:
            entry, _bracket, inside = place.partition("]")
            if f"{entry}]" in by_place and self.parsed.is_complete:
                reasons[f"{entry}]"].append(f"{inside.removeprefix('.')} {problem}".strip())
            else:
                others.append((place, problem))
        if others:
            raise Invalid(others)
        self.skipped += (Skipped(by_place[place].operation.key, " ".join(why)) for place, why in reasons.items())
        refused = {by_place[place].name for place in reasons}
        self.items = [item for item in self.items if item.name not in refused]
        return refused

    def _remembering(self, chosen: Collection[str], published: set[str]) -> Callable[[Journal], None]:
        """The import's own part of the transaction. All of it is worked out and encoded before that."""
        drafts, guarded, changed = dict[int, Document | None](), list[ReachPoint](), list[Baseline]()
        records: list[tuple[str, str, Document]] = []
        for item in self.items:
            is_chosen, is_published = item.operation.key in chosen or item.state == UNCHANGED, item.name in published
            if item.archived and not is_chosen:  # Its baseline stays with the point as it was.
                continue
            waits = is_chosen and item.is_live and item.state != REMOVED and not is_published
            if item.row and waits:
                draft = None if is_same(item.merged, item.row.spec) else item.merged
                if not is_same(draft, item.row.draft):
                    drafts[item.row.pk] = draft
                    guarded.append(item.row)
                    records.append(("drafted", item.name, {"differences": [it[0] for it in item.differences]}))
            elif is_published and item.row and item.row.draft:  # An earlier import's, now overtaken.
                drafts[item.row.pk] = None
            elif item.archived and item.has_owners_draft:
                drafts[item.archived.pk] = merge(item.archived.spec, item.archived.draft, item.merged, [])
            if item.row and item.baseline and item.source_has_changed and (is_chosen or item.state == REMOVED):
                event = "source_removed" if item.state == REMOVED else "source_changed"
                records.append((event, item.name, {"notes": item.notes}))
            if (item.source_has_changed and (is_chosen or item.state != CHANGED)) or (
                is_chosen and item.state in (ADDED, CHANGED)
            ):
                changed.append(self._baseline(item, waits=waits, is_published=is_published))
        baselines = PreparedBaselines(self.destination.system, self.parsed.kind, changed)
        encoded = ((pk, None if draft is None else codec.text(draft)) for pk, draft in drafts.items())
        staged = StagedRows("drafts", {"id": "bigint", "draft": "text"}, encoded)

        def remember(audit: Journal) -> None:
            if edited := edited_since_read(guarded):
                problem = _("%(name)s was changed by someone else during the import. Nothing was saved.")
                raise Conflict(problem % {"name": edited[0]})
            staged.update(ReachPoint._meta.db_table)
            for event, name, details in records:
                audit.record(f"reachpoint.{event}", name, namespace=self.destination.namespace, **details)
            baselines.store()

        return remember

    def _baseline(self, item: Item, *, waits: bool, is_published: bool) -> Baseline:
        if item.baseline and item.stated is None:
            gone = copy(item.baseline)
            gone.is_gone = True
            return gone
        # Also a point that returns as a draft, which must not pass for one that its owner withdrew.
        has_been_live = item.stored is not None and item.stored.version > 0
        is_own_draft = has_been_live and not is_published and _may_publish(item)
        return Baseline(
            pk=item.baseline.pk if item.baseline else None,
            system=self.destination.system,
            kind=self.parsed.kind,
            operation=item.operation.key,
            point=item.name,
            document=item.stated,
            notes=item.operation.english_notes,
            earlier=item.published_from if waits and (item.state == CHANGED or item.has_owners_draft) else None,
            version=item.row.version if item.row else 0,
            draft_mark=crypto.fingerprint(item.merged) if is_own_draft else "",
        )


def _may_publish(item: Item) -> bool:
    is_pending = item.state == CHANGED or not item.is_live
    return is_pending and item.state != REMOVED and not item.is_owners_to_publish


def _published_status(item: Item) -> str:
    return item.stored.status if item.stored and item.stored.status != DRAFT else ACTIVE


def _entry(item: Item, status: str) -> ManifestEntry:
    document = None if item.state == REMOVED else {**item.merged, "status": status}
    is_edit = document is not None and status == DRAFT and item.is_live
    return ManifestEntry("reachpoints", item.name, document, expected=edit_token(item.row), is_edit=is_edit)
