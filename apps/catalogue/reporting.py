"""A plan, or what an apply did, as JSON and in words."""

from collections.abc import Iterator
from typing import Any

from django.utils.timezone import localtime
from msgspec import Raw

from apps.catalogue.changes import Report
from apps.catalogue.documents import overlap
from apps.catalogue.drift import Drift
from apps.catalogue.manifest import SECTIONS
from apps.catalogue.models import Review
from apps.catalogue.plain.sentences import in_words, systems_after
from apps.catalogue.proposed import Change
from apps.core import codec
from apps.core.codec import Document
from apps.core.paths import join_path

SIGNS = {"created": "+", "changed": "~", "archived": "-"}


def describe_review(review: Review) -> Document:
    columns = ("id", "title", "state", "changes", "created_at", "reviewer", "comment")
    return {**{name: getattr(review, name) for name in columns}, "author": review.author.get_username()}


def as_document(report: Report, *, dry_run: bool) -> Document:
    return {
        "ok": report.review is None,
        "status": "pending" if report.review else "dry_run" if dry_run else "succeeded",
        "changes": [Raw(codec.encode(it)) for it in _described(report.changes)],  # All at once would hold up calls.
        "unchanged": report.unchanged,
        "risks": report.risks,
        "needs_review": report.needs_review,
        "drift": [drift.as_document() for drift in report.drift],
        "warnings": report.warnings,
        **({"review": describe_review(report.review)} if report.review else {}),
    }


def _described(changes: list[Change]) -> Iterator[Document]:
    documents = [change.as_document() for change in changes]
    systems = systems_after(documents)
    for change, document in zip(changes, documents, strict=True):
        differences = [{"path": path, "from": old, "to": new} for path, old, new in change.differences]
        paths = [path for path, _old, _new in change.differences]
        before = _as_spelt(change.before, change.after, paths) if change.verb == "changed" else change.before
        words = list(map(str, in_words({**document, "before": before}, systems)))
        yield {**document, "differences": differences, "words": words}


def _as_spelt(before: Any, after: Any, differing: list[str], path: str = "") -> Any:
    """`before`, but with the defaults that `after` states and no others, so that they are not spoken of."""
    if path and not any(overlap(path, other) for other in differing):
        return after
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before
    spelt = {key: _as_spelt(before.get(key), after.get(key), differing, join_path(path, key)) for key in before | after}
    return {key: value for key, value in spelt.items() if value is not None}


def as_text(report: Report, *, dry_run: bool) -> str:
    is_done = not (dry_run or report.review)
    lines = [line for change in _described(report.changes) for line in _change_lines(change, is_done=is_done)]
    if report.drift:
        lines += ["Changed in the console or by the API since the last apply:"]
        lines += (_drift_line(drift, is_done=is_done) for drift in report.drift)
    count = len(report.changes)
    outcome = "to change" if dry_run else "to be reviewed" if report.review else "changed"
    lines.append(f"{f'{count} {outcome}' if count else 'No changes'}, {report.unchanged} unchanged.")
    if report.review:
        lines.append(f"Nothing has changed yet: review {report.review.pk} waits for security.")
    elif report.needs_review:
        lines.append("Applying sends all of this to security for review.")
    return "\n".join(lines)


def _change_lines(change: Document, *, is_done: bool) -> Iterator[str]:
    yield f"{SIGNS[change['verb']]} {SECTIONS[change['section']].noun} {change['name']}"
    for it in change["differences"]:
        yield f"    {it['path']}: {codec.text(it['from'])} -> {codec.text(it['to'])}"
    if not is_done:  # These say what will be.
        yield from (f"    {' '.join(sentence.split())}" for sentence in change["words"])
        yield from (f"    Risk: {risk}." for risk in change["risks"])


def _drift_line(drift: Drift, *, is_done: bool) -> str:
    edit = drift.edit
    if drift.is_undone and edit.verb == "created":
        fate = "This apply has overridden it." if is_done else "Applying would override it."
    elif drift.is_undone:
        fate = "This apply has undone it." if is_done else "Applying would undo it."
    else:
        fate = "The files do not undo it." if drift.is_listed else "The files do not list it."
    what = f"{', '.join(edit.paths)} of " if edit.paths else ""
    when = f"{localtime(edit.at):%Y-%m-%d %H:%M %Z}"
    return f"    {edit.actor} {edit.verb} {what}{SECTIONS[edit.section].noun} {edit.name} on {when}. {fate}"
