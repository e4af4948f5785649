"""A request together with what the admission checks have found out about it."""

import time
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol, cast

import msgspec
from django.conf import settings
from msgspec.structs import replace

from apps.access.policies import Finding
from apps.approvals.decisions import Need
from apps.connectors.base import Invocation
from apps.connectors.credentials import CallCredential
from apps.connectors.files import Attachment
from apps.conversations.history import History, conversation_id, start_of
from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import About
from apps.core.errors import ReachError
from apps.core.privacy.known_values import Secrets
from apps.core.privacy.redaction import as_sensitive
from apps.core.request import Request, new_id
from apps.core.rules import as_declared
from apps.core.runtime.threads import SCANNING_WEIGHT
from apps.gateway.call.position import START, Position
from apps.gateway.call.request import CallRequest, Entrance, Parent
from apps.gateway.services import Services
from apps.gateway.snapshot.compiled import Agent, Catalogue, Point


class Host(Protocol):
    """What a check may ask of the pipeline that runs it."""

    services: Services

    async def prefetch(self, call: "CheckedCall") -> "CheckedCall": ...

    def with_steps(self, call_id: str) -> frozenset[str]: ...


class ContextHeldBack(ReachError):
    """A context read was refused for now. An approved call waits for it, where a new one is denied."""


