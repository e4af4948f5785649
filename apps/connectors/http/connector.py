import asyncio
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from apps.connectors import failures
from apps.connectors.base import Connector, Fault, Invocation, Reply
from apps.connectors.failures import Effect
from apps.connectors.http.auth import auth_faults, authorize, basic_token
from apps.connectors.http.client import HttpClient, HttpResponse
from apps.connectors.http.endpoint import CONTROL_CHARACTER, HttpEndpoint, endpoint_faults, path_faults
from apps.connectors.http.reply import read_reply
from apps.connectors.http.request import HttpRequest, base_of, build_request
from apps.core.call import Action
from apps.core.masking import looks_secret
from apps.registry.specs import PointSpec, SystemSpec

HEALTH_TIMEOUT_S = 5


class HttpConnector(Connector[HttpEndpoint, HttpRequest, HttpResponse]):
    label = "HTTP API"
    Endpoint = HttpEndpoint
    schemes = ("http", "https")
    auth_types = ("bearer", "api_key", "basic")

    def __init__(self, system: SystemSpec, secret: str = "") -> None:
        super().__init__(system, secret)
        self.client = HttpClient()

    @cached_property
    def base(self) -> str:
        return base_of(self.system.url)

    @cached_property
    def base_query(self) -> list[tuple[str, str]]:
        return parse_qsl(urlsplit(self.system.url).query, keep_blank_values=True)

    @classmethod
    def system_faults(cls, system: SystemSpec) -> Iterator[Fault]:
        yield from super().system_faults(system)
        if any(looks_secret(name) for name, _ in parse_qsl(system.url.partition("?")[2])):
            yield "url", "must not hold a credential; use auth with type api_key and query."
        if system.auth:
            yield from auth_faults(system.auth)
        if system.health and system.health.path:
            yield from (("health.path", problem) for problem in path_faults(system.health.path))

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: HttpEndpoint) -> Iterator[Fault]:
        return endpoint_faults(point, endpoint)

    @classmethod
    def default_action(cls, endpoint: HttpEndpoint) -> Action:
        return "read" if endpoint.method in ("GET", "HEAD") else "write"

    def validate_payload(self, call: Invocation[HttpEndpoint]) -> HttpRequest:
        request = build_request(self.base, call)
        if call.point.idempotent == "key":
            request.headers["Idempotency-Key"] = call.call_id
        return request

    async def execute(self, payload: HttpRequest, call: Invocation[HttpEndpoint]) -> HttpResponse:
        return await self.send(payload, call.deadline, may_resend=call.point.may_resend)

    async def send(self, request: HttpRequest, deadline: float, *, may_resend: bool) -> HttpResponse:
        """Sends a copy of `request` with the system's own query and credential."""
        fixed = dict(self.base_query)
        query = [*self.base_query, *(pair for pair in request.query if pair[0] not in fixed)]
        request = replace(request, query=query, headers=request.headers.copy())
        if self.system.auth:
            if CONTROL_CHARACTER.search(self.secret):
                raise failures.denied("it holds a line break", Effect.NONE)
            authorize(request, self.system.auth, self.secret)
        return await self.client.send(request, deadline, may_resend=may_resend)

    def normalize_response(self, raw: HttpResponse, call: Invocation[HttpEndpoint]) -> Reply:
        return read_reply(raw)

    def weight(self, raw: HttpResponse) -> int:
        return len(raw.content)

    def describe(self, payload: HttpRequest) -> Any:
        body = payload.body.decode(errors="replace") if payload.body else None
        return {"method": payload.method, "url": payload.full_url, "headers": dict(payload.headers), "body": body}

    async def check_health(self) -> None:
        """With no health path, any answer but a server error shows that the system is there."""
        path = self.system.health.path if self.system.health else ""
        path, _, query = path.partition("?")
        request = HttpRequest("GET", base_of(self.base + path) if path else self.base, parse_qsl(query))
        request.url += "/" if path.endswith("/") else ""
        response = await self.send(request, asyncio.get_running_loop().time() + HEALTH_TIMEOUT_S, may_resend=True)
        if response.status >= (400 if path else 500) and response.status not in (429, 501):
            raise failures.from_status(response.status)

    async def close(self) -> None:
        await self.client.close()

    def secret_spellings(self) -> list[str]:
        auth, spellings = self.system.auth, super().secret_spellings()
        if auth and auth.type == "basic":
            spellings += [basic_token(auth, self.secret), "" if auth.username else self.secret.partition(":")[2]]
        return spellings
