"""A server that answers or hangs up while bytes are still on their way, in either direction."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import uvloop

from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.http.client import HttpClient
from apps.connectors.http.file_body import FileBody
from apps.connectors.http.request import HttpRequest
from apps.connectors.tls import TlsOptions
from apps.files.blobs import Lost
from tests.connectors.certificates import Authority

LARGE = b"x" * 12_000_000  # More than the kernel buffers.
TAKEN = b"HTTP/1.1 202 Taken\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(params=[uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
def exchange(request):
    """Sends one request to `serve`, which gets the socket. Returns the response and what `serve` returned."""

    async def send(url, tls, served, **parts):
        client = HttpClient(tls)
        try:
            async with asyncio.timeout(10) as limit:
                return await client.send(HttpRequest("POST", url, **parts), limit.when(), may_resend=False)
        finally:
            await client.close()
            await asyncio.to_thread(served.exception, 10)  # A gateway's loop lives on, too.

    def run(serve, authority=None, **parts):
        def accept():
            wire, _ = listener.accept()
            with authority.server_context().wrap_socket(wire, server_side=True) if authority else wire as wire:
                return serve(wire)

        tls = authority and TlsOptions(ca_file=authority.ca_file, client_cert_file=authority.client_file)
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
            listener.settimeout(10)
            served, port = thread.submit(accept), listener.getsockname()[1]
            return request.param(
                send(f"http{'s' if tls else ''}://127.0.0.1:{port}", tls, served, **parts)
            ), served.result()

    return run


def take_then_read(wire):
    received = wire.recv(1000).partition(b"\r\n\r\n")[2]
    wire.sendall(TAKEN)
    time.sleep(0.05)
    return len(received) + len(wire.makefile("rb").read())


@pytest.mark.parametrize("length", [b"", b"Content-Length: 300000\r\n"], ids=["ended by closing", "a length"])
def test_a_slow_reader_gets_all_of_a_tls_reply_that_ends_without_a_goodbye(exchange, tmp_path, length):
    heard = []

    async def listen(piece):
        heard.append(piece)
        await asyncio.sleep(0.1 if len(heard) == 1 else 0)

    def serve(wire):
        wire.recv(1000)
        wire.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n" + length + b"\r\n")
        for size in (1000, 200_000, 99_000):
            wire.sendall(LARGE[:size])
            time.sleep(0.02)

    response, _ = exchange(serve, Authority(tmp_path), listener=listen)
    assert len(response.content) == 300_000


@pytest.mark.parametrize(
    "parts", [{"body": LARGE}, {"file_body": FileBody(LARGE, {"none": None})}], ids=["held", "file"]
)
@pytest.mark.parametrize("over_tls", [False, True], ids=["plain", "TLS"])
def test_a_server_that_accepts_before_it_reads_still_gets_the_whole_request(exchange, tmp_path, parts, over_tls):
    response, received = exchange(take_then_read, Authority(tmp_path) if over_tls else None, **parts)
    assert (response.status, received) == (202, len(LARGE))


def test_a_file_that_breaks_off_after_it_was_accepted_leaves_the_outcome_unknown(exchange):
    async def read():
        yield LARGE
        file_body.failure = Lost()
        raise file_body.failure

    file_body = SimpleNamespace(size=len(LARGE) + 1, read=read, failure=None)
    with pytest.raises(SystemFailure, match="missing from the gateway's file storage") as raised:
        exchange(take_then_read, file_body=file_body)
    assert raised.value.effect == Effect.UNKNOWN


def test_a_refusal_is_heard_although_its_server_reads_no_further(exchange):
    def serve(wire):
        wire.recv(1000)
        wire.sendall(b"HTTP/1.0 401 No\r\n\r\nno")
        wire.shutdown(socket.SHUT_WR)
        return wire.dup()

    response, still_open = exchange(serve, body=LARGE)
    still_open.close()
    assert (response.status, response.content) == (401, b"no")
