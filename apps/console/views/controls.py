"""Circuits, health and kill switches."""

import time
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.translation import gettext as _

from apps.access.people import Actor
from apps.catalogue import switches
from apps.catalogue.manifest import visible_rows
from apps.console.pages import go_back, page, paginate, require, show, whole_number
from apps.core.errors import Conflict, Invalid
from apps.resilience.models import Circuit, Health

MAX_LISTED = 200


def trouble(actor: Actor, limit: int) -> dict[str, Any]:
    points, systems = (visible_rows(actor, section).values("name") for section in ("reachpoints", "systems"))
    is_in_the_way = Q(tripped=True) | Q(open_until__isnull=False) | Q(held_until__gt=time.time())
    circuits = Circuit.objects.filter(is_in_the_way, point__in=points)
    sick = Health.objects.filter(down_until__gt=time.time(), system__in=systems)
    return {
        "circuits": circuits.order_by("point")[:limit],
        "sick": sick.order_by("system")[:limit],
        "is_cut": max(circuits.count(), sick.count()) > limit,
        "writes_are_on": switches.writes_are_on(),
    }


@page
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    require(actor.sees_any)
    if request.method == "POST":
        with transaction.atomic():  # The change takes the lock first, so that no stop can slip in after the check.
            done = _act(actor, request.POST)
            _require_seen(request.POST)
        messages.success(request, done)
        return go_back(request)
    off = [visible_rows(actor, section).filter(enabled=False).order_by("name") for section in switches.SWITCHED]
    context = {"page": paginate(request, [row for rows in off for row in rows], MAX_LISTED)}
    context |= trouble(actor, MAX_LISTED)
    return show(request, "console/controls.html", _("Circuits and switches"), context)


def _require_seen(form: QueryDict) -> None:
    """A page that was open for a while must not undo a stop that it does not show."""
    if "seen" not in form or form["command"] not in ("on", "reset"):
        return
    section = "circuit" if form["command"] == "reset" else form.get("section", "")
    stop = switches.last_stops().get((section, form.get("name", "*")))
    if stop and stop.pk > whole_number(form.get("seen")):
        raise Conflict(
            _("Nothing was done: %(person)s has stopped it since you opened the page.") % {"person": stop.actor}
        )


def _act(actor: Actor, form: QueryDict) -> str:
    command, section, name, reason = (
        form.get(key, "").strip()[:2000] for key in ("command", "section", "name", "reason")
    )
    if command == "trip":
        switches.trip_circuit(actor, name, reason)
        return _("The circuit of %(name)s is open until someone resets it.") % {"name": name}
    if command == "reset":
        switches.reset_circuit(actor, name)
        return _("The circuit of %(name)s is closed.") % {"name": name}
    if command not in ("on", "off") or section not in ("writes", *switches.SWITCHED):
        raise Invalid([("", _("Choose what to switch."))])
    if section == "writes":
        switches.set_writes(actor, on=command == "on", reason=reason)
        return _("Writes are switched on.") if command == "on" else _("All writes are switched off.")
    warnings = switches.set_switch(actor, section, name, on=command == "on", reason=reason)
    done = _("%(name)s is switched on.") if command == "on" else _("%(name)s is switched off.")
    return " ".join([done % {"name": name}, *warnings])
