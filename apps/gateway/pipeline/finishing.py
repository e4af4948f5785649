"""Stores how a claimed call ended, or that it is still running, together with its ledger record."""

import asyncio
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from apps.approvals import questions
from apps.audit.models import Kind
from apps.audit.turns import Turns
from apps.audit.writer import Batch, LedgerDown
from apps.calls import claims, duplicates
from apps.calls.models import Call, State, seal
from apps.connectors import failures
from apps.connectors.failures import Effect
from apps.conversations.store import end_call
from apps.core.errors import Code
from apps.core.runtime.threads import offload_if_large
from apps.gateway.admission.repeats import duplicate_key
from apps.gateway.call.outcome import Outcome
from apps.gateway.pipeline import claiming, recording, redacting, remembering
from apps.gateway.telemetry import reporting
from apps.notifications import outbox

PATIENCE_S = 3
KEEP_TRYING_S = 600
# An answer that comes late still ends a call that was given up as unknown.
_SENT = (State.SENDING, State.RUNNING, State.UNKNOWN)


class _Result(msgspec.Struct):
    outcome: Outcome
    record: recording.PendingRecord
    ending: claims.Ending | None  # None while it is still running.
    sealed_reply: bytes | None  # For whoever settles it.


async def finish(outcome: Outcome) -> Outcome:
    """Returns once it is stored. If it cannot be, the caller is told that the outcome is not known."""
    call = outcome.call
    reply = await asyncio.to_thread(_sealed_reply, outcome) if outcome.envelope.status == "unknown" else None
    result = await offload_if_large(
        outcome.size, lambda: _Result(outcome, recording.prepare(outcome), _ending(outcome), reply)
    )
    if call.request.saved and result.ending:
        reporting.resumed(outcome)
    try:
        await _store(result)
    except LedgerDown:
        retries = call.services.spawn(_keep_trying(result))
        await asyncio.wait([retries], timeout=PATIENCE_S)
        if not retries.done():
            return Outcome.failed(call, failures.no_answer("was called, but the gateway could not record its answer"))
    return replace(outcome, masked_intent=result.record.masked_intent)


async def keep_running(outcome: Outcome) -> Outcome:
    """For a read, which was not claimed, when its connector cannot finish now."""
    row = claiming.new_row(outcome.call, replace(duplicate_key(outcome.call), key_hash=""))
    await outcome.call.services.ledger.commit(lambda _: claims.insert(row))
    return await finish(outcome)


def _ending(outcome: Outcome) -> claims.Ending | None:
    if outcome.pending:
        return None
    effect = outcome.failure.effect if outcome.failure else None
    is_safe_doubt = effect == Effect.UNKNOWN and outcome.call.point.spec.is_idempotent
    frees_key = effect == Effect.NONE or is_safe_doubt
    call_id, sensitive = outcome.call.request.id, redacting.values_in_result(outcome)
    return claims.Ending.of(call_id, outcome.envelope, sensitive, frees_key=frees_key, is_in_doubt=is_safe_doubt)


def _sealed_reply(outcome: Outcome) -> bytes | None:
    call, failure = outcome.call, outcome.failure
    if failure is None or failure.reply is None:
        return None
    return seal(call.request.id, "progress", call.point.presenter.excerpt(failure.reply, call.params, call.secrets))


async def _keep_trying(result: _Result) -> None:
    give_up_at = time.monotonic() + KEEP_TRYING_S
    while time.monotonic() < give_up_at:
        await asyncio.sleep(0.25)
        with suppress(LedgerDown):
            return await _store(result)
    return None


def _store(result: _Result) -> asyncio.Future[None]:
    conversations = remembering.conversations_of(call := result.outcome.call)
    return call.services.ledger.together(_store_all, result, Turns(conversations) if conversations else None)


def _store_all(batch: Batch, results: list[_Result]) -> list[None]:
    for result in results:
        if result.outcome.envelope.error_code == Code.APPROVAL_REJECTED:  # A flow, whose key is about to be freed.
            flow = Call.objects.get(pk=result.outcome.call.request.id)
            duplicates.tie(flow.key_hash, flow)
    ended = claims.end(_SENT, *(result.ending for result in results if result.ending))
    for result in results:
        outcome, request = result.outcome, result.outcome.call.request
        if not (request.id in ended if result.ending else _set_running(outcome)):
            # A person settled it first, or an earlier try was committed after all.
            batch.entries.append(replace(result.record.entry, kind=Kind.LATE))
            if result.record.remembered:  # Its agent is given this answer all the same.
                result.record.remembered.add_to(batch)
            continue
        # A stored call may have been released under rules that are gone now.
        if result.ending and (request.saved or (not outcome.envelope.ok and remembering.is_watched(outcome.call))):
            end_call(request.id, outcome.envelope.status)
        result.record.add_to(batch)
        if outcome.save_steps:
            outcome.save_steps()
        if outcome.envelope.status == "unknown":
            claims.move(request.id, (State.UNKNOWN,), State.UNKNOWN, sealed_progress=result.sealed_reply)
            outbox.tell_of_unknown(Call.objects.get(pk=request.id))
        if request.saved and result.ending:
            outbox.tell_agent(Call.objects.get(pk=request.id), outcome.envelope)
    return [None] * len(results)


def _set_running(outcome: Outcome) -> bool:
    assert outcome.pending
    call_id, pending = outcome.call.request.id, outcome.pending
    has_moved = claims.move(
        call_id,
        _SENT,
        State.RUNNING,
        wake_at=time.time() + pending.poll_after_s,
        sealed_progress=seal(call_id, "progress", pending.progress),
        sealed_result=seal(call_id, "result", outcome.envelope),
    )
    if has_moved and pending.is_question:
        questions.open_question(call_id)
    return has_moved
