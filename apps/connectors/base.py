"""A connector translates between one protocol and the gateway. It has no business logic and calls no other."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

import msgspec
from django.utils.translation import gettext as _

from apps.connectors.credentials import CallCredential
from apps.connectors.files import Attachment, FileKeeper, StoredFile
from apps.core.addresses import ForbiddenAddress, check_host
from apps.core.codec import Document
from apps.core.hops import Hop
from apps.core.paths import ABSENT
from apps.core.privacy.known_values import Secrets
from apps.core.request import Action, Request
from apps.core.specs import Spec
from apps.registry.auth import ExtraKey
from apps.registry.specs import NOT_ATTACHED, PointSpec, Response, SystemSpec

HEALTH_TIMEOUT_S = 5
EndpointT = TypeVar("EndpointT", bound=Spec)
PayloadT = TypeVar("PayloadT")
RawT = TypeVar("RawT")
Fault = tuple[str, str]  # The place in the entry, and what is wrong there.
# Under this key a body holds the blocks that came beside it, so that they pass the same masks and limits.
BESIDE_THE_DATA = "_content"
CREDENTIAL_HEADERS = frozenset(
    {"cookie", "set-cookie", "set-cookie2", "authorization", "proxy-authorization", "authentication-info"}
    | {"x-api-key", "x-auth-token", "x-access-token", "x-csrf-token", "x-xsrf-token"}
)


class Page(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which page of its list a system is asked for."""

    value: Any = None  # A token or a number, for the place that `response.paging.into` names.
    address: str = ""  # Or what the connector's `next_address` made of the system's.
    items_before: int = 0
    previous: str = ""  # A digest of the page before it.


FIRST_PAGE = Page()


class Invocation(msgspec.Struct, Generic[EndpointT]):
    """One call, permitted and validated."""

    call_id: str
    point: PointSpec
    endpoint: EndpointT
    params: Document
    bound: Document = {}  # By `bind` key, such as `query.customer`. These win over params.
    context: Document = {}  # Summaries of the prefetched reads, by name.
    agent: str = ""
    request: Request = msgspec.field(default_factory=Request)
    hop: Hop = msgspec.field(default_factory=lambda: Hop(""))
    deadline: float = 0  # On the event loop's clock. The gateway cancels `execute` there.
    response: Response = msgspec.field(default_factory=Response)  # The point's settings, over its system's.
    page_address: str = ""  # From `next_address`, if the call asks for that page.
    credential: CallCredential | None = None  # None stands for the system's own.
    files: FileKeeper | None = None  # Set while it is sent.
    attachments: Mapping[str, Attachment] | None = None  # By their markers. Only where `streams_files` says so.


class Reply(msgspec.Struct):
    """`body` is a JSON value (decimals allowed), text, bytes, or None for an empty reply."""

    body: Any
    status: int = 200
    media_type: str = ""
    size: int = 0
    is_partial: bool = False  # The connector stopped reading a list at its cap.
    notices: list[str] = []
    # What a write's reply falls short of "done" by.
    receipt: str = ""  # All that it confirms, such as "was queued".
    doubt: str = ""  # Why it may not be the result, such as "is an HTML page". Only the owner's declaration can tell.
    is_indirect: bool = False  # It answers a later request, so an error in it does not say that the write failed.
    # A `body` of bytes becomes a file, whose handle the agent gets as its data.
    filename: str = ""
    file: StoredFile | None = None  # It was too large to hold, and is stored already. `body` is then b"".
    is_vouched_for: bool = False  # It is no text, and its owner has declared it a download, masks or not.
    attachment: bytes = b""  # The bytes of a text `body` that the system offers as a file too.
    headers: Mapping[str, str] = {}  # As they came. Names are looked up in lower case.
    _open_headers: dict[str, str] | None = None

    @property
    def open_headers(self) -> dict[str, str]:
        """By their names in lower case, without credentials and cookies."""
        if self._open_headers is None:
            found: dict[str, str] = {}
            for stated, value in self.headers.items():
                if (name := stated.lower()) not in CREDENTIAL_HEADERS:
                    found[name] = f"{found[name]}, {_as_text(value)}" if name in found else _as_text(value)
            self._open_headers = found
        return self._open_headers

    def variables(self, params: Document) -> Document:
        """What the rules of a `response` see."""
        return {"body": self.body, "status": self.status, "headers": self.open_headers, "params": params}


def _as_text(header: str) -> str:
    """A header is read as UTF-8, with other bytes escaped. HTTP's own encoding for those is Latin-1."""
    try:
        header.encode()
    except UnicodeError:
        return header.encode(errors="surrogateescape").decode("latin-1")
    return header


@dataclass(slots=True)
class Pending:
    """It cannot finish now. The gateway stores `progress`, answers RUNNING, and hands it to `poll` later."""

    progress: Any
    poll_after_s: float = 1
    message: str = "The system has accepted the call and is working on it."
    is_question: bool = False  # It goes to the inbox; `progress` holds its `text`, `schema` and when it `expires`.


class NoOptions(Spec):
    pass


