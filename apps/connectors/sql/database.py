"""What the three databases have in common: their address, and one statement in one transaction."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar, TypeVarTuple

import msgspec
from django.utils.translation import gettext_lazy

from apps.connectors import failures
from apps.connectors.base import Fault
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.lanes import Session, Turn
from apps.connectors.sql.rows import ResultSet
from apps.connectors.sql.statement import Dialect, Query
from apps.connectors.tls import TlsOptions
from apps.core.errors import Code
from apps.core.next_steps import NextStep

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
# Whatever name, proxy or replica it is reached by, a gateway's store has these tables.
STORE_TABLES = "('audit_head', 'registry_reachpoint', 'calls_call')"
OWN_STORE = gettext_lazy("is the gateway's own store, which no ReachPoint may read or write.")


@dataclass(frozen=True)
class Address:
    host: str
    port: int | None
    database: str
    user: str
    password: str = field(repr=False)
    sslmode: str
    tls: TlsOptions


class SqlJob(msgspec.Struct, frozen=True):
    query: Query
    is_read: bool
    max_rows: int
    max_bytes: int
    wants_one: bool = False


class Database(Session):
    """One connection to a database. The constructor connects."""

    dialect: ClassVar[Dialect]
    errors: ClassVar[tuple[type[Exception], ...]]
    undoes_lost_work: ClassVar[bool] = True  # Nothing lasts of a transaction whose connection is lost.

    @abstractmethod
    def __init__(self, address: Address, timeout_s: float) -> None: ...

    @classmethod
    def address_faults(cls, address: Address) -> Iterator[Fault]:
        return iter(())

    def send_ahead(self, job: SqlJob, turn: Turn) -> bool:
        """
        May send a read's whole transaction, without waiting. `start` and `run` then only collect the answers.
        True if `hear` can await them.
        """
        return False

    @abstractmethod
    def start(self, job: SqlJob, seconds: float) -> None:
        """Opens a transaction, in which the database itself enforces the time, and that a read only reads."""

    @abstractmethod
    def run(self, job: SqlJob) -> ResultSet: ...

    @abstractmethod
    def send(self, command: str) -> None: ...

    @abstractmethod
    def explain(self, error: Exception) -> SystemFailure:
        """Translates an error in a transaction that is then undone, and notes whether the connection is usable."""

    def left_changes(self, job: SqlJob, failure: SystemFailure) -> bool:
        """Whether changes may remain after the rollback."""
        return False

    def begin(self, job: SqlJob, turn: Turn) -> None:
        self._is_reading = job.is_read
        self._explained(self.start, job, turn.remaining_s)

    def _explained(self, step: Callable[[*Ts], T], *arguments: *Ts) -> T:
        try:
            return step(*arguments)
        except self.errors as error:
            raise self.explain(error) from None

    def read_only(self) -> SystemFailure:
        if not self._is_reading:
            self.is_sound = False  # After a failover, the next connection may reach the new primary.
            return transient_failure("takes no writes now")
        message = "The statement writes, but it runs read-only. A ReachPoint that writes must declare action: write."
        return failures.rejected(None, message)

    def refuse_store(self, matching_tables: int) -> None:
        if matching_tables > STORE_TABLES.count(","):
            self.close()
            raise failures.denied(f"its database {OWN_STORE.removesuffix('.')}", Effect.NONE)

    def transact(self, job: SqlJob, turn: Turn) -> ResultSet:
        try:
            if not (job.is_read or self.undoes_lost_work):
                turn.become_irrevocable()
            rows = self._explained(self.run, job)
            _check(job, rows)
            if not job.is_read:
                turn.become_irrevocable()
        except SystemFailure as failure:
            self._roll_back()
            if not job.is_read and self.left_changes(job, failure):
                failure.effect = Effect.UNKNOWN
            if not job.is_read and failure.effect != Effect.UNKNOWN:
                failure.message += " Nothing was changed."
            raise
        except Exception:
            self.is_sound = False
            raise
        if job.is_read:
            self._roll_back()
        else:
            self._commit()
        return rows

    def _commit(self) -> None:
        try:
            self._explained(self.send, "commit")
        except SystemFailure:
            if not self.is_sound:
                raise failures.no_answer("did not confirm the commit") from None
            self._roll_back()
            raise

    def _roll_back(self) -> None:
        try:
            if self.is_sound:
                self.send("rollback")
        except self.errors:
            self.is_sound = False


def _check(job: SqlJob, rows: ResultSet) -> None:
    if rows.is_partial and not rows.items and (job.is_read or job.wants_one):
        failure = failures.too_large(job.max_bytes)
        failure.effect = Effect.REJECTED
        raise failure
    count = len(rows.items) + rows.is_partial if rows.affected is None else rows.affected
    if job.wants_one and count == 0:
        raise failures.from_status(404)
    if job.wants_one and count > 1:
        raise failures.rejected(None, "The statement matched several rows where one was expected.")


def transient_failure(cause: str) -> SystemFailure:
    return SystemFailure(Code.UNAVAILABLE, f"The database {cause}.", Effect.NONE, NextStep.RETRY)


def login_refused() -> SystemFailure:
    return failures.denied("the user, the password or the database's name is refused", Effect.NONE)


def not_permitted() -> SystemFailure:
    return failures.forbidden("the database does not permit this statement")
