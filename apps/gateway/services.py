"""The long-lived parts that the calls of one process share: ledger, catalogue, router and limits."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from django.conf import settings

from apps.audit.writer import Writer
from apps.connections.resolving import PersonalCredentials
from apps.connectors.base import AnyConnector
from apps.connectors.http.client import HttpClient
from apps.conversations.history import Histories
from apps.core.runtime.logs import log_fault
from apps.core.runtime.reply_budget import ReplyBudget
from apps.gateway.snapshot.compiled import Catalogue
from apps.gateway.snapshot.secrets import SecretWatcher
from apps.gateway.snapshot.watcher import Watcher
from apps.resilience.circuits import Breakers
from apps.resilience.counters import Counters, MemoryCounters
from apps.resilience.redis_counters import RedisCounters
from apps.resilience.slots import Slots
from apps.routing.router import Router

logger = logging.getLogger(__name__)
T = TypeVar("T")
LONGEST_CALL_S = 660


class Services:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()  # Asking for it is a system call.
        self.ledger = Writer()
        self.secrets = SecretWatcher(self._retire)
        self.watcher = Watcher(self._catalogue_changed, self.secrets)
        self.histories = Histories(self.ledger)
        self.router = Router()
        self.local_counters = MemoryCounters()
        redis_url = settings.REACH_REDIS_URL
        self.counters: Counters = RedisCounters(redis_url) if redis_url else self.local_counters
        self.breakers = Breakers(self.counters, self.local_counters)
        self.slots = Slots(self.counters, self.local_counters)
        self.reply_budget = ReplyBudget(settings.REACH_MAX_REPLY_BYTES_IN_FLIGHT)
        self.personal = PersonalCredentials(self.spawn)
        self.summary_client = HttpClient()
        self.calls_in_flight = 0  # Agents' own, without their steps and context.
        self.tasks: set[asyncio.Task[Any]] = set()
        self._replaced: dict[AnyConnector, asyncio.TimerHandle] = {}

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Work that outlives its caller, and that a drain waits for."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log_fault(logger, "Background work failed", error)

    def _catalogue_changed(self, old: Catalogue, new: Catalogue) -> None:
        if new.points is not old.points:
            self.router.update({name: point.card for name, point in new.points.items()})
        if new.systems is not old.systems:
            for connector in _connectors(old) - _connectors(new):
                self._retire(connector)

    def _retire(self, connector: AnyConnector) -> None:
        """Calls in flight may still be using it."""
        self._replaced[connector] = asyncio.get_running_loop().call_later(LONGEST_CALL_S, self._close, connector)

    def _close(self, connector: AnyConnector) -> None:
        del self._replaced[connector]
        self.spawn(connector.close())

    async def close(self) -> None:
        for timer in self._replaced.values():
            timer.cancel()
        connectors = {*self._replaced, *_connectors(self.watcher.latest)}
        closing = (connector.close() for connector in connectors)
        await asyncio.gather(*closing, self.counters.close(), return_exceptions=True)
        await self.summary_client.close()
        await asyncio.to_thread(self.router.stop)
        await self.ledger.close()


def _connectors(catalogue: Catalogue) -> set[AnyConnector]:
    return {system.usable_connector for system in catalogue.systems.values() if system.usable_connector}