class CheckedCall(msgspec.Struct, frozen=True):
    """A check that finds something out hands on a copy. Whatever is not known yet has its default."""

    host: Host
    services: Services
    catalogue: Catalogue
    request: CallRequest
    agent: Agent
    unknown: frozenset[str] = frozenset()  # Rule variables, or fields of them, that this entrance cannot supply.
    at: datetime | None = None  # When policies are to think that it is, if not now.
    asked_at: float = msgspec.field(default_factory=time.time)  # For a stored call, when its agent made it.

    point: Point = cast(Point, None)  # Only once it is routed. `found` is for code that may run before.
    route: Document | None = None  # How the router scored its intent.
    is_granted: bool = False
    earlier: "CheckedCall | None" = None  # As it was admitted before the catalogue or its conversation moved on.
    repeats: int = 0  # Identical reads that the loop guard had counted before it.
    clean_params: Document | None = None
    fingerprint: str = ""
    fingerprint_as_sent: str = ""  # Empty unless a value was converted or a default was filled in.
    fingerprint_without_defaults: str = ""  # Empty unless both happened.
    first_call_id: str = ""  # Of the call that it repeats.
    history: History | None = None  # Only if a rule reads `session`.
    session: Document = {}
    context: Document = {}  # For rules.
    briefing: dict[str, str] = {}  # The same, for the agent and approvers.
    sensitive_values: tuple[str, ...] = ()  # From its context or its flow, where no name marks them any more.
    context_s: float = 0
    context_obstacle: ContextHeldBack | None = None
    bound: Document = {}
    position: Position = START
    params_with_files: Document | None = None  # For its connector, with each handle's content.
    attachments: dict[str, Attachment] | None = None
    payload: Any = None
    credential: CallCredential | None = None  # A person's, from admission; or the system's own, once it is sent.
    findings: tuple[Finding, ...] = ()
    needs: tuple[Need, ...] = ()
    spending: tuple[str, Decimal] | None = None  # The budget's key, and this call's part.
    notices: tuple[str, ...] = ()

    @classmethod
    def of(cls, host: Host, catalogue: Catalogue, request: CallRequest, **known: Any) -> "CheckedCall":
        if saved := request.saved:
            known |= {"clean_params": saved.params, "bound": saved.bound, "briefing": saved.context}
            known["sensitive_values"] = saved.sensitive_values
        agent = request.caller.agent
        return cls(host, host.services, catalogue, request, catalogue.agents.get(agent.name, agent), **known)

    @property
    def found(self) -> Point | None:
        return self.point

    @property
    def is_counted(self) -> bool:
        """Whether an earlier admission has used up its share of this point's limits."""
        return self.earlier is not None and self.earlier.point.name == self.point.name

    @property
    def newest(self) -> Point:
        """The version that status and limits follow."""
        point = self.point
        return self.catalogue.points.get(point.name, point)

    @property
    def params(self) -> Document:
        return (self.request.body.params or {}) if self.clean_params is None else self.clean_params

    @property
    def weight(self) -> int:
        """The cost of masking its request, for `offload_if_large`. A step or a resumed call has no size to go by."""
        return SCANNING_WEIGHT * (self.request.size or len(codec.encode([self.request.body.meta, self.params])))

    @property
    def timeout_s(self) -> float:
        declared, stated_ms = self.point.spec.timeout_s, self.request.body.meta.timeout_ms
        return min(declared, stated_ms / 1000) if stated_ms else declared

    @property
    def secrets(self) -> Secrets:
        """What to hide in whatever its system says."""
        return (self.credential or self.point.system.credential).secrets

    @property
    def is_shadowed(self) -> bool:
        return self.point.action != "read" and "shadow" in (self.agent.spec.mode, self.newest.status)

    @property
    def conversation(self) -> str:
        request = self.request
        return conversation_id(self.agent.name, request.user, request.session_id, is_verified=bool(request.caller.user))

    @property
    def conversation_start(self) -> float:
        return start_of(self.request.session_id, self.asked_at)

    @property
    def about(self) -> About:
        """An agent does not learn the name of a point that it may not call."""
        about: About = {"call_id": self.request.id, "trace_id": self.request.hop.trace_id}
        if self.is_granted:
            about["target"], about["version"] = self.point.name, self.point.version
        if self.briefing:
            about["context"] = self.briefing
        if self.notices:
            about["notices"] = list(dict.fromkeys(self.notices))
        if self.context_obstacle and (url := self.context_obstacle.details.get("connect_url")):
            about["connect_url"] = url  # A call that can do without that context is made all the same.
        return about

    @property
    def variables(self) -> Document:
        """What rules see, apart from `now`."""
        point, request = self.point, self.request
        meta = {
            "trace_id": request.hop.trace_id,
            "user": request.user,
            "verified_user": request.caller.user,
            "session_id": request.session_id,
            "user_input": request.body.meta.user_input,
            "intent": request.body.intent,
        }
        return {
            "params": as_declared(self.params, point.parameters.shape),
            "context": self.context,
            "session": self.session,
            "agent": self.agent.as_variable,
            "meta": codec.stated(meta),
            "point": point.as_variable,
        }

    @property
    def sensitive(self) -> frozenset[str]:
        """The fields to mask in its record: its own, and those of the calls that it makes or serves."""
        point, request = self.found, self.request
        fields = point.sensitive if point else self.catalogue.all_sensitive
        if point and fields and self.clean_params is None:
            # A value under a misspelt key, or an object sent as text, could be any of the sensitive ones.
            known = point.parameters.shape.properties
            fields |= {
                name
                for name, value in self.params.items()
                if name not in known
                or (isinstance(value, str) and "string" not in known[name].types and value[:1] in "{[")
            }
        if point and point.uses:
            fields = fields.union(*(used.sensitive for used in self.catalogue.used_by(point)))
        if request.parent:
            fields |= request.parent.sensitive
        return fields.union(request.saved.sensitive) if request.saved else fields

    @property
    def is_write(self) -> bool:
        """Whether it may itself change something. A flow's writes are its steps."""
        return self.point.must_be_claimed and not self.point.flow

    @property
    def is_stored(self) -> bool:
        return bool(self.point.must_be_claimed or self.request.saved)

    @property
    def keep_until(self) -> float:
        """For its detail and its cursor. A stored call can be replayed, and they must last as long."""
        ttl_s: float = settings.REACH_RESULT_TTL_S if self.is_stored else settings.REACH_DETAIL_TTL_S
        return time.time() + ttl_s

    def as_parent(self, *step_results: Any) -> Parent:
        values = (self.params, *step_results, *as_sensitive(*self.sensitive_values))
        return Parent(self.request, self.found, self.sensitive, values)

    def child(self, entrance: Entrance, body: Request, parent: Parent | None = None) -> CallRequest:
        """A call that this one makes as the same agent, for the same user."""
        caller, meta = self.request.caller, self.request.body.meta
        meta = replace(body.meta, user=meta.user, session_id=meta.session_id, traceparent=meta.traceparent)
        via = "context" if entrance is Entrance.CONTEXT else "step"
        caller = replace(caller, agent=self.agent, via=via)
        body = replace(body, meta=meta)
        return CallRequest(entrance, new_id(), caller, body, self.request.hop, parent=parent or self.as_parent())

    def invocation(self, deadline: float = 0) -> Invocation[Any]:
        point, request, page = self.point, self.request, self.position.page
        paging = point.presenter.settings.paging
        return Invocation(
            call_id=request.id,
            point=point.spec,
            endpoint=point.endpoint,
            params=self.params_with_files or self.params,
            attachments=self.attachments,
            bound={paging.into: page.value, **self.bound} if paging and page.value is not None else self.bound,
            context=self.briefing,
            agent=self.agent.name,
            request=request.body,
            hop=request.hop,
            deadline=deadline,
            response=point.presenter.settings,
            page_address=page.address,
            credential=self.credential,
        )


class AdmittedCall(CheckedCall, frozen=True):
    """It has passed every check. Only `admit` makes one, and only one of these can be claimed or sent."""
