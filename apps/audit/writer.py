"""Group commit: one thread per process writes the ledger, and each call waits for the batch that it is in."""

import asyncio
import logging
import queue
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

import msgspec
from django.db import Error, InterfaceError, OperationalError, connection, transaction

from apps.audit import chain
from apps.audit.chain import Entry, Link
from apps.audit.changes import Journal, journal
from apps.audit.models import Kind
from apps.audit.turns import Turns, take_free, wait_for
from apps.core.request import new_id
from apps.core.runtime.sql import ROWS_PER_STATEMENT, promptly

logger = logging.getLogger(__name__)
T = TypeVar("T")
Item = TypeVar("Item")
PATIENCE_S = 15
# Passes of the loop that a batch may wait: while it grows, and while the rest of a cohort may be on its way.
MOST_GATHERINGS, MOST_FOR_A_COHORT = 3, 7
PART_OF_A_COHORT = 6  # Jobs.
WORTH_A_TRANSACTION = 32  # Jobs.
MOST_TAKING_TURNS = 100  # In one transaction. All of them share PostgreSQL's table of locks.
CHAIN_OPENED, CHAIN_CLOSED = "chain.opened", "chain.closed"


class LedgerDown(Exception):
    """The record may not have been committed."""


@dataclass
class Batch:
    """The transaction that a step runs in."""

    entries: list[Entry] = field(default_factory=list)
    revision: int = -1  # The catalogue's, if any step takes turns.
    alone_at: Collection[str] = ()

    def hold(self, subject: str) -> None:
        """For a step that must be alone at `subject`. It waits only if the step did not ask for that turn."""
        if subject not in self.alone_at:
            wait_for(subject)


class _Need(Enum):
    ANSWER = auto()
    ENTRY = auto()
    TRANSACTION = auto()


class _Job(msgspec.Struct):
    handler: Callable[[Batch, list[Any]], list[Any]]
    item: Any
    future: asyncio.Future[Any]
    need: _Need
    turns: Turns | None
    is_put_off: bool = False
    result: Any = None
    error: Exception | None = None


def _is_plain(job: _Job) -> bool:
    return job.need is _Need.ENTRY


def _add_entries(batch: Batch, entries: list[Entry]) -> list[None]:
    batch.entries += entries
    return [None] * len(entries)


def _run_steps(batch: Batch, steps: list[Callable[[Batch], T]]) -> list[T]:
    return [step(batch) for step in steps]


def _with_turns_taken(jobs: list[_Job]) -> Batch:
    """Marks the jobs that must wait for another worker."""
    if not (wishes := [job.turns for job in jobs if job.turns]):
        return Batch()
    alone = {subject for turns in wishes for subject in turns.alone}
    revision, busy = take_free(Turns(alone, {subject for turns in wishes for subject in turns.shared}))
    for job in jobs:
        job.is_put_off = bool(job.turns and any(busy) and job.turns.meets(busy))
    return Batch(revision=revision, alone_at=alone.difference(busy.alone))


def open_chain() -> Link:
    """Registers a new chain together with its first record, so that removing the whole chain is detected."""
    with journal("gateway") as audit:
        end = chain.append(Link(new_id()), [Entry(kind=Kind.LEDGER, actor=audit.actor, status="chain.begun")])
        _announce(audit, CHAIN_OPENED, end)
    return end


def _announce(audit: Journal, event: str, end: Link) -> None:
    audit.record(event, end.chain, kind=Kind.LEDGER, heads={end.chain: [end.seq, end.mac]})


