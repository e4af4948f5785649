"""A call as it comes in: who asks for what, and by which way. Nothing in it changes afterwards."""

from dataclasses import dataclass
from enum import Flag, auto
from math import floor
from time import perf_counter
from typing import Any

import msgspec

from apps.approvals.decisions import Need
from apps.calls.duplicates import Deliberate
from apps.calls.models import SavedRequest
from apps.connections.exchanging import PersonsToken
from apps.connectors.base import Reply
from apps.core.codec import Document
from apps.core.errors import Code, ReachError
from apps.core.hops import Hop
from apps.core.request import Request
from apps.files.models import Owner
from apps.gateway.snapshot.compiled import Agent, Point


class Entrance(Flag):
    """The ways into the pipeline. They combine: a trial may be approved, and then pause as a flow."""

    NEW = auto()  # From an agent, over REST or MCP.
    DRY_RUN = auto()
    STEP = auto()  # Of a flow.
    CONTEXT = auto()  # A read that another call prefetches.
    TRIAL = auto()  # An owner's, from the console.
    MOCK = auto()  # A trial with a pasted reply.
    APPROVED = auto()  # It has waited, and is about to be sent.
    RETRY = auto()  # An attempt has failed, and the gateway would make another.
    POLL = auto()  # It was sent, and the gateway follows it up.
    LOCAL_POLL = auto()  # A poll that asks no system: it looks for a person's answer, or at a flow's steps.
    PAUSED_FLOW = auto()  # Asked again before each step that follows a pause.
    PLANNED_STEP = auto()  # Asked before its flow begins, when its parameters are not known yet.
    EXPLAIN = auto()  # The console asks why an agent can or cannot reach a ReachPoint.
    POLICY_REPLAY = auto()  # The console tries a draft policy on a call from the ledger.


class Caller(msgspec.Struct, frozen=True):
    """An agent that has shown a valid key or token."""

    agent: Agent
    key_prefix: str = ""
    via: str = "rest"
    address: str = ""
    user: str = ""  # Only ever from a verified token.
    revision: int = -1  # Of the catalogue that authenticated it.
    aliases: tuple[str, ...] = ()  # The token's other names for its user. They only ever bar a person from approving.
    token: PersonsToken | None = None  # That token, if it has a user. A resumed call has none.

    def acts_for(self, stated: str) -> str:
        """The user of a request that names `stated`, or nobody."""
        if self.user and stated not in ("", self.user):
            message = "The request names another user than its token does. Leave the user out."
            raise ReachError(Code.PERMISSION_DENIED, message)
        return self.user or stated

    def as_owner(self, stated: str) -> Owner:
        """Whose files such a request may use."""
        return Owner(self.agent.name, self.acts_for(stated), bool(self.user))


@dataclass(frozen=True)
class Trial:
    """An owner's try of a declaration that need not be published."""

    person: str
    document: Document
    needs: tuple[Need, ...] = ()
    mock: Reply | None = None


class Stopwatch:
    """Times a call's stages for the ledger."""

    __slots__ = ("_began", "_lap_began_us", "stages_us")

    def __init__(self) -> None:
        self._began, self._lap_began_us = perf_counter(), 0
        self.stages_us: dict[str, int] = {}

    def lap(self, stage: str) -> None:
        now_us = floor((perf_counter() - self._began) * 1e6)
        self.stages_us[stage] = self.stages_us.get(stage, 0) + now_us - self._lap_began_us
        self._lap_began_us = now_us

    @property
    def elapsed_s(self) -> float:
        return perf_counter() - self._began


class Parent(msgspec.Struct, frozen=True):
    """The call that a step or a context read serves."""

    request: "CallRequest"
    point: Point | None  # None for a stored flow that has ended.
    sensitive: frozenset[str]
    values: tuple[Any, ...]  # Its parameters and its steps' results, whose sensitive values may recur.


class CallRequest(msgspec.Struct, frozen=True):
    entrance: Entrance
    id: str
    caller: Caller
    body: Request
    hop: Hop
    key: str = ""  # Idempotency-Key.
    size: int = 0
    parent: Parent | None = None
    trial: Trial | None = None
    saved: SavedRequest | None = None  # For a call that was stored and is now resumed.
    deliberate: Deliberate | None = None  # A step's, from its flow.
    stopwatch: Stopwatch = msgspec.field(default_factory=Stopwatch)

    @property
    def user(self) -> str:
        return self.caller.user or self.body.meta.user or ""

    @property
    def session_id(self) -> str:
        return self.body.meta.session_id or ""

    @property
    def owner(self) -> Owner:
        return self.caller.as_owner(self.user)

    @property
    def root_id(self) -> str:
        """Its own id; for a step, that of the outermost flow."""
        return self.parent.request.root_id if self.parent and self.is_step else self.id

    @property
    def has_key(self) -> bool:
        return self.saved.has_key if self.saved else bool(self.key)

    @property
    def lineage(self) -> list["CallRequest"]:
        """This call, then those that it serves as a step or as context. The last is the agent's own."""
        return [self, *self.parent.request.lineage] if self.parent else [self]

    @property
    def is_step(self) -> bool:
        return self.caller.via == "step"
