from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from apps.connectors.base import Fault, Invocation, Pending, Reply
from apps.connectors.http import links
from apps.connectors.http.client import HttpResponse
from apps.connectors.http.downloads import Downloads
from apps.connectors.http.endpoint import HttpEndpoint, endpoint_faults
from apps.connectors.http.file_body import FileBody
from apps.connectors.http.file_places import file_parameters
from apps.connectors.http.jobs import JobPoller, job_faults
from apps.connectors.http.origins import HttpOptions
from apps.connectors.http.reply import read_reply
from apps.connectors.http.request import HttpRequest, build_request, place_values
from apps.connectors.http.system import OverHttp
from apps.core.codec import Document
from apps.core.errors import Code, ReachError, in_mib
from apps.core.limits import limits
from apps.core.next_steps import NextStep
from apps.core.paths import dig
from apps.core.request import Action
from apps.core.rules import rule
from apps.registry.auth import PERSONAL_AUTH
from apps.registry.specs import PointSpec


class HttpConnector(OverHttp[HttpEndpoint, HttpRequest, HttpResponse]):
    label = "HTTP API"
    Endpoint = HttpEndpoint
    paging_places = ("query", "header", "body")
    Options = HttpOptions
    auth_types = (*OverHttp.auth_types, *PERSONAL_AUTH)

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: HttpEndpoint) -> Iterator[Fault]:
        yield from endpoint_faults(point, endpoint)
        if endpoint.job:
            yield from job_faults(point, endpoint.job)

    @classmethod
    def default_action(cls, endpoint: HttpEndpoint) -> Action:
        return "read" if endpoint.method in ("GET", "HEAD") else "write"

    @classmethod
    def file_parameters(cls, point: Document) -> dict[str, bool]:
        return file_parameters(point)

    @classmethod
    def streams_files(cls, endpoint: HttpEndpoint) -> bool:
        """Only where base64 goes on the wire as it is."""
        is_utf_8 = endpoint.body_as not in ("text", "xml") or endpoint.text_type[1].lower() == "utf-8"
        return is_utf_8 and endpoint.body_as != "form"

    def validate_payload(self, call: Invocation[HttpEndpoint]) -> HttpRequest:
        request = build_request(self.base, call)
        if call.page_address:
            links.turn_to(request, call)
        body, limit = request.file_body, limits.REACH_MAX_REPLY_BYTES
        if body and body.size > limit and self._signing_scheme not in ("", "sorted"):
            message = f"This system's requests are signed as a whole, so its files are limited to {in_mib(limit)}."
            raise ReachError(Code.TOO_LARGE, message, NextStep.MAKE_SMALLER)
        if call.point.idempotent == "key":
            request.headers["Idempotency-Key"] = call.call_id
        return request

    def value_at(self, target: str, call: Invocation[HttpEndpoint]) -> Any:
        place, name = call.endpoint.destination(target)
        return dig(getattr(place_values(call), place), name)

    def next_address(self, address: str, call: Invocation[HttpEndpoint]) -> str | None:
        """A job's result is at another address than the endpoint's, which would start the job again."""
        if call.endpoint.job:
            return None
        is_path_bound = any(call.endpoint.destination(target)[0] == "path" for target in call.point.bind)
        first = build_request(self.base, call)
        return links.next_address(address, first, call.page_address, is_path_bound=is_path_bound)

    def resource_of(self, payload: HttpRequest) -> str:
        return payload.full_url

    def sets_state(self, endpoint: HttpEndpoint) -> bool:
        return endpoint.method in ("PUT", "PATCH", "DELETE")

    async def execute(self, payload: HttpRequest, call: Invocation[HttpEndpoint]) -> HttpResponse | Pending:
        if payload.file_body and self._signing_scheme:
            payload = await self._ready_to_sign(payload, payload.file_body)
        sink, may_resend = Downloads(call.files, call.endpoint.download), call.point.may_resend
        response = await self.send(payload, call.deadline, may_resend=may_resend, credential=call.credential, sink=sink)
        return await self._poller(call).accepted(payload, response) if call.endpoint.job else response

    @property
    def _signing_scheme(self) -> str:
        return auth.scheme if (auth := self.system.auth) and auth.type == "hmac" else ""

    async def _ready_to_sign(self, request: HttpRequest, body: FileBody) -> HttpRequest:
        """The built-in scheme needs only a digest. One that a package adds may read the body, or change it."""
        if self._signing_scheme == "sorted":
            await body.compute_digest()
            return request
        return replace(request, body=b"".join([chunk async for chunk in body.read()]), file_body=None)

    async def poll(self, progress: Document, call: Invocation[HttpEndpoint]) -> HttpResponse | Pending:
        return await self._poller(call).poll(progress)

    def _poller(self, call: Invocation[HttpEndpoint]) -> JobPoller:
        assert call.endpoint.job, "Only a job is followed."
        sink = Downloads(call.files, call.endpoint.download)
        send = partial(self.send, deadline=call.deadline, may_resend=True, credential=call.credential, sink=sink)
        return JobPoller(call.endpoint.job, call, self.base, send, self.system.response)

    def normalize_response(self, raw: HttpResponse, call: Invocation[HttpEndpoint]) -> Reply:
        read, job = partial(read_reply, declared=call.response), call.endpoint.job
        reply = Downloads(call.files, call.endpoint.download).reply(raw, read)
        if job and "body" in rule(job.done_when).variables:  # The job has said in its own words that it is done.
            reply.receipt = reply.doubt = ""
        return reply
