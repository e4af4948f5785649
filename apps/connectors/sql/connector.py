"""An owner's SQL statement as a ReachPoint, on PostgreSQL, MySQL, MariaDB or SQLite."""

import asyncio
from collections.abc import Awaitable, Iterator
from concurrent import futures
from contextvars import copy_context
from functools import partial
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from django.utils.translation import gettext as _
from msgspec.structs import replace
from pydantic import Field

from apps.connectors import failures
from apps.connectors.base import Connector, Fault, Invocation, Reply, health_deadline
from apps.connectors.dialling import login, login_faults
from apps.connectors.lanes import Lane, PoolSize, Turn
from apps.connectors.placing import document, placing_faults
from apps.connectors.sql.database import Address, Database, SqlJob
from apps.connectors.sql.datetimes import with_datetimes
from apps.connectors.sql.mysql import MySql
from apps.connectors.sql.postgresql import PostgreSql
from apps.connectors.sql.rows import ResultSet
from apps.connectors.sql.sqlite import Sqlite
from apps.connectors.sql.statement import DIALECTS, Query, Statement, statement
from apps.connectors.tls import TlsOptions
from apps.core.limits import limits
from apps.core.messages import Message
from apps.core.names import nearest
from apps.core.request import Action
from apps.core.runtime.reply_budget import make_room
from apps.core.runtime.threads import HEAVY_BYTES
from apps.core.schema.shapes import Shape
from apps.core.specs import NUMBER, Spec, Text
from apps.registry.specs import PointSpec, SystemSpec

DATABASES: dict[str, type[Database]] = {
    "postgresql": PostgreSql,
    "postgres": PostgreSql,
    "mysql": MySql,
    "mariadb": MySql,
    "sqlite": Sqlite,
}
# Drivers have URL options that name another host, a socket or a local file. None of those is passed on.
URL_OPTIONS = {"sslmode": ("disable", "prefer", "require", "verify-ca", "verify-full"), "charset": ("utf8mb4",)}


class SqlEndpoint(Spec):
    statement: Text = Field(
        title="Statement",
        description="One statement. :name is a parameter; [[ and status = :status ]] is left out when it is absent.",
    )
    one: bool = Field(
        False,
        title="Exactly one row",
        description="Answer with the row itself. With none or several, the call fails and a write is undone.",
    )
    max_rows: Annotated[int, NUMBER] = Field(
        1000, ge=1, le=100_000, title="Most rows", description="A longer result is cut and marked."
    )


class SqlOptions(TlsOptions):
    pool_size: PoolSize = 10


