"""Hands rows to the database before the transaction that stores them, so that it holds the write lock briefly."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connection

from apps.core.runtime.sql import insert_rows, quoted, rows_of

ROOMY_CACHE_KIB = 128 * 1024


class StagedRows:
    """
    Statements read them as `{rows}`: a table named `staged`, with `columns` and a `position` that counts from 1.

    On SQLite that is a temporary table, which takes no lock on the store and which the thread's next rows of the same
    `name` replace. On PostgreSQL no call waits for a change and a session keeps nothing, so they go with the statement.
    """

    def __init__(self, name: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
        """`columns` gives each its SQL type."""
        listed, names = list(rows), quoted(list(columns))
        self._is_empty, self._columns, self._arrays = not listed, list(columns), dict[str, list[Any]]()
        if connection.vendor == "postgresql":
            self._arrays = {f"staged_{name}": [row[n] for row in listed] for n, name in enumerate(columns)}
            arrays = ", ".join(f"%(staged_{name})s::{kind}[]" for name, kind in columns.items())
            self._source = f"unnest({arrays}) WITH ORDINALITY AS staged ({names}, position)"
        elif listed:
            table = f"temp.staged_{name}"
            typed = ", ".join(f'"{it}" {kind}{" UNIQUE" * (it == "id")}' for it, kind in columns.items())
            with connection.cursor() as cursor:
                cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} (position INTEGER PRIMARY KEY, {typed})")
                cursor.execute(f"DELETE FROM {table}")
            insert_rows(f"{table} ({names})", listed)
            self._source = f"{table} AS staged"

    def execute(self, statement: str, **values: Any) -> None:
        """Does nothing if there are no rows."""
        if not self._is_empty:
            with connection.cursor() as cursor:
                cursor.execute(statement.replace("{rows}", self._source), values | self._arrays)

    def update(self, table: str, **values: Any) -> None:
        """Copies each over the row of `table` with the same `id`, and gives those rows `values` too."""
        names = [name for name in self._columns if name != "id"]
        staged = ", ".join(f"staged.{name}" for name in names)
        setting = f"{table} SET {''.join(f'{name} = %({name})s, ' for name in values)}({quoted(names)})"
        copying = f"FROM {{rows}} WHERE staged.id = {table}.id"
        if connection.vendor == "postgresql":
            self.execute(f"UPDATE {setting} = ROW({staged}) {copying}", **values)
            return
        # SQLite would write the rows to one more file for a join, and the old pages to another without OR FAIL.
        # Those pages only undo a statement that fails, and then the whole transaction is undone anyway.
        self.execute(
            f"UPDATE OR FAIL {setting} = (SELECT {staged} {copying}) WHERE id IN (SELECT id FROM {{rows}})", **values
        )


@contextmanager
def roomy_cache() -> Iterator[None]:
    """Around a large transaction. In its usual 2 MB, SQLite writes the same pages out and reads them back."""
    if connection.vendor != "sqlite":
        yield
        return
    [(usual,)] = rows_of("PRAGMA cache_size")
    sqlite = connection.connection  # Django would refuse the last statement inside a transaction that has failed.
    sqlite.execute(f"PRAGMA cache_size = -{ROOMY_CACHE_KIB}")
    try:
        yield
    finally:
        if connection.connection is sqlite:
            sqlite.execute(f"PRAGMA cache_size = {usual}")
