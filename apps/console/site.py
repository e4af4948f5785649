"""The admin site. It is made before the apps are loaded, so it imports the pages late."""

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
        from apps.audit.changes import journal

        response: HttpResponse = super().password_change(request, extra_context)
        if request.method == "POST" and response.status_code == 302:
            with journal(request.user.get_username()) as book:
                book.record("person.password_changed", request.user.get_username())
        return response
