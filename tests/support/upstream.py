"""A real HTTP server on loopback that plays a company's system and remembers what reached it."""

import asyncio
import hmac
import inspect
import json
from base64 import b64encode
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict, MultiDict


@dataclass
class Seen:
    method: str
    path: str  # As it was on the wire.
    query: MultiDict
    headers: CIMultiDict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        """By the Standard Webhooks scheme, apart from the product's own code."""
        text = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + self.body
        return self.headers["webhook-signature"] == f"v1,{b64encode(hmac.digest(secret, text, 'sha256')).decode()}"


class Upstream:
    def __init__(self, loop_thread):
        self._thread = loop_thread
        self.requests, self._routes = [], {}
        self.port = 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def on(self, path, reply=None, status=200, **options):
        """`reply` is a JSON value, or a function of the aiohttp request; `options` are those of web.Response."""
        if callable(reply):
            self._routes[path] = reply
        elif "body" in options or "text" in options:
            self._routes[path] = lambda _: web.Response(status=status, **options)
        else:
            self._routes[path] = lambda _: web.json_response(reply, status=status, **options)

    def hold(self, path, reply):
        """Answers only once the returned function has been called."""
        released = asyncio.Event()

        async def held(_):
            await released.wait()
            return reply

        self.on(path, held)
        return lambda: self._thread.loop.call_soon_threadsafe(released.set)

    def count(self, path):
        return sum(seen.path == path for seen in self.requests)

    @property
    def last(self):
        return self.requests[-1]

    async def _handle(self, request):
        body = await request.read()
        path = request.rel_url.raw_path
        self.requests.append(Seen(request.method, path, request.query.copy(), request.headers.copy(), body))
        response = self._routes.get(path, lambda _: web.json_response({"done": True}))(request)
        response = await response if inspect.isawaitable(response) else response
        return response if isinstance(response, web.StreamResponse) else web.json_response(response)

    def start(self):
        async def listen():
            app = web.Application(client_max_size=2**25)
            app.router.add_route("*", "/{path:.*}", self._handle)
            self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None, max_line_size=20_000)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
            self.port = self._runner.addresses[0][1]

        self._thread.run(listen())

    def stop(self):
        self._thread.run(self._runner.cleanup())


def drop(request):
    """A reply for `on`: the request arrives, and the connection is cut."""
    request.transport.abort()
    return web.Response()
