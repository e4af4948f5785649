"""MCP's Streamable HTTP transport."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from typing import Any, Protocol

from multidict import CIMultiDict

from apps.connectors import failures
from apps.connectors.failures import SystemFailure
from apps.connectors.http.client import HttpResponse
from apps.connectors.http.reply import read_reply
from apps.connectors.http.request import HttpRequest
from apps.connectors.mcp.channel import FAREWELL_S, MODERN, Answer, Channel, Exchange, Session, SessionLost
from apps.core import codec
from apps.core.codec import Document
from apps.core.threads import by_weight

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_FIT_FOR_A_HEADER = re.compile(r"(?!=\?base64\?)[!-~]([ -~]*[!-~])?")


class Sender(Protocol):
    def __call__(self, request: HttpRequest, deadline: float, *, may_resend: bool) -> Awaitable[HttpResponse]: ...


class HttpChannel(Channel):
    tries_modern_first = True  # It needs no session.

    def __init__(self, url: str, send: Sender) -> None:
        super().__init__()
        self._url, self._send = url, send

    async def _transmit(self, message: Document, session: Session, exchange: Exchange) -> Answer:
        headers = CIMultiDict({**_HEADERS, **exchange.headers})
        if session.version:
            headers["MCP-Protocol-Version"] = session.version
        if session.id:
            headers["Mcp-Session-Id"] = session.id
        if session.version == MODERN:
            headers["Mcp-Method"] = exchange.method
            if "name" in exchange.params:
                headers["Mcp-Name"] = header_value(exchange.params["name"])
        request = HttpRequest("POST", self._url, headers=headers, body=codec.encode(message))
        response = await self._send(request, exchange.deadline, may_resend=exchange.may_resend)
        if session.id and _has_lost_session(response):
            raise SessionLost
        if message["method"] == "initialize":
            session.id = response.headers.get("Mcp-Session-Id", "")
        return await by_weight(len(response.content), lambda: _answer_in(response, message.get("id")))

    def _needs_cancellation(self, session: Session) -> bool:
        return session.version != MODERN  # There, closing the connection says it.

    async def close(self) -> None:
        """Each health check opens a session, and some servers keep every one until they are told that it is over."""
        session = self._session
        await super().close()
        if session and session.id:
            headers = CIMultiDict({"Mcp-Session-Id": session.id, "MCP-Protocol-Version": session.version})
            deadline = asyncio.get_running_loop().time() + FAREWELL_S
            with suppress(SystemFailure, TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._send(HttpRequest("DELETE", self._url, headers=headers), deadline, may_resend=True)


def header_value(text: str) -> str:
    return text if _FIT_FOR_A_HEADER.fullmatch(text) else f"=?base64?{b64encode(text.encode()).decode()}?="


def _has_lost_session(response: HttpResponse) -> bool:
    """The specification says 404; many servers say 400. A result, whatever its status, shows that the tool ran."""
    blames_session = response.status == 404 or (
        response.status == 400 and b"session" in response.content[:1000].lower()
    )
    return blames_session and b'"result"' not in response.content


def _answer_in(response: HttpResponse, request_id: int | None) -> Answer:
    is_stream = response.media_type == "text/event-stream" and response.status < 300
    try:
        messages = _events(response.content) if is_stream else [read_reply(response).body]
    except SystemFailure as failure:
        if response.status not in (400, 404) or not _is_reply(failure.body, request_id):
            raise
        messages = [failure.body]
    if request_id is None:
        return Answer({})
    for message in messages:
        if _is_reply(message, request_id):
            return Answer(message, len(response.content))
    raise failures.no_answer("broke off its answer") if is_stream else failures.unreadable("is not an MCP message")


def _is_reply(message: Any, request_id: int | None) -> bool:
    return isinstance(message, dict) and message.get("id") == request_id and "method" not in message


def _events(stream: bytes) -> Iterator[Any]:
    """The JSON in each server-sent event."""
    data: list[bytes] = []
    for line in (*stream.splitlines(), b""):
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:"))
        elif not line:
            with suppress(ValueError):
                yield codec.decode(b"\n".join(data))
            data = []
