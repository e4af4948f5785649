"""The health of hosted systems, which follows their hosts' heartbeats. `Health.checked` is when the last one came."""

import time
from dataclasses import dataclass

from apps.audit.changes import journal
from apps.connectors.hosted import PROTOCOL
from apps.registry.models import ReachPoint, System
from apps.resilience.models import Health

HEARTBEAT_S = 5
SILENT_AFTER_S = 20
VERDICT_LASTS_S = 600
STOPPED = "Its host was stopped."
NEVER_STARTED = "No host has been started for it."
SILENT = f"Its host has stopped: it has sent no heartbeat for more than {SILENT_AFTER_S} s."


@dataclass(frozen=True)
class HostHeartbeat:
    protocol: int
    url: str
    functions: list[str]
    stopping: bool = False

    @property
    def incompatibility(self) -> str:
        if self.protocol == PROTOCOL:
            return ""
        older = "the SDK" if self.protocol < PROTOCOL else "the gateway"
        return f"Its host is incompatible: it speaks protocol {self.protocol}, not {PROTOCOL}. Upgrade {older}."


def record_heartbeat(system: System, beat: HostHeartbeat) -> str:
    """Stores what a heartbeat says of the system, and returns what is wrong."""
    if beat.url != system.spec["url"]:  # A copy elsewhere says nothing about the host that gets the calls.
        return "The system has another address, so this host gets no calls."
    outage = STOPPED if beat.stopping else beat.incompatibility
    problem = outage or _lacking(system, beat.functions)
    state, _ = Health.objects.update_or_create(system=system.name, defaults={"checked": time.time()})
    _store(system, state, problem, is_down=bool(outage))
    return problem


def _lacking(system: System, functions: list[str]) -> str:
    """Names the points that the host has no function for. The other points stay up."""
    points = system.points.filter(archived=False).exclude(
        status__in=[ReachPoint.Status.DRAFT, ReachPoint.Status.DISABLED]
    )
    served, specs = set(functions), points.values_list("name", "spec")
    names = sorted(name for name, spec in specs if (spec.get("endpoint", {}).get("function") or name) not in served)
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"Its host is incompatible: it has no function for {', '.join(names[:5])}{more}." if names else ""


def mark_silent() -> None:
    """Marks a system as down when its host has sent no recent heartbeat. The job runner calls it."""
    long_ago = time.time() - SILENT_AFTER_S
    for system in System.objects.current().filter(protocol="hosted"):
        state, _ = Health.objects.get_or_create(system=system.name)
        if max(state.checked, system.updated_at.timestamp()) < long_ago:
            problem = STOPPED if state.problem == STOPPED else SILENT if state.checked else NEVER_STARTED
            _store(system, state, problem, is_down=True)


def _store(system: System, state: Health, problem: str, *, is_down: bool) -> None:
    is_about_to_lapse = is_down and state.down_until < time.time() + VERDICT_LASTS_S / 2
    if problem == state.problem and not is_about_to_lapse:
        return
    with journal("gateway") as audit:
        down_until = time.time() + VERDICT_LASTS_S if is_down else 0
        unless_heard_since = Health.objects.filter(pk=state.pk, checked=state.checked)
        is_stored = unless_heard_since.update(problem=problem, down_until=down_until, revision=audit.revise())
        if is_stored and problem != state.problem:
            event = f"system.{'down' if is_down else 'up'}"
            audit.record(event, system.name, namespace=system.spec["namespace"], problem=problem)
