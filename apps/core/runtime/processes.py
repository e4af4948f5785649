"""What each of the product's processes sets up for itself."""

import gc
import math
import os
import signal
import sys
import threading
import time
from functools import cache

SUPERVISOR = "REACH_SUPERVISOR_PID"
NEVER = 2**31 - 1


class FullCollections:
    """
    Python would search the whole heap whenever a large job is under way, and find next to nothing. Garbage shows
    as memory that stays in use after the job, so this searches only when that has doubled.
    """

    def __init__(self) -> None:
        self._least = math.inf

    def keep_up(self) -> None:
        while True:
            self.consider(min(map(_blocks_after, [10] * 6)))

    def consider(self, blocks_in_use: int) -> None:
        if blocks_in_use > 2 * self._least:
            gc.collect()
            self._least = sys.getallocatedblocks()
        self._least = min(self._least, blocks_in_use)


def _blocks_after(seconds: float) -> int:
    time.sleep(seconds)
    return sys.getallocatedblocks()


@cache
def tune_interpreter() -> None:
    # Nearly all garbage is freed by reference counts; the default spends a quarter of a large job looking for cycles.
    # Every call waits while it looks, so it takes few objects at a time, and `FullCollections` decides on the rest.
    gc.set_threshold(10_000, 1, NEVER)
    threading.Thread(target=FullCollections().keep_up, name="garbage", daemon=True).start()
    # A call lets go of the interpreter at each read and write, and would wait 5 ms each time behind a busy thread.
    sys.setswitchinterval(0.001)


def stop_with_supervisor() -> None:
    """Children of `serve` must not outlive it, even when it is killed outright."""
    supervisor = os.getppid()
    if os.environ.get(SUPERVISOR) in (None, str(os.getpid())):
        return

    def watch() -> None:
        while str(supervisor) == os.environ[SUPERVISOR] and os.getppid() == supervisor:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="supervisor", daemon=True).start()
