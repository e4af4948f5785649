"""Children of `serve` must not outlive it, even when it is killed outright."""

import os
import signal
import threading
import time

SUPERVISOR = "REACH_SUPERVISOR_PID"


def stop_with_supervisor() -> None:
    supervisor = os.getppid()
    if os.environ.get(SUPERVISOR) in (None, str(os.getpid())):
        return

    def watch() -> None:
        while str(supervisor) == os.environ[SUPERVISOR] and os.getppid() == supervisor:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="supervisor", daemon=True).start()
