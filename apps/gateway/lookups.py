"""What an agent may look up without calling a system: its tools, its calls and their details."""

import asyncio
import re
from functools import partial
from typing import Any

from apps.audit.chain import Entry
from apps.audit.models import Kind
from apps.calls.models import Detail
from apps.conversations.history import conversation_id
from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope, success
from apps.core.errors import Code, ReachError
from apps.core.next_steps import NextStep
from apps.core.privacy.redaction import for_ledger
from apps.core.runtime.threads import heavy, offload_if_large, run_db
from apps.gateway import past_calls
from apps.gateway.admission.acting_as import keep_token_for
from apps.gateway.admission.permission import require_switched_on
from apps.gateway.call.request import Caller
from apps.gateway.discovery import listing
from apps.gateway.pipeline import remembering
from apps.gateway.pipeline.recording import refusing_if_ledger_down
from apps.gateway.services import Services

LONGEST_WAIT_S = 30
_CALL_ID = re.compile(r"[0-9a-f]{32}")


class Lookups:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._waiting: dict[asyncio.Future[None], str] = {}
        self.is_draining = False

    async def discover(
        self,
        caller: Caller,
        query: str = "",
        params: Document | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        *,
        even_if_down: bool = False,
    ) -> listing.Listing:
        require_switched_on(caller.agent)
        # What was just published is in the next discovery.
        catalogue = await self.services.watcher.confirm_if_possible()
        agent = catalogue.agents.get(caller.agent.name, caller.agent)
        if query:
            found = await listing.search(self.services.router, catalogue, agent, query, params, limit)
        else:
            found = listing.page(catalogue, agent, cursor, limit, even_if_down=even_if_down)
        mask = partial(for_ledger, {"intent": query}, catalogue.all_sensitive if query else (), params)
        asked = await offload_if_large(len(codec.encode(params)), mask) if query else {}
        await self.record_read(caller, Kind.DISCOVER, {**asked, "tools": len(found.points)})
        return found

    async def record_read(self, caller: Caller, kind: str, details: Document, **columns: Any) -> None:
        body = codec.text({"via": caller.via, "key": caller.key_prefix, **details})
        columns.setdefault("user", caller.user)
        entry = Entry(kind=kind, agent=caller.agent.name, status="succeeded", body=body, **columns)
        with refusing_if_ledger_down():
            await self.services.ledger.record(entry)

    async def call_status(
        self, caller: Caller, call_id: str, user: str = "", wait_s: float = 0, session_id: str = ""
    ) -> Envelope:
        _check_lookup(caller, call_id, user := caller.acts_for(user))
        envelope = await self._answer_after_waiting(caller, call_id, user, wait_s)
        await note_given(self.services, caller, user, session_id, envelope)
        return envelope

    async def _answer_after_waiting(self, caller: Caller, call_id: str, user: str, wait_s: float) -> Envelope:
        look = partial(past_calls.current_answer, caller, user, call_id)
        envelope = await run_db(look)
        if envelope.status == "pending" and (point := self.services.watcher.latest.points.get(envelope.target or "")):
            await keep_token_for(point, caller, self.services)
        if envelope.status != "pending" or wait_s <= 0 or self.is_draining:
            return envelope
        ended = asyncio.get_running_loop().create_future()
        self._waiting[ended] = call_id
        try:
            await asyncio.wait([ended], timeout=min(wait_s, LONGEST_WAIT_S))
        finally:
            del self._waiting[ended]
        return await run_db(look)

    def release_waiters(self) -> None:
        """Answers every long poll now, so that a drain need not wait for them."""
        self.is_draining = True
        for ended in self._waiting:
            if not ended.done():
                ended.set_result(None)

    async def wake_waiters(self) -> None:
        """One query for all long polls."""
        if waiting := dict(self._waiting):
            pending = await run_db(lambda: past_calls.still_pending(list(set(waiting.values()))))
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
        session_id: str = "",
    ) -> Document | Detail:
        """A page; or, for a binary reply, the row that holds its bytes."""
        _check_lookup(caller, call_id, user := caller.acts_for(user))
        detail = await run_db(lambda: past_calls.find_detail(caller, user, call_id))
        catalogue = self.services.watcher.catalogue
        if detail.target not in catalogue.callable_by(caller.agent) or not catalogue.points[detail.target].is_on:
            raise ReachError(Code.PERMISSION_DENIED, "You may no longer call the tool that gave this.", NextStep.STOP)
        result = await run_db(lambda: past_calls.read_detail(detail, path, offset, limit), heavy)
        namespace = catalogue.points[detail.target].namespace
        where = {"call_id": call_id, "user": user, "target": detail.target, "namespace": namespace}
        await self.record_read(caller, Kind.DETAIL, {"offset": offset}, **where)
        page = result.get("data") if isinstance(result, dict) else None
        given = success("", page, call_id=call_id, target=detail.target)
        await note_given(self.services, caller, user, session_id, given)
        return result

    async def own_calls(
        self, caller: Caller, status: str, user: str, session_id: str, cursor: int | None, limit: int
    ) -> Document:
        require_switched_on(caller.agent)
        user = caller.acts_for(user)
        return await run_db(lambda: past_calls.own_calls(caller.agent.name, status, user, session_id, cursor, limit))


async def note_given(services: Services, caller: Caller, user: str, session_id: str, given: Envelope) -> None:
    """Outsiders' text from an earlier call marks the conversation that asks for it, before it is handed over."""
    catalogue = services.watcher.latest
    conversation = conversation_id(caller.agent.name, user, session_id, is_verified=bool(caller.user))
    point = catalogue.points.get(given.target or "")
    if point and (addition := remembering.looked_up(conversation, catalogue, point, given)):
        with refusing_if_ledger_down():
            await services.ledger.commit(addition.add_to, addition.turns)


def _check_lookup(caller: Caller, call_id: str, user: str) -> None:
    require_switched_on(caller.agent)
    if not _CALL_ID.fullmatch(call_id) or "\0" in user:
        raise ReachError(Code.NOT_FOUND, "You have no call with that id.", NextStep.CHECK_IDS)
