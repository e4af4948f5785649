"""The first page: how calls are going, what is broken, what waits, and on a new install the way to a first call."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from apps.access.grants import AccessTarget, role_opens
from apps.access.models import Agent, Key, Role
from apps.access.people import Actor
from apps.access.specs import AgentSpec, RoleSpec
from apps.catalogue.manifest import visible_rows
from apps.console.pages import page, show
from apps.console.templatetags.console import duration, grouped
from apps.console.views import controls, inbox
from apps.registry.models import ReachPoint
from apps.usage import counting, reports

PERIODS = {"day": (24, "%m-%d %H:00"), "month": (30 * 24, "%m-%d")}  # Hours, and what names one bar.


@dataclass(frozen=True)
class SetupStep:
    title: str
    url_name: str
    is_done: bool
    is_mine: bool


@page
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    period = "month" if request.GET.get("period") == "month" else "day"
    context: dict[str, Any] = {"period": period, "waiting": inbox.counts(actor)}
    if actor.sees_any:
        steps = _steps(actor)
        context |= {
            "is_counted": counting.catch_up(seconds=0),
            "charts": _charts(actor, *PERIODS[period]),
            "steps": [] if all(step.is_done for step in steps) else steps,
            **controls.trouble(actor, limit=8),
        }
    else:
        context["approves"] = sorted(actor.approves)
    return show(request, "console/dashboard.html", _("Dashboard"), context)


def _steps(actor: Actor) -> list[SetupStep]:
    builds, oversees, is_administrator = actor.owns_any, actor.oversees, actor.is_administrator
    has_namespace, has_system = (visible_rows(actor, section).exists() for section in ("namespaces", "systems"))
    is_published = visible_rows(actor, "reachpoints").exclude(status=ReachPoint.Status.DRAFT).exists()
    has_role, has_agent, has_key = _access_progress(actor)
    return [
        SetupStep(
            _("Make a namespace, and name its owners"), "registry_namespace_add", has_namespace, is_administrator
        ),
        SetupStep(_("Connect a system"), "registry_system_add", has_system, builds),
        SetupStep(_("Declare a ReachPoint, try it and publish it"), "registry_reachpoint_add", is_published, builds),
        SetupStep(_("Grant it to a role"), "access_role_add", has_role, oversees),
        SetupStep(_("Add an agent with that role"), "access_agent_add", has_agent, oversees),
        SetupStep(_("Make the agent's key, and paste the first call"), "access_key_add", has_key, oversees),
    ]


def _access_progress(actor: Actor) -> tuple[bool, bool, bool]:
    """Whether a published point that this person sees has a role, an agent with that role, and such an agent's key."""
    roles = {spec["name"]: RoleSpec(**spec) for spec in Role.objects.current().values_list("spec", flat=True)}
    agents = [AgentSpec(**spec) for spec in Agent.objects.current().values_list("spec", flat=True)]
    valid = Key.all_valid()
    with_keys = set(valid.values_list("agent__name", flat=True))
    points = visible_rows(actor, "reachpoints").exclude(status=ReachPoint.Status.DRAFT)
    has_role = has_agent = False
    for spec, namespace in points.values_list("spec", "system__namespace__name").iterator(50) if roles else ():
        target = AccessTarget.of(spec, namespace)
        opening = {name for name, role in roles.items() if role_opens(role, target)}
        granted = [it for it in agents if namespace in it.namespaces and not opening.isdisjoint(it.roles)]
        if any(it.name in with_keys or it.jwt_clients for it in granted):
            return True, True, True
        has_role, has_agent = has_role or bool(opening), has_agent or bool(granted)
    return has_role, has_agent, False


def _charts(actor: Actor, hours: int, label_format: str) -> list[dict[str, Any]]:
    now = int(time.time() // 3600)
    labels = {
        hour: timezone.localtime(datetime.fromtimestamp(hour * 3600, UTC)).strftime(label_format)
        for hour in range(now - hours + 1, now + 1)
    }
    bars, whole = {label: Counter[str]() for label in labels.values()}, Counter[str]()
    for total in reports.hours_since(now - hours + 1, actor.visible("namespace")):
        for sum_of in (whole, bars[labels[min(total["hour"], now)]]):
            sum_of.update(total)

    def chart(
        title: str, tone: str, value: Callable[[Counter[str]], float], shown: Callable[[Any], str]
    ) -> dict[str, Any]:
        peak = max(map(value, bars.values()))
        heights = [
            {
                "label": label,
                "text": shown(value(bar)),
                "height": max(2, round(100 * value(bar) / peak)) if value(bar) else 0,
            }
            for label, bar in bars.items()
        ]
        return {"title": title, "tone": tone, "total": shown(value(whole)), "peak": shown(peak), "bars": heights}

    internal = _("And %(count)s internal: steps of flows, and reads of context.") % {
        "count": grouped(whole["internal"])
    }
    return [
        chart(_("Calls"), "accent", lambda bar: bar["calls"], grouped) | {"remark": whole["internal"] and internal},
        chart(_("Errors and refusals"), "bad", lambda bar: bar["troubled"], grouped),
        chart(
            _("Mean time of a successful call"), "info", lambda bar: bar["duration_us"] / (bar["timed"] or 1), duration
        ),
        chart(_("Tokens saved by trimming"), "good", lambda bar: bar["tokens_saved"], grouped),
    ]
