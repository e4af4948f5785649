"""For load balancers and supervisors."""

from contextlib import suppress

from django.http import HttpRequest, HttpResponse

from apps.api.protocol import json_response
from apps.audit.writer import LedgerDown
from apps.core.errors import ReachError
from apps.gateway import runtime


async def healthz(request: HttpRequest) -> HttpResponse:
    return json_response({"ok": True})


async def readyz(request: HttpRequest) -> HttpResponse:
    services = runtime.current().services
    with suppress(ReachError):
        await services.watcher.confirm()  # So that "ready" covers what was applied a moment ago.
    if services.ledger.is_failing:
        with suppress(LedgerDown):  # With no calls coming, nothing else would find that it is back.
            await services.ledger.commit(lambda _: None)
    is_ready = services.watcher.is_current and not services.ledger.is_failing
    state = {"ok": is_ready, "store": "ready" if is_ready else "unavailable", "router": services.router.state}
    return json_response({**state, "revision": services.watcher.latest.revision}, 200 if is_ready else 503)
