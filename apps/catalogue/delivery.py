"""From manifest files and their variables to the catalogue, and back. `agent-reach` and `reachctl` both end here."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from django.conf import settings

from apps.access.people import Actor
from apps.catalogue import changes, manifest, variables
from apps.catalogue.changes import Report
from apps.catalogue.filling import Filling, escaped
from apps.catalogue.manifest import ManifestEntry
from apps.catalogue.variables import Value
from apps.core import codec
from apps.core.errors import Code, Invalid, ReachError, in_mib
from apps.core.files import read_document, write_yaml
from apps.core.piecemeal import Piecemeal
from apps.core.runtime.sql import consistent_read


class File(NamedTuple):
    name: str
    content: bytes


@dataclass(frozen=True)
class Delivery:
    files: list[File]
    vars_files: list[File] = field(default_factory=list, repr=False)
    vars: list[str] = field(default_factory=list, repr=False)  # Each is NAME=VALUE.
    secrets: list[str] = field(default_factory=list, repr=False)

    def entries(self) -> list[ManifestEntry]:
        entries, faults, room = Piecemeal[ManifestEntry](), [], settings.REACH_MAX_FILE_BYTES
        for file in self.files:
            if room < 0:  # By its aliases, each small file may be as large as a manifest can be.
                limit = in_mib(settings.REACH_MAX_FILE_BYTES)
                raise ReachError(Code.TOO_LARGE, f"The files together hold more than {limit} (REACH_MAX_FILE_BYTES).")
            document = None
            try:
                document = read_document(file.content, file.name)
                entries += manifest.entries_of(document, file.name)
            except Invalid as error:
                faults += error.faults
            room -= len(codec.encode(document))
        if faults:
            raise Invalid(faults)
        return entries

    def values(self) -> dict[str, Value]:
        """A later one wins."""
        values: dict[str, Value] = {}
        for file in self.vars_files:
            values |= variables.from_file(file.content, file.name)
        values |= variables.from_options("--var", self.vars)
        return values | variables.from_options("--secret", self.secrets, is_secret=True)


def deliver(actor: Actor, delivery: Delivery, *, dry_run: bool, prune: bool, keeps_unfilled: bool = False) -> Report:
    """With `keeps_unfilled`, a `${` that nothing fills is only warned of, unless there are other mistakes too."""
    filling = Filling(delivery.entries(), delivery.values())
    if faults := [*([] if keeps_unfilled else filling.unfilled), *filling.exposed]:
        raise Invalid(dict.fromkeys(faults))
    try:
        report = changes.apply(actor, filling.entries, dry_run=dry_run, prune=prune)
    except Invalid as error:
        raise Invalid([*filling.unfilled, *error.faults]) from None
    kept = [f"{place}: is kept as text: {problem}" for place, problem in filling.unfilled]
    return replace(report, warnings=[*kept, *report.warnings])


def export(actor: Actor) -> str:
    """Entry by entry, since no other thread runs while the whole is written out or freed."""
    with consistent_read():
        sections = manifest.export(actor)
    lines = []
    for section, entries in sections.items():
        lines += [f"{section}:\n", *(write_yaml([escaped(entry)]) for entry in entries)]
    return "".join(lines) or write_yaml({})
