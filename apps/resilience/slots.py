"""The cap on calls in flight to one system, with a short and bounded wait."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from apps.core.errors import Code, ReachError
from apps.core.next_steps import NextStep
from apps.resilience.counters import Counters, CountersAway, MemoryCounters

DEFAULT_CONCURRENCY = 512
LONGEST_WAIT_S = 1.0
MOST_WAITING = 128


def counters_away() -> ReachError:
    message = "This call is under a limit that the gateway cannot count right now (Redis is away). Nothing was sent."
    return ReachError(Code.GATEWAY_UNAVAILABLE, message, NextStep.RETRY, retry_after_s=2)


class Slots:
    """A stated cap is shared by all workers. The default one protects each process, and costs no round trip."""

    def __init__(self, shared: Counters, local: MemoryCounters) -> None:
        self._shared, self._local = shared, local
        self._waiting: Counter[str] = Counter()

    async def acquire(self, system: str, limit: int | None, holder: str, seconds: float) -> None:
        counters, most = self._shared if limit else self._local, limit or DEFAULT_CONCURRENCY
        lease = partial(counters.lease, f"slots:{system}", holder, most, seconds + 5)
        try:
            if not (await lease() or await self._wait_for(lease, system, seconds)):
                message = f"The system already has its limit of {most} calls running. Nothing was sent."
                raise ReachError(Code.OVERLOADED, message, NextStep.RETRY, retry_after_s=1)
        except CountersAway:
            raise counters_away() from None

    async def _wait_for(self, lease: Callable[[], Awaitable[bool]], system: str, seconds: float) -> bool:
        give_up_at = time.monotonic() + min(LONGEST_WAIT_S, seconds / 2)
        self._waiting[system] += 1
        try:
            while time.monotonic() < give_up_at and self._waiting[system] <= MOST_WAITING:
                await asyncio.sleep(random.uniform(0.005, 0.04))
                if await lease():
                    return True
            return False
        finally:
            self._waiting[system] -= 1

    @asynccontextmanager
    async def held(self, system: str, limit: int | None, holder: str, seconds: float) -> AsyncIterator[None]:
        await self.acquire(system, limit, holder, seconds)
        try:
            yield
        finally:
            await self.release(system, limit, holder)

    async def release(self, system: str, limit: int | None, holder: str) -> None:
        with suppress(CountersAway):  # The lease runs out by itself.
            await (self._shared if limit else self._local).release(f"slots:{system}", holder)
