"""Why an agent can or cannot reach a ReachPoint, from the gateway's own admission checks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext as _
from django_stubs_ext import StrOrPromise

from apps.access import policies
from apps.access.grants import AccessTarget, names_of_opening
from apps.access.models import Role
from apps.access.people import Actor
from apps.access.specs import AgentSpec, RoleSpec
from apps.catalogue.manifest import visible_rows
from apps.console import forecasts
from apps.console.lookups import agents_known_to
from apps.console.pages import is_htmx, page, require, show
from apps.gateway import runtime
from apps.gateway.admission.checks import checks_at
from apps.gateway.admission.decision import PASS, Admission, Verdict
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.request import Entrance
from apps.gateway.snapshot.compiled import Agent, Catalogue, Point
from apps.registry.models import ReachPoint

SUGGESTIONS = 20
_TONES = {Verdict.PASS: "good", Verdict.REFUSE: "bad"}


class Line(NamedTuple):
    subject: StrOrPromise
    tone: str  # good, warn, or bad if it stops every call.
    text: str


def opening_roles(agent: AgentSpec, target: AccessTarget) -> list[str]:
    roles = Role.objects.current().filter(name__in=agent.roles).order_by("name")
    return names_of_opening((RoleSpec(**role.spec) for role in roles), target)


def _ask(catalogue: Catalogue, agent: Agent, row: ReachPoint) -> Admission:
    point = Point(row.spec, catalogue.systems[row.spec["system"]], row.version, row.status, row.enabled)
    return forecasts.of_a_call(catalogue, agent, point)


def _lines(admission: Admission) -> Iterator[Line]:
    for check in checks_at(Entrance.EXPLAIN):
        decision = admission.remarks.get(check.name, PASS)
        text = " ".join(reason.translated for reason in decision.reasons).strip()
        yield Line(check.title, _TONES.get(decision.verdict, "warn"), text)


def _doubts(call: CheckedCall) -> Iterator[Line]:
    """A flow's steps with a condition, which a call may not need."""
    steps = call.point.flow.every_step if call.point.flow else ()
    for name in dict.fromkeys(str(step.target) for step in steps if step.when):
        row = ReachPoint.objects.current().filter(name=name).first()
        causes = [one.text for one in _lines(_ask(call.catalogue, call.agent, row)) if one.tone == "bad"] if row else []
        if causes or not row:
            said = {"name": name, "cause": causes[0] if causes else _("It was archived.")}
            yield Line(_("Step"), "warn", _("It uses %(name)s, which the agent cannot call: %(cause)s") % said)


def _headline(admission: Admission, doubts: list[Line]) -> tuple[str, str]:
    """With its tone, which is green only if no check has anything to say."""
    verdicts = {decision.verdict for decision in admission.remarks.values()}
    if Verdict.REFUSE in verdicts:
        return _("It cannot."), "bad"
    if Verdict.SHADOW in verdicts:
        return _("It is not sent."), "warn"
    if Verdict.DEPENDS in verdicts or doubts:
        return _("It depends."), "warn"
    return (_("Only with approval."), "warn") if verdicts else (_("It can."), "good")


def _verdict(actor: Actor, agent_name: str, point_name: str) -> dict[str, Any]:
    row = visible_rows(actor, "reachpoints").filter(name=point_name).first()
    catalogue = runtime.confirmed_catalogue()
    if row is None:
        return {"missing": _("You can see no ReachPoint named %(name)s.") % {"name": point_name}}
    if (agent := catalogue.agents.get(agent_name)) is None:
        return {"missing": _("There is no agent named %(name)s.") % {"name": agent_name}}
    admission = _ask(catalogue, agent, row)
    call, doubts = admission.call, list(_doubts(admission.call))
    lines, (headline, tone) = [*_lines(admission), *doubts], _headline(admission, doubts)
    roles = opening_roles(agent.spec, call.point.access) if call.is_granted else []
    is_banned = any(policies.always_denies(finding.policy) for finding in call.findings)
    return {
        "agent": agent,
        "point": row,
        "headline": headline,
        "tone": tone,
        "passed": [line.subject for line in lines if line.tone == "good"],
        "remarks": [line for line in lines if line.tone != "good"],
        "causes": [line for line in lines if line.tone == "bad"],
        "roles": roles,
        "revocable": roles if actor.oversees and not is_banned else [],
    }


@page
def explain(request: HttpRequest, actor: Actor) -> HttpResponse:
    require(actor.sees_any)
    agent, point = (request.GET.get(key, "").strip() for key in ("agent", "point"))
    context = _verdict(actor, agent, point) if agent and point else {}
    if is_htmx(request):
        return render(request, "console/parts/verdict.html", context)
    context["agents"] = agents_known_to(actor)
    return show(request, "console/why.html", _("Why can't this agent reach that?"), context)


@page
def suggest_points(request: HttpRequest, actor: Actor) -> HttpResponse:
    points = visible_rows(actor, "reachpoints").filter(name__contains=request.GET.get("point", "").strip().lower())
    names = points.order_by("name").values_list("name", flat=True)[:SUGGESTIONS]
    return render(request, "console/parts/options.html", {"names": names})
