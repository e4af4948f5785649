import math
import re
import socket
import ssl
from collections import deque
from functools import partial
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER, FIELD_TYPE
from pymysql.converters import conversions
from pymysql.cursors import SSCursor

from apps.connectors import failures
from apps.connectors.dialling import dial_any
from apps.connectors.failures import SystemFailure
from apps.connectors.lanes import out_of_time
from apps.connectors.sql.database import Address, Database, SqlJob, login_refused, not_permitted, transient_failure
from apps.connectors.sql.rows import ResultSet, collect_from
from apps.connectors.sql.statement import MYSQL
from apps.core import codec

PORT = 3306
LONGEST_SILENCE_S = 610
_PLAIN_START = re.compile(r"^[\w-]{0,30}", re.ASCII)
_READ_ONLY, _ACCOUNT_LOCKED, _NO_PASSWORD = 1792, (3118, 4151), 1698
_DENIED = (
    *(ER.ACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.BAD_DB_ERROR, ER.HOST_NOT_PRIVILEGED, _NO_PASSWORD),
    *(ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR, ER.PROCACCESS_DENIED_ERROR, *_ACCOUNT_LOCKED),
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
)
_TIMED_OUT = (ER.STATEMENT_TIMEOUT, ER.QUERY_TIMEOUT, ER.LOCK_WAIT_TIMEOUT, ER.QUERY_INTERRUPTED)
_CONNECTION_ENDED = (0, ER.SERVER_SHUTDOWN, ER.NET_PACKET_TOO_LARGE, 1927, 4031, *range(2000, 3000))
_CONVERSIONS: Any = conversions | {
    FIELD_TYPE.TIME: str,
    FIELD_TYPE.JSON: codec.decode_bulk,
    FIELD_TYPE.BIT: int.from_bytes,
}


