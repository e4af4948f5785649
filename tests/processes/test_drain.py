import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually


def is_refused(port):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except ConnectionRefusedError:
        return True
    return False


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.services)])
def test_a_draining_server_turns_new_connections_away(install, upstream, stock, loop_thread, workers):
    released = asyncio.Event()
    upstream.on("/make", lambda _: released.wait())
    key = stock(install)
    server = install.serve("--no-jobs", "--workers", workers)
    with ThreadPoolExecutor() as pool:
        write = pool.submit(server.client(key).call, "thing.make")
        eventually(lambda: upstream.requests)
        server.popen.terminate()
        eventually(lambda: is_refused(server.port), 12)
        loop_thread.loop.call_soon_threadsafe(released.set)
        assert write.result()["ok"]
    assert server.popen.wait(60) == 0