class Writer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[list[_Job] | None] = queue.SimpleQueue()
        self._unsent: list[_Job] = []
        self._waiting: dict[asyncio.Future[Any], float] = {}
        self._end: Link | None = None
        self._in_hand = 0  # The jobs that the thread has.
        self._is_holding = False
        self.is_failing = False
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._thread.start()

    def record(self, entry: Entry) -> asyncio.Future[None]:
        """Done when `entry` is committed; raises LedgerDown."""
        return self._queue(_add_entries, entry, _Need.ENTRY)

    def commit(self, step: Callable[[Batch], T], turns: Turns | None = None) -> asyncio.Future[T]:
        """
        Runs `step` in the transaction of the entries that it adds. After a rollback it may run again. While another
        worker has one of its `turns`, it is put off, and the rest of its batch goes on.
        """
        return self.together(_run_steps, step, turns)

    def together(
        self, handler: Callable[[Batch, list[Item]], list[T]], item: Item, turns: Turns | None = None
    ) -> asyncio.Future[T]:
        """As `commit`, but `handler` gets all of the batch's items for it at once, and returns a result for each."""
        return self._queue(handler, item, _Need.TRANSACTION, turns)

    def look_up(self, handler: Callable[[Batch, list[Item]], list[T]], item: Item) -> asyncio.Future[T]:
        """As `together`, for a handler that records nothing. It is answered ahead of its batch's commit."""
        return self._queue(handler, item, _Need.ANSWER)

    def _queue(
        self, handler: Callable[[Batch, list[Item]], list[T]], item: Item, need: _Need, turns: Turns | None = None
    ) -> asyncio.Future[T]:
        future = self._loop.create_future()
        self._waiting[future] = self._loop.time()
        self._add(_Job(handler, item, future, need, turns))
        return future

    def _add(self, job: _Job) -> None:
        if not self._unsent:
            self._loop.call_soon(self._gather)
        self._unsent.append(job)

    def _gather(self, seen: int = 0, passes: int = 0) -> None:
        """A commit costs as much as ten records, so it waits while a pass of the loop may bring more. No timer runs."""
        size = len(self._unsent)
        is_growing = size > seen and passes < MOST_GATHERINGS
        if is_growing or (PART_OF_A_COHORT <= size < WORTH_A_TRANSACTION and passes < MOST_FOR_A_COHORT):
            self._loop.call_soon(self._gather, size, passes + 1)
        elif self._in_hand and size < WORTH_A_TRANSACTION and not all(map(_is_plain, self._unsent)):
            # A write comes three times. Unless those that are in hand can catch up, two halves pay for each trip.
            self._is_holding = True
        else:
            self._send()

    def _send(self) -> None:
        jobs, self._unsent = self._unsent, []
        self._in_hand += len(jobs)
        self._jobs.put(jobs)

    def give_up_on_stalled(self) -> None:
        """Fails the writes that have waited too long. Called periodically, in place of a timer per call."""
        cutoff = self._loop.time() - PATIENCE_S
        for future in [future for future, since in self._waiting.items() if since < cutoff]:
            del self._waiting[future]
            self.is_failing = True
            if not future.done():
                future.set_exception(LedgerDown())

    async def close(self) -> None:
        self._send()
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, PATIENCE_S)

    def _run(self) -> None:
        closing = False
        while not closing:
            taken = [self._jobs.get()]
            while not self._jobs.empty():
                taken.append(self._jobs.get())
            closing = None in taken
            waiting = [job for jobs in taken for job in jobs or ()]
            self._work_off([job for job in waiting if job.need is _Need.ANSWER])
            self._work_off([job for job in waiting if job.need is not _Need.ANSWER])
        with suppress(Error):
            promptly(self._close_chain)
        connection.close()

    def _close_chain(self) -> None:
        if self._end:
            with journal("gateway") as audit:
                _announce(audit, CHAIN_CLOSED, self._end)

    def _work_off(self, waiting: list[_Job]) -> None:
        size = MOST_TAKING_TURNS if any(job.turns for job in waiting) else ROWS_PER_STATEMENT
        for start in range(0, len(waiting), size):
            jobs = waiting[start : start + size]
            # A call that was told of the failure must not be claimed after all.
            self._write([job for job in jobs if job.future.cancelled() or not job.future.done()])
            self._loop.call_soon_threadsafe(self._finish, jobs)

    def _write(self, jobs: list[_Job], *, may_reconnect: bool = True) -> None:
        if not jobs:
            return
        try:
            promptly(lambda: self._store(jobs))
            self.is_failing &= jobs[0].need is _Need.ANSWER  # A full store can still be read.
        except (OperationalError, InterfaceError) as error:
            # The commit may have happened, so the chain's end is not known; and no step may run twice.
            was_connected = connection.connection is not None and not connection.is_usable()
            self._end = None
            connection.close()
            plain = (
                [job for job in jobs if job.need is not _Need.TRANSACTION] if was_connected and may_reconnect else []
            )
            if not self.is_failing:
                logger.error("The ledger cannot be written: %s", error)
            self.is_failing = True
            for job in jobs:
                job.error, job.is_put_off = LedgerDown(), False
            self._write(plain, may_reconnect=False)
        except Exception as error:
            if len(jobs) > 1:
                for job in jobs:  # One bad row never fails its batch.
                    self._write([job])
            else:
                logger.error(
                    "A record was refused by the store: %s", type(error).__name__, exc_info=not isinstance(error, Error)
                )
                jobs[0].error, jobs[0].is_put_off = LedgerDown(), False

    def _store(self, jobs: list[_Job]) -> None:
        if self._end is None:
            self._end = open_chain()
        by_handler = defaultdict(list)
        # Plain entries are one statement, which is a transaction by itself.
        with transaction.atomic() if any(job.need is _Need.TRANSACTION for job in jobs) else nullcontext():
            batch = _with_turns_taken(jobs)
            for job in jobs:
                if not job.is_put_off:
                    by_handler[job.handler].append(job)
            for handler, group in by_handler.items():
                for job, result in zip(group, handler(batch, [job.item for job in group]), strict=True):
                    job.result, job.error = result, None
            end = chain.append(self._end, batch.entries)
        self._end = end

    def _finish(self, jobs: list[_Job]) -> None:
        self._in_hand -= len(jobs)
        if self._is_holding and not self._in_hand:
            self._is_holding = False
            self._loop.call_soon(self._gather)
        for job in jobs:
            if job.is_put_off and (since := self._waiting.get(job.future)):
                pause_s = random.uniform(0.0005, 0.003) + min((self._loop.time() - since) / 20, 0.05)
                self._loop.call_later(pause_s, self._add, job)
                continue
            self._waiting.pop(job.future, None)
            if job.future.done():
                continue
            if job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.result)
