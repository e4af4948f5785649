"""Puts each parameter in its place in an HTTP request. A parameter is only ever a value."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
from multidict import CIMultiDict
from yarl import URL

from apps.connectors.base import Invocation
from apps.connectors.http import encoding
from apps.connectors.http.encoding import Unsendable
from apps.connectors.http.endpoint import HttpEndpoint
from apps.connectors.http.file_body import FileBody
from apps.connectors.placing import unclaimed, without_rivals
from apps.connectors.templates import PLACEHOLDER, fill, fill_text
from apps.core.codec import Document
from apps.core.errors import bad_params
from apps.core.paths import ABSENT, dig, with_value, without

LONGEST_URL = 16_000
_Encoder = Callable[..., Any]
PATH_SAFE = "/:@!$&'()*+,;=%{}"


class HttpRequest(msgspec.Struct):
    method: str
    url: str  # Encoded, without the query.
    query: list[tuple[str, str]] = []
    headers: CIMultiDict[str] = msgspec.field(default_factory=CIMultiDict)
    body: bytes | None = None
    # Hears a reply that is an event stream piece by piece, and says when it has heard enough.
    listener: Callable[[bytes], Awaitable[bool]] | None = None
    file_body: FileBody | None = None  # In place of `body`.
    is_endless: bool = False  # Its event stream is only for `listener`, which bounds what it holds.
    minds_slash: bool = False  # Its sender gets a redirect that adds or drops the last slash, and follows it itself.

    @property
    def full_url(self) -> str:
        return f"{self.url}?{encoding.urlencoded(self.query)}" if self.query else self.url


def base_of(system_url: str) -> str:
    """The encoded URL that paths are added to, with its own base path kept."""
    return str(URL(urlsplit(system_url)._replace(query="", fragment="").geturl())).rstrip("/")


class Placed(msgspec.Struct):
    """Values by place, before they are encoded."""

    path: Document
    query: Document
    header: Document
    cookie: Document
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
        query=_or_empty(fill(endpoint.query_template, params)) if endpoint.query_template else {},
        header=_or_empty(fill(endpoint.headers, params)) if endpoint.headers else {},
        cookie={},
        body=ABSENT,
    )
    mapped = [(endpoint.destination(target), dig(params, name)) for name, target in call.point.mapper.items()]
    bound = [(endpoint.destination(target), value) for target, value in call.bound.items()]
    if endpoint.body_as == "xml":  # What is mapped or bound into it fills the placeholder of that name.
        in_body = {name: value for (place, name), value in (*mapped, *bound) if place == "body"}
        mapped, bound = ([one for one in values if one[0][0] != "body"] for values in (mapped, bound))
        placed.body = fill_text(endpoint.body, params | in_body, "text/xml")
    elif endpoint.body_as in ("text", "file") and isinstance(endpoint.body, str):
        placed.body = fill_text(endpoint.body, params, endpoint.text_type[0])
    elif endpoint.body is not None:
        placed.body = fill(endpoint.body, params)
    rest, templated = params, endpoint.templated
    if mapped or bound:  # A name that is mapped into the path belongs to that mapping, and its parameter is free.
        templated = templated - {name for (place, name), _ in (*mapped, *bound) if place == "path"}
    for name in (*templated, *call.point.mapper):
        rest = without(rest, name)
    if endpoint.default_place == "query":
        if rest:
            fixed = [*endpoint.query_template, *(name for (place, name), _ in mapped if place == "query")]
            placed.query |= unclaimed(rest, fixed)
    elif isinstance(placed.body, dict) or (placed.body is ABSENT and (rest or not _fills_body(call))):
        placed.body = {**rest, **_or_empty(placed.body)}
    for (place, name), value in mapped:
        if value is not ABSENT:
            placed.put(place, name, value)
    for (place, name), value in bound:
        _bind(placed, place, name, value)
    return placed


def _fills_body(call: Invocation[HttpEndpoint]) -> bool:
    """Whether one parameter is the whole body, which is then left out with it."""
    return "body" in call.point.mapper.values()


def _bind(placed: Placed, place: str, name: str, value: Any) -> None:
    """Sets a bound value, and drops same-named keys from both query and body, which some servers merge."""
    if place in ("query", "body"):
        placed.query = unclaimed(placed.query, [name])
        placed.body = without_rivals(placed.body, name if place == "body" or "." not in name else "")
    placed.put(place, name, value)


def _or_empty(value: Any) -> Any:
    return {} if value is ABSENT else value


def build_request(base: str, call: Invocation[HttpEndpoint]) -> HttpRequest:
    endpoint, placed = call.endpoint, place_values(call)
    faults: list[tuple[str, str]] = []
    encodings = endpoint.encoding
    claimed = _claimed(call, placed) if encodings else []

    def tried(encode: _Encoder, *arguments: Any) -> Any:
        """None for a value that cannot be sent, so that every fault is found."""
        try:
            return encode(*arguments)
        except Unsendable as error:
            mapped = (key for key, to in call.point.mapper.items() if endpoint.destination(to) == error.where)
            faults.append((next(mapped, error.where[1] or "params"), error.problem))

    def segment(name: str) -> str:
        value = placed.path[name] if name in placed.path else dig(call.params, name)
        return tried(encoding.segment, name, None if value is ABSENT else value, encodings.get(f"path.{name}")) or ""

    path = "".join(
        [segment(part) if is_parameter else part for part, is_parameter in _parts_of(endpoint.path_template)]
    )
    query = placed.query and tried(encoding.pairs, "query", placed.query, encodings, claimed)
    request = HttpRequest(endpoint.method, base + path, query or [])
    for name, value in placed.header.items():
        if value is not None:
            request.headers[name] = tried(encoding.header, name, value, encodings.get(f"header.{name}")) or ""
    if cookies := placed.cookie and tried(encoding.cookies, placed.cookie, encodings, claimed):
        request.headers["Cookie"] = "; ".join([*request.headers.getall("Cookie", ()), cookies])
    if placed.body is not ABSENT and (endpoint.body_required or placed.body != {}):
        request.body, media_type = tried(encoding.body, placed.body, endpoint, claimed) or (None, "")
        if endpoint.body_as == "multipart" or "Content-Type" not in request.headers:
            request.headers["Content-Type"] = media_type
    if len(request.full_url) > LONGEST_URL:
        faults.append(("params", f"make a URL longer than {LONGEST_URL} characters; send shorter values"))
    if call.attachments:
        if any(marker in text for marker in call.attachments for text in (request.full_url, *request.headers.values())):
            faults.append(("params", "put a file in the URL or a header, where it does not fit"))
        if request.body is not None:
            request.file_body, request.body = FileBody(request.body, call.attachments), None
    if faults:
        raise bad_params(faults)
    return request


@lru_cache(maxsize=16_384)
def _parts_of(path_template: str) -> list[tuple[str, bool]]:
    """Each is a parameter's name, or else fixed text that is already encoded."""
    return [
        (found[1], True) if (found := PLACEHOLDER.fullmatch(part)) else (quote(part, safe=PATH_SAFE), False)
        for part in re.split(r"(\{[^{}]+\})", path_template)
    ]


def _claimed(call: Invocation[HttpEndpoint], placed: Placed) -> list[str]:
    """The keys that belong to some parameter or binding, whether or not this call has a value for them."""
    targets = [call.endpoint.destination(target) for target in (*call.point.mapper.values(), *call.bound)]
    return [
        *(name for place, name in targets if place in ("query", "cookie", "body")),
        *(name for name in call.point.params_schema.get("properties", ()) if "[" in name),
        *call.endpoint.query_template,
        *placed.query,
        *(placed.body if isinstance(placed.body, dict) and call.endpoint.body_as != "json" else ()),
    ]
