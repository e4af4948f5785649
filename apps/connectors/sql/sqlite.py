import math
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from django.conf import settings
from django.utils.translation import gettext as _

from apps.connectors import failures
from apps.connectors.base import Fault
from apps.connectors.failures import SystemFailure
from apps.connectors.lanes import out_of_time
from apps.connectors.sql.database import OWN_STORE, STORE_TABLES, Address, Database, SqlJob, transient_failure
from apps.connectors.sql.rows import ResultSet, collect_from
from apps.connectors.sql.statement import SQLITE

_TRANSIENT = ("BUSY", "LOCKED", "IOERR", "FULL", "NOMEM", "CANTOPEN", "NOTADB", "CORRUPT")


class Sqlite(Database):
    dialect = SQLITE
    errors = (sqlite3.Error,)

    def __init__(self, address: Address, timeout_s: float) -> None:
        try:  # `rw` never makes the file, so a wrong path is not an empty database.
            uri = f"{Path(address.database).as_uri()}?mode=rw"
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        except sqlite3.Error:
            raise failures.unreachable("its file cannot be opened") from None
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        # An interrupt is lost if it comes just before the statement starts.
        self._connection.set_progress_handler(lambda: not self.is_sound, 1_000_000)
        self._is_checked = False

    @classmethod
    def address_faults(cls, address: Address) -> Iterator[Fault]:
        if address.host or not address.database.startswith("/") or "\0" in address.database:
            yield "url", _("must name an absolute path, with four slashes: sqlite:////var/data/shop.db.")
            return
        store = str(getattr(settings, "DATABASES", {}).get("default", {}).get("NAME", ""))
        if store and os.path.realpath(address.database) == os.path.realpath(store):
            yield "url", str(OWN_STORE)

    def start(self, job: SqlJob, seconds: float) -> None:
        self.send(f"pragma busy_timeout = {math.ceil(seconds * 1000)}")
        if not self._is_checked:
            tables = self._connection.execute(f"select name from sqlite_master where name in {STORE_TABLES}")
            self.refuse_store(len(tables.fetchall()))
            self.send("pragma foreign_keys = on")
            self._is_checked = True
        self.send(f"pragma query_only = {job.is_read:d}")
        self.send("begin" if job.is_read else "begin immediate")

    def run(self, job: SqlJob) -> ResultSet:
        with closing(self._connection.execute(job.query.text, job.query.values)) as cursor:
            if cursor.description is not None:
                return collect_from(cursor, job.max_rows, job.max_bytes)
        return ResultSet(affected=self._connection.execute("select changes()").fetchone()[0])

    def send(self, command: str) -> None:
        self._connection.execute(command)

    def explain(self, error: Exception) -> SystemFailure:
        kind = [*getattr(error, "sqlite_errorname", "").split("_"), "", ""][1]
        if kind == "INTERRUPT":
            return out_of_time()
        if kind == "READONLY":
            return self.read_only()
        if kind == "IOERR":  # It can come after a commit has reached the file.
            self.is_sound = False
        if kind in _TRANSIENT:
            return transient_failure(f"cannot be used now: {error}")
        # Its complaint about a text that is not UTF-8 quotes the text, even of a hidden column.
        return failures.rejected(str(error).partition(" with text ")[0], "The database rejected the statement.")

    def abort(self) -> None:
        super().abort()
        with suppress(sqlite3.Error):
            self._connection.interrupt()

    def disconnect(self) -> None:
        self.is_sound = False
        self._connection.close()
