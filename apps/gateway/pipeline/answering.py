"""The life of a new call: admit it, act on the decision, record the outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from apps.audit.writer import LedgerDown
from apps.calls.models import in_doubt
from apps.connectors.base import Reply
from apps.core.envelope import success
from apps.core.errors import Code, ReachError, unexpected_fault
from apps.core.next_steps import NextStep
from apps.core.runtime.logs import log_fault
from apps.gateway.admission import conversation, limits
from apps.gateway.admission.checks import admit
from apps.gateway.admission.decision import Admission, Decision, Verdict, needs_approval
from apps.gateway.call.checked import AdmittedCall, CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.request import CallRequest
from apps.gateway.pipeline import claiming, finishing, prefetch, recording, remembering, sending
from apps.gateway.pipeline.cohort import let_others_catch_up
from apps.gateway.pipeline.flow_runner import FlowRunner
from apps.gateway.pipeline.model_summary import with_model_summary
from apps.gateway.pipeline.presenting import present
from apps.gateway.services import Services
from apps.gateway.telemetry import reporting

logger = logging.getLogger(__name__)
MOST_RECHECKS = 8
_FATES = {  # The gravest first.
    Verdict.REFUSE: "would be refused",
    Verdict.SHADOW: "would be recorded in shadow mode, and not sent",
    Verdict.NEEDS_APPROVAL: "would wait for approval",
    Verdict.DEPENDS: "may be sent, held or refused, by its context or its conversation",
}


class Pipeline:
    def __init__(self, services: Services, flow_runner: Callable[["Pipeline"], FlowRunner]) -> None:
        self.services, self.flows = services, flow_runner(self)

    async def answer(self, request: CallRequest) -> Outcome:
        """Never raises, and never returns an answer that the ledger lacks."""
        await let_others_catch_up(self.services, request)
        outcome = await self._answer(self._begin(request))
        if outcome.envelope.status == "succeeded" and not outcome.envelope.replayed:
            await _learn_from(outcome)
        reporting.answered(outcome)
        return outcome

    async def refuse(self, request: CallRequest, error: ReachError) -> Outcome:
        """For a request that cannot even be checked."""
        reporting.answered(outcome := await _record_refusal(self._begin(request), error))
        return outcome

    async def prefetch(self, call: CheckedCall) -> CheckedCall:
        return await prefetch.with_context(call, self.answer)

    def with_steps(self, call_id: str) -> frozenset[str]:
        return self.flows.with_steps(call_id)

    def _begin(self, request: CallRequest, earlier: CheckedCall | None = None) -> CheckedCall:
        unknown = frozenset({"context", "session"} if request.trial and request.trial.mock else ())
        return CheckedCall.of(self, self.services.watcher.latest, request, earlier=earlier, unknown=unknown)

    async def _answer(self, call: CheckedCall) -> Outcome:
        ledger, watcher = self.services.ledger, self.services.watcher
        try:
            if ledger.is_failing:
                await ledger.commit(lambda _: None)  # Find out before a system is called, not after.
            if _may_be_newly_published(call):
                await watcher.confirm_if_possible()
                call = self._begin(call.request)
            rechecks = 0
            while rechecks < MOST_RECHECKS:
                admission = await admit(call)
                call = admission.call
                try:
                    return await self._act_on(admission)
                except claiming.StaleCatalogue:
                    rechecks += 1
                    if rechecks > 1 and call.request.stopwatch.elapsed_s > call.timeout_s:
                        break
                    await watcher.confirm()
                except claiming.StaleConversation:  # Another call of the conversation went first.
                    if call.request.stopwatch.elapsed_s > call.timeout_s:
                        raise conversation.busy() from None
                call = self._begin(call.request, earlier=call)
            message = "The catalogue keeps changing. Nothing was sent."
            raise ReachError(Code.OVERLOADED, message, NextStep.RETRY, retry_after_s=1)
        except ReachError as error:
            return await _record_refusal(call, error)
        except LedgerDown:
            return _unrecorded(call)
        except Exception as error:
            log_fault(logger, f"The call {call.request.id} failed unexpectedly", error)
            return await _record_refusal(call, unexpected_fault())

    async def _act_on(self, admission: Admission) -> Outcome:
        call, trial = admission.call, admission.call.request.trial
        if trial and trial.mock and call.payload is not None:  # Later checks do not hide the reply; they remark on it.
            outcome = await _with_mock_reply(admission, trial.mock)
        elif call.request.body.meta.dry_run:
            outcome = await _rehearse(admission)
        elif admission.stop:
            outcome = await _stopped(call, admission.stop)
        else:
            assert isinstance(call, AdmittedCall)
            with sending.room_for_reply(call):
                return await self._send(call)
        return await recording.record(outcome)

    async def _send(self, call: AdmittedCall) -> Outcome:
        if call.needs:
            return await _not_released(call, await claiming.claim(call))
        await let_others_catch_up(self.services, call.request)
        is_claimed = False
        try:
            async with sending.SendPermit(call, self.flows) as permit:
                if call.point.must_be_claimed or call.spending or remembering.must_take_turns(call):
                    if held := await claiming.claim(call):
                        return await _not_released(call, held)
                    is_claimed = True
                    return await finishing.finish(await permit.send())
                if call.catalogue.revision != self.services.watcher.latest.revision:  # It may have waited for its slot.
                    raise claiming.StaleCatalogue
                outcome = await permit.send()
        except Exception as error:
            if not is_claimed:
                raise
            log_fault(logger, f"The call {call.request.id} failed unexpectedly after its claim", error)
            doubt = Outcome.refused(call, in_doubt(unexpected_fault(), is_idempotent=call.point.spec.is_idempotent))
            with suppress(LedgerDown):  # Its claim is in the ledger, and the answer must not say that nothing was sent.
                await recording.record(doubt)
            return doubt
        if outcome.pending:
            return await finishing.keep_running(outcome)
        return await recording.record(await with_model_summary(outcome))


def _may_be_newly_published(call: CheckedCall) -> bool:
    """Whether it names a point or a version that another worker may have seen published first."""
    asked = call.request.body
    if not asked.target or call.request.trial:
        return False
    point = call.catalogue.find(asked.target, asked.action)
    return point is None or (asked.meta.version or 0) > point.version


async def _not_released(call: AdmittedCall, held: Outcome | Decision | None) -> Outcome:
    assert held is not None, "A call that needs approval is never released by its claim."
    return held if isinstance(held, Outcome) else await recording.record(await _stopped(held.call or call, held))


async def _stopped(call: CheckedCall, stop: Decision) -> Outcome:
    if stop.replay:
        return Outcome(call, stop.replay)
    assert stop.error
    outcome = Outcome.refused(call, stop.error)
    if stop.verdict is Verdict.SHADOW:
        return replace(outcome, would_need_approval=bool(await claiming.would_need_approval(call)))
    return outcome


async def _with_mock_reply(admission: Admission, reply: Reply) -> Outcome:
    """The reply as the model would get it. Its summary claims no deed unless every check would let the call go."""
    call, decisions = admission.call, list(admission.remarks.values())
    if not admission.stop and (over_budget := await claiming.would_need_approval(call)):
        decisions.append(needs_approval(call, list(over_budget)))
    verdict = next((verdict for verdict in _FATES if any(it.verdict is verdict for it in decisions)), Verdict.PASS)
    shown = present(call, reply)
    envelope = replace(shown.envelope, status="dry_run")
    if verdict is not Verdict.PASS:
        envelope = replace(envelope, summary=f"Nothing was called. {call.point.name} {_FATES[verdict]}.")
    remarks = {str(reason): reason for decision in decisions for reason in decision.reasons}
    return replace(shown, envelope=envelope, verdict=verdict.name.lower(), remarks=tuple(remarks.values()))


async def _rehearse(admission: Admission) -> Outcome:
    """A dry run gets the refusal that the call would get, or else is told what would become of it."""
    call, stop = admission.call, admission.stop
    if stop and stop.replay and stop.replay.status in ("succeeded", "pending"):
        summary = f"This would give the answer of the earlier call {call.first_call_id} again."
        return Outcome(call, success(summary, None, "dry_run", **call.about))
    if stop and stop.verdict is not Verdict.SHADOW:
        return await _stopped(call, stop)
    needs, flow = await claiming.would_need_approval(call), call.point.flow
    if stop:
        fate = f"{_FATES[Verdict.SHADOW]}."
    elif needs:
        fate = f"{_FATES[Verdict.NEEDS_APPROVAL]}. {' '.join(need.reason for need in needs)}"
    elif flow and any(step.spec.approval for step in call.catalogue.used_by(call.point)):
        fate = "would be sent, and a step of it may wait for approval."
    else:
        fate = "would be sent."
    envelope = success(f"Nothing was called. {call.point.name} {fate}", None, "dry_run", **call.about)
    return Outcome(call, replace(envelope, approval_required=bool(needs)))


async def _record_refusal(call: CheckedCall, error: ReachError) -> Outcome:
    try:
        return await recording.record(Outcome.refused(call, error))
    except LedgerDown:
        return _unrecorded(call)


def _unrecorded(call: CheckedCall) -> Outcome:
    return Outcome.refused(replace(call, briefing={}), recording.ledger_down())


async def _learn_from(outcome: Outcome) -> None:
    call, request = outcome.call, outcome.call.request
    if request.session_id:
        await limits.remember_summary(call, outcome.envelope.summary or "")
    if request.body.target and request.body.intent and not (request.parent or request.trial):
        call.services.router.learn(agent=call.agent.name, point=call.point.name, intent=outcome.masked_intent)
