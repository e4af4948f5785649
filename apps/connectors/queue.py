"""Publishes one JSON message to RabbitMQ or Redis. The call succeeds when the broker has confirmed it."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import amqp
import kombu
import redis
from django.conf import settings
from kombu.exceptions import KombuError
from pydantic import Field

from apps.connectors import failures
from apps.connectors.base import HEALTH_TIMEOUT_S, Connector, Fault, Invocation, Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.lanes import Lane, Session, Turn, dial_any, is_same_host, login, login_faults
from apps.connectors.placing import document, placeholder_faults, placing_faults
from apps.connectors.templates import placeholders
from apps.connectors.tls import TlsOptions
from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import Code
from apps.core.shapes import Shape
from apps.core.specs import Spec
from apps.registry.specs import PointSpec, SystemSpec

PORTS = {"amqp": 5672, "amqps": 5671, "redis": 6379, "rediss": 6379}
REDIS_PATIENCE_S = 30
_ERRORS = (OSError, amqp.AMQPError, amqp.exceptions.MessageNacked, redis.RedisError, KombuError)
_DENIALS = (amqp.AccessRefused, amqp.NotAllowed, redis.AuthenticationError, redis.exceptions.NoPermissionError)
_OWN_BROKER = "is the gateway's own Redis database or broker. Use another database number or virtual host."


class QueueEndpoint(Spec):
    queue: str = Field("", max_length=200, title="Queue", description="On RabbitMQ it must already exist.")
    exchange: str = Field("", max_length=200, title="Exchange", description="RabbitMQ only, in place of a queue.")
    routing_key: str = Field("", max_length=200, title="Routing key", description="With an exchange.")
    message: Document = Field(
        {}, title="Message", description="JSON in which {name} places a parameter. The others join it by name."
    )
    headers: dict[str, str] = Field({}, title="Headers", description="Fixed headers of each message.")


class QueueOptions(TlsOptions):
    pool_size: int = Field(4, ge=1, le=200, title="Connections", description="The most that one worker opens.")


@dataclass(frozen=True)
class Place:
    """Where a broker's URL leads."""

    scheme: str
    host: str
    port: int
    section: str  # The virtual host, or the database's number.

    @classmethod
    def of(cls, url: str) -> "Place":
        parts = urlsplit(url)
        section = unquote(parts.path[1:]) or ("0" if parts.scheme.startswith("redis") else "/")
        section = str(int(section)) if parts.scheme.startswith("redis") and section.isdecimal() else section
        return cls(parts.scheme, parts.hostname or "", parts.port or PORTS.get(parts.scheme, 0), section)

    @property
    def is_redis(self) -> bool:
        return self.scheme.startswith("redis")

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("amqps", "rediss")

    def is_the_gateways(self) -> bool:
        """A message there could be one of the gateway's own jobs, or spoil a counter. It blocks on DNS."""
        ours = [Place.of(getattr(settings, name, "")) for name in ("REACH_REDIS_URL", "REACH_BROKER_URL")]
        return any(
            (own.port, own.section) == (self.port, self.section) and is_same_host(own.host, self.host) for own in ours
        )


class Broker(Session):
    def __init__(self, system: SystemSpec, secret: str, patience_s: float) -> None:
        self._place = Place.of(system.url)
        if self._place.is_the_gateways():
            raise failures.denied(f"its url {_OWN_BROKER.removesuffix('.')}", Effect.NONE)
        self._producer: Any = dial_any(self._place.host, partial(self._connect, system, secret, patience_s))

    def _connect(self, system: SystemSpec, secret: str, patience_s: float, ip: str) -> kombu.Producer:
        place, (user, password) = self._place, login(system, secret)
        waits = {"socket_timeout": REDIS_PATIENCE_S, "socket_connect_timeout": patience_s}
        host = place.host if place.is_redis and place.uses_tls else ip  # Redis checks the name that it dials.
        self._connection: Any = kombu.Connection(
            transport="redis" if place.is_redis else "amqp",
            hostname=f"[{host}]" if ":" in host and not place.is_redis else host,
            port=place.port,
            virtual_host=place.section,
            userid=user or None,
            password=password or None,
            ssl=_tls(place, QueueOptions(**system.options)) if place.uses_tls else False,
            connect_timeout=patience_s,
            transport_options=waits if place.is_redis else {"confirm_publish": True},
        )
        try:
            # `connect` would try twice, with a pause between.
            self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            if not place.is_redis:
                sock = self._connection.connection.sock
                self.wire = socket.fromfd(sock.fileno(), sock.family, sock.type)
            return kombu.Producer(self._connection.channel(), auto_declare=False)
        except _ERRORS as error:
            self.close()
            if isinstance(error, (*_DENIALS, redis.ResponseError)):
                raise failures.denied("the user, the password or the url's path is refused", Effect.NONE) from None
            cause = "its TLS certificate or handshake was not accepted" if "SSL" in str(error) else "no connection"
            raise failures.unreachable(cause) from None

    def probe(self, turn: Turn) -> None:
        try:
            if self._place.is_redis:
                self._producer.channel.client.ping()
            else:
                with suppress(TimeoutError, BlockingIOError):  # A closed connection has something to read.
                    self._connection.drain_events(timeout=0)
        except _ERRORS:
            self.is_sound = False
            raise failures.unreachable("no connection") from None

    def publish(self, body: bytes, call: Invocation[QueueEndpoint], turn: Turn) -> None:
        endpoint = call.endpoint
        turn.become_irrevocable()
        try:
            self._producer.publish(
                body,
                exchange=endpoint.exchange,
                routing_key=endpoint.queue or endpoint.routing_key,
                headers={**endpoint.headers, "reach-agent": call.agent, "reach-trace-id": call.hop.trace_id},
                message_id=call.call_id,
                content_type="application/json",
                content_encoding="utf-8",
                delivery_mode=2,
                mandatory=True,  # RabbitMQ would otherwise confirm a message that no queue took.
            )
        except _ERRORS as error:
            self.is_sound = False
            raise _failure(error) from None

    def disconnect(self) -> None:
        if self._place.is_redis:
            self._connection.release()
        else:  # A polite goodbye would wait for a broker that has blocked its publishers.
            self.abort()
            self._connection.collect()


