"""HTTP on the wire: guarded addresses, no cookies, no silent retries, bounded replies."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Protocol

import msgspec
from multidict import CIMultiDict
from yarl import URL

from apps.connectors import failures
from apps.connectors.dialler import KEEP_ALIVE_S, Address, Dialler, connecting
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.files import LARGEST_HELD_BYTES, StoredFile
from apps.connectors.formats.text import labelled
from apps.connectors.http import compression, redirects
from apps.connectors.http.connection import BrokenOff, Connection
from apps.connectors.http.head import addressed
from apps.connectors.http.origins import origin_of
from apps.connectors.http.pool import Pool
from apps.connectors.http.request import HttpRequest
from apps.connectors.metering import meter
from apps.connectors.tls import TlsOptions
from apps.core import traceparent
from apps.core.limits import limits
from apps.core.runtime.reply_budget import make_room
from apps.core.runtime.threads import HEAVY_BYTES

MAX_REDIRECTS = 5
LINGER_S = 0.05


class HttpResponse(msgspec.Struct):
    status: int
    headers: CIMultiDict[str]
    media_type: str
    charset: str | None
    content: bytes
    is_indirect: bool = False  # It answers the GET that followed a write's 303.
    file: StoredFile | None = None  # In place of `content`, if that was too large to hold.

    @property
    def retry_after_s(self) -> float | None:
        value = self.headers.get("Retry-After", "").strip()
        try:
            if value.isdecimal():
                return float(int(value[:9]))
            moment = parsedate_to_datetime(value)
            return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())
        except (ValueError, OverflowError):
            return None


class FileSink(Protocol):
    """Takes a large reply as it arrives. A `head` has no content yet."""

    def most_held(self, head: HttpResponse) -> int | None: ...

    async def keep(self, head: HttpResponse, content: AsyncIterable[bytes], size: int) -> StoredFile: ...


class HttpClient:
    def __init__(
        self,
        tls: TlsOptions | None = None,
        *,
        also_public_authorities: bool = False,
        download_origins: Collection[str] = (),
    ) -> None:
        self._download_origins = {origin_of(URL(origin)) for origin in download_origins}
        # A client certificate is a credential too, so other origins get a client that has none.
        trusted = TlsOptions(ca_file=tls.ca_file) if tls and download_origins else None
        self._outside = HttpClient(trusted, also_public_authorities=True) if download_origins else None
        self._dialler = Dialler(tls, "http/1.1", also_public_authorities=also_public_authorities)
        self._pools: dict[tuple[Address, bool], Pool] = {}

    async def send(
        self,
        request: HttpRequest,
        deadline: float,
        *,
        may_resend: bool,
        authorize: Callable[[HttpRequest], None] = lambda request: None,
        sink: FileSink | None = None,
    ) -> HttpResponse:
        """Follows redirects within the origin, or to a download. Raises SystemFailure, but not for an error status."""
        authorize(request)
        first = request.full_url
        if parent := traceparent.outgoing.get():
            request.headers["traceparent"] = parent
        response = await self._exchange(request, first, deadline, may_resend, sink)
        if "Location" not in response.headers:
            return response
        url = URL(first, encoded=True)
        if request.minds_slash and redirects.changes_only_slash(url, response.status, response.headers.get("Location")):
            return response
        is_indirect, client = False, self
        for _ in range(MAX_REDIRECTS):
            if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                break
            location, is_safe = response.headers["Location"], may_resend and request.method in ("GET", "HEAD")
            is_a_fetch = is_safe or response.status == 303
            download = redirects.at_listed_origin(url, location, self._download_origins) if is_a_fetch else None
            url = download or redirects.within_origin(url, location)
            if response.status == 303:  # It leads to the result, or to a login page.
                is_indirect |= not is_safe
                request = redirects.as_fetch(request)
                may_resend = True
            elif (response.status == 302 and not is_safe) or (response.status == 301 and not may_resend):
                # Browsers follow both with a GET, so servers also send them after the work.
                raise failures.unreadable(f"is a redirect ({response.status}), which is not followed for this call")
            elif not may_resend:
                raise failures.rejected(
                    None, f"The reply is a redirect ({response.status}), which a write does not follow."
                )
            if self._outside and (download or client is self._outside):  # Once it has left, it stays anonymous.
                client, url = self._outside, redirects.without_credential(request, url, authorize)
                request = HttpRequest(request.method, "")
            else:
                url = redirects.authorized_anew(request, url, authorize)
            try:
                response = await client._exchange(request, str(url), deadline, True, sink)
            except SystemFailure as failure:
                failure.effect = Effect.UNKNOWN
                raise
        if "Location" in response.headers and 300 <= response.status < 400:
            raise failures.unreadable(f"redirects more than {MAX_REDIRECTS} times")
        # Another origin's refusal says nothing about the system's credential.
        if (is_indirect and response.status >= 400) or (client is not self and response.status in (401, 403, 407)):
            raise failures.unreadable(f"points to a result that answers {response.status}")
        response.is_indirect = is_indirect
        return response

    async def _exchange(
        self, request: HttpRequest, url: str, deadline: float, may_resend: bool, sink: FileSink | None
    ) -> HttpResponse:
        address, message = addressed(request, url)
        await meter.get().count_request()
        if not (pool := self._pools.get((address, may_resend))):
            pool = self._pools[address, may_resend] = Pool(KEEP_ALIVE_S[may_resend])
        connection = pool.take() or await self._connect(address, deadline)
        files = request.file_body
        try:
            connection.send(message, files.read() if files else None, is_head=request.method == "HEAD")
            await connection.head()
            response = await _read(connection, request, sink)
            if (files or request.body) and response.status < 300:  # A server may accept a body before it reads it.
                await connection.finish_sending()
                if files and files.failure:
                    raise BrokenOff
            return response
        except BrokenOff:
            if files and (fault := files.failure):
                raise SystemFailure(fault.code, fault.message, Effect.UNKNOWN, fault.next_step) from None
            raise failures.no_answer("broke off its answer") from None
        finally:
            pool.give_back(connection)

    async def _connect(self, address: Address, deadline: float) -> Connection:
        async with connecting(deadline):
            connection = await self._dialler.dial(address, Connection)
        if not connection.is_open:  # It has hung up already, or spoken first.
            raise failures.unreachable("no connection")
        return connection

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        if self._outside:
            await self._outside.close()


async def send_once(request: HttpRequest, timeout_s: float) -> HttpResponse:
    """For a request that belongs to no system, on a connection of its own. Raises SystemFailure."""
    client, deadline = HttpClient(), asyncio.get_running_loop().time() + timeout_s
    try:
        async with asyncio.timeout_at(deadline):
            return await client.send(request, deadline, may_resend=request.method == "GET")
    except TimeoutError:
        raise failures.no_answer(f"did not answer within {timeout_s:g} s") from None
    finally:
        await client.close()


@asynccontextmanager
async def before_sending(deadline: float, what: str) -> AsyncIterator[None]:
    """Wraps what a call needs first, such as a token. Any failure in it means that the call was not sent."""
    try:
        async with asyncio.timeout(0.85 * (deadline - asyncio.get_running_loop().time())):
            yield
    except TimeoutError:
        raise failures.unreachable(f"fetching {what} took too long") from None
    except SystemFailure as failure:
        failure.effect, failure.body = Effect.NONE, None
        failure.message = f"Fetching {what} failed. {failure.message}"
        raise


async def _read(connection: Connection, request: HttpRequest, sink: FileSink | None) -> HttpResponse:
    headers = connection.headers
    media_type, charset = labelled(headers["Content-Type"]) if "Content-Type" in headers else ("", None)
    answer = HttpResponse(connection.status, headers, media_type, charset, b"")
    limit, size, room, chunks = limits.REACH_MAX_REPLY_BYTES, 0, HEAVY_BYTES, []
    is_stream = answer.status < 300 and media_type == "text/event-stream"
    read, stated = compression.reader_of(connection), int(headers.get("Content-Length", 0))
    while chunk := await read():
        if is_stream and request.is_endless and request.listener:
            await request.listener(chunk)
            continue
        size += len(chunk)
        chunks.append(chunk)
        expected = max(size, stated)
        if sink and expected > min(limit, LARGEST_HELD_BYTES) and expected > (sink.most_held(answer) or expected):
            await make_room(max(LARGEST_HELD_BYTES - room, 0))
            answer.file = await sink.keep(answer, _draining(chunks, read), stated)
            return answer
        if size > limit:
            raise failures.too_large(limit)
        if size > room:  # Until there is room, the rest stays with the system.
            more = min(stated if stated >= size else 2 * size, limit) - room
            await make_room(more)
            room += more
        if is_stream and request.listener and await request.listener(chunk):
            # Most streams end now, which saves the connection.
            with suppress(TimeoutError, BrokenOff):
                async with asyncio.timeout(LINGER_S):
                    await connection.read()
            break
    answer.content = b"".join(chunks)
    return answer


async def _draining(chunks: list[bytes], read: compression.Read) -> AsyncIterator[bytes]:
    """What has been read, which it lets go of, and then the rest."""
    chunks.reverse()
    while chunk := chunks.pop() if chunks else await read():
        yield chunk
