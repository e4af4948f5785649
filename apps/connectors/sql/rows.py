"""A database's rows as JSON values, within a cap on their number and their size."""

import datetime
import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

import msgspec

from apps.core import codec
from apps.core.codec import Document

LARGEST_BATCH = 128
_AS_THEY_ARE = frozenset({str, int, bool, dict, type(None)})


class ResultSet(msgspec.Struct):
    items: list[Document] = []
    size: int = 0
    is_partial: bool = False
    affected: int | None = None  # Only for a statement that gives no rows.
    notices: list[str] = []


def collect(
    found: Iterable[Sequence[Any]], columns: Callable[[], Iterable[str]], max_rows: int, max_bytes: int
) -> ResultSet:
    """Reads rows until `max_rows` or `max_bytes` is reached. A stream knows its `columns` only once it has a row."""
    rows, remaining, step = ResultSet(), iter(found), 1
    names: list[str] = []
    # Batches grow, so that small rows are handled in bulk and huge ones are noticed early.
    while batch := list(islice(remaining, min(step, max_rows + 1 - len(rows.items)))):
        names = names or _distinct(tuple(columns()))
        plain = zip(*map(_plain_column, zip(*batch, strict=True)), strict=True) if step > 1 else [map(_plain, batch[0])]
        items = list(map(dict, map(zip, repeat(names), plain)))
        size = len(codec.encode(items))
        if len(rows.items) + len(items) > max_rows or rows.size + size > max_bytes:
            return _with_last(rows, items[: max_rows - len(rows.items)], max_bytes)
        rows.items += items
        rows.size, step = rows.size + size, min(2 * step, LARGEST_BATCH)
    return rows


def collect_from(cursor: Any, max_rows: int, max_bytes: int) -> ResultSet:
    return collect(cursor, lambda: (column[0] for column in cursor.description), max_rows, max_bytes)


def _with_last(rows: ResultSet, items: list[Document], max_bytes: int) -> ResultSet:
    for item in items:
        if (size := rows.size + len(codec.encode(item)) + 2) > max_bytes:
            break
        rows.items.append(item)
        rows.size = size
    rows.is_partial = True
    return rows


def _plain_column(values: Sequence[Any]) -> Iterable[Any]:
    types = set(map(type, values))
    is_ready = (
        types <= _AS_THEY_ARE
        or (types == {float} and all(map(math.isfinite, values)))
        or (types == {Decimal} and all(map(Decimal.is_finite, values)) and min(map(Decimal.adjusted, values)) >= -6)
    )
    return values if is_ready else map(_plain, values)


@lru_cache(maxsize=1024)
def _distinct(columns: tuple[str, ...]) -> list[str]:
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
    if isinstance(value, Decimal):
        return codec.decimal(value) if value.is_finite() else str(value)
    if isinstance(value, float):  # JSON would turn NaN into null.
        return value if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value)
