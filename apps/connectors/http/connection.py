"""
HTTP/1.1 over one connection, parsed by llhttp. It never dials or sends a second time, so whoever holds it knows
whether a request has left.
"""

import asyncio
from collections.abc import AsyncIterable
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from multidict import CIMultiDict

LONGEST_HEAD = 2**18  # Also for trailers, and for interim replies together.
MOST_UNREAD = 2**17


class BrokenOff(OSError):
    """The reply ended early, or is not HTTP."""


class Connection(asyncio.Protocol):
    """Carries one exchange at a time: `send`, `head`, then `read` to the end."""

    status: int
    headers: CIMultiDict[str]

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        # Real servers bend these rules.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._pieces: list[bytes] = []
        self._unread = self._head_bytes = 0
        self._is_complete, self._keeps_alive, self._has_no_body = True, True, False
        self._news: asyncio.Future[None] | None = None
        self._upload: asyncio.Task[None] | None = None
        self._may_write = asyncio.Event()
        self._is_open, self.idle_since = True, 0.0

    def send(self, message: bytes, rest: AsyncIterable[bytes] | None = None, *, is_head: bool = False) -> None:
        self.status, self.headers = 0, CIMultiDict()
        self._is_complete, self._has_no_body, self._head_bytes = False, is_head, 0
        # Once the calls that are ready have had their turn. A system call after each one slows the next by a tenth.
        self._loop.call_soon(self._write, message)
        if rest:  # In a task, since a server may answer before it has read everything.
            self._upload = asyncio.create_task(self._stream(rest))

    def _write(self, data: bytes) -> None:
        if self.is_open:
            self._transport.write(data)

    async def _stream(self, chunks: AsyncIterable[bytes]) -> None:
        try:
            async for chunk in chunks:
                self._write(chunk)
                await self._may_write.wait()
            self._upload = None
        except Exception:  # Its source keeps the cause.
            self.close()

    async def head(self) -> None:
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        """The body's next piece, and b"" at its end."""
        while not (self._pieces or self._is_complete):
            await self._more()
        if self._unread > MOST_UNREAD and self._is_open:
            self._transport.resume_reading()
        piece, self._pieces, self._unread = b"".join(self._pieces), [], 0
        return piece

    async def finish_sending(self) -> None:
        """Returns once the request has left, or the connection has ended."""
        while self.is_open and self._is_sending:  # noqa: ASYNC110 - no event tells of an empty buffer.
            await asyncio.sleep(0.01)

    def _more(self) -> asyncio.Future[None]:
        if not self._is_open:
            raise BrokenOff
        self._news = self._loop.create_future()
        return self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    @property
    def is_open(self) -> bool:
        return self._is_open and not self._transport.is_closing()

    @property
    def is_reusable(self) -> bool:
        """Nothing of the last exchange is left, in either direction."""
        return self._is_complete and self._keeps_alive and self.is_open and not (self._pieces or self._is_sending)

    @property
    def _is_sending(self) -> bool:
        return bool(self._upload or self._transport.get_write_buffer_size())

    def close(self) -> None:
        if self.is_open and self._is_complete and not self._is_sending:
            self._transport.close()  # Below TLS there is another buffer, which may still hold the end of the request.
        elif self._is_open:
            self._transport.abort()
        self._is_open = False
        if self._upload:
            self._upload.cancel()
        self._wake()

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._may_write.set()
        if transport.get_extra_info("sslcontext"):
            # While reading is paused, uvloop reads ahead, and drops what it has read if it then meets the end.
            cast(Any, transport).set_read_buffer_limits(high=1, low=0)

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close()
        if self._head_bytes > LONGEST_HEAD:
            self.close()
        if self._unread > MOST_UNREAD and self._is_open:
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)  # The transport would first wait for the rest of the request to be read.

    def connection_lost(self, error: Exception | None) -> None:
        if self._is_open and not (error or self._is_complete):
            is_chunked = ",".join(self.headers.getall("Transfer-Encoding", ())).lower().endswith("chunked")
            self._is_complete = bool(self.status) and not is_chunked and "Content-Length" not in self.headers
        self.close()

    # What the parser calls. An exception ends the connection, and leaves a complete reply as it is.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise BrokenOff  # Nobody asked for this one, and the next caller must not get it.

    def on_header(self, name: bytes, value: bytes) -> None:
        if 0 in value:
            raise BrokenOff
        if not self.status:  # Else it is a trailer.
            self.headers.add(name.decode("latin-1"), value.strip().decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        self.status, self._head_bytes = status, 0
        if self._has_no_body:  # The parser cannot be told so.
            self._is_complete = True
            raise BrokenOff

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._unread += len(piece)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self.status:
            self._is_complete, self._keeps_alive = True, self._parser.should_keep_alive()