def _tls(place: Place, options: TlsOptions) -> Document:
    options.context()  # For its error, if a file cannot be read.
    files = {"ca_certs": options.ca_file, "certfile": options.client_cert_file, "keyfile": options.client_key_file}
    stated: Document = {"cert_reqs": ssl.CERT_REQUIRED, **{name: path for name, path in files.items() if path}}
    if place.is_redis:
        return {f"ssl_{name}": value for name, value in stated.items()} | {"ssl_check_hostname": True}
    return stated | {"server_hostname": place.host}


def _failure(error: Exception) -> SystemFailure:
    if isinstance(error, _DENIALS):
        return failures.denied("the broker does not let it publish there")
    if isinstance(error, amqp.AMQPError) and error.reply_code in (312, 404):
        message = "The broker has no queue that takes this message, so it was not delivered."
        return SystemFailure(Code.NOT_FOUND, message, Effect.REJECTED, "The system's owner must mend it.")
    if isinstance(error, amqp.exceptions.MessageNacked):  # One queue may have taken it while another was full.
        return failures.no_answer("did not accept the message in every queue")
    if isinstance(error, redis.OutOfMemoryError | redis.ReadOnlyError):
        return failures.unreachable("it takes no messages now")
    if isinstance(error, redis.ResponseError | amqp.PreconditionFailed):
        return failures.rejected(str(error), "The broker rejected the message.")
    return failures.no_answer("did not confirm the message")


class QueueConnector(Connector[QueueEndpoint, Document, str]):
    label = "Message queue"
    Endpoint = QueueEndpoint
    Options = QueueOptions
    schemes = tuple(PORTS)
    auth_types = ("basic",)

    def __init__(self, system: SystemSpec, secret: str = "") -> None:
        super().__init__(system, secret)
        self._is_redis = Place.of(system.url).is_redis
        self._lane = Lane(system.name, QueueOptions(**system.options).pool_size, partial(Broker, system, secret))

    @classmethod
    def system_faults(cls, system: SystemSpec) -> Iterator[Fault]:
        if faults := list(super().system_faults(system)):
            yield from faults
            return
        place = Place.of(system.url)
        if "?" in system.url:
            yield "url", "cannot carry options."
        if place.is_redis and not place.section.isdecimal():
            yield "url", "must end with the database's number."
        if place.is_the_gateways():
            yield "url", _OWN_BROKER
        yield from login_faults(system)
        yield from QueueOptions(**system.options).tls_faults(uses_tls=place.uses_tls)

    @classmethod
    def local_resources(cls, system: SystemSpec) -> list[str]:
        return QueueOptions(**system.options).files

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: QueueEndpoint) -> Iterator[Fault]:
        if bool(endpoint.queue) == bool(endpoint.exchange) or (endpoint.queue and endpoint.routing_key):
            yield "endpoint", "needs either a queue, or an exchange with its routing_key."
        destination = [endpoint.queue, endpoint.exchange, endpoint.routing_key]
        if set(placeholders(destination)) & Shape(point.params_schema).properties.keys():
            yield "endpoint", "a parameter cannot choose where a message goes. Declare one ReachPoint for each place."
        if point.action == "read":
            yield "action", "cannot be read: publishing is a write."
        yield from placeholder_faults(point, "endpoint.message", endpoint.message)
        yield from placing_faults(point, "message")

    def validate_payload(self, call: Invocation[QueueEndpoint]) -> Document:
        if self._is_redis and call.endpoint.exchange:
            raise failures.rejected(None, "Redis cannot confirm delivery through an exchange; the point needs a queue.")
        return document(call, "message", call.endpoint.message)

    async def execute(self, payload: Document, call: Invocation[QueueEndpoint]) -> str:
        body = codec.encode(payload)
        await self._lane.run(Broker.probe, lambda broker, turn: broker.publish(body, call, turn), call.deadline)
        return call.call_id

    def normalize_response(self, raw: str, call: Invocation[QueueEndpoint]) -> Reply:
        return Reply({"queued": True, "message_id": raw})

    async def check_health(self) -> None:
        await self._lane.run(Broker.probe, lambda *_: None, asyncio.get_running_loop().time() + HEALTH_TIMEOUT_S)

    async def close(self) -> None:
        await self._lane.close()
