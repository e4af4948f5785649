"""`tools/list` and `tools/call`, for one request of one agent."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec

from apps.api.mcp import listing, results
from apps.api.mcp.blocks import NOTHING, Blocks
from apps.api.mcp.client import Client
from apps.audit.models import Kind
from apps.calls.models import Detail
from apps.core import traceparent
from apps.core.codec import Document
from apps.core.envelope import Envelope, success
from apps.core.errors import Code, ReachError, bad_params
from apps.core.request import new_id
from apps.core.schema.params import Parameters
from apps.gateway.call.request import Caller
from apps.gateway.discovery import formats
from apps.gateway.discovery.listing import LARGEST_PAGE
from apps.gateway.gateway import Gateway

CLAIM_CHECK_S = 0.5
META_PREFIX = "agent-reach/"
KEY = "idempotency_key"
_ALSO_WITHOUT_PREFIX = frozenset({"session_id", "user", KEY})
_HEADERS = {"x-reach-session": "session_id", "x-reach-user": "user", "x-reach-hop": "hop", "idempotency-key": KEY}
_STATUS, _SEARCH, _CALL = (Parameters(tool["inputSchema"]) for tool in (listing.STATUS, listing.SEARCH, listing.CALL))


class Answered(NamedTuple):
    answer: Envelope | Document  # The latter is a page of a call's detail.
    meta: Document
    is_direct: bool  # It is from the tool that the model named.


class Tools(msgspec.Struct):
    gateway: Gateway
    caller: Caller
    headers: Mapping[str, str]
    client: Client

    async def page(self, params: Document) -> Document:
        if self.client.is_search:
            return {"tools": [listing.SEARCH, listing.CALL, listing.STATUS]}
        if not isinstance(cursor := params.get("cursor") or "", str):
            raise ReachError(Code.BAD_REQUEST, "cursor must be the nextCursor of the page before.")
        # Clients keep the list, so a tool that is down for a moment stays on it.
        found = await self.gateway.lookups.discover(self.caller, limit=LARGEST_PAGE, cursor=cursor, even_if_down=True)
        tools: list[Any] = await formats.rendered(found.points, "mcp", listing.as_tool)
        page = {"tools": tools if cursor else [*tools, listing.STATUS]}
        return {**page, "nextCursor": found.next} if found.next else page

    async def call(self, params: Document) -> Answered:
        """Every outcome, a refusal too, is recorded in the ledger."""
        name, arguments = params["name"], params.get("arguments")
        run: Callable[[Document, Document], Awaitable[Envelope | Document]] | None = None
        if name == listing.STATUS["name"]:
            run = self._status
        elif self.client.is_search:
            run = {listing.SEARCH["name"]: self._search, listing.CALL["name"]: self._call_found}.get(name)
        try:
            if not isinstance(arguments := {} if arguments is None else arguments, dict):
                raise ReachError(Code.BAD_REQUEST, "arguments must be an object.")
            meta = self.meta_of(params)
            answer = await (run(arguments, meta) if run else self._call_listed(name, arguments, meta))
        except ReachError as error:
            return Answered(await self.gateway.intake.refuse(self.caller, error, name), {}, is_direct=False)
        return Answered(answer, meta, is_direct=run is None or bool(arguments.get("target")))

    async def result_of(self, answer: Envelope | Document, meta: Document, is_direct: bool = True) -> Document:
        blocks = Blocks(self.gateway, self.caller, user_of(meta), session_of(meta))
        attached = await blocks.of(answer) if isinstance(answer, Envelope) else NOTHING
        return results.result_of(answer, attached, self.client, is_direct=is_direct)

    async def present_answer(self, call_id: str, meta: Document, wait_s: float = 0) -> Envelope:
        return await self.gateway.lookups.call_status(self.caller, call_id, user_of(meta), wait_s, session_of(meta))

    async def record_look(self, answer: Envelope, by: str) -> None:
        await self.gateway.lookups.record_read(
            self.caller, Kind.DETAIL, {"found": answer.status}, call_id=answer.call_id, target=by
        )

    def meta_of(self, params: Document) -> Document:
        """Headers win: they come from the client's configuration, or from a proxy in front of it."""
        stated = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        meta = {
            name.removeprefix(META_PREFIX): value
            for name, value in stated.items()
            if name.startswith(META_PREFIX) or name in _ALSO_WITHOUT_PREFIX
        }
        # MCP's own place for it. It is the call's span, where an HTTP header has only the connection's.
        if isinstance(header := stated.get("traceparent"), str) and (parent := traceparent.parse(header)):
            meta["traceparent"] = parent.header
        sent = {name: value for header, name in _HEADERS.items() if (value := self.headers.get(header))}
        try:
            return meta | {name: value.encode("latin-1").decode() for name, value in sent.items()}
        except UnicodeError:
            raise ReachError(Code.BAD_REQUEST, "The X-Reach headers must be in UTF-8.") from None

    async def _call_listed(self, name: str, arguments: Document, meta: Document) -> Envelope:
        extras = {}
        if not arguments.keys().isdisjoint(listing.EXTRA_ARGUMENTS):
            point = self.gateway.services.watcher.latest.find(name, None)
            declared = point.parameters.shape.properties if point else {}
            extras = {key: arguments.pop(key, None) for key in listing.EXTRA_ARGUMENTS if key not in declared}
        request = {"target": name, "params": arguments, "intent": extras.get("_intent")}
        return await self._reach(request, meta, extras.get("_repeat_of"))

    async def _call_found(self, arguments: Document, meta: Document) -> Envelope:
        if intent := arguments.pop("_intent", None):  # As every other tool that writes spells it.
            arguments["intent"] = arguments.get("intent") or intent
        request = _CALL.clean(arguments)
        if cursor := request.pop("_cursor", None):
            meta["cursor"] = cursor
        return await self._reach(request, meta, request.pop("_repeat_of", None))

    async def _reach(self, request: Document, meta: Document, repeat_of: Any) -> Envelope:
        key = meta.pop(KEY, None)
        request["meta"] = {**meta, "repeat_of": repeat_of} if repeat_of else meta
        call_id = new_id()
        answer = self.gateway.intake.reach(self.caller, request, None if key is None else str(key), call_id)
        point = self.gateway.services.watcher.latest.find(request.get("target") or "", request.get("action"))
        if point is None or not point.must_be_claimed:  # A plain read is not stored, so it cannot be asked for later.
            return await answer
        sending = self.gateway.services.spawn(answer)
        # If the client gave up first, its model would hear of an error while the write went ahead.
        await asyncio.wait([sending], timeout=self.client.wait_s)
        while not sending.done():
            with suppress(ReachError):  # It is not claimed yet.
                if (present := await self.present_answer(call_id, meta)).status == "pending":
                    return present
            await asyncio.wait([sending], timeout=CLAIM_CHECK_S)
        return sending.result()

    async def _search(self, arguments: Document, _meta: Document) -> Envelope:
        asked = _SEARCH.clean(arguments)
        found = await self.gateway.lookups.discover(self.caller, asked["query"].strip(), limit=asked["limit"])
        summary = "Best match first." if found.points else "No tool that you can call fits this."
        tools = [listing.as_match(point) for point in found.points]
        return success(summary, tools, call_id=new_id())

    async def _status(self, arguments: Document, meta: Document) -> Envelope | Document:
        asked, user = _STATUS.clean(arguments), user_of(meta)
        if asked.get("file_id") or "call_id" not in asked:
            return await self._link(asked.get("file_id"), user)
        call_id, where = asked["call_id"], {key: asked[key] for key in ("path", "offset", "limit") if key in asked}
        if asked.get("detail", bool(where)):
            page = await self.gateway.lookups.detail(self.caller, call_id, user, session_id=session_of(meta), **where)
            if not isinstance(page, Detail):
                return {"status": "succeeded", **page, "next": page["next"] and _arguments_of(page["next"], call_id)}
        envelope = await self.present_answer(call_id, meta, min(asked.get("wait", 0), self.client.poll_s))
        await self.record_look(envelope, listing.STATUS["name"])
        return envelope

    async def _link(self, file_id: str | None, user: str) -> Envelope:
        if file_id is None:
            raise bad_params([("call_id", "is required (a string)")])
        link = await self.gateway.files.link(self.caller, user, file_id)
        return success("Give this link to the user alone: it needs no sign-in.", link, call_id=new_id())


def user_of(meta: Document) -> str:
    return "" if meta.get("user") is None else str(meta["user"])


def session_of(meta: Document) -> str:
    return "" if meta.get("session_id") is None else str(meta["session_id"])


def _arguments_of(detail_url: str, call_id: str) -> Document:
    """What reach_status takes for the page at that URL."""
    query = dict(parse_qsl(urlsplit(detail_url).query, keep_blank_values=True))
    numbers: Document = {key: int(query[key]) for key in ("offset", "limit") if key in query}
    return {"call_id": call_id, "detail": True, "path": query["path"], **numbers}
