"""What is kept of a call: its masked ledger record, and the encrypted whole of a result that was cut."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from apps.audit.chain import Entry
from apps.audit.models import Kind
from apps.audit.writer import Batch, LedgerDown
from apps.bridge.trimming import trim
from apps.calls import cursors
from apps.calls.models import Cursor, Detail, State
from apps.connectors.files import LARGEST_HELD_BYTES
from apps.conversations.store import Addition
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.errors import Code, ReachError
from apps.core.next_steps import NextStep
from apps.core.privacy.marks import MASK, masked_fields, masked_paths
from apps.core.runtime.threads import offload_if_large
from apps.core.substrings import count
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.pipeline import remembering
from apps.gateway.pipeline.redacting import redacted

LARGEST_BODY_BYTES = 32 * 1024
TOKENS_PER_LARGE_PART = 2000
_MASK = MASK.encode()
_OF_AN_ERROR = ("error_message", "upstream_reason", "suggestion", "did_you_mean")
_REMARKS = ("headers", "context", "notices", "truncated")


class PendingRecord(msgspec.Struct):
    entry: Entry
    detail: Detail | None
    cursor: Cursor | None
    masked_intent: str
    remembered: Addition | None

    def add_to(self, batch: Batch) -> None:
        if self.detail:
            self.detail.save(force_insert=True)
        if self.cursor:
            cursors.insert(self.cursor)
        if self.remembered:
            self.remembered.add_to(batch)
        batch.entries.append(self.entry)


async def record(outcome: Outcome) -> Outcome:
    """Returns once it is committed; raises LedgerDown."""
    prepared, ledger = await offload_if_large(outcome.size, lambda: prepare(outcome)), outcome.call.services.ledger
    is_more_than_a_record = prepared.detail or prepared.cursor or prepared.remembered
    turns = prepared.remembered.turns if prepared.remembered else None
    await (ledger.commit(prepared.add_to, turns) if is_more_than_a_record else ledger.record(prepared.entry))
    return replace(outcome, masked_intent=prepared.masked_intent) if prepared.masked_intent else outcome


def ledger_down() -> ReachError:
    message = "The gateway cannot write its audit record, so it refuses calls. Nothing was changed."
    return ReachError(Code.GATEWAY_UNAVAILABLE, message, NextStep.RETRY, retry_after_s=2)


@contextmanager
def refusing_if_ledger_down() -> Iterator[None]:
    try:
        yield
    except LedgerDown:
        raise ledger_down() from None


def sending_entry(call: CheckedCall) -> Entry:
    """The record of a write that is about to be sent, and so has no answer yet."""
    entry, _ = _entry(Outcome(call, Envelope(ok=False, status="pending", call_id=call.request.id)))
    return replace(entry, status=State.SENDING.value)


def prepare(outcome: Outcome) -> PendingRecord:
    entry, masked_intent = _entry(outcome)
    return PendingRecord(entry, _detail(outcome), outcome.cursor, masked_intent, remembering.answered(outcome))


def _entry(outcome: Outcome) -> tuple[Entry, str]:
    """With the intent as it is recorded."""
    call, envelope, shown, parts = outcome.call, outcome.envelope, outcome.presented, _masked_parts(outcome)
    request, point = call.request, call.found
    request.stopwatch.lap("mask")
    facts = _facts(outcome)
    body = _encoded(facts, parts)
    if len(body) > LARGEST_BODY_BYTES:
        trimmed = {name: trim(value, TOKENS_PER_LARGE_PART) for name, value in parts.items()}
        shortened = [name for name, (_, cuts) in trimmed.items() if cuts]
        body = _encoded(facts | {"shortened": shortened}, {name: kept for name, (kept, _) in trimmed.items()})
    entry = Entry(
        kind=Kind.REPLAY if envelope.replayed else Kind.CALL,
        call_id=envelope.call_id,
        trace_id=request.hop.trace_id,
        session_id=request.session_id,
        user=request.user,
        agent=call.agent.name,
        actor=request.trial.person if request.trial else "",
        namespace=point.namespace if point else "",
        target=point.name if point else (parts["requested"] or "")[:200],
        status=envelope.status,
        error_code=envelope.error_code.value if envelope.error_code else "",
        duration_us=int(request.stopwatch.elapsed_s * 1e6),
        tokens_in=shown.tokens_in if shown else 0,
        tokens_out=shown.tokens_out if shown else 0,
        body=body.decode(),
    )
    return entry, parts.get("intent", "")


def _encoded(facts: Document, parts: Document) -> bytes:
    """A record with asterisks in it says which of them are masks."""
    body = codec.encode(facts | parts)
    most = count(body, _MASK)
    return b'%b,"masked":%b}' % (body[:-1], codec.encode(masked_fields(parts, most))) if most else body


def _masked_parts(outcome: Outcome) -> Document:
    """What the agent and the system said. An earlier call's result stays in that call's record, which masks it."""
    call, envelope, asked = outcome.call, outcome.envelope, outcome.call.request.body
    said = {"intent": asked.intent, "user_input": asked.meta.user_input, "bound": call.bound}
    parts: Document = {"params": call.params, **codec.stated(said)}
    if outcome.files:
        parts["files"] = [file.facts for file in outcome.files]
    if not call.found:
        parts["requested"] = asked.target
    if not envelope.replayed:
        if envelope.ok:
            # Like a detail page, the rest of a cut list is not recorded: the reply to mask it against is gone.
            parts["summary"], parts["data"] = envelope.summary, None if call.position.remainder else envelope.data
            if envelope.content and not call.position.remainder:
                parts["content"] = envelope.content
        for name in _REMARKS if envelope.ok else (*_OF_AN_ERROR, *_REMARKS):
            if value := getattr(envelope, name):
                parts[name] = value
    return redacted(parts, outcome)


def _facts(outcome: Outcome) -> Document:
    """What the gateway itself found. Nothing here needs masking."""
    call, request, point = outcome.call, outcome.call.request, outcome.call.found
    facts: Document = {
        "via": request.caller.via,
        "key": request.caller.key_prefix,
        "address": request.caller.address,
        "attempts": outcome.attempts,
        "request_bytes": request.size,
        "reply_bytes": (outcome.reply.file or outcome.reply).size if outcome.reply else 0,
        "stages_us": request.stopwatch.stages_us,
    }
    if point:
        facts["version"], facts["action"], facts["system"] = point.version, point.action, point.document["system"]
    served = request.parent.request.id if request.parent else request.saved and request.saved.parent
    if parent := served or request.hop.parent:
        facts["parent"], facts["depth"] = parent, request.hop.depth
    if remainder := call.position.remainder:
        facts["continues"], facts["shortened"] = remainder.call_id, ["data"]
    if outcome.would_need_approval is not None:
        facts["would_need_approval"] = outcome.would_need_approval
    if_any = {
        "user_verified": bool(request.caller.user),
        "acting_as": call.credential and call.credential.person,
        "resumed": bool(request.saved),
        "mock": bool(request.trial and request.trial.mock),
        "route": call.route,
        "first_call_id": call.first_call_id or outcome.envelope.first_call_id,
        "policies": call.findings and [finding.as_document() for finding in call.findings],
        "failed_attempts": outcome.failed_attempts,
        "timed_out": outcome.timed_out,
        "summary_by": outcome.summary_by,
        "cursor": bool(call.position.terms) and request.body.meta.cursor,
        "next_cursor": outcome.envelope.next_cursor,
        "partial": outcome.envelope.partial,
        "next_step": outcome.envelope.next_step,
    }
    return facts | codec.stated(if_any)


def _detail(outcome: Outcome) -> Detail | None:
    call, request, shown = outcome.call, outcome.call.request, outcome.presented
    if not (shown and outcome.envelope.detail_url):
        return None
    content = shown.whole
    if not shown.media_type:
        paths = [cut["path"] for cut in shown.cuts]
        document = {"paths": paths, "max_tokens": call.point.presenter.settings.max_tokens, "data": content}
        if _MASK in (content := codec.encode(document)):
            content = codec.encode(document | {"masks": masked_paths(shown.whole)})
    # Small bytes stay with the call too, so that they are there even when the file storage is not.
    file = outcome.files[-1] if shown.media_type and outcome.files else None
    file_id = str(file.file_id) if file and (file.size > LARGEST_HELD_BYTES or not content) else ""
    return Detail(
        call_id=request.id,
        agent=call.agent.name,
        user=request.user,
        user_verified=bool(request.caller.user),
        target=call.point.name,
        media_type=shown.media_type[:200],
        keep_until=call.keep_until,
        file_id=file_id,
        sealed=crypto.seal(b"" if file_id else content, f"{request.id} detail"),
    )
