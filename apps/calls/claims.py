"""
Claims and state changes. Each function runs inside the transaction that also writes its ledger record.

What every write does takes a list, so that a whole batch of writes costs a few statements.
"""

import time
from collections.abc import Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Aggregate, Q, TextField

from apps.audit.chain import Entry
from apps.audit.models import Kind
from apps.calls.models import Call, State, seal_answer
from apps.core import codec
from apps.core.envelope import Envelope
from apps.core.runtime.sql import insert_rows, marks, quoted, rows_of

TABLE = Call._meta.db_table
_FIELDS = [field.attname for field in Call._meta.fields]
SELECT = f"SELECT {quoted(_FIELDS)} FROM {TABLE}"
_TARGET = f"{TABLE} ({quoted(_FIELDS)})"
_values_of = attrgetter(*_FIELDS)
_DEFAULTS = dict(zip(_FIELDS, _values_of(Call()), strict=True))
_SPENDING = (State.APPROVED, State.SENDING, State.RUNNING, State.SUCCEEDED, State.UNKNOWN)


class _Amounts(Aggregate):
    """Decimals to add up, joined by commas. Only PostgreSQL can do the sum exactly itself."""

    template, output_field = "group_concat(%(expressions)s)", TextField()

    def as_postgresql(self, *arguments: Any) -> Any:
        return self.as_sql(*arguments, template="sum(%(expressions)s::numeric)::text")


def spent(budget_key: str, window_s: float) -> Decimal:
    """A call counts until `window_s` after its end, however long it waited before."""
    calls = Call.objects.filter(Q(state__in=_SPENDING) | Q(partly_done=True), budget_key=budget_key, budget_key__gt="")
    amounts = calls.exclude(ended__lt=time.time() - window_s).aggregate(all=_Amounts("budget_amount"))["all"]
    return codec.total(map(Decimal, (amounts or "0").split(",")))


def unsaved(**columns: Any) -> Call:
    """A model is made four times sooner from all its values in order than from keywords."""
    return Call(*(_DEFAULTS | columns).values())  # type: ignore[misc]


def insert(*calls: Call) -> None:
    if calls:
        insert_rows(_TARGET, [*map(_values_of, calls)])


def move(call_id: str, sources: tuple[State, ...], state: State, **columns: Any) -> bool:
    """Compare and set: true for the one caller that found the call in one of `sources`."""
    assignments = "".join(f", {name} = %s" for name in columns)
    statement = f"UPDATE {TABLE} SET state = %s{assignments} WHERE id = %s AND state IN ({marks(len(sources))})"
    with connection.cursor() as cursor:
        cursor.execute(statement, [state.value, *columns.values(), call_id, *(source.value for source in sources)])
        return bool(cursor.rowcount)


class Ending(NamedTuple):
    """A call's last answer, ready to store."""

    id: str
    state: str
    sealed_result: bytes
    partly_done: bool
    frees_key: bool

    @classmethod
    def of(
        cls,
        call_id: str,
        envelope: Envelope,
        sensitive_values: Sequence[str] = (),
        *,
        frees_key: bool,
        is_in_doubt: bool = False,
    ) -> "Ending":
        state = State.REFUSED if envelope.status == "shadowed" else State(envelope.status)
        sealed = seal_answer(call_id, envelope, sensitive_values)
        return cls(call_id, state.value, sealed, is_in_doubt or envelope.partly_done, frees_key)


def end(sources: tuple[State, ...], *endings: Ending) -> set[str]:
    """
    Compare and set: returns the ids of those that were in one of `sources`. An unknown outcome has no end, and so
    never expires, until it is settled.
    """
    if not endings:
        return set()
    values = ", ".join([f"({marks(len(Ending._fields))})"] * len(endings))
    statement = f"""
        WITH ending ({", ".join(Ending._fields)}) AS (VALUES {values})
        UPDATE {TABLE} SET
            state = ending.state, sealed_result = ending.sealed_result, partly_done = ending.partly_done,
            sealed_progress = NULL, wake_at = NULL,
            ended = CASE WHEN ending.state <> '{State.UNKNOWN}' THEN %s END,
            key_hash = CASE WHEN ending.frees_key THEN '' ELSE key_hash END
        FROM ending WHERE {TABLE}.id = ending.id AND {TABLE}.state IN ({marks(len(sources))})
        RETURNING {TABLE}.id
    """
    arguments = [*(value for ending in endings for value in ending), time.time(), *(state.value for state in sources)]
    return {call_id for (call_id,) in rows_of(statement, *arguments)}


def entry_for(
    call: Call, status: str, *, kind: str = Kind.CALL, error_code: str = "", actor: str = "", **details: Any
) -> Entry:
    """A ledger record of what became of a stored call. `details` must be masked."""
    verified = {"user_verified": True} if call.user_verified else {}
    return Entry(
        kind=kind,
        call_id=call.id,
        trace_id=call.trace_id,
        session_id=call.session_id,
        user=call.user,
        agent=call.agent,
        actor=actor,
        namespace=call.namespace,
        target=call.target,
        status=status,
        error_code=error_code,
        body=codec.text({"version": call.version, **verified, **details}),
    )
