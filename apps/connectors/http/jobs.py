"""Long jobs: the endpoint submits a job, and the gateway polls it until it ends."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import jmespath
from django.utils.translation import gettext as _
from msgspec.structs import replace
from yarl import URL

from apps.connectors import failures
from apps.connectors.base import Fault, Invocation, Pending, Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.http.client import HttpResponse
from apps.connectors.http.endpoint import HttpEndpoint, Job, path_faults
from apps.connectors.http.redirects import within_origin
from apps.connectors.http.reply import read_reply
from apps.connectors.http.request import HttpRequest, build_request
from apps.connectors.placing import placeholder_faults
from apps.connectors.templates import placeholders
from apps.core.codec import Document
from apps.core.errors import Code, ReachError
from apps.core.next_steps import NextStep
from apps.core.paths import ABSENT, dig
from apps.core.rules import REPLY_VARIABLES, RuleError, rule, rule_faults
from apps.core.rules.types import BOOL, Params
from apps.core.runtime.threads import offload_if_large
from apps.registry.specs import PointSpec, Response

HttpCall = Invocation[HttpEndpoint]
MOST_REFETCHES = 5  # Of an ended job whose reply reports an error. The pause doubles each time.


def job_faults(point: PointSpec, job: Job) -> Iterator[Fault]:
    if bool(job.id) != bool(job.path) or (job.result_path and not job.id):
        yield "endpoint.job", _("needs both id and path; or neither, nor result_path, to follow the Location header.")
    try:
        jmespath.compile(job.id or "id")
    except jmespath.exceptions.JMESPathError:
        yield "endpoint.job.id", _("is not a JMESPath expression.")
    provided = {"job", *(key.removeprefix("path.") for key in point.bind)}
    for key in ("path", "result_path"):
        if path := getattr(job, key):
            yield from ((f"endpoint.job.{key}", problem) for problem in path_faults(path))
            others = [f"{{{name}}}" for name in placeholders(path) if name not in provided]
            yield from placeholder_faults(point, f"endpoint.job.{key}", others)
            if "job" not in placeholders(path):
                yield f"endpoint.job.{key}", _("must place the job's id, as {job}.")
    for key in ("done_when", "failed_when"):
        if source := getattr(job, key):
            problems = rule_faults(source, REPLY_VARIABLES, gives=BOOL, params=Params.of(point.params_schema))
            yield from ((f"endpoint.job.{key}", problem) for problem in problems)


class JobPoller:
    """Polls an accepted job. Only the job's own state can say that it failed; a failed poll does not."""

    def __init__(
        self,
        job: Job,
        call: HttpCall,
        base: str,
        send: Callable[[HttpRequest], Awaitable[HttpResponse]],
        defaults: Response,
    ) -> None:
        self._job, self._call, self._base, self._send = job, call, base, send
        self._rules = call.point.response.over(defaults)

    async def accepted(self, submitted: HttpRequest, response: HttpResponse) -> HttpResponse | Pending:
        reply, job = await self._read(response), self._job
        self._check_for_failure(reply)
        progress: Document = {"until": time.time() + job.expires_s}
        if job.id and type(found := _search(job.id, reply.body)) in (str, int):
            return self._waiting(progress | {"id": found}, response)
        if not job.id and "Location" in response.headers:
            return self._waiting(progress | {"url": _within_origin(submitted, response)}, response)
        if self._holds(job.done_when, reply):
            return response
        if self._reports_an_error(reply):
            return response  # The Bridge reports it, as it does without a job.
        raise failures.unreadable("does not name a job to follow")

    async def poll(self, progress: Document) -> HttpResponse | Pending:
        job = self._job
        try:
            response = await self._ask(job.path, progress)
            reply = await self._read(response)
        except SystemFailure as failure:
            raise self._cannot_tell(failure, progress) from None
        self._check_for_failure(reply)
        if not self._holds(job.done_when, reply):
            if time.time() > progress["until"]:
                raise self._overdue()
            return self._waiting(progress, response)
        if job.result_path and not self._reports_an_error(reply):
            try:
                response = await self._ask(job.result_path, progress)
                if not (self._rules.error_when or self._rules.unknown_when):
                    return response
                reply = await self._read(response, is_result=True)
            except SystemFailure as failure:
                raise self._cannot_tell(failure, progress) from None
        return self._once_more(progress, reply) if self._reports_an_error(reply) else response

    async def _read(self, response: HttpResponse, *, is_result: bool = False) -> Reply:
        # A job whose result is a table does not report its state in one.
        is_table = self._rules.format == "csv" and not is_result
        declared = self._rules.model_copy(update={"format": "auto"}) if is_table else self._rules
        return await offload_if_large(len(response.content), lambda: read_reply(response, declared))

    def _once_more(self, progress: Document, reply: Reply) -> Pending:
        """The error may be about our asking, and not about the job. So it never frees a second job."""
        if (refetches := progress.get("refetches", 0)) >= MOST_REFETCHES:
            raise _lost("The job was accepted, but asking for its result keeps giving an error.", reply.body)
        return Pending(progress | {"refetches": refetches + 1}, self._job.interval_s * 2**refetches)

    async def _ask(self, path: str, progress: Document) -> HttpResponse:
        response = await self._send(self._request(path, progress))
        if response.status >= 400:
            raise failures.from_status(response.status, None, response.retry_after_s)
        return response

    def _request(self, path: str, progress: Document) -> HttpRequest:
        """Builds a poll with the endpoint's headers and bound values, which often say whose job it is."""
        call = self._call
        endpoint = HttpEndpoint(path=path or "/", headers=call.endpoint.headers)
        named = {name: value for name in endpoint.templated if (value := dig(call.params, name)) is not ABSENT}
        asking = replace(
            call,
            point=call.point.model_copy(update={"mapper": {}}),
            endpoint=endpoint,
            params=named | ({"job": progress["id"]} if path else {}),
            bound={key: value for key, value in call.bound.items() if not key.startswith("body")},
        )
        try:
            request = build_request(self._base, asking)
        except ReachError:
            raise failures.unreadable("names a job that cannot be put in a URL") from None
        if not path:
            url = URL(progress["url"], encoded=True)
            request.url = str(url.with_query(None))
            request.query += [pair for pair in url.query.items() if pair[0] not in dict(request.query)]
        return request

    def _waiting(self, progress: Document, response: HttpResponse) -> Pending:
        return Pending(progress, max(self._job.interval_s, min(response.retry_after_s or 0, 3600)))

    def _holds(self, source: str | None, reply: Reply) -> bool:
        variables = reply.variables(self._call.params)
        with suppress(RuleError):  # A field that is not there yet.
            return rule(source).holds(variables) if source else False
        return False

    def _reports_an_error(self, reply: Reply) -> bool:
        return self._holds(self._rules.error_when, reply) or self._holds(self._rules.unknown_when, reply)

    def _check_for_failure(self, reply: Reply) -> None:
        if self._holds(self._job.failed_when, reply):
            if self._holds(self._rules.unknown_when, reply):
                raise _lost("The job failed, and may have done part of its work.", reply.body)
            raise failures.rejected(reply.body, "The job failed.")

    def _cannot_tell(self, failure: SystemFailure, progress: Document) -> SystemFailure:
        if time.time() > progress["until"]:
            return self._overdue()
        if failure.code.retryable or failure.code == Code.UPSTREAM_DENIED:  # The owner may mend the credential.
            return failures.no_answer("cannot say how the job stands", **failure.details)
        return _lost(f"The job was accepted, but asking after it failed: {failure.message}")

    def _overdue(self) -> SystemFailure:
        return _lost(f"The job was accepted, but was not seen to end within {self._job.expires_s:g} s.")


def _lost(message: str, body: Any = None) -> SystemFailure:
    return SystemFailure(Code.UPSTREAM_REJECTED, message, Effect.UNKNOWN, NextStep.ASK_OWNER, body)


def _search(expression: str, body: Any) -> Any:
    with suppress(jmespath.exceptions.JMESPathError):
        return jmespath.search(expression, body)
    return None


def _within_origin(submitted: HttpRequest, response: HttpResponse) -> str:
    return str(within_origin(URL(submitted.url, encoded=True), response.headers["Location"]).with_fragment(None))
