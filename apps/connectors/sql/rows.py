"""A database's rows as JSON values, within a cap on their number and their size."""

import datetime
import math
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from apps.core import codec
from apps.core.codec import Document

_AS_THEY_ARE = frozenset({str, int, bool, dict, type(None)})


@dataclass(slots=True)
class Rows:
    items: list[Document] = field(default_factory=list)
    size: int = 0
    is_partial: bool = False
    affected: int | None = None  # Only for a statement that gives no rows.


def collect(found: Iterable[Sequence[Any]], cursor: Any, most_rows: int, most_bytes: int) -> Rows:
    """Stops reading at either cap."""
    rows, names = Rows(), list[str]()
    for values in found:
        # A streaming cursor knows its columns only once it has a row.
        names = names or _distinct([column[0] for column in cursor.description])
        row = dict(zip(names, [v if type(v) in _AS_THEY_ARE else _plain(v) for v in values], strict=True))
        rows.size += len(codec.encode(row))
        if len(rows.items) == most_rows or rows.size > most_bytes:
            rows.is_partial = True
            break
        rows.items.append(row)
    return rows


def _distinct(columns: list[str]) -> list[str]:
    """`select a.id, b.id` gives `id` and `id_2`."""
    names: list[str] = []
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names


def _plain(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float | Decimal):  # JSON would turn NaN into null.
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        if isinstance(value, Decimal) and value.is_zero() and "E" in str(value):
            return Decimal(0)  # A zero with many places would be written 0E-8.
        return value if is_finite else str(Decimal(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value)
