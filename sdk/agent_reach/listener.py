"""The host's HTTP server: a thread for each of the gateway's connections."""

import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from agent_reach.dispatch import Dispatcher, Reply, not_run

LARGEST_REQUEST_BYTES = 16 * 2**20


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.dispatcher: Dispatcher
        self.connections: set[socket.socket] = set()
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own looks up its name, which can take seconds.

    def server_close(self) -> None:
        super().server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: Listener
    protocol_version = "HTTP/1.1"
    timeout = 60  # Longer than the gateway keeps an idle connection.
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def finish(self) -> None:
        with suppress(ConnectionError):  # The gateway stopped listening at its deadline.
            super().finish()

    def do_POST(self) -> None:
        length, dispatcher = self.headers.get("Content-Length", ""), self.server.dispatcher
        if not length.isdecimal() or int(length[:20]) > LARGEST_REQUEST_BYTES:
            self.close_connection = True
            self._send(not_run(413, "size"))
            return
        body = self.rfile.read(int(length[:20]))
        if not dispatcher.admit():
            self._send(not_run(503, "stopping"))
            return
        try:
            self._send(dispatcher.answer(body, self.headers.get("Reach-Signature", "")))
        finally:
            dispatcher.release()

    def _send(self, reply: Reply) -> None:
        self.send_response_only(reply.status)
        self.send_header("Content-Type", reply.media_type)
        self.send_header("Content-Length", str(len(reply.content)))
        if reply.not_run:
            self.send_header("Reach-Not-Run", reply.not_run)
        self.end_headers()
        self.wfile.write(reply.content)
        self.wfile.flush()

    def log_message(self, format: str, *args: Any) -> None:
        """The gateway's ledger has every call."""
