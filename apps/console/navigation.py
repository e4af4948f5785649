"""The console's own pages and its menu. A URL here is under /admin/, needs a sign-in and is named `admin:NAME`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django.urls import URLPattern, reverse
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from apps.access.people import Actor
from apps.console.pages import actor_of

URLS: list[URLPattern] = [
    # path("things/", things.listing, name="things"),
]


def everyone(actor: Actor) -> bool:
    return True


def builders(actor: Actor) -> bool:
    return actor.oversees or bool(actor.owned)


def overseers(actor: Actor) -> bool:
    return actor.oversees


def administrators(actor: Actor) -> bool:
    return actor.is_administrator


@dataclass(frozen=True)
class Line:
    """`shown_to` only tidies the menu; each page checks rights itself."""

    title: StrOrPromise
    icon: str  # A Material Symbols name.
    url_name: str
    shown_to: Callable[[Actor], bool] = everyone
    count: Callable[[Actor], int] | None = None


MENU: dict[StrOrPromise, list[Line]] = {
    "": [
        Line(_("Dashboard"), "monitoring", "admin:index"),
    ],
    _("Catalogue"): [],
    _("Access"): [],
    _("Oversight"): [],
    _("Account"): [],
}


def menu_for(request: HttpRequest) -> list[dict[str, Any]]:
    actor = actor_of(request)
    links = {line: reverse(line.url_name) for lines in MENU.values() for line in lines if line.shown_to(actor)}
    here = max((link for link in links.values() if request.path.startswith(link)), key=len, default="")

    def item(line: Line) -> dict[str, Any]:
        count = line.count(actor) if line.count else 0
        return {"line": line, "link": links[line], "active": links[line] == here, "count": count}

    return [{"title": title, "items": [item(line) for line in lines if line in links]} for title, lines in MENU.items()]
