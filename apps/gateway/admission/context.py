"""The check that fetches a call's context. An explanation reads no system, so it asks whether each read is allowed."""

from collections.abc import Awaitable, Iterator

from msgspec.structs import replace

from apps.core.codec import Document
from apps.core.errors import Code
from apps.core.messages import Message
from apps.core.next_steps import NextStep
from apps.core.request import Request
from apps.core.rules import NotKnown, RuleError, Unavailable, UnavailableValue, Unknown, clock, rule
from apps.gateway.admission.decision import PASS, Decision, Verdict, passes, refuse
from apps.gateway.admission.flows import Admit, uses_what_it_cannot_call
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.request import Entrance


def fetch(admit: Admit, call: CheckedCall) -> Decision | Awaitable[Decision]:
    """A read that fails refuses nothing here; a rule that needs it does."""
    return _fetch(admit, call) if call.point.spec.context else PASS


async def _fetch(admit: Admit, call: CheckedCall) -> Decision:
    if "context" not in call.unknown:
        return passes(await call.host.prefetch(call))
    return await _foresee(admit, call) if Entrance.EXPLAIN in call.request.lineage[-1].entrance else PASS


async def _foresee(admit: Admit, call: CheckedCall) -> Decision:
    reasons, context = [], dict[str, Unavailable]()
    for name, entry in call.point.spec.context.items():
        read = call.child(Entrance.CONTEXT, Request(entry.target, None, "read"))
        read = replace(read, entrance=Entrance.CONTEXT | Entrance.PLANNED_STEP)
        unknown = call.unknown | {"params"}
        stop = (await admit(CheckedCall.of(call.host, call.catalogue, read, unknown=unknown))).stop
        context[name] = Unavailable(name) if stop else Unknown(name)
        if stop:
            reasons.append(uses_what_it_cannot_call(entry.target, stop))
    if not reasons:
        return PASS
    if any(_must_fail(call, source, timezone, context) for source, timezone in _rules_on(call)):
        needed = Message("A rule needs that context, so calls are refused.")
        return refuse(Code.POLICY_DENIED, needed, NextStep.FIX_CAUSE, *reasons, needed)
    return Decision(Verdict.DEPENDS, (*reasons, Message("A call goes without that context, unless a rule needs it.")))


def _rules_on(call: CheckedCall) -> Iterator[tuple[str, str]]:
    """Each with its time zone. An approved call has its point's own rules behind it."""
    for policy in call.catalogue.policies_for(call.agent, call.point.access):
        if policy.when and policy.mode == "enforce":
            yield policy.when, policy.timezone
    if not call.request.saved:
        spec = call.point.spec
        budget = (spec.budget.sum, spec.budget.per) if spec.budget else ()
        sources = (*spec.bind.values(), spec.approval.when if spec.approval else None, *budget)
        yield from ((source, "UTC") for source in sources if source)


def _must_fail(call: CheckedCall, source: str, timezone: str, context: Document) -> bool:
    condition = rule(source)
    if not any(condition.may_read(f"context.{name}") for name, it in context.items() if not isinstance(it, Unknown)):
        return False
    unknown = {name: Unknown(name) for name in call.unknown}
    try:
        condition.value({**call.variables, **unknown, "context": context, "now": clock(timezone)})
    except NotKnown:
        return condition.has_one_part  # With no `and` or `or`, nothing can spare it the read.
    except RuleError as error:
        return isinstance(error, UnavailableValue)
    return False
