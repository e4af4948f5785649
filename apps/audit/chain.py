"""Keyed hash chains: each record's signature covers its content and the signature before it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db import connection

from apps.audit.models import Record
from apps.core import codec, crypto

CHANGES = "changes"
ROWS_PER_INSERT = 500


def now_us() -> int:
    return time.time_ns() // 1000


class Entry(msgspec.Struct, kw_only=True):
    """A record that has no place in a chain yet. Whoever makes one has masked its body."""

    at_us: int = msgspec.field(default_factory=now_us)
    kind: str
    call_id: str = ""
    trace_id: str = ""
    session_id: str = ""
    user: str = ""
    agent: str = ""
    actor: str = ""
    namespace: str = ""
    target: str = ""
    status: str = ""
    error_code: str = ""
    duration_us: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    body: str = "{}"


COLUMNS = ("chain", "seq", *Entry.__struct_fields__, "mac")
_TARGET = f"{Record._meta.db_table} ({', '.join(map(connection.ops.quote_name, COLUMNS))})"
_VALUES = f"({', '.join('?' * len(COLUMNS))})"


def signed_text(previous_mac: str, row: Sequence[Any]) -> bytes:
    """`row` is every column but the last."""
    return previous_mac.encode() + codec.encode(row)


@dataclass(frozen=True)
class Link:
    """The end of a chain."""

    chain: str
    seq: int = 0
    mac: str = ""


def append(end: Link, entries: Iterable[Entry]) -> Link:
    """Stores `entries` after `end`, and returns the new end."""
    seq, mac, rows = end.seq, end.mac, []
    for entry in entries:
        seq += 1
        row = (end.chain, seq, *msgspec.structs.astuple(entry))
        mac = crypto.sign(signed_text(mac, row))
        rows.append((*row, mac))
    if rows:
        _insert(rows)
    return Link(end.chain, seq, mac)


def _insert(rows: list[tuple[Any, ...]]) -> None:
    """On the driver's own cursor: the ORM would cost more than the rest of a call."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with connection.connection.cursor() as cursor, cursor.copy(f"COPY {_TARGET} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        for start in range(0, len(rows), ROWS_PER_INSERT):
            part = rows[start : start + ROWS_PER_INSERT]
            statement = f"INSERT INTO {_TARGET} VALUES {', '.join([_VALUES] * len(part))}"
            connection.connection.execute(statement, [value for row in part for value in row])
