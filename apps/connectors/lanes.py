"""Connections and threads for client libraries that block. Each system has its own, so a sick one stalls no other."""

import asyncio
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from typing import Annotated, Any, Generic, TypeVar, cast

import msgspec
from pydantic import Field

from apps.connectors.failures import Effect, SystemFailure
from apps.core.errors import Code
from apps.core.next_steps import NextStep
from apps.core.specs import NUMBER

T = TypeVar("T")
LONGEST_IDLE_S = 60  # Firewalls forget quiet connections without telling either end.
# The system is told to stop first, then we stop waiting, and both before the gateway's deadline. That is how a call
# that ran out of time can say that it changed nothing.
SYSTEM_SHARE, OUR_SHARE = 0.9, 0.95
PoolSize = Annotated[
    int, NUMBER, Field(ge=1, le=200, title="Connections", description="The most that one worker opens.")
]


class Heard(Enum):
    """How much has come of the answer to what was sent ahead."""

    A_PART = auto()
    ALL = auto()  # The rest of the work waits for nothing.
    NEEDS_A_THREAD = auto()  # It is large, or something went wrong.


class Session(ABC):
    """One connection, used by one thread at a time."""

    is_sound = True
    idle_since = 0.0
    wire: socket.socket | None = None  # A duplicate of its socket, which no other connection can come to own.

    @property
    def is_cut(self) -> bool:
        return not (self.is_sound and self.wire) or self.wire.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0

    def hear(self) -> Heard:
        """Called on the event loop when `wire` has something. It must not wait."""
        return Heard.NEEDS_A_THREAD

    def abort(self) -> None:
        """Called from another thread, to free the thread that is blocked on this connection."""
        self.is_sound = False
        if self.wire:
            with suppress(OSError):
                self.wire.shutdown(socket.SHUT_RDWR)

    @abstractmethod
    def disconnect(self) -> None: ...

    def close(self) -> None:
        with suppress(Exception):  # It is being thrown away, often because it is broken.
            self.disconnect()
        if self.wire:
            self.wire.close()


S = TypeVar("S", bound=Session)


def out_of_time() -> SystemFailure:
    message = "The system did not finish in time. Nothing was changed."
    return SystemFailure(Code.UNAVAILABLE, message, Effect.NONE, NextStep.RETRY)


