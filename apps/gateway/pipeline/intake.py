"""Makes what arrives over REST or MCP into a request, and hands it to the pipeline."""

import re

from msgspec.structs import replace

from apps.core import codec, traceparent
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.errors import Code, ReachError
from apps.core.hops import Hop
from apps.core.limits import limits
from apps.core.next_steps import NextStep
from apps.core.request import CURSOR_ARGUMENT, Request, new_id, parse_request, read_json, with_cursor_argument
from apps.core.runtime.threads import offload_if_large
from apps.gateway.call.request import Caller, CallRequest, Entrance
from apps.gateway.pipeline.answering import Pipeline

_KEY = re.compile(r"[ -~]{1,255}")
_NOTHING = Request()


class Intake:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._services = pipeline, pipeline.services

    async def reach(
        self, caller: Caller, body: bytes | Document, idempotency_key: str | None = None, call_id: str = ""
    ) -> Envelope:
        """Never raises. Whoever may be cancelled must shield this, so that a write is not abandoned."""
        request = new_request(Entrance.NEW, caller, _NOTHING, call_id)
        self._services.calls_in_flight += 1
        try:
            try:
                self._check_load()
                data = body if isinstance(body, bytes) else _encoded(body)
                request = replace(request, size=len(data))
                parsed = await offload_if_large(len(data), lambda: parse_request(read_json(data)))
                request = replace(request, body=parsed)
                if self._has_cursor_argument(request.body):
                    request = replace(request, body=with_cursor_argument(request.body))
                request = _completed(request, idempotency_key)
            except ReachError as error:
                return (await self._pipeline.refuse(request, error)).envelope
            request.stopwatch.lap("parse")
            return (await self._pipeline.answer(request)).envelope
        finally:
            self._services.calls_in_flight -= 1

    async def refuse(self, caller: Caller, error: ReachError, target: str = "") -> Envelope:
        """Records a request that its interface could not make into a call."""
        request = new_request(Entrance.NEW, caller, Request(target[:200].replace("\0", "") or None))
        return (await self._pipeline.refuse(request, error)).envelope

    def _has_cursor_argument(self, body: Request) -> bool:
        """Unless the point has a parameter of that name itself."""
        if CURSOR_ARGUMENT not in (body.params or ()):
            return False
        point = self._services.watcher.latest.find(body.target or "", body.action)
        return point is None or CURSOR_ARGUMENT not in point.parameters.shape.properties

    def _check_load(self) -> None:
        if self._services.calls_in_flight > limits.REACH_MAX_CALLS_IN_FLIGHT:
            message = f"The gateway already has {limits.REACH_MAX_CALLS_IN_FLIGHT} calls in flight. Nothing was sent."
            raise ReachError(Code.OVERLOADED, message, NextStep.RETRY, retry_after_s=1)


def new_request(entrance: Entrance, caller: Caller, body: Request, call_id: str = "") -> CallRequest:
    call_id = call_id or new_id()
    return CallRequest(entrance, call_id, caller, body, Hop(call_id))


def _encoded(body: Document) -> bytes:
    try:
        return codec.encode(body)
    except (ValueError, TypeError, RecursionError):
        message = "The request holds text that is not valid Unicode, or is nested too deeply."
        raise ReachError(Code.BAD_REQUEST, message) from None


def _completed(request: CallRequest, key: str | None) -> CallRequest:
    """With its trace, its user and its key."""
    meta, hop = request.body.meta, request.hop
    parent = traceparent.parse(meta.traceparent or traceparent.incoming.get())
    if meta.hop:
        hop = Hop.from_token(meta.hop)
    elif trace_id := meta.trace_id or (parent and parent.trace_id):
        hop = Hop(trace_id)
    user = request.caller.acts_for(meta.user or "") or None
    if key is not None:
        key = key.strip().removeprefix('"').removesuffix('"')  # The IETF draft quotes it; most clients do not.
        if not _KEY.fullmatch(key):
            raise ReachError(Code.BAD_REQUEST, "Idempotency-Key must be 1 to 255 printable ASCII characters.")
    body = replace(request.body, meta=replace(meta, user=user, traceparent=parent.header if parent else None))
    entrance = Entrance.DRY_RUN if meta.dry_run else Entrance.NEW
    return replace(request, entrance=entrance, body=body, hop=hop, key=key or "")
