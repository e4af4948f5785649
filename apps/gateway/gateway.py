"""A serving process's gateway: it starts and stops the parts that REST, MCP and the console call."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from apps.calls import cursors
from apps.core.errors import ReachError
from apps.core.runtime.logs import log_fault
from apps.gateway.agent_files import AgentFiles
from apps.gateway.auth.authentication import Authenticator
from apps.gateway.lookups import Lookups
from apps.gateway.pipeline.answering import Pipeline
from apps.gateway.pipeline.flow_runner import FlowRunner
from apps.gateway.pipeline.intake import Intake
from apps.gateway.pipeline.resumer import Resumer
from apps.gateway.services import Services
from apps.gateway.telemetry import metrics, reporting

logger = logging.getLogger(__name__)
TICK_S = 0.2
DRAIN_S = 100  # From the signal. With the rest of the stop, it fits the two minutes that the manual asks for.


class Gateway:
    def __init__(self, flow_runner: Callable[[Pipeline], FlowRunner]) -> None:
        self.services = Services()
        self.authenticator = Authenticator(self.services)
        self.pipeline = Pipeline(self.services, flow_runner)
        self.intake = Intake(self.pipeline)
        self.lookups = Lookups(self.services)
        self.files = AgentFiles(self.services)
        self._resumer = Resumer(self.pipeline)
        self._chores: list[asyncio.Task[None]] = []
        self._drained_at = math.inf
        reporting.spans()

    async def start(self) -> None:
        """Neither a sick system nor the model delays it; with the store away, it starts and refuses calls."""
        services = self.services
        with suppress(ReachError):
            await services.watcher.confirm()
        services.router.start()
        chores: dict[Callable[[], Awaitable[Any]], float] = {
            services.watcher.confirm: TICK_S,
            self.lookups.wake_waiters: TICK_S / 2,
            services.breakers.flush: TICK_S,
            services.secrets.refresh: TICK_S,
            self._tidy: 2,
        }
        self._chores = [asyncio.create_task(_repeat(chore, seconds)) for chore, seconds in chores.items()]
        self._resuming = asyncio.create_task(_repeat(self._resumer.tick, TICK_S))

    def begin_draining(self) -> None:
        self._drained_at = min(self._drained_at, self.services.loop.time() + DRAIN_S)
        self._resuming.cancel()
        self.lookups.release_waiters()

    async def stop(self) -> None:
        """Lets calls that are under way finish and be recorded."""
        self.begin_draining()
        if self.services.tasks:
            _, unfinished = await asyncio.wait(
                self.services.tasks, timeout=self._drained_at - self.services.loop.time()
            )
            if unfinished:
                logger.warning("Stopping with work under way after %d s. A write among it will be unknown.", DRAIN_S)
        for task in (*self._chores, *self.services.tasks):
            task.cancel()
        await self.authenticator.close()
        await self.services.close()
        await asyncio.to_thread(reporting.close)

    async def _tidy(self) -> None:
        self.services.ledger.give_up_on_stalled()
        self.services.local_counters.sweep()
        cursors.opened.cache_clear()
        self.services.histories.forget_old_copies()
        metrics.publish_tokens()
        self.authenticator.tidy()


async def _repeat(chore: Callable[[], Awaitable[Any]], seconds: float) -> None:
    task = asyncio.current_task()
    while task and not task.cancelling():  # A chore's client library may swallow the cancellation.
        await asyncio.sleep(seconds)
        try:
            await chore()
        except ReachError:
            continue  # The store is away. Calls say so, and the next round finds it back.
        except Exception as error:
            log_fault(logger, "A periodic task failed", error)
