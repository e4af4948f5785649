"""Shows whether the ledger has been tampered with, and signs checkpoints of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apps.audit.chain import CHANGES, COLUMNS, Link, signed_text
from apps.audit.changes import check_keys, is_sealed, journal
from apps.audit.models import Head, Kind, Record
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.core.errors import Invalid
from apps.core.threads import consistent_read

PAGE = 5000
MOST_PROBLEMS = 100
PRUNED = "ledger.pruned"


@dataclass
class Report:
    records: int = 0
    chains: int = 0
    problems: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


def paged(records: QuerySet[Record], *columns: str) -> Iterator[tuple[Any, ...]]:
    """Rows of (id, *columns), oldest first, in flat memory and with no cursor held open."""
    last = -(2**63)
    while page := list(records.filter(id__gt=last).order_by("id").values_list("id", *columns)[:PAGE]):
        yield from page
        last = page[-1][0]


def _statements() -> Iterator[tuple[str, Link]]:
    """What the chain of changes says of the other chains: that they exist, how far they got, what was pruned."""
    for record in Record.objects.filter(chain=CHANGES, kind=Kind.LEDGER).order_by("seq"):
        heads = record.details.get("heads")
        try:
            yield from [
                (record.status, Link(name, int(seq), str(mac))) for name, (seq, mac) in dict(heads or {}).items()
            ]
        except (TypeError, ValueError):
            continue  # Edited, which its signature will show.


def verify(checkpoint: Document | None = None) -> Report:
    report = Report()
    with consistent_read():
        head = Head.objects.first() or Head()
        check_keys(head)
        if not is_sealed(head):
            report.add("The head of the chain of changes was edited.")
        ends, witnessed = {CHANGES: Link(CHANGES)}, {Link(CHANGES, head.seq, head.mac), *_read(checkpoint)}
        for event, link in _statements():
            witnessed.add(link)
            if event == PRUNED or link.chain not in ends:
                ends[link.chain] = link if event == PRUNED else Link(link.chain)
        expected = {(link.chain, link.seq): link.mac for link in witnessed}
        for row_id, *row, mac in paged(Record.objects.all(), *COLUMNS):
            _check_row(row_id, row, mac, ends, report)
            if expected.get((row[0], row[1]), mac) != mac:
                report.add(f"Record {row_id} is not the one that a checkpoint saw.")
    report.chains = len(ends)
    if ends[CHANGES].seq > head.seq:
        report.add("The head of the chain of changes was set back.")
    for name, seq in dict(sorted(expected)).items():
        if (reached := ends.get(name, Link(name)).seq) < seq:
            report.add(f"Chain {name} ends at {reached}, but it once reached {seq}: its tail was cut.")
    return report


def _check_row(row_id: int, row: Sequence[Any], mac: str, ends: dict[str, Link], report: Report) -> None:
    name, seq = row[:2]
    report.records += 1
    if name not in ends:
        report.add(f"Record {row_id} is in chain {name}, which no writer registered.")
    previous = ends.get(name, Link(name))
    if not isinstance(seq, int) or not isinstance(mac, str):
        report.add(f"Record {row_id} was edited.")
        return
    if seq != previous.seq + 1:
        report.add(
            f"Record {row_id} is number {seq} of chain {name}, after {previous.seq}: records were removed or moved."
        )
    elif not crypto.is_signed(signed_text(previous.mac, row), mac):
        report.add(f"Record {row_id} (number {seq} of chain {name}) was edited.")
    ends[name] = Link(name, seq, mac)


def heads() -> dict[str, tuple[int, str]]:
    """The present end of every chain that has records."""
    found = {}
    for name in dict.fromkeys([CHANGES, *(link.chain for _, link in _statements())]):
        if end := Record.objects.filter(chain=name).order_by("-seq").values_list("seq", "mac").first():
            found[name] = end
    return found


def witness() -> None:
    """Notes in the chain of changes how far the others have got, so that a cut tail shows with no checkpoint file."""
    with consistent_read():
        known = {link for _, link in _statements()}
        news = {name: end for name, end in heads().items() if name != CHANGES and Link(name, *end) not in known}
    if news:
        with journal("gateway") as book:
            book.record("ledger.witnessed", "ledger", kind=Kind.LEDGER, heads=news)


def make_checkpoint() -> Document:
    with consistent_read():
        content = {"at": timezone.now().isoformat(), "heads": heads()}
    return {**content, "signature": crypto.sign(codec.canonical(content))}


def _read(checkpoint: Document | None) -> list[Link]:
    if checkpoint is None:
        return []
    content = {name: value for name, value in checkpoint.items() if name != "signature"}
    if not crypto.is_signed(codec.canonical(content), str(checkpoint.get("signature"))):
        raise Invalid([("The checkpoint", "was edited, or was not signed by this gateway.")])
    return [Link(name, seq, mac) for name, (seq, mac) in content["heads"].items()]
