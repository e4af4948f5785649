"""Where a redirect may lead, and what of the request goes there."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_plus

from msgspec.structs import replace
from yarl import URL

from apps.connectors import failures
from apps.connectors.http.encoding import urlencoded
from apps.connectors.http.origins import Origin, origin_of
from apps.connectors.http.request import HttpRequest

Authorize = Callable[[HttpRequest], None]


def within_origin(url: URL, location: str) -> URL:
    try:
        target = url.join(URL(location))
    except ValueError:
        raise failures.unreadable("is a redirect to an address that cannot be read") from None
    if (target.scheme, target.host, target.port, target.user) != (url.scheme, url.host, url.port, url.user):
        raise failures.unreadable("is a redirect to another host, which is followed only for a listed download origin")
    return target


def changes_only_slash(url: URL, status: int, location: str | None) -> bool:
    """The scheme and the port are not compared: a server behind a proxy often states its own."""
    if status in (307, 308) and location:
        with suppress(ValueError):
            target = url.join(URL(location))
            return target.host == url.host and (url.path == f"{target.path}/" or target.path == f"{url.path}/")
    return False


def at_listed_origin(url: URL, location: str, listed: set[Origin]) -> URL | None:
    """None unless it leads to another origin, and that is listed."""
    with suppress(ValueError):
        # Its query may be signed, so it is not encoded anew unless it has to be.
        target = url.join(URL(location, encoded=all("!" <= character <= "~" for character in location)))
        if origin_of(target) in listed - {origin_of(url)} and "@" not in target.raw_authority:
            return target
    return None


def as_fetch(request: HttpRequest) -> HttpRequest:
    return replace(request, method="HEAD" if request.method == "HEAD" else "GET", body=None, file_body=None)


def authorized_anew(request: HttpRequest, target: URL, authorize: Authorize) -> URL:
    """Authorizes a redirect again: a signature covers one address, and a key in the query may have been lost."""
    given = parse_qsl(target.raw_query_string, keep_blank_values=True)
    hop = replace(request, url=str(target.with_query(None).with_fragment(None)), query=given.copy())
    authorize(hop)  # The headers are those of `request`.
    if not (added := [pair for pair in hop.query if pair not in given]):
        return target
    kept = [
        piece for piece in target.raw_query_string.split("&") if piece and piece.partition("=")[0] not in dict(added)
    ]
    return URL(f"{hop.url}?{'&'.join([*kept, urlencoded(added)])}", encoded=True)


def without_credential(request: HttpRequest, target: URL, authorize: Authorize) -> URL:
    """Many servers copy a request's query into their redirect. The rest of it stays exactly as it was."""
    authorize(blank := HttpRequest(request.method, request.url))
    secrets, pieces = {value for _, value in blank.query}, target.raw_query_string.split("&")
    kept = [piece for piece in pieces if unquote_plus(piece.partition("=")[2]) not in secrets]
    return URL(f"{target.with_query(None).with_fragment(None)}?{'&'.join(kept)}", encoded=True) if secrets else target
