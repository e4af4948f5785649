"""The bound on the work of one evaluation. A step is about one operator on small operands."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

from apps.core.limits import limits
from apps.core.rules.errors import RuleError
from apps.core.runtime.threads import HEAVY_BYTES, heavy, offload_if_large

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
CHARACTERS_PER_STEP = 64
STEPS_IN_A_HURRY = 10_000  # A few milliseconds.
_is_hurried = ContextVar("is_hurried", default=False)


class TooCostly(Exception):
    """Not a RuleError, which `||` and `exists` would pass over to go on working."""


class _NeedsTime(BaseException):
    """On the event loop, it takes too long to finish. Like a cancellation, it is no fault for a caller to handle."""


def now_or_in_a_thread(work: Callable[[*Ts], T], *arguments: *Ts) -> T | asyncio.Future[T]:
    """Only running a rule shows how long it takes. So `work` may be begun twice, and must change nothing."""
    hurry = _is_hurried.set(True)
    try:
        return work(*arguments)
    except _NeedsTime:
        return asyncio.get_running_loop().run_in_executor(heavy, work, *arguments)
    finally:
        _is_hurried.reset(hurry)


async def offload_if_slow(work: Callable[[], T], size: int = 0) -> T:
    """`size` is that of what it goes through besides, in bytes."""
    if size >= HEAVY_BYTES:
        return await offload_if_large(size, work)
    result = now_or_in_a_thread(work)
    return await result if isinstance(result, asyncio.Future) else result


def steps_allowed() -> int:
    most = limits.REACH_MAX_RULE_STEPS
    return min(most, STEPS_IN_A_HURRY) if _is_hurried.get() else most


def out_of_steps() -> BaseException:
    limit = f"it takes more than {limits.REACH_MAX_RULE_STEPS} steps, the limit REACH_MAX_RULE_STEPS"
    return _NeedsTime() if _is_hurried.get() else RuleError(limit)


class Meter:
    __slots__ = ("patterns", "steps_left")

    def __init__(self, steps: float) -> None:
        self.steps_left = steps
        self.patterns: frozenset[str] = frozenset()  # Those that have been paid for.

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise TooCostly
