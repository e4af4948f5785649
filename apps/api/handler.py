"""
The lean ASGI handler of the agents' endpoints. Django's own spends most of a call on middleware, signals and thread
hops, and cancels the view when the client goes away, which must never happen to a write.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from functools import cached_property, lru_cache
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.request import HttpHeaders

from apps.api.protocol import error_response
from apps.api.urls import lean_urlpatterns
from apps.core.errors import Code, ReachError
from apps.core.limits import limits
from apps.core.next_steps import NextStep
from apps.core.runtime.logs import log_fault
from apps.files import streams
from apps.files.responses import Download
from apps.files.store import LONGEST_TRANSFER_S

logger = logging.getLogger(__name__)
LONGEST_SILENCE_S = 60  # Within an upload.
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
View = Callable[..., Any]

_FIXED: dict[str, View] = {str(url.pattern): url.callback for url in lean_urlpatterns if "<" not in str(url.pattern)}
_STREAMING = {view for view in _FIXED.values() if getattr(getattr(view, "cls", None), "streams_body", False)}
_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class LeanRequest(HttpRequest):
    """Has only what the agents' views read: `method`, `path`, `body`, `GET`, and headers and address in `META`."""

    def __init__(self, scope: Scope, body: bytes) -> None:
        self.method, self.path, self._body, self._query = scope["method"], scope["path"], body, scope["query_string"]
        self.META = meta = {"REMOTE_ADDR": client[0] if (client := scope.get("client")) else ""}
        for name, value in scope["headers"]:
            if key := _meta_key(name):
                text = value.decode("latin-1")
                meta[key] = f"{meta[key]},{text}" if key in meta else text

    @cached_property
    def GET(self) -> QueryDict:  # type: ignore[override]
        return QueryDict(self._query.decode())


@lru_cache(maxsize=256)
def _meta_key(header: bytes) -> str:
    """Empty for a name with an underscore, which could pass for one that a proxy has set."""
    return "" if b"_" in header else HttpHeaders.to_wsgi_name(header.decode("latin-1"))


def find_view(path: str) -> tuple[View, dict[str, Any]] | None:
    route = path.strip("/")
    if view := _FIXED.get(route):
        return view, {}
    for url in lean_urlpatterns if route.startswith("api/") else ():
        if match := url.resolve(route):
            return match.func, match.kwargs
    return None


async def read_body(receive: Receive) -> bytes | None:
    """Stops just past the limit, which the view then reports. None if the client left."""
    body = bytearray()
    while len(body) <= limits.REACH_MAX_REQUEST_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            return None
        body += message.get("body", b"")
        if not message.get("more_body"):
            break
    return bytes(body)


async def stream_body(receive: Receive) -> AsyncIterator[bytes]:
    """Raises ReachError unless all of it arrives, and in time."""
    message: Message = {"more_body": True}
    give_up_at = time.monotonic() + LONGEST_TRANSFER_S
    while message.get("more_body"):
        try:
            async with asyncio.timeout(min(LONGEST_SILENCE_S, give_up_at - time.monotonic())):
                message = await receive()
        except TimeoutError:
            raise ReachError(Code.BAD_REQUEST, "The file was sent too slowly.", NextStep.RETRY) from None
        if message["type"] == "http.disconnect":
            raise ReachError(Code.BAD_REQUEST, "The client left before it had sent the whole file.")
        yield message.get("body", b"")


def replaying(body: bytes, receive: Receive, *, has_more: bool = False) -> Receive:
    """For an application that reads a request itself, after `read_body` has."""
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": has_more}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


async def serve_view(view: View, kwargs: dict[str, Any], scope: Scope, receive: Receive, send: Send) -> None:
    body: bytes | None = b""
    if view in _STREAMING:
        kwargs = {**kwargs, "body": stream_body(receive)}
    elif (body := await read_body(receive)) is None:
        return
    try:
        response = await _answer(view, LeanRequest(scope, body or b""), kwargs)
    except (UnicodeError, SuspiciousOperation):
        response = error_response(ReachError(Code.BAD_REQUEST, "The query string or a header cannot be read."))
    except Exception as error:
        log_fault(logger, f"{scope['method']} {scope['path']} failed", error)
        response = error_response(ReachError(Code.GATEWAY_UNAVAILABLE, "The gateway failed on this request."))
    await (_send_file(response, receive, send) if isinstance(response, Download) else send_response(response, send))


def _answer(view: View, request: LeanRequest, kwargs: dict[str, Any]) -> Any:
    """Goes straight to a class's `dispatch`: what `as_view` wraps round it is for cookies and middleware."""
    if kind := getattr(view, "cls", None):
        return kind(**vars(view)["initkwargs"]).dispatch(request, **kwargs)
    return view(request, **kwargs)


async def _send_file(response: Download, receive: Receive, send: Send) -> None:
    """If it fails midway, the server closes the connection short of the announced length, which a client notices."""
    headers = [(name.encode(), value.encode("latin-1")) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": [*headers, *_ALWAYS]})
    has_left = asyncio.ensure_future(receive())  # The request has been read, so this can only be its end.
    try:
        async with asyncio.timeout(LONGEST_TRANSFER_S), streams.turn(response.file.agent, response.file.size):
            async for piece in response:
                if has_left.done():
                    return
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
    except (ReachError, TimeoutError) as error:
        logger.warning("A download was cut short: %r", error)
    finally:
        has_left.cancel()


async def send_response(response: HttpResponse | bytes, send: Send) -> None:
    """Bytes are the JSON of a plain 200, which is most answers."""
    if isinstance(response, bytes):
        status, content, headers = 200, response, [(b"content-type", b"application/json")]
    else:
        status, content = response.status_code, response.content
        headers = [(name.encode(), value.encode("latin-1")) for name, value in response.items()]
    headers += [(b"content-length", b"%d" % len(content)), *_ALWAYS]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})
