"""Works out what a set of entries would change, and finds every fault in them. It writes nothing."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F
from django.utils.translation import gettext as _

from apps.access.people import COMMAND_LINE, Actor
from apps.audit.changes import current_revision
from apps.catalogue import copies, credentials, risks
from apps.catalogue.checks import entries as checks
from apps.catalogue.checks import lookalikes
from apps.catalogue.checks.points import STRENGTH, point_faults, steps_of
from apps.catalogue.flow_systems import with_flow_systems
from apps.catalogue.manifest import SECTIONS, ManifestEntry, edit_token, edited_since_read
from apps.catalogue.proposed import Change, ProposedCatalogue
from apps.catalogue.system_types import system_type
from apps.connectors.base import Fault
from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import Conflict, Forbidden, Invalid
from apps.core.piecemeal import Piecemeal
from apps.core.specs import parse
from apps.registry.models import PointVersion, ReachPoint
from apps.registry.specs import PointSpec

_DERIVED = ("namespace", "protocol", "status")
_ORDER = {section: rank for rank, section in enumerate(SECTIONS)}


@dataclass
class Plan:
    revision: int
    changes: list[Change] = field(default_factory=Piecemeal)
    unchanged: list[Change] = field(default_factory=Piecemeal)
    warnings: list[str] = field(default_factory=list)
    needs_review: bool = False

    def is_outdated(self, revision: int) -> bool:
        """Whether the catalogue has changed since it was made, or a draft that an editor had before them."""
        guarded = (it for it in (*self.changes, *self.unchanged) if it.entry.expected and it.section == "reachpoints")
        return revision != self.revision or bool(edited_since_read(it.row for it in guarded if it.row))


def make_plan(actor: Actor, entries: Iterable[ManifestEntry], *, typed_secrets: bool = False) -> Plan:
    """Raises Invalid with every fault, Forbidden, or Conflict."""
    ordered = sorted(with_flow_systems(list(entries)), key=lambda entry: _ORDER[entry.section])
    return _Planner(actor, typed_secrets).plan(ordered)


def inferred_action(document: Document) -> str:
    """The action that a stored point would get if it stated none."""
    unstated = PointSpec(**{key: value for key, value in document.items() if key != "action"})
    return _Planner(COMMAND_LINE, typed_secrets=False).with_action(unstated).action


class _Planner:
    def __init__(self, actor: Actor, typed_secrets: bool) -> None:
        self._proposed, self._typed_secrets = ProposedCatalogue(actor), typed_secrets
        self._faults: list[Fault] = []

    def _add_faults(self, entry: ManifestEntry, faults: Iterable[Fault]) -> None:
        self._faults += ((f"{entry.place}{'.' if place else ''}{place}", problem) for place, problem in faults)

    def plan(self, entries: list[ManifestEntry]) -> Plan:
        proposed, plan = self._proposed, Plan(current_revision())
        for section in SECTIONS:
            proposed.load(section, (entry.name for entry in entries if entry.section == section))
        counts = Counter((entry.section, entry.name) for entry in entries)
        for entry in {(e.section, e.name): e for e in entries if counts[e.section, e.name] > 1}.values():
            self._add_faults(entry, [("", _("is declared more than once."))])
        changes = list(filter(None, map(self._read, entries)))
        for change in changes:
            self._resolve_action(change)
        for change in changes:
            self._authorize(change)
            (plan.unchanged if change.is_unchanged else plan.changes).append(change)
        proposed.changed_points = {change.name for change in plan.changes if change.section == "reachpoints"}
        for change in plan.changes:
            self._add_faults(change.entry, checks.faults(proposed, change))
            plan.warnings += (f"{change.entry.place}: {warning}" for warning in checks.warnings(proposed, change))
        for change, fault in checks.resource_faults(plan.changes):
            self._add_faults(change.entry, [fault])
        if self._faults:
            raise Invalid(dict.fromkeys(self._faults))
        plan.warnings += lookalikes.warnings(proposed, plan.changes)
        _find_published(plan.changes)
        originals = copies.Originals(proposed)
        for change in plan.changes:
            change.risks = list(dict.fromkeys(risks.widened(proposed, change)))
            if originals.may_be_copied_by(change):
                change.risks.append(copies.RISK)
        plan.needs_review = not proposed.actor.skips_review and any(change.risks for change in plan.changes)
        return plan

    def _read(self, entry: ManifestEntry) -> Change | None:
        """Checks one entry's shape, and enters it in the proposed catalogue."""
        proposed, kind = self._proposed, SECTIONS[entry.section].spec
        change = Change(entry, proposed.row(entry.section, entry.name))
        if entry.document is None:
            proposed.declare(entry.section, entry.name, None)
            return change if change.row else None
        document, had_password = (
            credentials.lift_password(entry.document) if entry.section == "systems" else (entry.document, False)
        )
        try:
            change.spec = parse(kind, document)
        except Invalid as error:
            self._add_faults(entry, error.faults)
            proposed.faulty.add((entry.section, entry.name))
            self._check_the_rest(entry, document, error)
            return None
        change.after = change.spec.as_document()
        if b"\\u0000" in codec.encode([change.after.get(key) for key in ("description", "url")]):
            self._add_faults(entry, [("", _("holds a NUL character."))])
        may_be_typed, is_administrator = self._typed_secrets or had_password, proposed.actor.is_administrator
        self._add_faults(
            entry, credentials.take_secrets(change, may_be_typed=may_be_typed, is_administrator=is_administrator)
        )
        proposed.declare(entry.section, entry.name, change.spec)
        return change

    def _check_the_rest(self, entry: ManifestEntry, document: Any, error: Invalid) -> None:
        """Checks the keys that did parse, so that one misspelt key does not hide a point's other faults."""
        if entry.section == "reachpoints" and isinstance(document, dict):
            broken = {place.partition(".")[0] for place, _problem in error.faults}
            with suppress(Invalid):
                rest = parse(PointSpec, {"description": "-", **{k: v for k, v in document.items() if k not in broken}})
                if not broken & {"params_schema", "endpoint", "bind", "mapper", "context"}:
                    self._add_faults(entry, point_faults(self._proposed, rest))

    def _resolve_action(self, change: Change) -> None:
        """Stores a point with its action stated, and without what its system already says."""
        if change.section == "reachpoints" and change.after:
            change.spec = self.with_action(change.spec)
            stated = {key: value for key, value in change.spec.as_document().items() if key not in _DERIVED}
            change.after = {**stated, "status": change.spec.status}
            system = self._proposed.spec("systems", change.spec.system)
            for key in ("namespace", "protocol") if system else ():
                if (own := getattr(change.spec, key)) not in (None, getattr(system, key)):
                    change.after[key] = own  # A change, so that it is checked and refused.

    def with_action(self, point: PointSpec, above: tuple[str, ...] = ()) -> PointSpec:
        if "action" in point.model_fields_set or point.name in above:
            return point
        action = "write"
        with suppress(AttributeError, KeyError, Invalid):  # The checks report these.
            connector = system_type(self._proposed.spec("systems", point.system).protocol)
            steps = filter(None, (self._proposed.spec("reachpoints", name) for name in steps_of(self._proposed, point)))
            actions = [self.with_action(step, (*above, point.name)).action for step in steps]
            action = max(
                [connector.default_action(parse(connector.Endpoint, point.endpoint)), *actions], key=STRENGTH.index
            )
        point = point.model_copy(update={"action": action})
        self._proposed.declare("reachpoints", point.name, point)
        return point

    def _authorize(self, change: Change) -> None:
        proposed, entry = self._proposed, change.entry
        change.namespace = proposed.namespace_of(change.section, change.after or change.row.spec)
        if (reason := checks.refusal(proposed, change)) and not _only_restates(proposed.actor, change):
            raise Forbidden(f"{entry.place}: {reason}")
        if entry.expected not in (None, edit_token(change.row)):
            if entry.expected == "new":
                raise Conflict(_("%(name)s already exists. Nothing was saved.") % {"name": change.name})
            problem = _("%(name)s was changed by someone else while you were editing it. Nothing was saved.")
            raise Conflict(problem % {"name": change.name})


def _only_restates(actor: Actor, change: Change) -> bool:
    """Security's export lists what security does not own. A secret's value is no restating: it could be a guess."""
    is_as_exported = change.entry.is_from_manifest and change.spec and change.is_unchanged
    return bool(is_as_exported) and actor.oversees and not credentials.states_a_value(change)


def _find_published(changes: list[Change]) -> None:
    points = {change.name: change for change in changes if change.section == "reachpoints" and change.row}
    for change in points.values():
        if change.row.status != ReachPoint.Status.DRAFT:
            change.published = change.row.spec
    withdrawn = [c.row.pk for c in points.values() if c.published is None and c.row.version]
    newest = PointVersion.objects.filter(point__in=withdrawn, number=F("point__version"))
    for name, spec in newest.values_list("point__name", "spec"):
        points[name].published = spec
