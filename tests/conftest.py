import os
import threading

import pytest
import redis
import uvicorn
from aiohttp import web
from django.conf import settings
from django.db import connection

import reach_platform.urls  # noqa: F401  # It registers the admin's pages, which tests are generated from.
from apps.demo import loading, systems
from apps.resilience.redis_counters import key_prefix
from apps.routing.embedding import load_model
from tests.support.deadlines import Deadlines
from tests.support.issuer import PUBLIC, Issuer
from tests.support.live import Live, Server, crm, declared
from tests.support.processes import Install
from tests.support.store import empty_store
from tests.support.upstream import Upstream
from tests.support.waiting import LoopThread, eventually, free_port

pytest_plugins = ["tests.support.mcp_fixtures"]


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker, django_db_modify_db_settings):
    """As pytest-django's own, but it can drop a database that the gateway's threads are still connected to."""
    with django_db_blocker.unblock():
        home = connection.settings_dict["NAME"]
        name = connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
    yield
    if connection.vendor == "postgresql":
        with django_db_blocker.unblock():
            connection.close()
            connection.settings_dict["NAME"] = home
            with connection._nodb_cursor() as cursor:
                cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


@pytest.fixture
def store(django_db_setup, django_db_blocker):
    """An empty store with real commits. Ten times quicker than pytest-django's flush."""
    django_db_blocker.unblock()
    yield
    empty_store()
    if settings.REACH_REDIS_URL:
        with redis.Redis.from_url(settings.REACH_REDIS_URL) as client:
            for key in client.scan_iter(f"{key_prefix()}*", 1000):
                client.delete(key)
    django_db_blocker.restore()


@pytest.fixture(scope="session")
def loop_thread():
    return LoopThread()


@pytest.fixture
def upstream(loop_thread):
    system = Upstream(loop_thread)
    yield system
    system.stop()


@pytest.fixture(scope="session")
def server(django_db_setup):
    return Server()


@pytest.fixture
def gateway(store, server, upstream):
    server.start_gateway()
    try:
        yield Live(server, upstream)
    finally:
        server.stop_gateway()


@pytest.fixture
def deadlines(server, monkeypatch):
    return Deadlines(server.thread.loop, monkeypatch)


@pytest.fixture
def install(tmp_path):
    with Install(tmp_path) as made:
        yield made


@pytest.fixture
def sqlite_install(tmp_path):
    """On SQLite and without Redis, whatever the test run is on."""
    with Install.on_sqlite(tmp_path / "sqlite") as made:
        yield made


@pytest.fixture
def serve_asgi(loop_thread):
    """Serves an application on loopback, and gives its URL and a function that stops it."""
    stops = []

    def serve(application, port=None, lifespan="on", thread=loop_thread):
        port = port or free_port()
        options = {"log_config": None, "ws": "none", "interface": "asgi3", "timeout_graceful_shutdown": 0.05}
        server = uvicorn.Server(uvicorn.Config(application, port=port, lifespan=lifespan, **options))
        serving = thread.submit(server.serve())
        eventually(lambda: server.started)

        def stop():
            server.should_exit = True
            serving.result(20)

        stops.append(stop)
        return f"http://127.0.0.1:{port}", stop

    yield serve
    for stop in stops:
        stop()


@pytest.fixture
def load_demo(store, loop_thread):
    """Serves the demo's systems, with any further routes, and loads its catalogue. Gives its people's passwords."""
    runners = []

    async def listen(routes):
        runners.append(runner := web.AppRunner(systems.application("demo-token", *routes), shutdown_timeout=0.01))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    yield lambda *routes: loading.load(loop_thread.run(listen(routes)), "demo-token")
    for runner in runners:
        loop_thread.run(runner.cleanup())


@pytest.fixture
def model(settings):
    """The default model, which is downloaded and exported on a machine's first run."""
    settings.REACH_MODEL = settings.DEFAULT_MODEL
    return load_model(threading.Event())


@pytest.fixture
def issuer(gateway, upstream, settings):
    """The agent `bot` also signs in with tokens of the client `desk`, and may call `thing.get`."""
    settings.REACH_JWT_ISSUER, settings.REACH_JWT_AUDIENCES = upstream.url, [PUBLIC]
    gateway.restart()
    gateway.agent("bot", jwt_clients=["desk"])
    gateway.point()
    return Issuer(gateway, upstream)


@pytest.fixture
def stock(upstream):
    """Gives an install a read, a write and an agent, and returns the agent's key."""

    def fill(install, *points, **system):
        points = [declared(), declared("thing.make", "POST", "/make", {"n": "integer"}), *points]
        [key] = install.apply("key create --agent bot", **crm(upstream, **system), reachpoints=points)
        return key

    return fill


def pytest_sessionfinish(session):
    """In CI a skip is a failure: whatever a test needs, CI must install."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats.get("skipped") and os.environ.get("CI"):
        reporter.write_line("Tests were skipped.", red=True)
        session.exitstatus = 1
