import os

import pytest
import redis
from django.conf import settings
from django.db import connection, transaction

import reach_platform.urls  # noqa: F401  # It registers the admin's pages, which tests are generated from.
from apps.resilience.redis_counters import key_prefix
from tests.support.live import Live, Server
from tests.support.processes import Install
from tests.support.upstream import Upstream
from tests.support.waiting import LoopThread

KEPT_TABLES = {"django_migrations", "django_content_type", "auth_permission"}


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
    with transaction.atomic(), connection.cursor() as cursor:
        for table in set(connection.introspection.table_names()) - KEPT_TABLES:
            cursor.execute(f'DELETE FROM "{table}"')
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
def install(tmp_path):
    made = Install(tmp_path)
    yield made
    made.close()


def pytest_sessionfinish(session):
    """In CI a skip is a failure: whatever a test needs, CI must install."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats.get("skipped") and os.environ.get("CI"):
        reporter.write_line("Tests were skipped.", red=True)
        session.exitstatus = 1
