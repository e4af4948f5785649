"""This process's one gateway, and the way to it from the console's threads."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from django.dispatch import receiver
from django.utils import translation

from apps.audit.changes import revised
from apps.core.errors import Code, ReachError
from apps.gateway.gateway import Gateway
from apps.gateway.snapshot.compiled import Catalogue

T = TypeVar("T")
_running: list[Gateway] = []


@asynccontextmanager
async def serving(gateway: Gateway) -> AsyncIterator[Gateway]:
    await gateway.start()
    _running.append(gateway)
    try:
        yield gateway
    finally:
        await gateway.stop()
        _running.remove(gateway)


def current() -> Gateway:
    if not _running:
        message = "This process does not serve calls; start it with agent-reach serve."
        raise ReachError(Code.GATEWAY_UNAVAILABLE, message)
    return _running[-1]


def from_thread(work: Callable[[Gateway], Coroutine[Any, Any, T]]) -> T:
    """Runs `work` on the gateway's loop and waits. Never call it in a transaction: the ledger would wait for it."""
    gateway = current()
    with translation.override(None):  # It runs in a copy of this context, and what it records is English.
        return asyncio.run_coroutine_threadsafe(work(gateway), gateway.services.loop).result()


def confirmed_catalogue() -> Catalogue:
    """The one by which this process decides calls. From a console thread."""
    return from_thread(lambda gateway: gateway.services.watcher.confirm())


@receiver(revised)
def _load_own_change(**_: Any) -> None:
    """A change made through this process holds here by the time that the person is answered."""
    if _running:
        with suppress(ReachError):
            confirmed_catalogue()


def note_failed_sign_in(address: str, via: str, who: str = "") -> None:
    """From a console thread. `who` must be a known name."""
    if _running:
        from_thread(lambda gateway: gateway.authenticator.note_failed_sign_in(address, via, who))
