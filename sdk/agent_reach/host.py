"""Serves `@adapter` functions in their owner's process, and keeps the gateway told of them."""

import logging
import signal
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, Self
from urllib.parse import quote

import httpx

from agent_reach.adapters import Adapter, Function, adapters
from agent_reach.results import Document, ReachError
from agent_reach.wire import Gateway, run

logger = logging.getLogger("agent_reach")
DEFAULT_PORT = 8620
DRAIN_S = 30
HEARTBEAT_TIMEOUT_S = 10


class Host:
    """
    The system named `system`, which it declares if need be. `api_key` is the key of a person who owns the namespace;
    it defaults to REACH_OWNER_KEY. `url` is where the gateway reaches this process, if not at `host` and `port`.
    `functions` defaults to every function under `@adapter`.
    """

    def __init__(
        self,
        system: str,
        functions: Iterable[Function] | None = None,
        *,
        endpoint: str | None = None,
        api_key: str | None = None,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        url: str | None = None,
        http_client: httpx.Client | None = None,
    ) -> None:
        if host in ("0.0.0.0", "::", "") and not url:
            raise ValueError("A host that listens on every address needs url=: where the gateway reaches it.")
        self.system, self.url, self._address = system, url or "", (host, port)
        self.review: int | None = None  # Set if its declarations wait for security.
        self.problem = ""  # What the gateway last said is wrong.
        self._adapters = _chosen(functions)
        self._gateway = Gateway.at(endpoint, api_key, "REACH_OWNER_KEY", HEARTBEAT_TIMEOUT_S, retries=2)
        self._given_http, self._stopping, self._cleanup = http_client, threading.Event(), ExitStack()

    def start(self) -> Self:
        """Returns once it is registered, and serves in the background. Raises ReachError if the gateway refuses."""
        # Here, so that a program that only calls tools does not load a server.
        from agent_reach.dispatch import PROTOCOL, Dispatcher
        from agent_reach.listener import Listener

        self._stopping.clear()
        with ExitStack() as cleanup:
            self._http = self._given_http or cleanup.enter_context(httpx.Client(**self._gateway.client_options))
            listener = cleanup.enter_context(Listener(*self._address))
            self._dispatcher = listener.dispatcher = Dispatcher(self.system, self._adapters)
            cleanup.callback(self._dispatcher.close, DRAIN_S)
            threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True, name="agent-reach-host").start()
            cleanup.callback(listener.shutdown)
            host = self._address[0]
            self.url = self.url or f"http://{f'[{host}]' if ':' in host else host}:{listener.server_address[1]}"
            declared = [_declaration(each) for each in self._adapters.values() if each.point]
            self._about = {"protocol": PROTOCOL, "url": self.url, "functions": list(self._adapters)}
            self.review = self._tell("", reachpoints=declared)["review"]
            if self.review:
                logger.warning("The declarations of %s wait for review %s.", self.system, self.review)
            beating = threading.Thread(target=self._beat, daemon=True, name="agent-reach-heartbeat")
            beating.start()
            cleanup.callback(beating.join)
            self._cleanup = cleanup.pop_all()
        return self

    def _tell(self, suffix: str, **more: Any) -> Document:
        path = f"hosts/{quote(self.system, safe='')}{suffix}"
        answer = run(self._gateway.document(path, {**self._about, **more}), self._http)
        self._dispatcher.trust(answer["public_key"])
        self._interval_s = answer["heartbeat_s"]
        self._note(answer["problem"])
        return answer

    def _note(self, problem: str) -> None:
        if problem and problem != self.problem:
            logger.warning("%s: %s", self.system, problem)
        self.problem = problem

    def _beat(self) -> None:
        while not self._stopping.wait(self._interval_s):
            try:
                self._tell("/heartbeat")
            except ReachError as error:
                self._note(str(error))
        with suppress(ReachError):
            self._tell("/heartbeat", stopping=True)

    def stop(self) -> None:
        """Tells the gateway, and lets the calls that are running finish."""
        self._stopping.set()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


def serve(system: str, functions: Iterable[Function] | None = None, **options: Any) -> None:
    """Runs a `Host` until Ctrl-C or SIGTERM."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Host(system, functions, **options):
        threading.Event().wait()


def _chosen(functions: Iterable[Function] | None) -> dict[str, Adapter]:
    wanted = [each.function for each in adapters] if functions is None else list(functions)
    chosen: dict[str, Adapter] = {}
    for function in wanted:
        if not (found := [each for each in adapters if each.function is function]):
            raise ValueError(f"{function!r} is not under @adapter.")
        for each in found:
            if chosen.setdefault(each.name, each).function is not function:
                raise ValueError(f"Two functions are offered as {each.name}.")
    if not chosen:
        raise ValueError("There is no function to serve. Import the modules that use @adapter first.")
    return chosen


def _declaration(offered: Adapter) -> Document:
    assert offered.point
    endpoint = {"function": offered.name, **({"agent": True} if offered.is_agent else {})}
    return {**offered.point.declaration, "endpoint": endpoint}
