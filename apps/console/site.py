"""The admin site. It is made before the apps are loaded, so it imports the pages late."""

from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from unfold.sites import UnfoldAdminSite


class ConsoleSite(UnfoldAdminSite):  # type: ignore[misc]
    def extra_urls(self) -> list[URLPattern]:
        from apps.console.navigation import URLS

        return [URLPattern(url.pattern, self.admin_view(url.callback), url.default_args, url.name) for url in URLS]

    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        from apps.console.navigation import menu_for

        return menu_for(request)

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        from apps.console.signin.views import change_password

        return change_password(request, partial(super().password_change, request, extra_context))
