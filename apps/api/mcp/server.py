"""
/mcp and /mcp/search: stateless Streamable HTTP, in both eras. The official SDK opens sessions, negotiates and judges
what is well formed. Tools and tasks are answered here, since its way to a handler and back costs more than all
the rest of a call.
"""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import mcp_types as types
import msgspec
from django.conf import settings
from django.http import HttpResponse
from django.http.request import split_domain_port, validate_host
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared import inbound
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from apps.api.handler import Receive, Scope, Send, read_body, replaying, send_response
from apps.api.mcp import elicitation, progress, tasks
from apps.api.mcp.client import Client
from apps.api.mcp.tools import Tools
from apps.api.protocol import challenge, envelope_response
from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope, failure
from apps.core.errors import Code, ReachError, unexpected_fault
from apps.core.request import new_id, read_json
from apps.core.runtime.logs import log_fault
from apps.core.runtime.threads import offload_if_large
from apps.gateway import runtime

logger = logging.getLogger(__name__)
PATHS = {"/mcp": False, "/mcp/": False, "/mcp/search": True, "/mcp/search/": True}  # Whether it is the search server.
INSTRUCTIONS = (
    "These tools reach the company's systems through a gateway that checks and records every call. "
    "When a call is refused or pending, follow its suggestion. If its status is other than succeeded, it is not done."
)
_IDENTITY = {"name": "agent-reach", "version": version("agent-reach-gateway")}
_SERVER_INFO = {types.SERVER_INFO_META_KEY: _IDENTITY}
_NOT_TO_BE_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_managers: list[StreamableHTTPSessionManager] = []


class _Lifecycle(Server[Any]):
    def get_capabilities(self, *_: Any, **__: Any) -> types.ServerCapabilities:
        offered = {"tools": {"listChanged": False}, "extensions": {tasks.EXTENSION: {}}}
        return types.ServerCapabilities.model_validate(offered | {"tasks": {"requests": {"tools": {"call": {}}}}})


class _Request(msgspec.Struct):
    """One that is well formed, and is answered here."""

    id: int | str | None
    method: str
    params: Document
    tools: Tools
    is_modern: bool

    async def answer(self, send: Send) -> None:
        token = self.tools.client.progress_token
        if token is not None and "text/event-stream" in self.tools.headers.get("accept", ""):
            await progress.send_with_progress(self._response(), token, send)
        else:
            await send_response(await self._response(), send)

    async def _response(self) -> HttpResponse | bytes:
        try:
            result = await self._result()
            if self.is_modern:
                result = {"resultType": "complete", **result, "_meta": result.get("_meta", {}) | _SERVER_INFO}
            return codec.encode({"jsonrpc": "2.0", "id": self.id, "result": result})
        except ReachError as error:
            code = types.INVALID_PARAMS if error.code == Code.NOT_FOUND else types.INVALID_REQUEST
            response = _refusal(failure(error, call_id=new_id()), self.id, code)
            if error.code == Code.NOT_FOUND:  # To an MCP client, 404 means that its session has ended.
                response.status_code = 400
            return response
        except Exception as error:
            log_fault(logger, f"{self.method} failed", error)
            return _refusal(failure(unexpected_fault(), call_id=new_id()), self.id)

    async def _result(self) -> Document:
        if self.method == "tools/call":
            return await self._call()
        if self.method == "tools/list":
            return await self.tools.page(self.params) | (_NOT_TO_BE_CACHED if self.is_modern else {})
        return await tasks.Tasks(self.tools, self.is_modern).answer(self.method, self.params)

    async def _call(self) -> Document:
        tools, params = self.tools, self.params
        if may_elicit := self.is_modern and elicitation.is_offered(params):
            await elicitation.wait_for_person(params, tools.caller, tools.gateway)
        answer, meta, is_direct = await tools.call(params)
        if isinstance(answer, Envelope):
            if may_elicit and (question := elicitation.instead_of(answer, params)):
                return question
            if self.is_modern:
                is_task = is_direct and tasks.is_followed_alone(answer) and tasks.is_offered(params)
            else:
                is_task = isinstance(params.get("task"), dict)
            if is_task:
                return tasks.Tasks(tools, self.is_modern).create(answer, meta)
        return await tools.result_of(answer, meta, is_direct)


