"""Two planes, one process: agents' endpoints on the event loop, and the console as ordinary Django in threads."""

import os
from importlib import import_module
from typing import Any

from a2wsgi import WSGIMiddleware
from django.conf import settings
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "reach_platform.settings")
CONSOLE_THREADS = 8
console: Any = WSGIMiddleware(get_wsgi_application(), workers=CONSOLE_THREADS)  # type: ignore[arg-type]

# These need Django's apps to be loaded.
from apps.api.handler import Receive, Scope, Send, find_view, refuse_oversized, serve_view  # noqa: E402
from apps.api.mcp import server as mcp  # noqa: E402
from apps.api.serving import settle_in  # noqa: E402
from apps.core import traceparent  # noqa: E402
from apps.gateway import runtime  # noqa: E402

import_module(settings.ROOT_URLCONF)  # Now, or the first visitor to the console would hold up calls.


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _lifespan(receive, send)
        return
    traceparent.receive(scope["headers"])
    if scope["path"] in mcp.PATHS:
        await mcp.serve(scope, receive, send)
    elif found := find_view(scope["path"]):
        await serve_view(*found, scope, receive, send)
    elif not await refuse_oversized(scope, send):
        await console(scope, receive, send)


async def _lifespan(receive: Receive, send: Send) -> None:
    await receive()
    async with runtime.serving() as gateway, mcp.serving():
        settle_in(gateway)
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})
