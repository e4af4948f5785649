"""Stores how a claimed call ended, or that it is still running, together with its ledger record."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from apps.approvals import outbox, questions
from apps.audit.models import Kind
from apps.audit.writer import Batch, LedgerDown
from apps.calls import claims
from apps.calls import models as stored
from apps.calls.models import State
from apps.connectors import failures
from apps.connectors.base import Pending
from apps.connectors.failures import Effect, SystemFailure
from apps.core.envelope import Envelope
from apps.core.errors import ReachError
from apps.gateway import claiming, recording, telemetry
from apps.gateway.call import Call

PATIENCE_S = 3
KEEP_TRYING_S = 600
# An answer that comes late still ends a call that was given up as unknown.
_SENT = (State.SENDING, State.RUNNING, State.UNKNOWN)


async def finish(call: Call, outcome: Awaitable[Envelope | Pending]) -> Envelope:
    """The answer, once it is stored. If it cannot be, the caller is told that the outcome is not known."""
    try:
        result = await outcome
    except SystemFailure as failure:
        is_in_doubt = failure.effect == Effect.UNKNOWN
        envelope = call.failed(in_doubt(call.point.spec.is_idempotent, failure) if is_in_doubt else failure)
        frees_key = failure.effect == Effect.NONE or (is_in_doubt and call.point.spec.is_idempotent)
        return await _store(call, envelope, frees_key=frees_key)
    if isinstance(result, Pending):
        return await _store(call, call.failed(stored.running(call.id, result.message)), result)
    return await _store(call, result)


def in_doubt(is_idempotent: bool, failure: ReachError) -> ReachError:
    return failure if is_idempotent else stored.outcome_unknown(failure.message)


async def keep_running(call: Call, pending: Pending) -> Envelope:
    """For a read, which was not claimed, when its connector cannot finish now."""
    row = claiming.new_row(call)
    await call.services.ledger.commit(lambda _: claims.insert(row))
    call.is_recorded = True
    return await _store(call, call.failed(stored.running(call.id, pending.message)), pending)


async def _store(
    call: Call, envelope: Envelope, pending: Pending | None = None, *, frees_key: bool = False
) -> Envelope:
    kept = await recording.keepsake(call, envelope)
    if "resumed" in call.facts and not pending:
        telemetry.resumed(call, envelope)

    def step(batch: Batch) -> None:
        if pending:
            parts = {"progress": pending.progress, "result": envelope}
            sealed = {f"sealed_{part}": stored.seal(call.id, part, value) for part, value in parts.items()}
            has_moved = claims.move(call.id, _SENT, State.RUNNING, wake_at=time.time() + pending.poll_after_s, **sealed)
        else:
            has_moved = claims.end(call.id, _SENT, envelope, frees_key=frees_key)
        if not has_moved:  # A person settled it first, or an earlier try was committed after all.
            batch.entries.append(msgspec.structs.replace(kept.entry, kind=Kind.LATE))
            return
        kept.add_to(batch)
        if pending and pending.is_question:
            questions.open_question(call.id)
        if envelope["status"] == "unknown":
            outbox.tell_of_unknown(stored.Call.objects.get(pk=call.id))
        if "resumed" in call.facts and not pending:
            outbox.tell_agent(stored.Call.objects.get(pk=call.id), envelope)

    try:
        await call.services.ledger.commit(step)
    except LedgerDown:
        retries = call.services.spawn(_keep_trying(call, step))
        await asyncio.wait([retries], timeout=PATIENCE_S)
        if not retries.done():
            cause = failures.no_answer("was called, but the gateway could not record its answer")
            return call.failed(in_doubt(call.point.spec.is_idempotent, cause))
    return envelope


async def _keep_trying(call: Call, step: Callable[[Batch], None]) -> None:
    give_up_at = time.monotonic() + KEEP_TRYING_S
    while time.monotonic() < give_up_at:
        await asyncio.sleep(0.25)
        with suppress(LedgerDown):
            return await call.services.ledger.commit(step)
    return None
