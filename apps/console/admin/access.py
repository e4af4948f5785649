"""Roles, agents and policies."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _

from apps.access.models import Agent, Policy, Role
from apps.access.people import Actor
from apps.access.specs import PolicySpec
from apps.audit.models import Kind, Record, matching
from apps.catalogue.changes import apply
from apps.catalogue.manifest import ManifestEntry, edit_token
from apps.catalogue.plain.access import covered_calls
from apps.console.admin.base import RowView, badges, listed, names_column
from apps.console.admin.declared import DeclaredAdmin
from apps.console.forms import layouts
from apps.console.pages import announce, go_to, review_url
from apps.console.stats.policy_replay import replay
from apps.console.templatetags.rules import rule_in_words
from apps.console.views.evidence import smaller_role
from apps.console.words.terms import ACTIONS
from apps.core.codec import Document
from apps.core.errors import Code
from apps.usage import counting, reports

SHADOWED_WRITES_SHOWN = 30
POINTS_SHOWN = 50


class OverseenAdmin(DeclaredAdmin):
    def may_list(self, actor: Actor) -> bool:
        return actor.oversees


@admin.register(Role)
class RoleAdmin(OverseenAdmin):
    list_display = ("name", "described", "grants", "scopes")
    explanation = _("A role opens ReachPoints to the agents that hold it. Whatever is not granted is denied.")
    layout = staticmethod(layouts.role)

    scopes = names_column("scopes", _("Scopes"))

    @admin.display(description=_("Grants"))
    def grants(self, row: Role) -> str:
        def actions(grant: Document) -> str:
            return " / ".join(str(ACTIONS.get(action, _("Any"))) for action in grant.get("actions", ["read"]))

        return listed([f"{grant['target']} ({actions(grant)})" for grant in row.spec.get("grants", [])])


@admin.register(Agent)
class AgentAdmin(OverseenAdmin):
    list_display = ("name", "described", "owner", "namespaces", "roles", "state")
    explanation = _("An agent is a program that calls with a key of its own.")
    template = "console/agent.html"
    layout = staticmethod(layouts.agent)
    normalize = staticmethod(layouts.normalize_agent)

    namespaces = names_column("namespaces", _("Namespaces"))
    roles = names_column("roles", _("Roles"))

    def extra_context(self, actor: Actor, row: Agent) -> dict[str, Any]:
        return {"state": self.state(row)}

    def row_views(self) -> dict[str, RowView]:
        return {**super().row_views(), "shadow": self.shadow_report, "least_privilege": smaller_role}

    def shadow_report(self, request: HttpRequest, actor: Actor, row: Agent) -> HttpResponseBase:
        if request.method == "POST":
            report = apply(actor, [ManifestEntry.of("agents", {**row.spec, "mode": "live"}, request.POST.get("token"))])
            announce(request, report, _("The agent is live."))
            return go_to(request, review_url(report) or self.url("change", row.pk))
        held = Record.objects.filter(matching(kind=Kind.CALL, agent=row.name, error_code=Code.SHADOWED.value))
        is_counted = counting.catch_up(seconds=0)
        usage = reports.busiest_points(row.name, POINTS_SHOWN + 1)
        writes = held.order_by("-id")[:SHADOWED_WRITES_SHOWN] if any(use.shadowed for use in usage) else []
        shown = {"usage": usage[:POINTS_SHOWN], "is_cut": len(usage) > POINTS_SHOWN}
        context = {**shown, "writes": writes, "token": edit_token(row), "state": self.state(row)}
        return self.show(request, "console/shadow.html", row.name, row=row, is_counted=is_counted, **context)

    @admin.display(description=_("Owner"))
    def owner(self, row: Agent) -> str:
        return str(row.spec.get("owner") or "—")

    @admin.display(description=_("State"))
    def state(self, row: Agent) -> str:
        return badges(row.spec.get("mode", "live") if row.enabled else "off")


@admin.register(Policy)
class PolicyAdmin(OverseenAdmin):
    list_display = ("name", "covers", "condition", "effect")
    explanation = _("A policy denies a call, or sends it for approval, by its parameters, its agent or the time.")
    template = "console/policy.html"
    layout = staticmethod(layouts.policy)
    normalize = staticmethod(layouts.normalize_policy)

    def preview(self, request: HttpRequest, actor: Actor, document: Document) -> dict[str, Any]:
        document = {"name": "draft", **document}
        apply(actor, [ManifestEntry.of("policies", document)], dry_run=True)
        return {"replay": replay(PolicySpec(**document))}

    @admin.display(description=_("What it covers"))
    def covers(self, row: Policy) -> str:
        return covered_calls(PolicySpec(**row.as_entry())).translated

    @admin.display(description=_("Applies when"))
    def condition(self, row: Policy) -> str:
        return rule_in_words(row.spec.get("when"), row.spec.get("timezone", "UTC"))

    @admin.display(description=_("Effect"))
    def effect(self, row: Policy) -> str:
        return badges(row.spec.get("effect", "deny"), row.spec.get("mode", "enforce"))
