"""
A PostgreSQL connection in libpq's pipeline mode, where several commands share one round trip. No statement is prepared,
since a pooler such as PgBouncer may not keep it.
"""

import select
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, cast

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from apps.connectors.lanes import Heard

ROWS_AT_A_TIME = 100
MOST_ON_THE_LOOP = 16 * 1024  # Bytes of a statement's values, and of its answer.
CANCEL_TIMEOUT_S = 5
_CHUNK, _ERROR, _END = map(int, (ExecStatus.TUPLES_CHUNK, ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC))
_PEEK = socket.MSG_PEEK | socket.MSG_DONTWAIT
_IDLE = int(TransactionStatus.IDLE)


class Pipeline:
    """Carries one batch of commands at a time. Every method raises psycopg.Error."""

    def __init__(self, connection: psycopg.Connection[Any], wire: socket.socket) -> None:
        self._connection, self._libpq, self._wire = connection, connection.pgconn, wire
        self._libpq.enter_pipeline_mode()
        self._adapter, self._zone = Transformer(connection), b""
        self._arrived: deque[PGresult] = deque()
        self._before_rows = 0  # The commands that must end before the statement's rows come.
        self._heard_bytes, self._has_failed, self._has_ended = 0, False, True
        self.columns: tuple[str, ...] = ()
        self.affected: int | None = None

    def setting(self, name: bytes) -> bytes:
        return self._libpq.parameter_status(name) or b""

    @property
    def is_in_transaction(self) -> bool:
        return self._libpq.transaction_status != _IDLE

    def send(
        self, before: Sequence[bytes], statement: str = "", values: Sequence[Any] = (), after: Sequence[bytes] = ()
    ) -> bool:
        """Never waits. False if some of it has yet to leave. Only `statement` may give rows."""
        if not self._has_ended:
            raise psycopg.OperationalError("the answers to earlier commands are still on their way")
        libpq = self._libpq
        if (zone := self.setting(b"TimeZone")) != self._zone:  # A loader keeps the zone that it was made in.
            self._adapter, self._zone = Transformer(self._connection), zone
        dumped = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        encoded = statement.encode()
        for command in before:
            libpq.send_query_params(command, None)
        if encoded:
            libpq.send_query_params(encoded, dumped, self._adapter.types, self._adapter.formats)
            if not before:
                libpq.set_chunked_rows_mode(ROWS_AT_A_TIME)
        for command in after:
            libpq.send_query_params(command, None)
        libpq.pipeline_sync()
        self._arrived.clear()
        self._heard_bytes = 0
        self._before_rows, self._has_failed, self._has_ended = len(before) if encoded else 0, False, False
        return not libpq.flush()

    def hear(self) -> Heard:
        """For the event loop, when the socket has something."""
        with suppress(OSError, psycopg.Error):
            self._heard_bytes += len(self._wire.recv(MOST_ON_THE_LOOP, _PEEK))
            if self._heard_bytes < MOST_ON_THE_LOOP:
                self._receive()
                if not self._has_failed:
                    return Heard.ALL if self._has_ended else Heard.A_PART
        return Heard.NEEDS_A_THREAD

    def _receive(self) -> None:
        """Never waits."""
        libpq = self._libpq
        libpq.consume_input()
        while not (self._has_ended or libpq.is_busy()):
            if (result := libpq.get_result()) is None:  # One command is over.
                self._before_rows -= 1
                if self._before_rows == 0 and not self._has_failed:
                    libpq.set_chunked_rows_mode(ROWS_AT_A_TIME)
                elif libpq.status:
                    raise psycopg.OperationalError("the connection is lost")
            elif (status := result.status) == _END:
                self._has_ended = True
            else:
                self._has_failed |= status == _ERROR
                self._arrived.append(result)

    def _wait(self) -> None:
        """Shutting the socket down ends it."""
        ready = select.poll()
        ready.register(self._wire, select.POLLIN | select.POLLOUT * self._libpq.flush())
        ready.poll()
        self._receive()

    def next_result(self) -> PGresult:
        while not self._arrived:
            self._wait()
        if (result := self._arrived.popleft()).status == _ERROR:
            with suppress(psycopg.Error):
                self.finish()
            raise psycopg.errors.error_from_result(result)
        return result

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Of the statement. `columns` is set with the first, and `affected` at the end if it is no query."""
        self.affected, is_first = None, True
        while (result := self.next_result()).status == _CHUNK:
            self._adapter.set_pgresult(result, set_loaders=is_first)
            if is_first:
                self.columns = tuple(map(bytes.decode, map(cast(Any, result.fname), range(result.nfields))))
            is_first = False
            yield from map(self._adapter.load_row, range(result.ntuples), repeat(tuple))
        if result.status == ExecStatus.COMMAND_OK:
            self.affected = result.command_tuples

    def finish(self) -> None:
        """Waits for the batch's end, and raises the error that it still holds."""
        while self._arrived or not self._has_ended:
            if self._arrived:
                self.next_result()
            else:
                self._wait()

    def cancel(self) -> None:
        """Gives up whatever is left of the batch."""
        if not self._has_ended:
            with suppress(psycopg.Error):
                self._receive()
                if not self._has_ended:
                    self._connection.cancel_safe(timeout=CANCEL_TIMEOUT_S)
            with suppress(psycopg.Error):
                self.finish()
        self._arrived.clear()
        self._adapter.set_pgresult(None)

    def execute(self, *commands: bytes) -> None:
        self.send(commands)
        self.finish()
