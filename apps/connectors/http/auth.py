"""Puts the system's credential on a request."""

from base64 import b64encode
from collections.abc import Iterator

from apps.connectors.base import Fault
from apps.connectors.http.endpoint import HEADER_NAME
from apps.connectors.http.request import HttpRequest
from apps.registry.specs import Auth


def auth_faults(auth: Auth) -> Iterator[Fault]:
    if auth.type == "api_key" and auth.header and auth.query:
        yield "auth", "an API key goes in a header or in the query, not in both."
    if auth.header and not HEADER_NAME.fullmatch(auth.header):
        yield "auth.header", "is not a header name."
    used = {"api_key": ("header", "query"), "basic": ("username",)}.get(auth.type, ())
    for key in sorted(auth.model_fields_set - {"type", "secret", *used}):
        yield f"auth.{key}", f"is not used by {auth.type}."


def basic_token(auth: Auth, secret: str) -> str:
    """With no `username`, the secret is `user:password`."""
    return b64encode((f"{auth.username}:{secret}" if auth.username else secret).encode()).decode()


def authorize(request: HttpRequest, auth: Auth, secret: str) -> None:
    if auth.type == "bearer":
        request.headers["Authorization"] = f"Bearer {secret}"
    elif auth.type == "basic":
        request.headers["Authorization"] = f"Basic {basic_token(auth, secret)}"
    elif auth.query:
        request.query = [*(pair for pair in request.query if pair[0] != auth.query), (auth.query, secret)]
    else:
        request.headers[auth.header or "X-API-Key"] = secret
