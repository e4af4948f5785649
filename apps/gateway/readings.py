"""Fetches the context of waiting calls again, for the people who decide on them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from django.db.models import QuerySet
from msgspec.structs import replace

from apps.approvals.facts import FactsCheck, Reading, Seen, require_unchanged
from apps.approvals.models import Approval, Question
from apps.calls.models import Call
from apps.connectors import failures
from apps.conversations.origins import ConversationFacts, facts_about
from apps.core.runtime.threads import run_db
from apps.gateway import runtime
from apps.gateway.admission.conversation import load_history, with_history
from apps.gateway.admission.grounding import stated_values
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.request import CallRequest, Entrance
from apps.gateway.gateway import Gateway
from apps.gateway.pipeline.prefetch import with_context
from apps.gateway.pipeline.recording import refusing_if_ledger_down
from apps.gateway.pipeline.restoring import restored
from apps.gateway.snapshot.compiled import Catalogue, Point
from apps.gateway.snapshot.conversation_needs import needs_of

PAGE_PATIENCE_S = 3
DECISION_PATIENCE_S = 20  # A system that is too slow for a page is still heard before a decision.
READS_AT_ONCE = 20  # Of one ReachPoint, for one page.


def read(calls: Sequence[Call], patience_s: float | None = None) -> list[Reading]:
    """From a console thread, outside any transaction."""
    return runtime.from_thread(partial(_read, calls, patience_s or PAGE_PATIENCE_S)) if calls else []


def check_of(waiting: QuerySet[Approval] | QuerySet[Question], token: str | None) -> FactsCheck | None:
    """Reads now, and returns the check for the decision's transaction. `waiting` has the request, if it is open."""
    if token is None or (request := waiting.first()) is None:
        return None
    seen = Seen.parse(token)
    return partial(require_unchanged, read([request.call], DECISION_PATIENCE_S)[0], seen)


async def _read(rows: Sequence[Call], patience_s: float, gateway: Gateway) -> list[Reading]:
    pipeline, began, catalogue = gateway.pipeline, time.time(), await gateway.services.watcher.confirm()
    calls = await run_db(lambda: [restored(pipeline, catalogue, row, Entrance.APPROVED) for row in rows])
    deadline = gateway.services.loop.time() + patience_s
    turns = defaultdict[str | None, asyncio.Semaphore](lambda: asyncio.Semaphore(READS_AT_ONCE))

    async def answer(request: CallRequest) -> Outcome:
        meta = replace(request.body.meta, timeout_ms=min(request.body.meta.timeout_ms or 1, int(patience_s * 1000)))
        request = replace(request, body=replace(request.body, meta=meta))
        if _is_free_to_repeat(request.body.target or "", catalogue):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline), turns[request.body.target]:
                    # A read that has begun must reach the ledger, even if nobody waits for it any longer.
                    return await asyncio.shield(gateway.services.spawn(pipeline.answer(request)))
        return Outcome.refused(CheckedCall.of(pipeline, catalogue, request), failures.no_answer("was not heard"))

    async def reading(row: Call, call: CheckedCall) -> Reading:
        if call.found is None:
            return Reading(row, began, dict.fromkeys(row.saved.context), None, frozenset({row.target}))
        call, conversation = await _with_conversation(call)
        fresh = (await with_context(call, answer)).briefing
        context = {name: fresh.get(name) for name in call.point.spec.context}
        budget = call.newest.spec.budget or call.point.spec.budget
        return Reading(row, began, context, budget, related[row.target], conversation)

    points = {call.point.name: call.point for call in calls if call.found}
    related = await asyncio.to_thread(lambda: {name: _related(point, catalogue) for name, point in points.items()})
    return await asyncio.gather(*map(reading, rows, calls))


async def _with_conversation(call: CheckedCall) -> tuple[CheckedCall, ConversationFacts | None]:
    """There are facts if a rule on the call reads its conversation, or if that has read outsiders' text."""
    with refusing_if_ledger_down():
        history, start = await load_history(call), call.conversation_start
    is_ruled = call.point.spec.grounded or needs_of(call.catalogue, call.agent, call.point).every
    if not (is_ruled or history.is_untrusted_since(start)):
        return call, None
    said = call.request.body.meta.user_input or ""
    facts = await asyncio.to_thread(facts_about, stated_values(call), said, history, start, call.asked_at)
    return with_history(call, history), facts


def _is_free_to_repeat(target: str, catalogue: Catalogue) -> bool:
    """Looking at a card must change nothing, and spend none of the agent's budget."""
    if (point := catalogue.points.get(target)) is None:
        return False
    return catalogue.only_reads(point) and not any(it.spec.budget for it in (point, *catalogue.used_by(point)))


def _related(point: Point, catalogue: Catalogue) -> frozenset[str]:
    reads = {entry.target for entry in point.spec.context.values()}
    others = (it for it in catalogue.points.values() if reads and it.namespace == point.namespace)
    sharing = (it.name for it in others if any(entry.target in reads for entry in it.spec.context.values()))
    return frozenset({point.name, *sharing})
