"""A unary gRPC method as a ReachPoint."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError, EncodeError
from msgspec.structs import replace

from apps.connectors import failures, placing
from apps.connectors.base import Fault, Invocation, Reply, health_deadline, url_faults
from apps.connectors.credentials import CallCredential
from apps.connectors.failures import Effect
from apps.connectors.grpc.channel import TLS_SCHEME, Channel
from apps.connectors.grpc.descriptors import BadDescriptors, Method
from apps.connectors.grpc.endpoint import METADATA, GrpcEndpoint, address_and_key_faults, endpoint_faults
from apps.connectors.grpc.messages import Reader, fill, has_own_form
from apps.connectors.grpc.reflection import Reflection
from apps.connectors.grpc.status import GrpcResponse
from apps.connectors.http.client import before_sending
from apps.connectors.http.request import HttpRequest
from apps.connectors.http.system import OverHttp
from apps.connectors.tls import TlsOptions
from apps.core import codec, traceparent
from apps.core.codec import Document
from apps.core.errors import bad_params
from apps.core.paths import dig
from apps.core.runtime.threads import offload_if_large
from apps.registry.auth import PERSONAL_AUTH
from apps.registry.specs import PointSpec, SystemSpec

REFLECTION_LASTS_S = 300
SERVING = b"\x08\x01"  # The health service's reply when all is well.
JSON_PER_BYTE = 8  # A reply takes about this much longer to read than JSON of its size.
_CREDENTIAL_REFUSALS = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}
GrpcCall = Invocation[GrpcEndpoint]


@dataclass(slots=True)
class GrpcRequest:
    method: str
    document: Document
    metadata: dict[str, str]
    message: bytes | None  # None until reflection has told its type.


class GrpcConnector(OverHttp[GrpcEndpoint, GrpcRequest, tuple[Method, GrpcResponse]]):
    label = "gRPC service"
    Endpoint = GrpcEndpoint
    schemes = ("grpc", TLS_SCHEME)
    tls_scheme = TLS_SCHEME
    auth_types = ("bearer", "api_key", "basic", "oauth2", *PERSONAL_AUTH)
    paging_places = ("request",)

    def __init__(self, system: SystemSpec, secret: str = "") -> None:
        super().__init__(system, secret)
        self._channel = Channel(system.url, TlsOptions(**system.options))
        self._reflected: dict[str, tuple[Method, float]] = {}

    @classmethod
    def system_faults(cls, system: SystemSpec) -> Iterator[Fault]:
        yield from super().system_faults(system)
        if not any(url_faults(system.url, cls.schemes)):
            yield from address_and_key_faults(system)

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: GrpcEndpoint) -> Iterator[Fault]:
        return endpoint_faults(point, endpoint)

    def validate_payload(self, call: GrpcCall) -> GrpcRequest:
        bound = {key: codec.plain(value) for key, value in call.bound.items() if key.startswith(METADATA)}
        if faults := [(key, "must be printable ASCII") for key, value in bound.items() if not _is_metadata(value)]:
            raise bad_params(faults)
        metadata = {key.removeprefix(METADATA): value for key, value in bound.items()}
        if call.point.idempotent == "key":
            metadata["idempotency-key"] = call.call_id
        document, method = _document(call), call.endpoint.declared
        return GrpcRequest(call.endpoint.method, document, metadata, _encoded(method, document) if method else None)

    def value_at(self, target: str, call: GrpcCall) -> Any:
        return dig({"request": _document(call)}, target)

    async def execute(self, payload: GrpcRequest, call: GrpcCall) -> tuple[Method, GrpcResponse]:
        method = call.endpoint.declared or await self._reflect(call)
        if (message := payload.message) is None:
            size = len(codec.encode(payload.document))
            message = await offload_if_large(size, lambda: _encoded(method, payload.document))
        return method, await self._call(
            payload.method, message, call.deadline, call.credential, payload.metadata, may_resend=call.point.may_resend
        )

    def normalize_response(self, raw: tuple[Method, GrpcResponse], call: GrpcCall) -> Reply:
        (method, response), reader = raw, Reader()
        content = response.result()
        try:
            body = reader.message(method.reply.FromString(content))
        except (DecodeError, ValueError, RecursionError, json_format.Error):
            raise failures.unreadable(f"is not a valid {method.reply.DESCRIPTOR.full_name}") from None
        notices = ["The content of an Any is left out, since its type is not known."] if reader.unknown_types else []
        return Reply(body, size=len(content), notices=notices, headers=response.metadata)

    def weight(self, raw: tuple[Method, GrpcResponse]) -> int:
        return JSON_PER_BYTE * len(raw[1].message or b"")

    def describe(self, payload: GrpcRequest) -> Any:
        return {"method": payload.method, "metadata": payload.metadata, "request": payload.document}

    async def _call(
        self,
        method: str,
        message: bytes,
        deadline: float,
        credential: CallCredential | None = None,
        metadata: dict[str, str] | None = None,
        *,
        may_resend: bool = True,
    ) -> GrpcResponse:
        """As `send` does for HTTP: with the call's credential, and once more if its token was refused and renewed."""

        async def attempt(secret: str | None) -> GrpcResponse:
            request = HttpRequest("POST", "")
            request.headers.update(metadata or {})
            if parent := traceparent.outgoing.get():
                request.headers["traceparent"] = parent
            self._authorize(secret, request)
            if not all(map(_is_metadata, request.headers.values())):
                raise failures.denied("gRPC carries only printable ASCII", Effect.NONE)
            return await self._channel.call(method, message, request.headers.items(), deadline, may_resend=may_resend)

        credential = credential or self.credential
        if self.system.personal_auth and not credential.holder:  # The system's own secret is for its token service.
            return await attempt(None)
        response = await attempt(secret := await credential.current(deadline))
        if response.refusal == "UNAUTHENTICATED" and (secret := await credential.renewed(secret, deadline)):
            response = await attempt(secret)
        if credential.holder and response.refusal in _CREDENTIAL_REFUSALS:
            raise credential.refusal(_CREDENTIAL_REFUSALS[response.refusal])
        return response

    def _reflection(self, deadline: float, credential: CallCredential | None) -> Reflection:
        return Reflection(lambda method, message: self._call(method, message, deadline, credential))

    async def _reflect(self, call: GrpcCall) -> Method:
        name = call.endpoint.method
        method, good_until = self._reflected.get(name, (None, 0))
        if method is None or time.monotonic() > good_until:
            async with before_sending(call.deadline, "the method's description"):
                files = await self._reflection(call.deadline, call.credential).files_of([name.partition("/")[0]])
                try:
                    method = await asyncio.to_thread(Method, files, name)
                except BadDescriptors as error:
                    raise failures.unreadable(f"does not describe it: {error}") from None
            self._reflected[name] = method, time.monotonic() + REFLECTION_LASTS_S
        return method

    async def descriptor_set(self, deadline: float, credential: CallCredential | None = None) -> bytes:
        """All that the server offers, by reflection. Raises SystemFailure."""
        reflection = self._reflection(deadline, credential)
        services = await reflection.services()
        files = await reflection.files_of(services)
        for file in files.values():  # A file may define services that this server does not run.
            for service in file.service:
                if f"{file.package}.{service.name}".lstrip(".") not in services:
                    service.ClearField("method")
        return FileDescriptorSet(file=files.values()).SerializeToString()

    async def check_health(self) -> int | None:
        """A server without the standard health service shows that it is there by saying so."""
        response = await self._call("grpc.health.v1.Health/Check", b"", health_deadline())
        expected = ("UNIMPLEMENTED", "NOT_FOUND", "RESOURCE_EXHAUSTED", *_CREDENTIAL_REFUSALS)
        if response.refusal not in expected and not response.result().startswith(SERVING):
            raise failures.unreachable("it says that it is not serving")
        return None if self.system.personal_auth else _CREDENTIAL_REFUSALS.get(response.refusal or "")

    async def close(self) -> None:
        self._channel.close()
        await super().close()


def _is_metadata(value: str) -> bool:
    return value.isascii() and value.isprintable() and value == value.strip()


def _document(call: GrpcCall) -> Document:
    bound = {key: value for key, value in call.bound.items() if not key.startswith(METADATA)}
    return placing.document(call if len(bound) == len(call.bound) else replace(call, bound=bound), "request")


def _encoded(method: Method, document: Document) -> bytes:
    message = method.request()
    if not has_own_form(message.DESCRIPTOR):
        fill(message, document)
    elif others := document.keys() - {"value"}:  # Such as a StringValue, which is no object.
        raise bad_params([(name, "is not used; this method takes only value") for name in sorted(others)])
    elif document:
        fill(message, document["value"], "value")
    try:
        return bytes(message.SerializeToString())
    except EncodeError:
        raise bad_params([(name, "is required") for name in message.FindInitializationErrors()]) from None
