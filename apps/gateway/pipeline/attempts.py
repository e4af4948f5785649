"""One exchange with a system, a flow or a stored reply, and what its failure says of its effect."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import Any

from msgspec.structs import replace

from apps.connectors import failures
from apps.connectors.base import Pending, Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.metering import Meter, meter
from apps.core import codec
from apps.core.errors import Code, ErrorDetails, ReachError
from apps.core.next_steps import NextStep
from apps.core.rules.cost import offload_if_slow
from apps.core.runtime.logs import log_fault
from apps.core.runtime.reply_budget import has_waited_for_room
from apps.core.runtime.threads import offload_if_large
from apps.gateway.admission import acting_as, limits
from apps.gateway.admission.checks import admits_again
from apps.gateway.call.checked import AdmittedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.position import Remainder
from apps.gateway.call.request import Entrance
from apps.gateway.pipeline import paging
from apps.gateway.pipeline.cohort import let_others_catch_up
from apps.gateway.pipeline.file_results import ResultFiles
from apps.gateway.pipeline.flow_runner import FlowRunner
from apps.gateway.pipeline.presenting import present, present_page, succeeded, with_rest
from apps.gateway.telemetry import reporting

logger = logging.getLogger(__name__)


class _CallMeter(Meter):
    """While it is entered, requests count toward the system's rate, and their time is the system's."""

    def __init__(self, call: AdmittedCall) -> None:
        self._call, self._is_counted = call, True  # Admission has counted the first request.

    def __enter__(self) -> None:
        self._token = meter.set(self)

    def __exit__(self, *_: object) -> None:
        meter.reset(self._token)
        self._call.request.stopwatch.lap("system")

    async def count_request(self) -> None:
        was_counted, self._is_counted = self._is_counted, False
        if not was_counted:
            await limits.count_follow_up(self._call)

    async def may_poll(self) -> bool:
        self._is_counted = await admits_again(self._call, Entrance.POLL)
        return self._is_counted


async def attempt(call: AdmittedCall, flows: FlowRunner, deadline: float, progress: Any = None) -> Outcome:
    """One exchange with the system, and what the agent is to read of it. A poll brings its `progress`."""
    reporting.before_sending(call.request)
    if call.services.loop.time() >= deadline:
        failure = failures.unreachable("the call's time ran out before it could be sent")
        return Outcome.failed(call, failure, timed_out=True)
    if remainder := call.position.remainder:
        return await _guarded(call, _read_remainder(call, remainder))
    if not call.point.flow:
        if call.credential is None:
            return await _with_own_credential(call, deadline, progress)
        call.credential.hide_too(call.point.system.secrets.values())  # Its extra keys go with a person's token too.
        return await _guarded(call, _call_system(call, deadline, progress))
    result, step_results, save_steps, report = await flows.run(call, deadline)
    call.request.stopwatch.lap("system")
    outcome = await _guarded(call, _read_flow(call, result, report))
    return replace(outcome, step_results=step_results, save_steps=save_steps)


async def _with_own_credential(call: AdmittedCall, deadline: float, progress: Any) -> Outcome:
    """A call that was refused just as its secret was rotated goes again with the new one."""
    system = call.point.system
    call = replace(call, credential=(credential := system.credential))
    outcome = await _guarded(call, _call_system(call, deadline, progress))
    failure = outcome.failure
    if system.sourced and failure and failure.code == Code.UPSTREAM_DENIED and failure.effect != Effect.UNKNOWN:
        patience_s = (deadline - call.services.loop.time()) / 2
        if await call.services.secrets.has_replaced(system, credential, patience_s):
            call = replace(call, credential=system.credential)
            return await _guarded(call, _call_system(call, deadline, progress))
    return outcome


async def _call_system(call: AdmittedCall, deadline: float, progress: Any) -> Outcome:
    is_poll = call.request.saved is not None and Entrance.POLL in call.request.entrance
    connector, invocation = call.point.system.connector, call.invocation(deadline)
    invocation.files = files = ResultFiles(call)
    counting = _CallMeter(call)
    with counting:
        async with asyncio.timeout_at(deadline):
            raw = await (
                connector.poll(progress, invocation) if is_poll else connector.execute(call.payload, invocation)
            )
    if isinstance(raw, Pending):
        return Outcome.running(call, raw)
    weight = connector.weight(raw) * call.point.presenter.weight_per_byte
    reply, rest = await offload_if_large(weight, lambda: with_rest(call, connector.normalize_response(raw, invocation)))
    if rest.needs_a_look:
        with counting:
            rest = await paging.looked_ahead(call, rest, deadline)
    call.request.stopwatch.lap("bridge")
    await let_others_catch_up(call.services, call.request)
    outcome = await offload_if_slow(lambda: present_page(call, reply, rest), weight)
    await let_others_catch_up(call.services, call.request)
    return await files.added_to(outcome)


async def _read_remainder(call: AdmittedCall, remainder: Remainder) -> Outcome:
    shown, left = await paging.read_remainder(call, remainder)
    return paging.leading_to(succeeded(call, shown), remainder.rest, left)


async def _read_flow(call: AdmittedCall, result: Reply | Pending | SystemFailure, report: ErrorDetails) -> Outcome:
    if isinstance(result, SystemFailure):
        raise result
    if isinstance(result, Pending):
        return Outcome.running(call, result)
    try:
        return await offload_if_slow(lambda: present(call, result), result.size * call.point.presenter.weight_per_byte)
    except SystemFailure as failure:  # Whatever its owner's rules make of the result, its steps were done.
        failure.details.update(report)
        failure.next_step = NextStep.REPORT_PARTLY_DONE if report["partly_done"] else failure.next_step
        raise


async def _guarded(call: AdmittedCall, exchange: Awaitable[Outcome]) -> Outcome:
    """Whatever goes wrong becomes a failure that says what may have taken effect."""
    point = call.point
    try:
        return await exchange
    except TimeoutError:
        cause = "answered, but its reply waited behind other large ones and was not read"
        cause = cause if has_waited_for_room() else "did not answer"
        failure = failures.no_answer(f"{cause} within {call.timeout_s * 1000:.0f} ms")
        return Outcome.failed(call, failure, timed_out=True)
    except SystemFailure as failure:
        size = sum(len(codec.encode(said)) for said in (failure.body, failure.open_error) if said is not None)
        explain = partial(point.presenter.explain, failure, call.params, call.secrets, point.system.hosts)
        await offload_if_large(size * point.presenter.weight_per_byte, explain)
        acting_as.add_link(call, failure)
        return Outcome.failed(call, failure, reply=Reply(failure.body, size=size))  # The ledger masks against it.
    except ReachError as error:  # A connector's own refusal, made before it sent anything.
        details: ErrorDetails = {**error.details}
        return Outcome.failed(call, SystemFailure(error.code, error.message, Effect.NONE, error.next_step, **details))
    except Exception as error:
        log_fault(logger, f"The call {call.request.id} to {point.name} failed unexpectedly", error)
        return Outcome.failed(call, failures.unreadable("could not be handled by the gateway"))
