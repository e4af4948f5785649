import math
import os
import re
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, cast

import psycopg
from django.conf import settings
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from apps.connectors import failures
from apps.connectors.base import Fault
from apps.connectors.dialling import dial_any, is_same_host
from apps.connectors.failures import SystemFailure
from apps.connectors.lanes import Heard, Turn, out_of_time
from apps.connectors.sql.database import (
    OWN_STORE,
    STORE_TABLES,
    Address,
    Database,
    SqlJob,
    login_refused,
    not_permitted,
    transient_failure,
)
from apps.connectors.sql.datetimes import in_zone
from apps.connectors.sql.pipeline import MOST_ON_THE_LOOP, Pipeline
from apps.connectors.sql.rows import ResultSet, collect
from apps.connectors.sql.statement import POSTGRESQL
from apps.core import codec

PORT = 5432
MAX_REMEMBERED = 1000
_NO_FILE = "/nonexistent"
_DENIALS = ("authentication failed", "password", "pg_hba.conf", "does not exist", "permission denied", "not permitted")


class _DatetimeLoader(Loader):
    """Loads as text the values that Python cannot hold: `infinity`, 24:00, or a year BC."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        self._usual = cast(Any, psycopg.adapters.get_loader(oid, Format.TEXT))(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            return bytes(data).decode()


@dataclass(frozen=True)
class _Text:
    value: str | None


class _TextDumper(Dumper):
    oid = psycopg.postgres.types["text"].oid

    def dump(self, obj: _Text) -> bytes | None:
        return None if obj.value is None else obj.value.encode()


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(_Text, _TextDumper)
for _type in psycopg.postgres.types:
    if _type.name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        _ADAPTERS.register_loader(_type.oid, _DatetimeLoader)
    elif _type.name == "interval" or _type.name.endswith("range"):  # Python would make a month 30 days.
        _ADAPTERS.register_loader(_type.oid, TextLoader)


class PostgreSql(Database):
    dialect = POSTGRESQL
    errors = (psycopg.Error,)

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._connection = dial_any(address.host, partial(_connect, address, timeout_s))
        self.wire = socket.socket(fileno=os.dup(self._connection.fileno()))
        set_json_loads(_exact_json, self._connection)
        self._pipeline = Pipeline(self._connection, self.wire)
        self._is_checked = False
        self._sent_ahead: SqlJob | None = None
        self._begin: list[bytes] = []
        self._texts: dict[str, set[int]] = {}  # By statement, the parameters whose type nothing in it implies.

    @classmethod
    def address_faults(cls, address: Address) -> Iterator[Fault]:
        store: Any = getattr(settings, "DATABASES", {}).get("default", {})
        is_alike = (address.database, address.port or PORT) == (store.get("NAME"), int(store.get("PORT") or PORT))
        if is_alike and is_same_host(address.host, store.get("HOST") or "localhost"):
            yield "url", str(OWN_STORE)

    def send_ahead(self, job: SqlJob, turn: Turn) -> bool:
        if not (self._is_checked and self._writes_iso_dates) or len(codec.encode(job.query.values)) > MOST_ON_THE_LOOP:
            return False
        self._begin = _beginning(job, turn.remaining_s)
        has_left = self._pipeline.send(self._begin, job.query.text, self._values(job), after=[b"rollback"])
        self._sent_ahead = job
        return has_left

    def hear(self) -> Heard:
        return self._pipeline.hear()

    @property
    def _writes_iso_dates(self) -> bool:
        """The driver reads a zone in no other style."""
        return self._pipeline.setting(b"DateStyle").startswith(b"ISO")

    def start(self, job: SqlJob, seconds: float) -> None:
        try:
            if self._sent_ahead is job:
                for _ in self._begin:
                    self._pipeline.next_result()
                return
            if not self._is_checked:
                self._pipeline.send([], f"select distinct relname from pg_class where relname in {STORE_TABLES}")
                self.refuse_store(len([*self._pipeline.rows()]))
                self._pipeline.finish()
                self._is_checked = True
            self._begin = _beginning(job, seconds) + [b"set local datestyle = iso"] * (not self._writes_iso_dates)
            self._pipeline.execute(*self._begin)
        except psycopg.Error:
            self.is_sound = False
            raise

    def run(self, job: SqlJob) -> ResultSet:
        """A string goes untyped, to serve as a date or a UUID too. Where that fails, as in `concat`, it is text."""
        text = job.query.text
        while True:
            try:
                return self._run(job)
            except psycopg.errors.IndeterminateDatatype as error:
                texts, named = self._texts.get(text, set()), re.search(r"\$(\d+)", error.diag.message_primary or "")
                if not named or error.diag.context or int(named[1]) in texts:  # With a context, it had begun to run.
                    raise
                if len(self._texts) >= MAX_REMEMBERED:
                    self._texts.clear()
                self._texts[text] = texts | {int(named[1])}
                self._pipeline.execute(b"rollback", *self._begin)

    def _values(self, job: SqlJob) -> list[Any]:
        texts = self._texts.get(job.query.text, ())
        return [self._typed(value, number in texts) for number, value in enumerate(job.query.values, 1)]

    def _typed(self, value: Any, is_text: bool) -> Any:
        if isinstance(value, list) and all(map(_is_int4, value)):
            return list(map(Int4, value))
        if _is_int4(value):
            return Int4(value)  # As a literal would be. The driver's smallint overflows in `:page * :size`.
        if isinstance(value, datetime):  # In the session's zone it is right for a column with a zone, and without.
            value = in_zone(value, self._connection.info.timezone).isoformat().replace("+00:00", "Z")
        return _Text(value) if is_text and isinstance(value, str | None) else value

    def _run(self, job: SqlJob) -> ResultSet:
        pipeline, was_sent, self._sent_ahead = self._pipeline, self._sent_ahead is job, None
        if not was_sent:
            pipeline.send([], job.query.text, self._values(job))
        try:
            rows = collect(pipeline.rows(), lambda: pipeline.columns, job.max_rows, job.max_bytes)
            if not (job.is_read and rows.is_partial):  # A write must run to its end, and may yet fail.
                pipeline.finish()
        finally:
            pipeline.cancel()
        rows.affected = pipeline.affected
        return rows

    def send(self, command: str) -> None:
        if command != "rollback" or self._pipeline.is_in_transaction:
            self._pipeline.execute(command.encode())

    def explain(self, error: Exception) -> SystemFailure:
        assert isinstance(error, psycopg.Error)
        state = error.sqlstate or ""
        if self._connection.closed or not self.is_sound:
            self.is_sound = False
            return transient_failure("broke off the connection")
        if state in ("57014", "55P03"):
            return out_of_time()
        if state == "25006":
            return self.read_only()
        if state == "42501":
            return not_permitted()
        if state in ("08007", "40003"):  # The SQL standard's states for a transaction or statement of unknown end.
            return failures.no_answer(f"does not know how the statement ended (SQLSTATE {state})")
        if state[:2] in ("08", "40", "53", "57", "58", "XX") and state != "08P01":
            return transient_failure(f"could not run the statement now (SQLSTATE {state})")
        # Not the detail, which quotes whole rows, hidden columns included.
        return failures.rejected(error.diag.message_primary or str(error), "The database rejected the statement.")

    def disconnect(self) -> None:
        self.is_sound = False
        self._connection.close()


def _beginning(job: SqlJob, seconds: float) -> list[bytes]:
    limit = b"set local statement_timeout = %d" % math.ceil(seconds * 1000)
    return [b"begin read only" if job.is_read else b"begin", limit]


def _is_int4(value: Any) -> bool:
    return type(value) is int and -(2**31) <= value < 2**31


def _exact_json(data: str | bytes) -> Any:
    try:
        return codec.decode_bulk(data)
    except ValueError:
        raise psycopg.DataError("a JSON value is nested too deeply, or holds a number out of range") from None


def _connect(address: Address, timeout_s: float, ip: str) -> psycopg.Connection[Any]:
    """States every option, since libpq would fill gaps from the gateway's own PG* variables, .pgpass and keys."""
    tls, verifies = address.tls, address.sslmode.startswith("verify")
    try:
        return psycopg.connect(
            host=address.host,
            hostaddr=ip,
            port=address.port or PORT,
            dbname=address.database,
            user=address.user,
            password=address.password,
            passfile=_NO_FILE,
            options="",
            gssencmode="disable",
            require_auth="!gss,!sspi",
            sslmode=address.sslmode,
            sslrootcert=tls.ca_file or (ssl.get_default_verify_paths().cafile if verifies else _NO_FILE),
            sslcert=tls.client_cert_file or _NO_FILE,
            sslkey=tls.client_key_file or tls.client_cert_file or _NO_FILE,
            connect_timeout=math.ceil(timeout_s),
            client_encoding="utf8",
            application_name="agent-reach",
            autocommit=True,
            context=_ADAPTERS,
        )
    except psycopg.Error as error:
        # A refusal to connect carries no SQLSTATE, and its text names the address.
        if any(words in str(error) for words in ("certificate", "support SSL", "SSL error")):
            raise failures.untrusted(error) from None
        if any(words in str(error) for words in _DENIALS):
            raise login_refused() from None
        raise failures.unreachable("no connection") from None
