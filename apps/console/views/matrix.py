"""Who can reach what, with what is never used and what keeps being denied; and revoking it."""

import time
from dataclasses import dataclass

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from apps.access import policies
from apps.access.grants import AccessTarget, is_granted, roles_of
from apps.access.models import Agent, Policy, Role
from apps.access.people import Actor
from apps.access.specs import AgentSpec, PolicySpec, RoleSpec
from apps.catalogue.changes import apply
from apps.catalogue.manifest import ManifestEntry, edit_token, visible_names
from apps.console.pages import announce, go_back, not_found, page, paginate, require_post, show
from apps.evidence.narrowing import denial
from apps.registry.models import ReachPoint
from apps.usage import counting, reports
from apps.usage.models import REPEATED, Use

POINTS_PER_PAGE, AGENTS_PER_PAGE = 30, 8
RECENT_DAYS = 30
DENIALS_LISTED = 10


@dataclass(frozen=True)
class Cell:
    agent: str
    is_granted: bool
    calls: int  # 0 if none was recent.
    internal: int  # Likewise: as a step of a flow, or as another call's context.
    denials: int  # 0 unless they are repeated and recent.


@page
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_oversight(gettext_noop("see who can reach what"))
    asked = {key: request.GET.get(key, "").strip() for key in ("agent", "point", "namespace")}
    points = ReachPoint.objects.current().exclude(status=ReachPoint.Status.DRAFT).filter(name__icontains=asked["point"])
    if asked["namespace"]:
        points = points.filter(system__namespace__name=asked["namespace"])
    agents = Agent.objects.current().filter(name__icontains=asked["agent"]).order_by("name")
    rows = paginate(request, points.select_related("system__namespace").order_by("name"), POINTS_PER_PAGE)
    columns = paginate(request, agents, AGENTS_PER_PAGE, "agents")
    since_us = int((time.time() - RECENT_DAYS * 86_400) * 1e6)
    context = {
        "is_counted": counting.catch_up(seconds=0),
        "asked": asked,
        "page": rows,
        "columns": columns,
        "grid": _grid(list(rows), [AgentSpec(**agent.spec) for agent in columns], since_us),
        "denials": reports.repeated_denials(since_us, DENIALS_LISTED),
        "namespaces": visible_names(actor, "namespaces"),
    }
    return show(request, "console/matrix.html", _("Who can reach what"), context)


def _grid(points: list[ReachPoint], agents: list[AgentSpec], since_us: int) -> list[tuple[ReachPoint, list[Cell]]]:
    held = Role.objects.current().filter(name__in={name for agent in agents for name in agent.roles})
    roles = {role.name: RoleSpec(**role.spec) for role in held}
    bans = list(filter(policies.always_denies, (PolicySpec(**policy.spec) for policy in Policy.objects.current())))
    usage = reports.uses(Q(agent__in=[agent.name for agent in agents], target__in=[point.name for point in points]))

    def cells(point: ReachPoint) -> list[Cell]:
        target, found = AccessTarget.of(point.spec, point.system.namespace.name), []
        covering = policies.covering(bans, target)
        for agent in agents:
            use = usage.get((agent.name, point.name)) or Use()
            is_open = is_granted(agent, roles_of(agent, roles), target) and not policies.binding(covering, agent.name)
            is_repeated = use.denied >= REPEATED and use.last_denial_us >= since_us
            calls = use.calls * (use.last_call_us >= since_us)
            internal = use.internal * (use.last_internal_us >= since_us)
            found.append(Cell(agent.name, is_open, calls, internal, use.denied * is_repeated))
        return found

    return [(point, cells(point)) for point in points]


@page
def revoke(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Takes a role from the agent; or, since a role may open much else, denies it just the one point."""
    require_post(request)
    actor.require_oversight(gettext_noop("revoke access"))
    agent = Agent.objects.current().filter(name=request.POST.get("agent", "")).first()
    if agent is None:
        raise not_found()
    if role := request.POST.get("role"):
        kept = [name for name in agent.spec.get("roles", []) if name != role]
        entry = ManifestEntry.of("agents", {**agent.spec, "roles": kept}, edit_token(agent))
    else:
        entry = denial(agent.name, request.POST.get("point", ""))
    announce(request, apply(actor, [entry]), _("Revoked."))
    return go_back(request)
