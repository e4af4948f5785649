"""A ReachPoint's life in the console: draft, try, publish, roll back, retire."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.utils.translation import gettext as _
from msgspec.structs import replace

from apps.access.people import Actor
from apps.audit.changes import journal
from apps.catalogue import planning, waiting
from apps.catalogue.changes import Report, apply
from apps.catalogue.documents import is_same
from apps.catalogue.manifest import ManifestEntry, edit_token
from apps.connectors.base import Reply
from apps.core.codec import Document
from apps.core.errors import Code, Conflict, Forbidden, ReachError
from apps.core.paths import map_leaves
from apps.core.request import Request
from apps.files import names, streams
from apps.gateway import runtime
from apps.gateway.agent_files import Upload
from apps.gateway.call.request import Caller
from apps.gateway.pipeline import trials
from apps.registry.models import ReachPoint

DRAFT = ReachPoint.Status.DRAFT


def owned_point(actor: Actor, name: str) -> ReachPoint:
    rows = ReachPoint.objects.current().filter(actor.visible("system__namespace__name"))
    point = rows.select_related("system__namespace").filter(name=name).first()
    if point is None:
        raise ReachError(Code.NOT_FOUND, _("There is no ReachPoint named %(name)s.") % {"name": name})
    if not actor.owns(point.system.namespace.name):
        problem = _("Only the owners of %(namespace)s may change %(name)s.")
        raise Forbidden(problem % {"namespace": point.system.namespace, "name": name})
    return point


def checked(actor: Actor, document: Document, expected: str | None = None) -> Document:
    """The declaration as it would be stored. Raises what `apply` would."""
    plan = planning.make_plan(actor, [_as_edit(document, expected)])
    [change] = [change for change in (*plan.changes, *plan.unchanged) if change.section == "reachpoints"]
    return {key: value for key, value in (change.after or {}).items() if key != "status"}


def editable(point: ReachPoint) -> Document:
    """
    What an edit starts from. An action that only follows from the request is left out, so that it follows again.

    A `read` that the request implies is always taken so: it must not outlast a change to a request that writes.
    """
    document = dict(point.draft or point.spec)
    may_follow = point.infers_action or document["action"] == "read"
    if may_follow and document["action"] == planning.inferred_action(document):
        del document["action"]
    return document


def save_draft(actor: Actor, document: Document, expected: str | None = None) -> list[str]:
    """Saves without changing what agents see. Returns warnings. `expected` is the editor's `edit_token`."""
    entry = _as_edit(document, expected)
    rows = ReachPoint.objects.current().filter(name=entry.name)
    if rows.exclude(status=DRAFT).exists():
        warnings = apply(actor, [entry], dry_run=True).warnings
        with journal(actor.name) as audit:
            spec, point = checked(actor, document, expected), owned_point(actor, entry.name)
            rows.update(draft=None if is_same(spec, point.spec) else spec)
            warnings += waiting.withdraw_with_draft(audit, point.name) if is_same(spec, point.spec) else []
            audit.record("reachpoint.drafted", point.name, namespace=point.system.namespace.name)
    else:
        guarded = ManifestEntry.of("reachpoints", entry.document, expected or edit_token(_row(entry.name)))
        warnings = apply(actor, [guarded]).warnings
    rows.update(infers_action=document.get("action") is None)
    return warnings


def _as_edit(document: Document, expected: str | None) -> ManifestEntry:
    draft = {**document, "status": DRAFT.value}
    return ManifestEntry("reachpoints", str(document.get("name", "")), draft, expected=expected, is_edit=True)


def _row(name: str) -> ReachPoint | None:
    return ReachPoint.objects.filter(name=name).first()


def _require_as_seen(point: ReachPoint, expected: str | None) -> None:
    if expected not in (None, edit_token(point)):
        problem = _("%(name)s was changed by someone else while you were editing it. Nothing was saved.")
        raise Conflict(problem % {"name": point.name})


def discard(actor: Actor, name: str, expected: str | None = None) -> list[str]:
    """Drops a live point's unpublished changes, and withdraws their review. Returns warnings."""
    with journal(actor.name) as audit:
        _require_as_seen(point := owned_point(actor, name), expected)
        ReachPoint.objects.filter(pk=point.pk).update(draft=None, infers_action=False)
        audit.record("reachpoint.drafted", name, namespace=point.system.namespace.name)
        return waiting.withdraw_with_draft(audit, name)


def publish(actor: Actor, name: str, status: str | None = None, expected: str | None = None) -> Report:
    """Makes the draft the next version. A live point keeps its status unless one is given."""
    point = owned_point(actor, name)
    status = status or (ReachPoint.Status.ACTIVE.value if point.status == DRAFT else point.status)
    document = {**(point.draft or point.spec), "status": status}
    return apply(actor, [ManifestEntry.of("reachpoints", document, expected or edit_token(point))])


def roll_back(actor: Actor, name: str, number: int, expected: str | None = None) -> Report:
    """Publishes an older version's content as a new version, under the usual review."""
    point = owned_point(actor, name)
    version = point.versions.filter(number=number).first()
    if version is None:
        raise ReachError(Code.NOT_FOUND, _("%(name)s has no version %(number)s.") % {"name": name, "number": number})
    document = {**version.spec, "status": point.status}
    return apply(actor, [ManifestEntry.of("reachpoints", document, expected or edit_token(point))])


def retire_older_versions(actor: Actor, name: str, expected: str | None = None) -> None:
    with journal(actor.name) as audit:
        _require_as_seen(point := owned_point(actor, name), expected)
        ReachPoint.objects.filter(pk=point.pk).update(retired_up_to=max(point.version - 1, 0), revision=audit.revise())
        audit.record("reachpoint.older_versions_retired", name, namespace=point.system.namespace.name)


def try_out(
    actor: Actor, document: Document, request: Request, mock: Reply | None = None, key: str = ""
) -> trials.TrialResult:
    """With `mock`, nothing is called. It is audited either way, and a real write obeys the approval rules."""
    return try_checked(actor, checked(actor, document), request, mock, key)


def try_checked(
    actor: Actor, document: Document, request: Request, mock: Reply | None = None, key: str = ""
) -> trials.TrialResult:
    """For what `checked` gave, or a part of that."""
    trial = trials.plan_trial(actor, document, mock)
    agent = trials.agent_for(actor)
    meta = replace(request.meta, user=request.meta.user or actor.name)
    params = map_leaves(request.params, partial(_handle_if_file, Caller(agent, via="trial"), meta.user or ""))
    body = replace(request, target=trial.document["name"], params=params, meta=meta)
    return runtime.from_thread(lambda gateway: trials.try_out(gateway.pipeline, agent, trial, body, key))


def _handle_if_file(caller: Caller, user: str, value: Any) -> Any:
    """A file from a form is uploaded as an agent's would be."""
    if not isinstance(value, UploadedFile):
        return value
    name, media_type = names.plain_name(value.name or "", value.content_type or ""), value.content_type or ""
    upload = Upload(name, media_type, value.size, _chunks(value))
    return {"file_id": runtime.from_thread(lambda gateway: gateway.files.upload(caller, user, upload)).file_id}


async def _chunks(file: "UploadedFile[bytes]") -> AsyncIterator[bytes]:
    while chunk := await streams.in_thread(partial(file.read, file.DEFAULT_CHUNK_SIZE)):
        yield chunk
