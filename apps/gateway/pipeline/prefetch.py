"""`context`: related reads that are made first, as the same agent. Each begins once those that it uses have ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from django.conf import settings
from msgspec.structs import replace

from apps.bridge.trimming import trim
from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import Code
from apps.core.next_steps import NextStep
from apps.core.paths import ABSENT
from apps.core.privacy.redaction import as_sensitive
from apps.core.request import Meta, Request
from apps.core.rules import MissingValue, RuleError, Unavailable, clock, rule
from apps.core.rules.cost import offload_if_slow
from apps.core.runtime.threads import offload_if_large
from apps.core.specs import parse_rate
from apps.gateway.call.checked import CheckedCall, ContextHeldBack
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.request import CallRequest, Entrance
from apps.gateway.pipeline.redacting import values_in_result
from apps.registry.specs import Prefetch

Answer = Callable[[CallRequest], Awaitable[Outcome]]
# How many reads this one is made beside by `each`, at every level above it. Nested lists share the one limit.
_fan_out = ContextVar("fan_out", default=1)


class _Fetched(NamedTuple):
    data: Any
    brief: str


class _Missing(Exception):
    def __init__(self, notice: str, obstacle: ContextHeldBack | None = None, brief: str = "") -> None:
        self.notice, self.obstacle = notice, obstacle  # The notice follows the context's name.
        self.brief = brief  # What a reader may still be told of it.


async def with_context(call: CheckedCall, answer: Answer) -> CheckedCall:
    if (earlier := call.earlier) and earlier.point is call.point and earlier.history == call.history:
        return _with_context_of(earlier, call)
    began = time.perf_counter()
    prefetching = _Prefetching(call, answer)
    results = await prefetching.results()
    fetched = {name: result for name, result in results.items() if isinstance(result, _Fetched)}
    missing = {name: result for name, result in results.items() if isinstance(result, _Missing)}
    call.request.stopwatch.lap("context")
    return replace(
        call,
        context={name: result.data for name, result in fetched.items()},
        briefing={name: result.brief for name, result in results.items() if result.brief or name in fetched},
        sensitive_values=(*call.sensitive_values, *prefetching.sensitive_values),
        context_s=time.perf_counter() - began,
        context_obstacle=next((it.obstacle for it in missing.values() if it.obstacle), None),
        notices=(*call.notices, *(f"The context {name} {it.notice}." for name, it in missing.items())),
    )


def _with_context_of(earlier: CheckedCall, call: CheckedCall) -> CheckedCall:
    """Reading it again would use up limits twice, and give the catalogue time to change once more."""
    return replace(
        call,
        context=earlier.context,
        briefing=earlier.briefing,
        sensitive_values=earlier.sensitive_values,
        context_s=earlier.context_s,
        context_obstacle=earlier.context_obstacle,
        notices=(*call.notices, *earlier.notices),
    )


class _Prefetching:
    def __init__(self, call: CheckedCall, answer: Answer) -> None:
        self._call, self._answer, self._entries = call, answer, call.point.spec.context
        self.sensitive_values: list[str] = []  # Of the reads that have ended.
        self._deadline = time.monotonic() + call.timeout_s / 2  # So that the call itself has time left.
        # All of the context together gets a quarter of the point's token budget.
        self._max_tokens = max(20, call.point.presenter.settings.max_tokens // (4 * max(len(self._entries), 1)))
        self._tasks = {name: asyncio.create_task(self._result_of(entry)) for name, entry in self._entries.items()}

    async def results(self) -> dict[str, _Fetched | _Missing]:
        return dict(zip(self._tasks, await asyncio.gather(*self._tasks.values()), strict=True))

    async def _result_of(self, entry: Prefetch) -> _Fetched | _Missing:
        context: Document = {}
        for name in entry.uses_among(self._entries):
            used = await self._tasks[name]
            context[name] = used.data if isinstance(used, _Fetched) else Unavailable(f"the context {name} is missing")
        variables = {**self._call.variables, "context": context, "now": clock("UTC")}
        try:
            if entry.each:
                return await self._read_each(entry, entry.each, variables)
            return await self._read(entry.target, await offload_if_slow(partial(_params, entry, variables)), context)
        except _Missing as missing:
            return missing

    async def _read_each(self, entry: Prefetch, each: str, variables: Document) -> _Fetched:
        """All or nothing: a rule must not take the items that could be read for all that there are."""
        items = await offload_if_slow(partial(_items, each, variables, _fan_out.get()))
        scopes = [{**variables, "item": item} for item in items]
        wanted = await offload_if_slow(lambda: [codec.encode(_params(entry, scope)) for scope in scopes])
        distinct = list(dict.fromkeys(wanted))
        _fan_out.set(_fan_out.get() * max(len(distinct), 1))
        reads = (self._read(entry.target, codec.decode(params), variables["context"]) for params in distinct)
        results: dict[bytes, _Fetched] = {}
        for params, result in zip(distinct, await asyncio.gather(*reads, return_exceptions=True), strict=True):
            if isinstance(result, _Missing):
                result.brief = ""  # It tells of one item only.
            if isinstance(result, BaseException):
                raise result
            results[params] = result
        brief, cuts = trim("; ".join(results[params].brief for params in wanted) or "[]", self._max_tokens)
        return _Fetched([results[params].data for params in wanted], brief + (" (shortened)" if cuts else ""))

    async def _read(self, target: str, params: Document, used: Document) -> _Fetched:
        call, meta = self._call, Meta(timeout_ms=max(1, round((self._deadline - time.monotonic()) * 1000)))
        known = (data for data in used.values() if not isinstance(data, Unavailable))
        parent = call.as_parent(*known, *as_sensitive(*self.sensitive_values))
        read = await self._answer(call.child(Entrance.CONTEXT, Request(target, None, "read", params, meta), parent))
        if not (read.envelope.ok and (shown := read.presented)):
            raise _Missing(f"is missing ({read.envelope.error_code})", _obstacle(read))
        self.sensitive_values.extend(await offload_if_large(read.size, lambda: values_in_result(read)))
        if read.call.point.presenter.settings.summary:
            brief = trim(shown.summary, self._max_tokens)[0]
        else:  # The default summary says nothing that could inform a decision.
            data, cuts = trim(shown.data, self._max_tokens)
            brief = codec.plain(data) + (" (shortened)" if cuts else "")
        if read.envelope.partial:  # A rule would take the rows that were read for all that there are.
            notice = "has more rows than can be read, so no rule can use it"
            raise _Missing(notice, brief=f"Only a part of the list: {brief}")
        return _Fetched(shown.data if shown.media_type else shown.whole, brief)


def _items(source: str, variables: Document, fan_out: int) -> list[Any]:
    try:
        items = rule(source).value(variables, keeps_masks=True)  # A mask fails only the parameter that reads it.
    except RuleError as error:
        raise _Missing(f"is missing: its list could not be worked out ({error})") from None
    if not isinstance(items, list):
        raise _Missing("is missing: its `each` gives no list")
    if len(items) * fan_out > (most := settings.REACH_MAX_CONTEXT_ITEMS):
        raise _Missing(f"is missing: it would take more than {most} reads, the limit REACH_MAX_CONTEXT_ITEMS")
    return items


def _params(entry: Prefetch, variables: Document) -> Document:
    params = {}
    for param, source in entry.params.items():
        try:
            params[param] = codec.decode(codec.encode(rule(source).value(variables)))
        except (RuleError, TypeError) as error:
            # The read's own schema says whether it can do without what the agent left out. A gap in a system's
            # answer is a fault: without its filter, the read would be of something else.
            if not isinstance(error, MissingValue) or _reads_a_result(entry, source):
                raise _Missing(f"is missing: its parameter {param} could not be worked out") from None
        if params.get(param, ABSENT) in (None, "") and _reads_a_result(entry, source):  # Validation would drop it.
            raise _Missing(f"is missing: its parameter {param} is empty")
    return params


def _reads_a_result(entry: Prefetch, source: str) -> bool:
    read = rule(source).variables
    if entry.each and "item" in read:  # An item comes from whatever its list does.
        read |= rule(entry.each).variables
    return "context" in read or "session" in read


def _obstacle(read: Outcome) -> ContextHeldBack | None:
    """If one of the gateway's own limits or circuits held the read back, or its user must connect first."""
    answer, point = read.envelope, read.call.found
    if answer.error_code == Code.CONNECTION_REQUIRED and answer.connect_url:
        message = "Its context is read with the user's own account, which is not connected. Nothing was sent."
        return ContextHeldBack(Code.CONNECTION_REQUIRED, message, NextStep.CONNECT, connect_url=answer.connect_url)
    if not (point and answer.error_code and answer.retryable and answer.status == "refused"):
        return None
    # A whole window, or the waiting call and its context would take each freed place from each other.
    rate = point.system.spec.limits.rate if answer.error_code == Code.RATE_LIMITED else None
    wait_s = parse_rate(rate)[1] if rate else min(answer.retry_after_s or 1, 5)
    message = f"Its context could not be fetched ({answer.error_code}), so it was not sent."
    return ContextHeldBack(answer.error_code, message, NextStep.RETRY, retry_after_s=wait_s)
