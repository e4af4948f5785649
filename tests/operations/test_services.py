"""The gateway's own PostgreSQL and broker, as operators really set them up."""

import asyncio
import ssl
import tempfile
from contextlib import closing

import pytest
import redis
from celery import Celery
from django.db import ConnectionHandler
from kombu.exceptions import OperationalError

from reach_platform import broker, environment
from tests.connectors.certificates import Authority
from tests.connectors.support import service_url
from tests.support.servers import Redis
from tests.support.waiting import free_port


def connect(url):
    app = Celery(set_as_current=False)
    app.conf.update(broker.configuration(url))
    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        connection.SimpleQueue("reach-test").put("hello")


@pytest.mark.services
def test_transactions_read_what_is_committed_whatever_the_servers_default(store, monkeypatch, tmp_path):
    monkeypatch.setenv("REACH_DATABASE_URL", str(service_url("POSTGRESQL")))
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    connection = ConnectionHandler({"default": environment.database(tmp_path)})["default"]
    connection.set_autocommit(False)
    with closing(connection), connection.cursor() as cursor:
        assert cursor.execute("show transaction_isolation").fetchone() == ("read committed",)


@pytest.mark.services
def test_the_broker_is_where_redis_py_finds_redis():
    with (
        tempfile.TemporaryDirectory() as folder,
        Redis("--unixsocket", f"{folder}/r", "--requirepass", "p/w") as server,
    ):
        for url in (
            f"unix://{folder}/r?db=3&password=p%2Fw",
            f"redis://:p%2Fw@127.0.0.1:{server.port}/4?health_check_interval=10",
            f"redis://default:p%2Fw@127.0.0.1:{server.port}?db=5",
        ):
            connect(broker.of_redis(url))
            with redis.Redis.from_url(url) as client:
                assert client.llen("reach-test") == 1


@pytest.mark.services
def test_a_redis_brokers_certificate_is_checked(tmp_path):
    ca, port = Authority(tmp_path), free_port()
    files = ("--tls-cert-file", ca.server_file, "--tls-key-file", ca.server_file)
    with Redis("--tls-port", port, "--tls-auth-clients", "no", *files):
        connect(broker.of_redis(f"rediss://127.0.0.1:{port}?ssl_ca_certs={ca.ca_file}"))
        for url in (f"rediss://127.0.0.1:{port}", f"rediss://localhost:{port}?ssl_ca_certs={ca.ca_file}"):
            with pytest.raises(OperationalError, match="certificate"):
                connect(url)


def test_an_amqp_brokers_certificate_is_checked(tmp_path, loop_thread, monkeypatch):
    ca, heard = Authority(tmp_path), []
    context = ca.server_context()
    context.verify_mode = ssl.CERT_NONE

    async def listen(reader, writer):
        heard.append(await reader.read(4))
        writer.close()

    server = loop_thread.run(asyncio.start_server(listen, "127.0.0.1", 0, ssl=context))
    url = f"amqps://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with pytest.raises(OperationalError, match="certificate"):
        connect(url)
    monkeypatch.setenv("SSL_CERT_FILE", ca.ca_file)
    with pytest.raises(OperationalError):
        connect(url)
    loop_thread.loop.call_soon_threadsafe(server.close)
    assert heard == [b"AMQP"]


def test_another_applications_broker_is_not_used(sqlite_install):
    script = "from reach_platform.celery import app; print(app.connection_for_write().as_uri())"
    brokers = {"REACH_BROKER_URL": "redis://127.0.0.1/1", "CELERY_BROKER_URL": "redis://127.0.0.1/2"}
    assert sqlite_install.attempt("shell", "--no-imports", "--command", script, **brokers).stdout.endswith("/1\n")