class Turn:
    """One call's use of a session, shared by the thread that works and the loop that waits."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.loop, self._ends, self._lock = loop, time.monotonic() + seconds, threading.Lock()
        self._session: Session | None = None
        self.is_in_a_thread = self.is_abandoned = self._is_irrevocable = False

    @property
    def remaining_s(self) -> float:
        return max(self._ends - time.monotonic(), 0.001)

    def hold(self, session: Session | None) -> None:
        with self._lock:
            self._session = session
            if session and self.is_abandoned:
                raise out_of_time()

    def become_irrevocable(self) -> None:
        """Call it just before the step that takes effect. It raises if the caller was told that nothing changed."""
        with self._lock:
            if self.is_abandoned:
                raise out_of_time()
            self._is_irrevocable = True

    def abandon(self, *, even_if_irrevocable: bool) -> bool:
        with self._lock:
            if self._is_irrevocable and not even_if_irrevocable:
                return False
            self.is_abandoned = True
            if self._session:
                self._session.abort()
            return True


class _Use(msgspec.Struct, Generic[S]):
    begin: Callable[[S, Turn], None]
    work: Callable[[S, Turn], Any]
    send_ahead: Callable[[S, Turn], bool] | None
    turn: Turn
    result: asyncio.Future[Any]

    def run_out_of_time(self) -> None:
        if not self.result.done() and self.turn.abandon(even_if_irrevocable=False):
            self.result.set_exception(out_of_time())


class Lane(Generic[S]):
    """Only `_serve` runs in a thread. A session is never handed to one while the loop listens to it."""

    def __init__(self, name: str, size: int, connect: Callable[[float], S]) -> None:
        """`connect` gets the seconds that it may take, and raises SystemFailure."""
        self._threads, self._connect = ThreadPoolExecutor(size, f"system-{name}"), connect
        self._free_places = size
        self._waiting: deque[_Use[S]] = deque()
        self._idle: list[S] = []
        self._listening: dict[S, _Use[S] | None] = {}  # It goes on between calls, which spares each two system calls.
        self._is_closed = False

    async def run(
        self,
        begin: Callable[[S, Turn], None],
        work: Callable[[S, Turn], T],
        deadline: float,
        send_ahead: Callable[[S, Turn], bool] | None = None,
    ) -> T:
        """
        `begin` must change nothing: it also finds out whether a pooled connection is still alive. If `send_ahead` asks
        for all that both need, and the answer is small, they run on the event loop.
        """
        loop = asyncio.get_running_loop()
        seconds, result = deadline - loop.time(), loop.create_future()
        use = _Use(begin, work, send_ahead, Turn(loop, seconds * SYSTEM_SHARE), result)
        timer = loop.call_later(seconds * OUR_SHARE, use.run_out_of_time)
        self._waiting.append(use)
        self._start_waiting()
        try:
            return cast(T, await result)
        except asyncio.CancelledError:
            use.turn.abandon(even_if_irrevocable=True)
            raise
        finally:
            timer.cancel()

    def _start_waiting(self) -> None:
        while self._free_places and self._waiting:
            if not (use := self._waiting.popleft()).result.done():
                self._free_places -= 1
                session = self._take()
                if not (session and self._sends_ahead(use, session)):
                    self._hand_to_a_thread(use, session)

    def _sends_ahead(self, use: _Use[S], session: S) -> bool:
        try:
            use.turn.hold(session)
            if not (use.send_ahead and session.wire and use.send_ahead(session, use.turn)):
                return False
        except Exception:  # The thread meets it again, and knows what to make of it.
            return False
        if session not in self._listening:
            use.turn.loop.add_reader(session.wire.fileno(), self._hear, session)
        self._listening[session] = use
        return True

    def _hear(self, session: S) -> None:
        if (use := self._listening[session]) is None:  # It has probably hung up, which its next use finds out.
            self._stop_listening(session)
        elif session.is_cut or (heard := session.hear()) is Heard.NEEDS_A_THREAD:
            self._hand_to_a_thread(use, session)  # uvloop reports a reset only once, even if bytes came before it.
        elif heard is Heard.ALL:
            self._listening[session] = None
            self._finish(use, *self._serve(use, session))

    def _stop_listening(self, session: S) -> None:
        if session in self._listening and session.wire:
            del self._listening[session]
            asyncio.get_running_loop().remove_reader(session.wire.fileno())

    def _hand_to_a_thread(self, use: _Use[S], session: S | None) -> None:
        if session:
            self._stop_listening(session)
        use.turn.is_in_a_thread = True
        self._threads.submit(lambda: use.turn.loop.call_soon_threadsafe(self._finish, use, *self._serve(use, session)))

    def _serve(self, use: _Use[S], pooled: S | None) -> tuple[S | None, Any]:
        """The session, and the work's result or its exception."""
        session, turn, has_begun = pooled, use.turn, False
        try:
            session = pooled or self._connect(turn.remaining_s)
            turn.hold(session)
            use.begin(session, turn)
            has_begun = True
            return session, use.work(session, turn)
        except Exception as error:
            if has_begun or not pooled or pooled.is_sound or turn.is_abandoned:
                return session, error
        finally:
            turn.hold(None)
        pooled.close()
        return self._serve(use, None)

    def _finish(self, use: _Use[S], session: S | None, result: Any) -> None:
        if not use.result.done():
            (use.result.set_exception if isinstance(result, Exception) else use.result.set_result)(result)
        if session and session.is_sound and not self._is_closed:
            session.idle_since = time.monotonic()
            self._idle.append(session)
        elif session:
            self._discard(session)
        self._free_places += 1
        self._start_waiting()

    def _take(self) -> S | None:
        while self._idle:
            if (session := self._idle.pop()).idle_since > time.monotonic() - LONGEST_IDLE_S:
                return session
            self._discard(session)
        return None

    def _discard(self, session: S) -> asyncio.Future[None]:
        self._stop_listening(session)
        return asyncio.get_running_loop().run_in_executor(self._threads, session.close)

    async def close(self) -> None:
        """Calls that are under way, or waiting, may finish. The threads end when the lane is let go of."""
        self._is_closed, idle, self._idle = True, self._idle, []
        await asyncio.gather(*map(self._discard, idle))