@asynccontextmanager
async def serving() -> AsyncIterator[None]:
    server = _Lifecycle(_IDENTITY["name"], version=_IDENTITY["version"], instructions=INSTRUCTIONS)
    manager = StreamableHTTPSessionManager(server, stateless=True, json_response=True)
    async with manager.run():
        _managers.append(manager)
        try:
            yield
        finally:
            _managers.remove(manager)


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    if (body := await read_body(receive)) is None:
        return
    try:
        response = await _respond(scope, body)
    except ReachError as error:
        response = _refusal(failure(error, call_id=new_id()))
        if error.code == Code.UNAUTHENTICATED:
            response["WWW-Authenticate"] = challenge(scope["path"])
    except Exception as error:
        log_fault(logger, f"{scope['path']} failed", error)
        response = _refusal(failure(unexpected_fault(), call_id=new_id()))
    if isinstance(response, _Request):
        await response.answer(send)
    elif response:
        await send_response(response, send)
    else:
        await _managers[-1].handle_request(scope, replaying(body, receive), send)


async def _respond(scope: Scope, body: bytes) -> HttpResponse | _Request | None:
    """None for what the SDK answers."""
    pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
    headers, gateway = dict(pairs), runtime.current()
    _check_origin(headers)
    address = (scope.get("client") or [""])[0]
    caller = await gateway.authenticator.authenticate(headers.get("authorization", ""), "mcp", address)
    if scope["method"] != "POST":
        error = ReachError(Code.BAD_REQUEST, "This server keeps no session and no stream; it takes only POST.")
        response = _refusal(failure(error, call_id=new_id()))
        response.status_code, response["Allow"] = 405, "POST"
        return response
    try:
        message = await offload_if_large(len(body), lambda: read_json(body))
    except ReachError as error:
        code = types.PARSE_ERROR if error.code == Code.BAD_REQUEST else types.INVALID_REQUEST
        return _refusal(await gateway.intake.refuse(caller, error), code=code)
    if not isinstance(message, dict):
        batch = ReachError(Code.BAD_REQUEST, "The request must be one JSON-RPC message; batches are not taken.")
        return _refusal(await gateway.intake.refuse(caller, batch))
    if (method := message.get("method")) not in ("tools/call", "tools/list", *tasks.METHODS):
        return None
    is_modern = headers.get("mcp-protocol-version", HANDSHAKE_PROTOCOL_VERSIONS[0]) not in HANDSHAKE_PROTOCOL_VERSIONS
    request_id = message["id"] if type(message.get("id")) in (int, str) else None
    if rejection := _rejection(message, request_id, pairs if is_modern else None):
        envelope = await gateway.intake.refuse(caller, ReachError(Code.BAD_REQUEST, rejection.message), method)
        return _refusal(envelope, request_id, rejection.code, data=rejection.data)
    params = message.get("params") or {}
    try:
        client = Client.of(headers, params, is_search=PATHS[scope["path"]])
    except ReachError as error:
        return _refusal(await gateway.intake.refuse(caller, error, method), request_id)
    return _Request(request_id, method, params, Tools(gateway, caller, headers, client), is_modern)


def _check_origin(headers: Mapping[str, str]) -> None:
    """MCP requires that a web page elsewhere cannot call a server through its visitor's browser."""
    if origin := headers.get("origin"):
        domain, _ = split_domain_port(origin.partition("://")[2])
        if not (domain and validate_host(domain, settings.ALLOWED_HOSTS)):
            raise ReachError(Code.PERMISSION_DENIED, "Pages of that origin may not call this gateway.")


def _rejection(
    message: Document, request_id: int | str | None, modern_headers: list[tuple[str, str]] | None
) -> inbound.InboundLadderRejection | None:
    reject, params = inbound.InboundLadderRejection, message.get("params") or {}
    if message.get("jsonrpc") != "2.0" or request_id is None or not isinstance(params, dict):
        return reject(types.INVALID_REQUEST, 'A request needs "jsonrpc": "2.0", an id, and an object as params.')
    if modern_headers is not None:
        if repeated := inbound.find_duplicated_routing_header(modern_headers):
            return reject(types.HEADER_MISMATCH, f"The {repeated} header appears more than once.")
        if isinstance(verdict := inbound.classify_inbound_request(message, headers=dict(modern_headers)), reject):
            return verdict
    if message["method"] == "tools/call" and not isinstance(params.get("name"), str):
        return reject(types.INVALID_PARAMS, "params.name must be a tool's name.")
    if message["method"] in tasks.METHODS and not isinstance(params.get("taskId"), str):
        return reject(types.INVALID_PARAMS, "params.taskId must be a task's id.")
    return None


def _refusal(
    envelope: Envelope, request_id: int | str | None = None, code: int = types.INVALID_REQUEST, data: Any = None
) -> HttpResponse:
    """The envelope of every other path, which is also a JSON-RPC error, so that MCP clients show its message."""
    code = types.INTERNAL_ERROR if envelope.http_status >= 500 else code
    error = {"code": code, "message": envelope.error_message, **({} if data is None else {"data": data})}
    return envelope_response(envelope, jsonrpc="2.0", id=request_id, error=error)
