"""What a draft policy would have done to past calls, as far as the masked ledger can say."""

import asyncio
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from apps.access import policies
from apps.access.grants import AccessTarget
from apps.access.specs import AgentSpec, PolicySpec
from apps.audit.models import Kind, Record
from apps.core.hops import Hop
from apps.core.request import Meta, Request
from apps.core.schema.params import Parameters
from apps.gateway import runtime
from apps.gateway.admission.checks import admit
from apps.gateway.admission.decision import Admission
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.request import Caller, CallRequest, Entrance
from apps.gateway.snapshot.compiled import Agent, Catalogue, Point
from apps.gateway.snapshot.systems import System
from apps.registry.models import ReachPoint
from apps.registry.specs import NO_PARAMETERS, SystemSpec

NEWEST_RECORDS = 2000
MOST_LISTED = 50


@dataclass
class Replay:
    covered: int = 0
    stopped: int = 0
    undecided: int = 0
    oldest: Record | None = None
    listed: list[tuple[Record, str, str]] = field(default_factory=list)  # With its fate, and the cause of it.


def replay(policy: PolicySpec) -> Replay:
    records = Record.objects.filter(kind=Kind.CALL)
    if "*" not in policy.target:
        records = records.filter(target=policy.target)
    elif len(policy.agents) == 1:
        records = records.filter(agent=policy.agents[0])
    newest = list(records.order_by("-id")[:NEWEST_RECORDS])
    calls = {record.call_id: record for record in newest if _is_covered(policy, record)}
    points = ReachPoint.objects.filter(name__in={record.target for record in calls.values()})
    resources = dict(points.values_list("name", "resource"))
    catalogue = Catalogue(agents=runtime.current().services.watcher.latest.agents, policies={policy.name: policy})
    past = [_as_call(record, catalogue, resources.get(record.target, "")) for record in calls.values()]
    result = Replay(covered=len(calls), oldest=newest[-1] if newest else None)
    for record, admission in zip(calls.values(), asyncio.run(_admit_all(past)), strict=True):
        for finding in admission.call.findings:
            result.undecided += bool(finding.depends_on)
            result.stopped += not finding.depends_on
            if len(result.listed) < MOST_LISTED:
                fate = "undecided" if finding.depends_on else finding.as_document()["effect"]
                result.listed.append((record, fate, ", ".join(finding.depends_on) or finding.problem))
    return result


async def _admit_all(calls: list[CheckedCall]) -> list[Admission]:
    """In the console's own thread, so that no agent's call waits for it."""
    return [await admit(call) for call in calls]


def _is_covered(policy: PolicySpec, record: Record) -> bool:
    """Only a call that got as far as the policies."""
    details = record.details
    was_ruled_on = "rules" in details.get("stages_us", ()) or record.error_code == "POLICY_DENIED"
    target = AccessTarget(record.target, record.namespace, details.get("action", ""))
    return (
        was_ruled_on
        and not details.get("mock")
        and bool(policies.binding(policies.covering([policy], target), record.agent))
    )


class _RecordedPoint(Point):
    """A record keeps no schema, so all of them share one that is compiled already."""

    parameters, file_parameters = Parameters(NO_PARAMETERS), None


@lru_cache(maxsize=1024)
def _agent_named(name: str) -> Agent:
    """Stands in for one that is no longer in the catalogue."""
    return Agent(AgentSpec.model_construct(name=name))


@lru_cache(maxsize=1024)
def _system_named(name: str, namespace: str) -> System:
    return System(SystemSpec.model_construct(name=name, namespace=namespace), True, None)


def _as_call(record: Record, catalogue: Catalogue, resource: str) -> CheckedCall:
    details = record.details
    params = details["params"] if isinstance(details.get("params"), dict) else {}
    meta = Meta(session_id=record.session_id, user=record.user, user_input=details.get("user_input"))
    caller = Caller(_agent_named(record.agent), user=record.user if details.get("user_verified") else "")
    body = Request(record.target, details.get("intent"), params=params, meta=meta)
    request = CallRequest(Entrance.POLICY_REPLAY, record.call_id, caller, body, Hop(record.trace_id))
    document = {"name": record.target, "resource": resource, "system": details["system"], "action": details["action"]}
    point = _RecordedPoint(document, _system_named(details["system"], record.namespace), details["version"])
    call = CheckedCall.of(runtime.current().pipeline, catalogue, request, point=point, at=record.at)
    shortened, variables = details.get("shortened", ()), call.variables
    unknown = {
        f"{name}.{key}"
        for name in ("params", "meta")
        for key in variables[name]
        if key in shortened or (record.is_masked(name, key) if name == "params" else record.is_masked(key))
    }
    # Of its context, the ledger keeps only the summary, and of its conversation nothing.
    return replace(call, unknown=frozenset({"context", "session", *unknown, *({"params"} & {*shortened})}))