class SystemType(Generic[EndpointT]):
    """What the systems and points of one protocol may declare. These checks run when a declaration is saved."""

    label: ClassVar[str] = ""
    Endpoint: ClassVar[type[Spec]]  # A point's `endpoint`.
    Options: ClassVar[type[Spec]] = NoOptions  # A system's `options`.
    schemes: ClassVar[tuple[str, ...]] = ()  # Of the system's `url`; none means that it has no url.
    auth_types: ClassVar[tuple[str, ...]] = ()
    paging_places: ClassVar[tuple[str, ...]] = ()  # Where `response.paging.into` may put a value, as `bind` does.
    polls_remotely: ClassVar[bool] = True  # If not, `poll` sends nothing, so no limit or switch holds it back.

    @classmethod
    def system_faults(cls, system: SystemSpec) -> Iterator[Fault]:
        if cls.schemes:
            yield from (("url", problem) for problem in url_faults(system.url, cls.schemes))
        elif system.url:
            yield "url", _("is not used by %(protocol)s systems.") % {"protocol": system.protocol}
        if system.extra_keys and "api_key" not in cls.auth_types:
            yield "extra_keys", _("is not used by this protocol.")
        if system.auth and system.auth.type not in cls.auth_types:
            problem = _("must be one of: %(choices)s.")
            yield "auth.type", problem % {"choices": ", ".join(cls.auth_types) or _("none, for this protocol")}

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: EndpointT) -> Iterator[Fault]:
        """A connector that supports `mapper` or `bind` overrides this."""
        yield from ((key, _("is not used by this protocol.")) for key in ("mapper", "bind") if getattr(point, key))

    @classmethod
    def default_action(cls, endpoint: EndpointT) -> Action:
        return "write"

    @classmethod
    def file_parameters(cls, point: Document) -> dict[str, bool]:
        """The parameters that it sends as files, beyond base64 fields, and whether each is sent with its name."""
        return {}

    @classmethod
    def streams_files(cls, endpoint: EndpointT) -> bool:
        """If not, the gateway puts a file's base64 into the parameters, and the connector knows nothing of files."""
        return False

    @classmethod
    def local_resources(cls, system: SystemSpec) -> list[str]:
        """Files and programs on the gateway's machine that the system names. Only administrators attach these."""
        return []


class Connector(SystemType[EndpointT], ABC, Generic[EndpointT, PayloadT, RawT]):
    """One instance serves one system in one process. Making it must not connect: a sick system delays no start."""

    extra_keys: Sequence[tuple[ExtraKey, str]] = ()  # With their values. The gateway sets them.

    def __init__(self, system: SystemSpec, secret: str = "") -> None:
        if system.auth and system.auth.secret == NOT_ATTACHED and not system.personal_auth:
            system = system.model_copy(update={"auth": None})
        self.system, self.secret = system, secret
        # The system's own. If it is replaced, calls in flight keep the one that they began with.
        self.credential = CallCredential(secret)

    @abstractmethod
    def validate_payload(self, call: Invocation[EndpointT]) -> PayloadT:
        """Builds what would be sent, without sending. Raises INVALID_PARAM for a value that cannot be sent safely."""

    @abstractmethod
    async def execute(self, payload: PayloadT, call: Invocation[EndpointT]) -> RawT | Pending:
        """Sends exactly once, and raises SystemFailure. Retries are the gateway's business."""

    @abstractmethod
    def normalize_response(self, raw: RawT, call: Invocation[EndpointT]) -> Reply:
        """Reads the answer, and raises SystemFailure if it says that the call failed."""

    def resource_of(self, payload: PayloadT) -> str:
        """The address that this payload writes to, if the protocol has such a thing."""
        return ""

    def sets_state(self, endpoint: EndpointT) -> bool:
        """Whether it says how its resource is to be, so that it is no duplicate after another write to that."""
        return False

    def value_at(self, target: str, call: Invocation[EndpointT]) -> Any:
        """What the call would send at a target in `paging_places`, or ABSENT."""
        return ABSENT

    def next_address(self, address: str, call: Invocation[EndpointT]) -> str | None:
        """The `page_address` that asks for the page at a system's `address`. None if that may not be followed."""
        return None

    def weight(self, raw: RawT) -> int:
        """Roughly its bytes: a heavy reply is read off the event loop."""
        return 0

    async def poll(self, progress: Any, call: Invocation[EndpointT]) -> RawT | Pending:
        """
        Follows up on a `Pending`. It may run more than once for one `progress`, in any worker. After `unreachable`,
        `no_answer` or a 429 it is called again; any other failure ends the call.
        """
        raise NotImplementedError

    def describe(self, payload: PayloadT) -> Any:
        """What an owner is shown of a trial's request. The gateway removes secrets from it."""
        return payload if isinstance(payload, dict | list | str) else repr(payload)

    async def check_health(self) -> int | None:
        """
        Changes nothing, and raises SystemFailure if the system is not fit to be called. It may return 401 or 403 if
        the system is there but turned this check away, which is no outage.
        """
        return None

    async def close(self) -> None:
        """Gives up its connections."""

    @property
    def secrets(self) -> Secrets:
        return self.credential.secrets


AnyConnector = Connector[Any, Any, Any]


def health_deadline() -> float:
    return asyncio.get_running_loop().time() + HEALTH_TIMEOUT_S


def url_faults(url: str, schemes: tuple[str, ...] = ("http", "https")) -> Iterator[str]:
    try:
        parts = urlsplit(url)
        host, _port = parts.hostname, parts.port
        check_host(host or "")
    except ForbiddenAddress:
        problem = _(
            "is not allowed: %(host)s is a link-local, multicast or metadata address, which the gateway never dials."
        )
        yield problem % {"host": host}
    except ValueError:
        yield _("is not a URL: its host or port cannot be read.")
    else:
        if parts.scheme not in schemes:
            problem = _("must be a URL that begins with %(schemes)s.")
            yield problem % {"schemes": _(" or ").join(f"{s}://" for s in schemes)}
        elif any(character <= " " for character in url):
            yield _("must be a URL without spaces or line breaks; write a space as %20.")
        elif not host and parts.scheme != "sqlite":
            yield _("must name a host.")
        elif parts.password is not None:
            yield _("must not hold a password; give it as a secret.")
