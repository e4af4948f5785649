"""Raw SQL helpers, for what the ORM lacks and for hot paths on which it is too slow."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Literal, cast

from django.db import OperationalError, connection
from django.utils import timezone
from filelock import FileLock

ROWS_PER_STATEMENT = 500
_hurried = threading.local()


def marks(count: int) -> str:
    return ", ".join(["%s"] * count)


def quoted(columns: Sequence[str]) -> str:
    return ", ".join(map(connection.ops.quote_name, columns))


def stored_now() -> Any:
    """The present moment, as a DateTimeField stores it."""
    return connection.ops.adapt_datetimefield_value(timezone.now())


def rows_of(statement: str, *values: Any) -> list[Any]:
    if connection.vendor == "postgresql":  # The driver's own search for `%s` takes longer than a batch's query.
        connection.ensure_connection()
        with connection.wrap_database_errors, cast(Any, connection).Database.RawCursor(connection.connection) as raw:
            numbered = statement.replace("%s", "$%d") % (*range(1, len(values) + 1),)
            return list(raw.execute(numbered, values).fetchall())
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return list(cursor.fetchall())


def insert_rows(target: str, rows: Sequence[Sequence[Any]]) -> None:
    """`target` is a table with its list of columns. Up to ROWS_PER_STATEMENT rows are one statement."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with connection.connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            part = rows[start : start + ROWS_PER_STATEMENT]
            values = ", ".join([f"({', '.join('?' * len(part[0]))})"] * len(part))
            connection.connection.execute(f"INSERT INTO {target} VALUES {values}", [*chain.from_iterable(part)])


def promptly(write: Callable[[], None]) -> None:
    """
    Runs `write` as soon as SQLite's lock is free; by itself SQLite would sleep for up to 100 ms between tries.

    `write` must take the lock before it does anything else, and the thread must make all its writes this way.
    """
    if connection.vendor != "sqlite":
        return write()
    connection.ensure_connection()
    if getattr(_hurried, "connection", None) is not connection.connection:
        rows_of("PRAGMA busy_timeout = 3")
        _hurried.connection = connection.connection
    give_up_at = time.monotonic() + connection.settings_dict["OPTIONS"]["timeout"]
    while True:
        try:
            return write()
        except OperationalError as error:
            is_busy = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > give_up_at:
                raise


@contextmanager
def consistent_read() -> Iterator[None]:
    """Queries see one moment of the store. `atomic` would take SQLite's write lock."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN" if connection.vendor == "sqlite" else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def sqlite_lock(holder: Literal["serving", "jobs"]) -> FileLock:
    """Held by the one process that serves a SQLite store, or by its job runner."""
    return FileLock(f"{connection.settings_dict['NAME']}.{holder}")
