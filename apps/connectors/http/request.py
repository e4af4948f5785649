"""Puts each parameter in its place in an HTTP request. A parameter is only ever a value."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from multidict import CIMultiDict
from yarl import URL

from apps.connectors.base import Invocation
from apps.connectors.http.endpoint import CONTROL_CHARACTER, HttpEndpoint
from apps.connectors.templates import PLACEHOLDER, fill
from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import bad_params
from apps.core.paths import ABSENT, dig, with_value, without

LONGEST_URL = 16_000
LONGEST_HEADER = 8000
_PATH_SAFE = "/:@!$&'()*+,;=%{}"


@dataclass(slots=True)
class HttpRequest:
    method: str
    url: str  # Encoded, without the query.
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    body: bytes | None = None

    @property
    def full_url(self) -> str:
        query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in self.query)
        return f"{self.url}?{query}" if query else self.url


def base_of(system_url: str) -> str:
    """The encoded URL that paths are added to, with its own base path kept."""
    return str(URL(urlsplit(system_url)._replace(query="", fragment="").geturl())).rstrip("/")


@dataclass(slots=True)
class Placed:
    """Values by place, before they are encoded."""

    path: Document
    query: Document
    header: Document
    body: Any

    def put(self, place: str, name: str, value: Any) -> None:
        if place == "body":
            self.body = with_value(self.body, name, value) if name else value
        else:
            getattr(self, place)[name] = value


def place_values(call: Invocation[HttpEndpoint]) -> Placed:
    endpoint, params = call.endpoint, call.params
    placed = Placed(
        path={},
        query=_or_empty(fill(endpoint.query_template, params)),
        header=_or_empty(fill(endpoint.headers, params)),
        body=ABSENT if endpoint.body is None else fill(endpoint.body, params),
    )
    mapped = [(endpoint.destination(target), dig(params, name)) for name, target in call.point.mapper.items()]
    bound = [(endpoint.destination(target), value) for target, value in call.bound.items()]
    # A name that is also mapped into the path belongs to that mapping, and the parameter of that name is free.
    taken = {name for (place, name), _ in (*mapped, *bound) if place == "path"}
    rest = params
    for name in (*(endpoint.templated - taken), *call.point.mapper):
        rest = without(rest, name)
    if endpoint.default_place == "query":
        placed.query |= _unclaimed(rest, [*endpoint.query_template, *(name for (p, name), _ in mapped if p == "query")])
    elif placed.body is ABSENT or isinstance(placed.body, dict):
        placed.body = {**rest, **_or_empty(placed.body)}
    for (place, name), value in mapped:
        if value is not ABSENT:
            placed.put(place, name, value)
    for (place, name), value in bound:
        _bind(placed, place, name, value)
    return placed


def _bind(placed: Placed, place: str, name: str, value: Any) -> None:
    """Some servers read `Customer` or `customer[]` as `customer`, or merge query and body; so rivals are dropped."""
    if place in ("query", "body"):
        placed.query = _unclaimed(placed.query, [name])
        placed.body = _without_rivals(placed.body, name if place == "body" or "." not in name else "")
    placed.put(place, name, value)


def _without_rivals(body: Any, path: str) -> Any:
    if not isinstance(body, dict) or not path:
        return body
    step, _, rest = path.partition(".")
    kept = {step: _without_rivals(body[step], rest)} if rest and step in body else {}
    return _unclaimed(body, [step]) | kept


def _unclaimed(values: Document, claimed: list[str]) -> Document:
    names = {name.casefold() for name in claimed}
    return {
        key: value for key, value in values.items() if not names & {key.casefold(), key.partition("[")[0].casefold()}
    }


def _or_empty(value: Any) -> Any:
    return {} if value is ABSENT else value


def build_request(base: str, call: Invocation[HttpEndpoint]) -> HttpRequest:
    placed, faults = place_values(call), list[tuple[str, str]]()

    def source_of(place: str, name: str) -> str:
        destination = call.endpoint.destination
        return next((key for key, to in call.point.mapper.items() if destination(to) == (place, name)), name)

    def segment(found: re.Match[str]) -> str:
        name = found[1]
        value = placed.path[name] if name in placed.path else dig(call.params, name)
        text = "" if value is ABSENT or value is None else _joined(value)
        if text in ("", ".", ".."):
            faults.append((source_of("path", name), 'names one thing, so it cannot be empty, "." or ".."'))
        return quote(text, safe="")

    path = "".join(
        segment(found) if (found := PLACEHOLDER.fullmatch(part)) else quote(part, safe=_PATH_SAFE)
        for part in re.split(r"(\{[^{}]+\})", call.endpoint.path_template)
    )
    request = HttpRequest(call.endpoint.method, base + path)
    for name, value in placed.query.items():
        request.query += [(name, codec.plain(item)) for item in _items(value) if item is not None]
    for name, value in placed.header.items():
        if value is not None:
            request.headers[name] = text = _joined(value)
            if CONTROL_CHARACTER.search(text) or len(text) > LONGEST_HEADER:
                faults.append((source_of("header", name), f"must be one line of at most {LONGEST_HEADER} characters"))
    if placed.body is not ABSENT:
        request.body = codec.encode(placed.body)
        request.headers.setdefault("Content-Type", "application/json")
    if len(request.full_url) > LONGEST_URL:
        faults.append(("params", f"make a URL longer than {LONGEST_URL} characters; send shorter values"))
    if faults:
        raise bad_params(faults)
    return request


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _joined(value: Any) -> str:
    return ",".join(map(codec.plain, _items(value)))