class MySql(Database):
    dialect = MYSQL
    errors = (pymysql.Error, OSError)
    undoes_lost_work = False  # MyISAM tables, and procedures that commit.

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._connection: Any = pymysql.Connection(
            host=address.host,
            user=address.user,
            password=address.password.encode(),
            database=address.database,
            charset="utf8mb4",
            conv=_CONVERSIONS,
            client_flag=CLIENT.FOUND_ROWS,  # An update that sets what was already there still matched its row.
            read_timeout=timeout_s,
            write_timeout=LONGEST_SILENCE_S,
            defer_connect=True,
            ssl_disabled=address.sslmode == "disable",
            ssl=_tls(address),
        )
        dial_any(address.host, partial(self._connect, address.port or PORT, timeout_s))
        # From here on, `abort` keeps the deadline. The driver has no public way to change this.
        self._connection._read_timeout = LONGEST_SILENCE_S  # type: ignore[attr-defined]
        self._is_mariadb, self._warnings = "MariaDB" in self._connection.get_server_info(), 0
        self._commits_before: object = None

    def _connect(self, port: int, timeout_s: float, ip: str) -> None:
        try:
            dialled = socket.create_connection((ip, port), timeout_s)
            dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.wire = dialled.dup()
            self._connection.connect(dialled)
        except self.errors as error:
            self.close()
            if _number(error) in _DENIED:
                raise login_refused() from None
            raise failures.untrusted(error) if "SSL" in str(error) else failures.unreachable("no connection") from None

    def start(self, job: SqlJob, seconds: float) -> None:
        """Autocommit is off, so the statement opens the transaction."""
        if self._is_mariadb:
            limits = f"max_statement_time = {seconds:.3f}, tx_read_only = {job.is_read:d}"
        else:
            limits = f"max_execution_time = {math.ceil(seconds * 1000)}, transaction_read_only = {job.is_read:d}"
        # A result that ends by itself can be asked for its warnings. A write's own selects must not be cut.
        limits += f", sql_select_limit = {job.max_rows + 1 if job.is_read else 'default'}"
        self.send(f"set session {limits}, innodb_lock_wait_timeout = {math.ceil(seconds)}, autocommit = 0")

    def run(self, job: SqlJob) -> ResultSet:
        self._commits_before = self._commits() if job.query.verb == "call" and not job.is_read else None
        cursor = self._connection.cursor(SSCursor)
        try:
            cursor.execute(job.query.text, job.query.values)
            if cursor.description is None:
                rows = ResultSet(affected=self._affected(job, cursor.rowcount))
            else:
                rows = collect_from(cursor, job.max_rows, job.max_bytes)
            if rows.is_partial and job.is_read and cursor.fetchone():
                self.abort()  # The protocol has no way to stop a result but to hang up.
                return rows
            deque(cursor, maxlen=0)
            while cursor.nextset():  # A procedure may yet fail.
                if cursor.description is not None:
                    rows.notices = ["The procedure gave several results; this is only the first."]
                    deque(cursor, maxlen=0)
            cursor.close()
            if cursor.warning_count:
                self._heed_warnings(job.query.values, rows)
            return rows
        finally:
            # Otherwise both would try to read the rest when they are collected.
            cursor.connection = None
            if result := self._connection._result:
                result.unbuffered_active = False

    def _affected(self, job: SqlJob, reported: int) -> int:
        """The database counts a row twice when an insert changes or replaces it."""
        if job.query.verb not in ("insert", "replace"):
            return reported
        records = re.search(rb": (\d+)", self._connection._result.message or b"")  # Of one row it says nothing.
        return min(reported, int(records[1]) if records else 1)

    def _heed_warnings(self, values: list[Any], rows: ResultSet) -> None:
        warnings = self._connection.show_warnings()
        if any(number == ER.CUT_VALUE_GROUP_CONCAT for _, number, _ in warnings):
            rows.notices.append("The database cut a text at its group_concat_max_len.")
        for _, number, message in warnings:  # Beside a number, it reads the user `1f3a` as user 1, and only warns.
            text = message.partition("'")[2].removesuffix("'")
            if number == ER.TRUNCATED_WRONG_VALUE and any(_is_misread(text, value) for value in values):
                problem = "The statement compares a text with a number, and the database would read only part of it."
                raise failures.rejected(None, f"{problem} If that is meant, its owner must cast one.")

    def send(self, command: str) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(command)
            self._warnings = cursor.warning_count

    def left_changes(self, job: SqlJob, failure: SystemFailure) -> bool:
        # A rollback warns only when it could not undo everything.
        if not self.is_sound or self._warnings:
            return True
        try:  # A procedure may have committed before it failed.
            return job.query.verb == "call" and (failure.is_outage or self._commits() != self._commits_before)
        except self.errors:
            self.is_sound = False
            return True

    def _commits(self) -> object:
        with self._connection.cursor() as cursor:
            cursor.execute("show session status like 'Com_commit'")
            return cursor.fetchall()

    def explain(self, error: Exception) -> SystemFailure:
        number = _number(error)
        if number in _CONNECTION_ENDED or not self.is_sound:
            self.is_sound = False
            return transient_failure("broke off the connection")
        if number in _TIMED_OUT:
            return out_of_time()
        if number == _READ_ONLY:
            return self.read_only()
        if number in _DENIED:
            return not_permitted()
        if number == ER.ERROR_DURING_COMMIT:
            return failures.no_answer("did not confirm the commit")
        if number in (ER.LOCK_DEADLOCK, ER.OPTION_PREVENTS_STATEMENT, ER.OUT_OF_RESOURCES, ER.RECORD_FILE_FULL):
            return transient_failure(f"could not run the statement now (error {number})")
        return failures.rejected(str(error.args[-1]), "The database rejected the statement.")

    def disconnect(self) -> None:
        self._connection.close()


def _is_misread(text: str, value: Any) -> bool:
    """Whether a warning about `text` concerns this parameter. It quotes only the start, and only ASCII faithfully."""
    return isinstance(value, str) and _PLAIN_START.findall(value) == _PLAIN_START.findall(text)


def _number(error: Exception) -> int:
    is_numbered = isinstance(error, pymysql.Error) and error.args and isinstance(error.args[0], int)
    return int(error.args[0]) if is_numbered else 0


def _tls(address: Address) -> ssl.SSLContext | None:
    """With None, the driver uses TLS if the server offers it."""
    if address.sslmode in ("disable", "prefer"):
        return None
    context = address.tls.context()
    context.check_hostname = address.sslmode == "verify-full"
    if address.sslmode == "require" and not address.tls.ca_file:
        context.verify_mode = ssl.CERT_NONE
    return context
