"""Group commit: one thread per process writes the ledger, and each call waits for the batch that it is in."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db import Error, InterfaceError, OperationalError, connection, transaction

from apps.audit import chain
from apps.audit.chain import Entry, Link
from apps.audit.changes import Journal, journal
from apps.audit.models import Kind
from apps.core.call import new_id

logger = logging.getLogger(__name__)
T = TypeVar("T")
LARGEST_BATCH = chain.ROWS_PER_INSERT
PATIENCE_S = 15
CHAIN_OPENED, CHAIN_CLOSED = "chain.opened", "chain.closed"


class LedgerDown(Exception):
    """The record may not have been committed."""


@dataclass
class Batch:
    """The transaction that a step runs in."""

    entries: list[Entry] = field(default_factory=list)
    _done: dict[Callable[[], Any], Any] = field(default_factory=dict)

    def once(self, action: Callable[[], T]) -> T:
        """For what all steps of a batch can share, such as a lock."""
        if action not in self._done:
            self._done[action] = action()
        result: T = self._done[action]
        return result


@dataclass(slots=True)
class _Job:
    work: Entry | Callable[[Batch], Any]
    future: asyncio.Future[Any]
    is_atomic: bool
    result: Any = None
    error: Exception | None = None


def open_chain() -> Link:
    """Registers a new chain together with its first record, so that even a chain that is removed whole is missed."""
    with journal("gateway") as book:
        end = chain.append(Link(new_id()), [Entry(kind=Kind.LEDGER, actor=book.actor, status="chain.begun")])
        _announce(book, CHAIN_OPENED, end)
    return end


def _announce(book: Journal, event: str, end: Link) -> None:
    book.record(event, end.chain, kind=Kind.LEDGER, heads={end.chain: [end.seq, end.mac]})


class Writer:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._waiting: dict[asyncio.Future[Any], float] = {}
        self._end: Link | None = None
        self.is_failing = False
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._thread.start()

    def record(self, entry: Entry) -> asyncio.Future[None]:
        """Done when `entry` is committed; raises LedgerDown."""
        return self._submit(entry, is_atomic=False)

    def commit(self, step: Callable[[Batch], T]) -> asyncio.Future[T]:
        """Runs `step` in the transaction of the entries that it adds. After a rollback it may run again."""
        return self._submit(step, is_atomic=True)

    def read(self, query: Callable[[], T]) -> asyncio.Future[T]:
        """A quick query that rides along with a batch, which costs less than a thread hop of its own."""
        return self._submit(lambda _: query(), is_atomic=False)

    def _submit(self, work: Entry | Callable[[Batch], Any], *, is_atomic: bool) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._waiting[future] = self._loop.time()
        self._jobs.put(_Job(work, future, is_atomic))
        return future

    def give_up_on_stalled(self) -> None:
        """Called now and then, in place of a timer per call."""
        cutoff = self._loop.time() - PATIENCE_S
        for future in [future for future, since in self._waiting.items() if since < cutoff]:
            del self._waiting[future]
            self.is_failing = True
            if not future.done():
                future.set_exception(LedgerDown())

    async def close(self) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, PATIENCE_S)

    def _run(self) -> None:
        closing = False
        while not closing:
            taken = [self._jobs.get()]
            while len(taken) < LARGEST_BATCH and not self._jobs.empty():
                taken.append(self._jobs.get())
            closing = any(job is None for job in taken)
            jobs = [job for job in taken if job is not None]
            # A call that was told of the failure must not be claimed after all.
            self._write([job for job in jobs if job.future.cancelled() or not job.future.done()])
            self._loop.call_soon_threadsafe(self._finish, jobs)
        with suppress(Error):
            if self._end:
                with journal("gateway") as book:
                    _announce(book, CHAIN_CLOSED, self._end)
        connection.close()

    def _write(self, jobs: list[_Job], *, may_reconnect: bool = True) -> None:
        if not jobs:
            return
        try:
            self._store(jobs)
            self.is_failing = False
        except (OperationalError, InterfaceError) as error:
            # The commit may have happened, so the chain's end is not known; and no step may run twice.
            was_connected = connection.connection is not None and not connection.is_usable()
            self._end = None
            connection.close()
            plain = [job for job in jobs if not job.is_atomic] if was_connected and may_reconnect else []
            if not self.is_failing:
                logger.error("The ledger cannot be written: %s", error)
            self.is_failing = True
            for job in jobs:
                job.error = LedgerDown()
            self._write(plain, may_reconnect=False)
        except Exception as error:
            if len(jobs) > 1:
                for job in jobs:  # One bad row never fails its batch.
                    self._write([job])
            else:
                logger.error(
                    "A record was refused by the store: %s", type(error).__name__, exc_info=not isinstance(error, Error)
                )
                jobs[0].error = LedgerDown()

    def _store(self, jobs: list[_Job]) -> None:
        if self._end is None:
            self._end = open_chain()
        batch = Batch()
        # Plain entries are one statement, which is a transaction by itself.
        with transaction.atomic() if any(job.is_atomic for job in jobs) else nullcontext():
            for job in jobs:
                job.error = None
                if isinstance(job.work, Entry):
                    batch.entries.append(job.work)
                else:
                    job.result = job.work(batch)
            end = chain.append(self._end, batch.entries)
        self._end = end

    def _finish(self, jobs: list[_Job]) -> None:
        for job in jobs:
            self._waiting.pop(job.future, None)
            if job.future.done():
                continue
            if job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.result)
