"""Sends an admitted call, within its circuit, concurrency cap, retries and deadline."""

import asyncio
import random
from contextlib import suppress

from msgspec.structs import replace

from apps.connectors.failures import Effect, PersonalFailure
from apps.core.errors import Code, ReachError
from apps.core.runtime.reply_budget import Reservation, has_waited_for_room
from apps.gateway.admission.checks import admits_again
from apps.gateway.call.checked import AdmittedCall, CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.request import Entrance
from apps.gateway.pipeline.attempts import attempt
from apps.gateway.pipeline.flow_runner import FlowRunner


def room_for_reply(call: CheckedCall) -> Reservation:
    """Writes have a lane of their own: one that ran out of time behind large reads would have an unknown outcome."""
    return Reservation(call.services.reply_budget, (call.point.system.spec.name, call.point.must_be_claimed))


class SendPermit:
    """A place among the system's calls in flight, from which one call may be sent."""

    def __init__(self, call: AdmittedCall, flows: FlowRunner) -> None:
        self._call, self._flows, self._system = call, flows, call.point.system.spec
        # What was stored of a cut list says nothing about the system's health.
        self._tests_the_system = not (call.request.trial or call.position.remainder)
        self._circuit = call.catalogue.circuits.get(call.point.name) if self._tests_the_system else None
        self._holds_probe = False
        self._timeout_s = timeout_s = call.timeout_s
        self._deadline = call.services.loop.time() + timeout_s - min(call.context_s, timeout_s / 2)

    async def __aenter__(self) -> "SendPermit":
        system, services = self._system, self._call.services
        await services.slots.acquire(system.name, system.limits.concurrency, self._call.request.id, self._timeout_s)
        if self._circuit and self._circuit.open_until is not None:
            try:
                await services.breakers.take_probe(self._circuit, self._timeout_s + 1)
            except ReachError:
                await self.__aexit__()
                raise
            self._holds_probe = True
        return self

    async def __aexit__(self, *_: object) -> None:
        services = self._call.services
        await services.slots.release(self._system.name, self._system.limits.concurrency, self._call.request.id)
        if self._holds_probe and self._circuit:
            await services.breakers.return_probe(self._circuit)

    async def send(self) -> Outcome:
        """A failure's effect is UNKNOWN if any attempt may have been carried out."""
        outcome = await self._with_retries()
        if self._tests_the_system:
            await self._tell_the_circuit(outcome)
        return outcome

    async def _with_retries(self) -> Outcome:
        call, spec, loop = self._call, self._call.point.spec, self._call.services.loop
        policy, doubtful = spec.retry_policy, None
        failed: list[str] = []
        while True:
            outcome = await attempt(call, self._flows, self._deadline)
            if not (failure := outcome.failure):
                return replace(outcome, attempts=len(failed) + 1, failed_attempts=tuple(failed))
            failed.append(failure.code.value)
            doubtful = outcome if failure.effect == Effect.UNKNOWN else doubtful
            backoff_s = policy.backoff_ms / 1000 * 2 ** (len(failed) - 1) * random.uniform(0.5, 1.5)
            pause_s = max(backoff_s, failure.details.get("retry_after_s", 0))
            is_safe = spec.may_resend or failure.effect == Effect.NONE
            has_room = policy.retryable and len(failed) < policy.max_attempts and loop.time() + pause_s < self._deadline
            if not (failure.is_outage and is_safe and has_room and await self._may_retry_after(pause_s)):
                # A later refusal says nothing about what an earlier attempt did.
                last = doubtful if doubtful and not spec.is_idempotent else outcome
                return replace(last, attempts=len(failed), failed_attempts=tuple(failed), timed_out=outcome.timed_out)

    async def _may_retry_after(self, pause_s: float) -> bool:
        """If not, the call ends as its attempts left it. The refusal would say that nothing was sent."""
        await asyncio.sleep(pause_s)
        self._call.request.stopwatch.lap("backoff")
        return await admits_again(self._call, Entrance.RETRY)

    async def _tell_the_circuit(self, outcome: Outcome) -> None:
        failure, point, services = outcome.failure, self._call.point, self._call.services
        is_own_limit = failure and failure.code == Code.RATE_LIMITED and point.system.personal_auth
        if isinstance(failure, PersonalFailure) or is_own_limit:  # One person's trouble must not stop the others.
            return
        services.router.note_outcome(point.name, failure is None)
        # Neither an agent that allows too little time nor the gateway's own queue may take a point from all others.
        if outcome.timed_out and (self._timeout_s < point.spec.timeout_s or has_waited_for_room()):
            return
        breakers, policy = services.breakers, point.spec.circuit
        was_probe, self._holds_probe = self._holds_probe, False
        if failure and failure.is_outage:
            if not (was_probe or await breakers.note_failure(point.name, policy, self._circuit)):
                return
            await breakers.open(point.name, point.namespace, policy, failure.message)
        else:
            breakers.note_success(point.name, policy)
            pause_s = failure.details.get("retry_after_s") if failure and failure.code == Code.RATE_LIMITED else None
            if not (was_probe or pause_s):
                return
            if was_probe:
                await breakers.close(point.name, point.namespace)
            if pause_s:
                await breakers.hold(point.name, point.namespace, pause_s)
        with suppress(ReachError):
            await services.watcher.confirm()
