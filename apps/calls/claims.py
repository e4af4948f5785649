"""
Claims and state changes. Each function runs inside the transaction that also writes its ledger record.

The statements that every write runs are plain SQL, since the ORM would take most of the write's time.
"""

import time
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Sum

from apps.audit.chain import Entry
from apps.audit.models import Head, Kind
from apps.calls.models import UNSETTLED, Call, State, seal
from apps.core import codec
from apps.core.envelope import Envelope

_CLAIMS_LOCK = 0x52454143
_TABLE = Call._meta.db_table
_FIELDS = [field.attname for field in Call._meta.fields]
_COLUMNS = ", ".join(map(connection.ops.quote_name, _FIELDS))
_SELECT = f"SELECT {_COLUMNS} FROM {_TABLE}"
_INSERT = f"INSERT INTO {_TABLE} ({_COLUMNS}) VALUES ({', '.join(['%s'] * len(_FIELDS))})"
_SPENDING = (State.APPROVED, State.SENDING, State.RUNNING, State.SUCCEEDED, State.UNKNOWN)


def _rows(statement: str, *values: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return list(cursor.fetchall())


def take_turn() -> int:
    """Makes claims take turns across all workers until this transaction ends. Returns the catalogue's revision."""
    if connection.vendor == "postgresql":  # SQLite's transaction already holds its only write lock.
        patience = (
            "set_config('lock_timeout', '5s', true), set_config('idle_in_transaction_session_timeout', '10s', true)"
        )
        _rows(f"SELECT {patience}, pg_advisory_xact_lock({_CLAIMS_LOCK})")
    return int(_rows(f"SELECT revision FROM {Head._meta.db_table}")[0][0])


@dataclass(frozen=True, slots=True)
class Likeness:
    """What makes an earlier call the same as this one."""

    key_hash: str
    fingerprint: str
    user: str
    session_id: str
    window_s: float  # 0 turns the twin guard off.
    repeat_of: str


def earlier(like: Likeness) -> Call | None:
    """The call that holds this one's key or, with no key, its twin."""
    now = time.time()
    if like.key_hash:
        found = [Call(*row) for row in _rows(f"{_SELECT} WHERE key_hash = %s AND key_hash > ''", like.key_hash)]
        if found and found[0].ended and found[0].ended + settings.REACH_RESULT_TTL_S < now:
            Call.objects.filter(pk=found[0].pk).update(key_hash="")
            return None
        return found[0] if found else None
    states = ", ".join(f"'{state}'" for state in UNSETTLED)
    unsettled = _rows(f"{_SELECT} WHERE ended IS NULL AND state IN ({states}) AND fingerprint = %s", like.fingerprint)
    if twin := next((call for row in unsettled if _holds_up(call := Call(*row), like, now)), None):
        return twin
    return _recent_success(like, now) if like.window_s else None


def _holds_up(call: Call, like: Likeness, now: float) -> bool:
    is_overdue = call.state == State.SENDING and now > (call.wake_at or now) - settings.REACH_UNKNOWN_AFTER_S
    if like.window_s and (call.state == State.UNKNOWN or is_overdue):
        return True  # From any session: an agent that starts afresh must not pay twice.
    if not (like.user or like.session_id == call.session_id) or like.repeat_of == call.id:
        return False
    return bool(like.window_s) or call.state in (State.AWAITING, State.APPROVED)


def _recent_success(like: Likeness, now: float) -> Call | None:
    same_session, session = ("", ()) if like.user else ("AND session_id = %s", (like.session_id,))
    # A call that waited long for approval counts from its end, so the newest is taken whatever its age.
    statement = f"{_SELECT} WHERE fingerprint = %s AND state = 'succeeded' {same_session} ORDER BY created DESC LIMIT 1"
    for call in (Call(*row) for row in _rows(statement, like.fingerprint, *session)):
        # Only the newest can be repeated, so that a retried repeat is itself caught.
        if (call.ended or now) + like.window_s > now and call.id != like.repeat_of:
            return call
    return None


def spent(budget_key: str, window_s: float) -> float:
    calls = Call.objects.filter(budget_key=budget_key, budget_key__gt="", state__in=_SPENDING)
    return calls.filter(created__gt=time.time() - window_s).aggregate(total=Sum("budget_amount"))["total"] or 0


def insert(call: Call) -> None:
    with connection.cursor() as cursor:
        cursor.execute(_INSERT, [getattr(call, name) for name in _FIELDS])


def move(call_id: str, sources: tuple[State, ...], state: State, **columns: Any) -> bool:
    """Compare and set: true for the one caller that found the call in one of `sources`."""
    assignments = "".join(f", {name} = %s" for name in columns)
    statement = (
        f"UPDATE {_TABLE} SET state = %s{assignments} WHERE id = %s AND state IN ({', '.join(['%s'] * len(sources))})"
    )
    with connection.cursor() as cursor:
        cursor.execute(statement, [state.value, *columns.values(), call_id, *(source.value for source in sources)])
        return bool(cursor.rowcount)


def end(call_id: str, sources: tuple[State, ...], envelope: Envelope, *, frees_key: bool) -> bool:
    """Stores the last answer. An unknown outcome has no end, and so never expires, until it is settled."""
    state = State.REFUSED if envelope["status"] == "shadowed" else State(envelope["status"])
    return move(
        call_id,
        sources,
        state,
        sealed_result=seal(call_id, "result", envelope),
        sealed_progress=None,
        ended=None if state == State.UNKNOWN else time.time(),
        wake_at=None,
        **({"key_hash": ""} if frees_key else {}),
    )


def entry_for(
    call: Call, status: str, *, kind: str = Kind.CALL, error_code: str = "", actor: str = "", **details: Any
) -> Entry:
    """A ledger record of what became of a stored call. `details` must be masked."""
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
        body=codec.text(
            {"version": call.version, **({"user_verified": True} if call.user_verified else {}), **details}
        ),
    )
