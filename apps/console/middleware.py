from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.utils import translation

Handler = Callable[[HttpRequest], HttpResponseBase]

# Nothing inline and nothing from another host may run. Unfold's Alpine.js evaluates its attributes, and its theme
# is an inline style sheet.
POLICY = {
    "default-src": "'self'",
    "script-src": "'self' 'unsafe-eval'",
    "style-src": "'self' 'unsafe-inline'",
    "img-src": "'self' data:",
    "object-src": "'none'",
    "base-uri": "'none'",
    "frame-ancestors": "'none'",
}


def content_security_policy(get_response: Handler) -> Handler:
    policy = "; ".join(f"{directive} {sources}" for directive, sources in POLICY.items())

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", policy)
        return response

    return middleware


def english_api(get_response: Handler) -> Handler:
    """Programs read the API's errors, so its language does not follow Accept-Language as a page's does."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if request.path_info.startswith("/api/"):
            translation.activate(settings.LANGUAGE_CODE)
        return get_response(request)

    return middleware
