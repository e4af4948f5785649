"""Reads manifests into entries, and exports the catalogue as a manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from apps.access.models import Agent, Policy, Role
from apps.access.people import Actor
from apps.access.specs import AgentSpec, PolicySpec, RoleSpec
from apps.catalogue.documents import is_same
from apps.core import crypto
from apps.core.codec import Document
from apps.core.errors import Invalid
from apps.core.files import read_document
from apps.core.names import nearest
from apps.registry.models import Declared, DeclaredQuerySet, Namespace, ReachPoint, System
from apps.registry.specs import Declaration, NamespaceSpec, PointSpec, SystemSpec


@dataclass(frozen=True)
class Section:
    noun: str  # Marked where a switch's refusal can show it.
    model: type[Declared]
    spec: type[Declaration]
    namespace_field: str = ""  # Empty for what belongs to administrators and security.


# In the order in which they depend on each other.
SECTIONS = {
    "namespaces": Section("namespace", Namespace, NamespaceSpec, "name"),
    "systems": Section(gettext_noop("system"), System, SystemSpec, "namespace__name"),
    "reachpoints": Section(gettext_noop("reachpoint"), ReachPoint, PointSpec, "system__namespace__name"),
    "roles": Section("role", Role, RoleSpec),
    "agents": Section(gettext_noop("agent"), Agent, AgentSpec),
    "policies": Section("policy", Policy, PolicySpec),
}


@dataclass(frozen=True)
class ManifestEntry:
    """One declaration to create or replace. With no `document`, the entry archives it."""

    section: str
    name: str
    document: Any = None
    source: str = ""  # The file, for errors.
    expected: str | None = None  # The `edit_token` that its editor saw.
    is_from_manifest: bool = False  # Rather than an edit of this one entry.
    filled_secrets: list[str] = field(default_factory=list)  # The places where a variable gave a secret's value.
    is_edit: bool = False  # A live point's unpublished edit, which is only being checked: it withdraws nothing.

    @classmethod
    def of(cls, section: str, document: Document, expected: str | None = None) -> "ManifestEntry":
        return cls(section, str(document.get("name", "")), document, expected=expected)

    @property
    def place(self) -> str:
        return f"{self.source}{': ' if self.source else ''}{self.section}[{self.name}]"


def edit_token(row: Declared | None) -> str:
    """A fingerprint of the row for optimistic locking: the second of two editors is told of the first."""
    if row is None or row.archived:
        return "new"
    return crypto.fingerprint(row.as_entry(), getattr(row, "draft", None))


def edited_since_read(points: Iterable[ReachPoint]) -> list[str]:
    """The names of those whose `edit_token` has changed. Only a draft can change without a new revision."""
    seen = {point.pk: point for point in points}
    stored = ReachPoint.objects.filter(pk__in=seen).values_list("pk", "revision", "draft")
    touched = [pk for pk, at, draft in stored if at != seen[pk].revision or not is_same(draft, seen[pk].draft)]
    return [
        now.name for now in ReachPoint.objects.filter(pk__in=touched) if edit_token(now) != edit_token(seen[now.pk])
    ]


def entries_of(manifest: Any, source: str = "") -> list[ManifestEntry]:
    if not isinstance(manifest, dict):
        problem = _("a manifest is a mapping with any of the keys %(keys)s.") % {"keys": ", ".join(SECTIONS)}
        raise Invalid([(source, problem)])
    if manifest.keys() & {"openapi", "swagger"}:
        raise Invalid([(source, _("is an OpenAPI document, not a manifest. Use: agent-reach import"))])
    entries, faults = [], []
    for section, documents in manifest.items():
        place = f"{source}{': ' if source else ''}{section}"
        if section not in SECTIONS:
            hint = nearest(section, SECTIONS) or _(" Known: %(keys)s") % {"keys": ", ".join(SECTIONS)}
            faults.append((place, _("is not a known key.") + hint))
        elif not isinstance(documents, list | None):
            faults.append((place, _("must be a list.")))
        else:
            for index, document in enumerate(documents or ()):
                name = document.get("name") if isinstance(document, dict) else None
                label = str(name) if isinstance(name, str | int) else f"#{index + 1}"
                stated = [] if document is None else document
                entries.append(ManifestEntry(section, label, stated, source, is_from_manifest=True))
    if faults:
        raise Invalid(faults)
    return entries


def read_manifest(content: bytes, source: str) -> list[ManifestEntry]:
    return entries_of(read_document(content, source), source)


def visible_rows(actor: Actor, section: str) -> DeclaredQuerySet[Any]:
    kind = SECTIONS[section]
    rows = kind.model.objects.current()
    if kind.namespace_field:
        return rows.filter(actor.visible(kind.namespace_field))
    return rows if actor.oversees else rows.none()


def visible_names(actor: Actor, section: str) -> list[str]:
    return list(visible_rows(actor, section).order_by("name").values_list("name", flat=True))


def export(actor: Actor) -> Document:
    """The result holds no secret: a stored one appears as the word `stored`."""
    listed = {
        section: [row.as_entry() for row in visible_rows(actor, section).order_by("name")] for section in SECTIONS
    }
    return {section: entries for section, entries in listed.items() if entries}
