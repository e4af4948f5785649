"""Chooses the stored calls to take up next. They wait in lanes, and no lane can use another's places."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from django.db import transaction
from django.db.models import Window
from django.db.models.functions import RowNumber

from apps.calls.models import Call, State
from apps.gateway.snapshot.compiled import Catalogue

PLACES = 64  # In each lane of each worker.
LEASE_S = 5


class Lane(NamedTuple):
    """By state too, so that a system's polls delay neither its approved calls nor their expiry."""

    state: str
    system: str = ""
    target: str = ""  # For a flow, whose steps may wait on any system, and for a point that is not published.


def lease_due(catalogue: Catalogue, busy: Mapping[str, Lane]) -> list[tuple[Call, Lane]]:
    """Moving `wake_at` on is the lease: one worker gets each call, and another does if that one dies."""
    now, taken, chosen = time.time(), Counter(busy.values()), dict[str, Lane]()
    due = Call.objects.filter(wake_at__lte=now).order_by("wake_at")
    # Nearly always so, and the query below takes a millisecond to build. For `exists`, PostgreSQL may read every row.
    if not due.values_list("wake_at")[:1]:
        return []
    turn = Window(RowNumber(), partition_by=["target", "state"], order_by="wake_at")
    foremost = due.annotate(turn=turn).filter(turn__lte=PLACES)
    for call_id, target, state in foremost.values_list("id", "target", "state"):
        lane, places = _lane_of(catalogue, target, state)
        if call_id not in busy and taken[lane] < places:
            taken[lane] += 1
            chosen[call_id] = lane
    if not chosen:
        return []
    with transaction.atomic():
        rows = list(due.filter(pk__in=chosen).select_for_update(skip_locked=True))
        until = time.time() + LEASE_S
        Call.objects.filter(pk__in=[row.pk for row in rows]).update(wake_at=until)
    for row in rows:
        row.wake_at = until
    return [(row, chosen[row.pk]) for row in rows]


def _lane_of(catalogue: Catalogue, target: str, state: str) -> tuple[Lane, int]:
    if (point := catalogue.points.get(target)) is None or point.flow:
        return Lane(state, target=target), PLACES
    system = point.system.spec
    # More polls than the system takes at once would only stand between new calls and its slots.
    places = system.limits.concurrency if state == State.RUNNING else None
    return Lane(state, system.name), min(places or PLACES, PLACES)
