import os
import socket
import struct
import threading
from contextlib import suppress

from yarl import URL

from tests.support.live import declared


def system(gateway, name, protocol, **declaration):
    return gateway.apply(systems=[{"name": name, "namespace": "crm", "protocol": protocol, **declaration}])


def point(gateway, name, system, endpoint, params=None, **declaration):
    gateway.apply(reachpoints=[declared(name, params=params, system=system, endpoint=endpoint, **declaration)])
    return name


def service_url(name):
    defaults = {
        "POSTGRESQL": "postgresql://postgres@127.0.0.1:5432/postgres",
        "MYSQL": "mysql://root@127.0.0.1:3306/mysql",
        "AMQP": "amqp://guest:guest@127.0.0.1:5672/",
        "QUEUE_REDIS": "redis://127.0.0.1:6379/9",
    }
    return URL(os.environ.get(f"REACH_TEST_{name}_URL") or defaults[name])


def declaration(url):
    """A system's entry and its secret, as the catalogue stores a URL with a password."""
    auth = {"auth": {"type": "basic", "username": url.user or "", "secret": "stored"}} if url.password else {}
    return {"url": str(url.with_user(None) if url.password else url), **auth}, url.password or ""


class Relay:
    """A TCP relay in front of a real server. Once a client has sent `trigger`, it cuts the line or goes silent."""

    def __init__(self, url):
        self._target, self._listener = (url.host, url.port), socket.create_server(("127.0.0.1", 0))
        self.url = url.with_host("127.0.0.1").with_port(self._listener.getsockname()[1])
        self.trigger, self.then, self.triggered, self._sockets = None, "cut", 0, []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [client, server]
                hit = threading.Event()
                self._requests = threading.Thread(target=self._pump, args=[client, server, True, hit], daemon=True)
                self._requests.start()
                threading.Thread(target=self._pump, args=[server, client, False, hit], daemon=True).start()

    def _pump(self, source, sink, is_request, hit):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_request and self.trigger and self.trigger in data:
                    self.triggered += 1
                    hit.set()
                if is_request or not hit.is_set():
                    sink.sendall(data)
                elif self.then == "cut":
                    break
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def reset_after(self, last_bytes):
        """Sends them to the newest client, and resets its connection."""
        client = self._sockets[-2]
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(last_bytes)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.shutdown(socket.SHUT_RD)  # A socket stays open while a thread waits on it.
        self._requests.join()
        client.close()

    def cut_all(self):
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut_all()


def install(folder, monkeypatch, module, source, entry_points):
    """A package of one module, as pip would leave it."""
    (folder / f"{module}.py").write_text(source)
    (info := folder / f"{module}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(folder)
