"""What each of the product's processes sets up for itself."""

import gc
import os
import signal
import sys
import threading
import time
from functools import cache

SUPERVISOR = "REACH_SUPERVISOR_PID"
NEVER = 2**31 - 1
HEADROOM = 1.25  # A heap that has grown by more since the last search has a large job in it.


class FullCollections:
    """
    Python would search the whole heap just when a large job has filled it, and every call waits while it does. This
    searches by the clock, since a few objects of garbage may hold megabytes, but puts that off during such a job.
    """

    def __init__(self) -> None:
        self._most_blocks = HEADROOM * sys.getallocatedblocks()

    def keep_up(self) -> None:
        took_s = 0.0
        while True:
            time.sleep(min(max(10, 1000 * took_s), 120))  # A thousandth of the time goes on it.
            began = time.thread_time()
            self.consider(sys.getallocatedblocks())
            took_s = time.thread_time() - began

    def consider(self, blocks_in_use: int) -> None:
        if blocks_in_use < self._most_blocks:
            gc.collect()
            self._most_blocks = HEADROOM * sys.getallocatedblocks()
        else:
            self._most_blocks *= HEADROOM  # What stays in use is no job, but a larger catalogue or garbage.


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