class SqlConnector(Connector[SqlEndpoint, SqlJob, ResultSet]):
    label = "SQL database"
    Endpoint = SqlEndpoint
    Options = SqlOptions
    schemes = tuple(DATABASES)
    auth_types = ("basic",)

    def __init__(self, system: SystemSpec, secret: str = "") -> None:
        super().__init__(system, secret)
        self._kind = DATABASES[urlsplit(system.url).scheme]
        connect = partial(self._kind, _address(system, secret))
        self._lane = Lane(system.name, SqlOptions(**system.options).pool_size, connect)

    @classmethod
    def system_faults(cls, system: SystemSpec) -> Iterator[Fault]:
        if faults := list(super().system_faults(system)):
            yield from faults
            return
        parts, address = urlsplit(system.url), _address(system)
        kind = DATABASES[parts.scheme]
        for name, value in parse_qsl(parts.query, keep_blank_values=True):
            if kind is Sqlite or value not in URL_OPTIONS.get(name, ()):
                modes = ", ".join(URL_OPTIONS["sslmode"])
                problem = _(
                    "cannot carry the option %(name)s. Only a server's sslmode can be set, to one of: %(modes)s."
                )
                yield "url", problem % {"name": name, "modes": modes}
        if not address.database:
            yield "url", _("must end with the database's name.")
        if kind is not Sqlite and not address.user:  # A driver would sign in as whoever runs the gateway.
            yield "url", _("must name the database's user, as in postgresql://reader@host/shop.")
        yield from login_faults(system)
        yield from address.tls.tls_faults(uses_tls=kind is not Sqlite and address.sslmode not in ("disable", "prefer"))
        yield from kind.address_faults(address)

    @classmethod
    def local_resources(cls, system: SystemSpec) -> list[str]:
        return [system.url] * system.url.lower().startswith("sqlite:") + SqlOptions(**system.options).files

    @classmethod
    def point_faults(cls, point: PointSpec, endpoint: SqlEndpoint) -> Iterator[Fault]:
        yield from placing_faults(point, "sql")
        # Dialects differ in how they quote. The system's own reading is checked again on each call.
        readings = (list(_statement_faults(point, statement(endpoint.statement, dialect))) for dialect in DIALECTS)
        yield from ((place, problem.translated) for place, problem in min(readings, key=len))

    @classmethod
    def default_action(cls, endpoint: SqlEndpoint) -> Action:
        writes = all(statement(endpoint.statement, dialect).changes_rows for dialect in DIALECTS)
        return "write" if writes else "read"

    def validate_payload(self, call: Invocation[SqlEndpoint]) -> SqlJob:
        endpoint = call.endpoint
        read = statement(endpoint.statement, self._kind.dialect)
        if read.faults:
            raise failures.rejected(None, f"The ReachPoint's statement {read.faults[0]}")
        if self._kind is not Sqlite:  # It has no type for them.
            call = replace(call, params=with_datetimes(call.params, call.point))
        query, max_rows = read.render(document(call, "sql")), 1 if endpoint.one else endpoint.max_rows
        return SqlJob(query, call.point.action == "read", max_rows, limits.REACH_MAX_REPLY_BYTES, endpoint.one)

    async def execute(self, payload: SqlJob, call: Invocation[SqlEndpoint]) -> ResultSet:
        # One that is sent ahead cannot tell a connection that had died from one that died of it, and so may run twice.
        return await self._run(payload, call.deadline, may_send_ahead=payload.is_read and call.point.may_resend)

    def _run(self, job: SqlJob, deadline: float, *, may_send_ahead: bool = False) -> Awaitable[ResultSet]:
        context = copy_context()

        def transact(database: Database, turn: Turn) -> ResultSet:
            rows = database.transact(job, turn)
            # The thread waits, so that it fetches no more, but never loses a result.
            if rows.size > HEAVY_BYTES and turn.is_in_a_thread:
                room = context.run(asyncio.run_coroutine_threadsafe, make_room(rows.size), turn.loop)
                futures.wait([room], turn.remaining_s)
            return rows

        send_ahead = (lambda database, turn: database.send_ahead(job, turn)) if may_send_ahead else None
        return self._lane.run(lambda database, turn: database.begin(job, turn), transact, deadline, send_ahead)

    def normalize_response(self, raw: ResultSet, call: Invocation[SqlEndpoint]) -> Reply:
        items = raw.items if raw.affected is None else [{"rows_affected": raw.affected}]
        is_idle_write = (
            raw.affected == 0
            and call.point.action != "read"
            # A procedure or a `with` counts the rows of its last statement only.
            and statement(call.endpoint.statement, self._kind.dialect).verb not in ("call", "with")
        )
        notices = raw.notices + ["The database reports that the statement matched no rows."] * is_idle_write
        return Reply(
            items[0] if call.endpoint.one else items, size=raw.size, is_partial=raw.is_partial, notices=notices
        )

    def weight(self, raw: ResultSet) -> int:
        return raw.size

    def describe(self, payload: SqlJob) -> Any:
        return {"statement": payload.query.text, "values": payload.query.values, "read_only": payload.is_read}

    async def check_health(self) -> None:
        job = SqlJob(Query("select 1", [], "select"), is_read=True, max_rows=1, max_bytes=1000)
        await self._run(job, health_deadline())

    async def close(self) -> None:
        await self._lane.close()


def _address(system: SystemSpec, secret: str = "") -> Address:
    parts, tls = urlsplit(system.url), SqlOptions(**system.options)
    sslmode = dict(parse_qsl(parts.query)).get("sslmode", "verify-full" if tls.files else "prefer")
    return Address(parts.hostname or "", parts.port, unquote(parts.path[1:]), *login(system, secret), sslmode, tls)


def _statement_faults(point: PointSpec, read: Statement) -> Iterator[tuple[str, Message]]:
    yield from (("endpoint.statement", problem) for problem in read.faults)
    bound = {key.removeprefix("sql.") for key in point.bind}
    mapped = {target.removeprefix("sql.") for target in point.mapper.values()}
    known = (Shape(point.params_schema).properties.keys() - point.mapper.keys()) | bound | mapped
    for name in sorted(read.names - known):
        problem = Message("names :%(name)s, which is no parameter.%(hint)s", name=name, hint=nearest(name, known))
        yield "endpoint.statement", problem
    for name in sorted((bound | mapped) - read.names):
        yield "bind" if name in bound else "mapper", Message("the statement has no :%(name)s.", name=name)
    for name in sorted(bound):
        if any(part.names - bound for part in read.optional_parts_with(name)):
            yield f"bind.sql.{name}", Message("stands in an [[ optional part ]], so an agent could leave it out.")
