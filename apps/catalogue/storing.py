"""Writes a plan: rows, versions, secrets, rights and ledger records, in the caller's transaction."""

from collections import defaultdict

from django.utils import timezone

from apps.access.models import Key
from apps.access.people import set_rights
from apps.audit.chain import Entry
from apps.audit.changes import Journal, entry_for, sign_ahead
from apps.audit.models import Kind
from apps.catalogue import drift
from apps.catalogue.manifest import SECTIONS
from apps.catalogue.models import Listing
from apps.catalogue.proposed import Change
from apps.catalogue.storing_points import PreparedPoints
from apps.connections.changes import end_for_archived
from apps.core.codec import Document
from apps.registry import secrets
from apps.registry.models import Namespace, Secret, System

BATCH = 500


class Prepared:
    """Make it before the journal opens. It encodes and signs there, since on SQLite every call waits for a journal."""

    def __init__(self, actor: str, changes: list[Change]) -> None:
        self._actor = actor
        self._saved, self._archived = defaultdict[str, list[Change]](list), defaultdict[str, list[Change]](list)
        for change in changes:
            (self._archived if change.after is None else self._saved)[change.section].append(change)
        points = self._saved.pop("reachpoints", [])
        systems = dict(System.objects.filter(name__in={it.spec.system for it in points}).values_list("name", "spec"))
        systems |= {change.name: change.after for change in self._saved.get("systems", ())}
        self._points = PreparedPoints(points, self._archived.pop("reachpoints", []), systems)
        self._notes = drift.Notes(actor, changes)
        self._records = sign_ahead([_record(actor, change) for change in changes])

    def store(self, audit: Journal) -> None:
        """The catalogue must still be at the revision for which the changes were planned."""
        revision = audit.revise()
        audit.append(self._records)
        self._notes.store()
        for section in SECTIONS:
            if archived := self._archived.get(section):
                _archive(audit, section, archived, revision)
            if saved := self._saved.get(section):
                _save(section, saved, revision)
        self._points.store(self._actor, revision)


def _record(actor: str, change: Change) -> Entry:
    verb = change.verb
    details: Document = {"entry": change.after} if verb == "created" else {}
    if verb == "changed":
        details = {"differences": {path: {"from": old, "to": new} for path, old, new in change.differences}}
    event = f"{SECTIONS[change.section].noun}.{verb}"
    return entry_for(actor, event, change.name, Kind.CHANGE, change.namespace, details)


def _archive(audit: Journal, section: str, changes: list[Change], revision: int) -> None:
    rows = SECTIONS[section].model.objects.filter(pk__in=[change.row.pk for change in changes])
    rows.update(archived=True, revision=revision, updated_at=timezone.now())
    Secret.objects.filter(holder__in=[secrets.holder_of(change.row) for change in changes]).delete()
    Listing.objects.filter(section=section, name__in=[change.name for change in changes]).delete()
    if section == "agents":  # Or they would work again for a new agent of the same name.
        Key.objects.filter(agent__in=rows, revoked_at=None).update(revoked_at=timezone.now(), revision=revision)
    for change in changes:
        if section == "namespaces":
            set_rights(change.row, [], [])
        end_for_archived(audit, section, change.name)


def _save(section: str, changes: list[Change], revision: int) -> None:
    model, replaced = SECTIONS[section].model, ["spec", "archived", "revision", "updated_at"]
    rows = [model(name=change.name, spec=change.after, revision=revision) for change in changes]
    if section == "systems":
        replaced += ["namespace", "protocol"]
        namespaces = Namespace.objects.in_bulk({change.spec.namespace for change in changes}, field_name="name")
        for row, change in zip(rows, changes, strict=True):
            assert isinstance(row, System)
            row.namespace, row.protocol = namespaces[change.spec.namespace], change.spec.protocol
    model.objects.bulk_create(rows, BATCH, update_conflicts=True, unique_fields=["name"], update_fields=replaced)
    holders = set(Secret.objects.values_list("holder", flat=True))
    for row, change in zip(rows, changes, strict=True):
        if isinstance(row, Namespace):
            set_rights(row, change.spec.owners, change.spec.approvers)
        if (holder := secrets.holder_of(row)) in holders:
            in_use = [c.address for c in change.spec.credentials() if not secrets.is_kept_elsewhere(c.reference)]
            Secret.objects.filter(holder=holder).exclude(address__in=in_use).delete()
        for address, value in change.typed_secrets.items():
            secrets.store(holder, address, value)
