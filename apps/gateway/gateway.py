"""A serving process's gateway: what REST, MCP and the console call."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from django.conf import settings

from apps.access.keys import digest
from apps.audit.chain import Entry
from apps.audit.models import Kind
from apps.audit.writer import LedgerDown
from apps.calls.models import Detail
from apps.core import codec, traceparent
from apps.core.call import Request, parse_request, read_json
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.errors import Code, ReachError
from apps.core.hops import Hop
from apps.core.logs import log_fault
from apps.core.masking import for_ledger
from apps.core.threads import by_weight, in_store
from apps.gateway import discovery, history, metrics, pipeline, targeting, telemetry, trials
from apps.gateway.call import Call, Caller, Trial
from apps.gateway.compiled import BY_TOKEN, Agent
from apps.gateway.resumer import Resumer
from apps.gateway.services import Services
from apps.gateway.signins import FailedSignIns

if TYPE_CHECKING:
    from apps.gateway.tokens import Identity

logger = logging.getLogger(__name__)
TICK_S = 0.2
LONGEST_WAIT_S = 30
DRAIN_S = 35
_KEY = re.compile(r"[ -~]{1,255}")
_CALL_ID = re.compile(r"[0-9a-f]{32}")


class Gateway:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.services = Services()
        self._failed_sign_ins = FailedSignIns()
        self._resumer = Resumer(self.services)
        self._waiting: dict[asyncio.Future[None], str] = {}
        self._chores: list[asyncio.Task[None]] = []
        self._in_flight = 0
        self._tokens = None
        if settings.REACH_JWT_ISSUER:
            from apps.gateway.tokens import Tokens

            self._tokens = Tokens()
        telemetry.spans()

    async def start(self) -> None:
        """Neither a sick system nor the model delays it; with the store away, it starts and refuses calls."""
        services = self.services
        with suppress(ReachError):
            await services.watcher.confirm()
        services.router.start()
        chores: dict[Callable[[], Awaitable[Any]], float] = {
            services.watcher.confirm: TICK_S,
            self._wake_waiters: TICK_S / 2,
            services.breakers.flush: TICK_S,
            self._tidy: 2,
        }
        self._chores = [asyncio.create_task(_repeat(chore, seconds)) for chore, seconds in chores.items()]
        self._resuming = asyncio.create_task(_repeat(self._resumer.tick, TICK_S))

    async def stop(self) -> None:
        """Lets calls that are under way finish and be recorded."""
        self._resuming.cancel()
        if self.services.tasks:
            await asyncio.wait(self.services.tasks, timeout=DRAIN_S)
        for task in (*self._chores, *self.services.tasks):
            task.cancel()
        await self._record_if_possible(self._failed_sign_ins.close_period(early=True))
        await self.services.close()
        await asyncio.to_thread(telemetry.close)

    async def _tidy(self) -> None:
        self.services.ledger.give_up_on_stalled()
        self.services.local_counters.sweep()
        metrics.publish_tokens()
        if entry := self._failed_sign_ins.close_period():
            self.services.spawn(self._record_if_possible(entry))

    async def _record_if_possible(self, entry: Entry | None) -> None:
        if entry:
            with suppress(LedgerDown):
                await self.services.ledger.record(entry)

    async def note_failed_sign_in(self, address: str, via: str, who: str = "") -> None:
        metrics.failed_sign_ins.labels(via).inc()
        await self._record_if_possible(self._failed_sign_ins.note(address, via, who))

    async def authenticate(self, authorization: str, via: str, address: str) -> Caller:
        """Identity comes from the key or token alone. `authorization` is the header's value."""
        scheme, _, token = authorization.partition(" ")
        if self.services.watcher.owes_revocation:
            await self.services.watcher.confirm()
        hashed, catalogue = digest(token.strip()), self.services.watcher.catalogue
        if self._tokens and scheme.lower() == "bearer" and "." in token:
            try:
                return await self._token_holder(await self._tokens.verify(token.strip(), hashed), via, address)
            except ReachError as error:
                if error.code == Code.UNAUTHENTICATED:
                    await self.note_failed_sign_in(address, via)
                raise
        if token and hashed not in catalogue.keys:
            catalogue = await self.services.watcher.confirm_if_possible()
        key = catalogue.keys.get(hashed) if scheme.lower() == "bearer" else None
        if key and key.expires > time.time() and (agent := catalogue.agents.get(key.agent)):
            return Caller(agent, key.prefix, via, address, revision=catalogue.revision)
        await self.note_failed_sign_in(address, via, key.agent if key else "")
        message = "The key is not an agent's, or it has expired or been revoked." if token else "No key was sent."
        raise ReachError(Code.UNAUTHENTICATED, message, "Send an agent's key as Authorization: Bearer KEY.")

    async def _token_holder(self, identity: "Identity", via: str, address: str) -> Caller:
        catalogue, client = self.services.watcher.catalogue, identity.client
        if catalogue.agent_of_client(client) is None:
            catalogue = await self.services.watcher.confirm_if_possible()
        if (agent := catalogue.agent_of_client(client)) is None:
            message = f"The token is valid, but no agent lists its client, {client[:200]}, in jwt_clients."
            raise ReachError(Code.UNAUTHENTICATED, message, targeting.NO_PASSING_FAULT)
        return Caller(agent, BY_TOKEN + client, via, address, user=identity.user, revision=catalogue.revision)

    async def reach(self, caller: Caller, body: bytes | Document, idempotency_key: str | None = None) -> Envelope:
        """Never raises. Whoever may be cancelled must shield this, so that a write is not abandoned."""
        call = Call(self.services, self.services.watcher.latest, caller, pipeline.answer)
        self._in_flight += 1
        try:
            try:
                self._check_load()
                await _fill_in(call, body if isinstance(body, bytes) else _encoded(body), idempotency_key)
                targeting.check_agent(caller.agent)
            except ReachError as error:
                return await pipeline.refuse(call, error)
            return await pipeline.answer(call)
        finally:
            self._in_flight -= 1

    async def refuse(self, caller: Caller, error: ReachError, target: str = "") -> Envelope:
        """Records a request that its interface could not make into a call."""
        request = Request(target[:200].replace("\0", "") or None)
        call = Call(self.services, self.services.watcher.latest, caller, pipeline.answer, request)
        return await pipeline.refuse(call, error)

    def _check_load(self) -> None:
        if self._in_flight > settings.REACH_MAX_CALLS_IN_FLIGHT:
            message = f"The gateway already has {settings.REACH_MAX_CALLS_IN_FLIGHT} calls in flight. Nothing was sent."
            raise ReachError(Code.OVERLOADED, message, "Try again shortly.", retry_after_s=1)

    async def try_out(self, agent: Agent, trial: Trial, request: Request, key: str) -> trials.TrialResult:
        catalogue = await self.services.watcher.confirm()
        call = Call(self.services, catalogue, Caller(agent, via="trial"), pipeline.answer, request, key, trial=trial)
        return trials.result_of(call, await pipeline.answer(call))

    async def discover(
        self,
        caller: Caller,
        query: str = "",
        params: Document | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        *,
        even_if_down: bool = False,
    ) -> discovery.Listing:
        targeting.check_agent(caller.agent)
        # What was just published is in the next discovery.
        catalogue = await self.services.watcher.confirm_if_possible()
        agent = catalogue.agents.get(caller.agent.name, caller.agent)
        if query:
            listing = await discovery.search(self.services.router, catalogue, agent, query, params, limit)
        else:
            listing = discovery.page(discovery.offered_to(catalogue, agent, even_if_down=even_if_down), cursor, limit)
        mask = partial(for_ledger, {"intent": query}, catalogue.all_sensitive if query else (), params)
        asked = await by_weight(len(codec.encode(params)), mask) if query else {}
        await self.record_read(caller, Kind.DISCOVER, {**asked, "tools": len(listing.points)})
        return listing

    async def record_read(self, caller: Caller, kind: str, details: Document, **columns: Any) -> None:
        body = codec.text({"via": caller.via, "key": caller.key_prefix, **details})
        columns.setdefault("user", caller.user)
        try:
            await self.services.ledger.record(
                Entry(kind=kind, agent=caller.agent.name, status="succeeded", body=body, **columns)
            )
        except LedgerDown:
            raise pipeline.ledger_down() from None

    async def call_status(self, caller: Caller, call_id: str, user: str = "", wait_s: float = 0) -> Envelope:
        _check_lookup(caller, call_id, user := caller.acts_for(user))

        def look() -> Envelope:
            return history.present_answer(caller, user, call_id)

        envelope = await in_store(look)
        if envelope["status"] != "pending" or wait_s <= 0:
            return envelope
        ended = self.loop.create_future()
        self._waiting[ended] = call_id
        try:
            await asyncio.wait([ended], timeout=min(wait_s, LONGEST_WAIT_S))
        finally:
            del self._waiting[ended]
        return await in_store(look)

    def release_waiters(self) -> None:
        """Answers every long poll now, so that a drain need not wait for them."""
        for ended in self._waiting:
            if not ended.done():
                ended.set_result(None)

    async def _wake_waiters(self) -> None:
        """One query for all long polls."""
        if waiting := dict(self._waiting):
            pending = await in_store(lambda: history.still_pending(list(set(waiting.values()))))
            for ended, call_id in waiting.items():
                if call_id not in pending and not ended.done():
                    ended.set_result(None)

    async def detail(
        self,
        caller: Caller,
        call_id: str,
        user: str = "",
        path: str | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> Document | Detail:
        """A page; or, for a binary reply, the row that holds its bytes."""
        _check_lookup(caller, call_id, user := caller.acts_for(user))
        detail = await in_store(lambda: history.find_detail(caller, user, call_id))
        catalogue = self.services.watcher.catalogue
        if detail.target not in catalogue.callable_by(caller.agent) or not catalogue.points[detail.target].is_on:
            raise ReachError(
                Code.PERMISSION_DENIED, "You may no longer call the tool that gave this.", targeting.NO_PASSING_FAULT
            )
        result = (
            detail
            if detail.media_type
            else await by_weight(len(detail.sealed), lambda: history.detail_page(detail, path, offset, limit))
        )
        where = {
            "call_id": call_id,
            "user": user,
            "target": detail.target,
            "namespace": catalogue.points[detail.target].namespace,
        }
        await self.record_read(caller, Kind.DETAIL, {"offset": offset}, **where)
        return result

    async def own_calls(
        self, caller: Caller, status: str, user: str, session_id: str, cursor: int | None, limit: int
    ) -> Document:
        targeting.check_agent(caller.agent)
        user = caller.acts_for(user)
        return await in_store(lambda: history.own_calls(caller.agent.name, status, user, session_id, cursor, limit))


def _check_lookup(caller: Caller, call_id: str, user: str) -> None:
    targeting.check_agent(caller.agent)
    if not _CALL_ID.fullmatch(call_id) or "\0" in user:
        raise ReachError(Code.NOT_FOUND, "You have no call with that id.", "Use the call_id of an earlier answer.")


def _encoded(body: Document) -> bytes:
    try:
        return codec.encode(body)
    except (ValueError, TypeError, RecursionError):
        raise ReachError(
            Code.BAD_REQUEST, "The request holds text that is not valid Unicode, or is nested too deeply."
        ) from None


async def _fill_in(call: Call, body: bytes, key: str | None) -> None:
    call.request_bytes = len(body)
    call.request = await by_weight(len(body), lambda: parse_request(read_json(body)))
    meta = call.request.meta
    parent = traceparent.parse(meta.traceparent or traceparent.incoming.get())
    meta.traceparent = parent.header if parent else None
    call.hop = Hop.from_token(meta.hop) if meta.hop else Hop(meta.trace_id or (parent.trace_id if parent else call.id))
    meta.user = call.caller.acts_for(meta.user or "") or None
    if key is not None:
        call.key = key.strip().removeprefix('"').removesuffix('"')  # The IETF draft quotes it; most clients do not.
        if not _KEY.fullmatch(call.key):
            raise ReachError(Code.BAD_REQUEST, "Idempotency-Key must be 1 to 255 printable ASCII characters.")
    call.lap("parse")


async def _repeat(chore: Callable[[], Awaitable[Any]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except ReachError:
            continue  # The store is away. Calls say so, and the next round finds it back.
        except Exception as error:
            log_fault(logger, "A periodic task failed", error)
