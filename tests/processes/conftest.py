import pytest

from tests.support.live import declared


@pytest.fixture
def stock(upstream):
    """Gives an install a read, a write and an agent, and returns the agent's key."""

    def fill(install, *points, **system):
        install.apply(
            namespaces=[{"name": "crm"}],
            systems=[{"name": "backend", "namespace": "crm", "url": upstream.url, **system}],
            reachpoints=[declared(), declared("thing.make", "POST", "/make", {"n": "integer"}), *points],
            roles=[{"name": "all", "grants": [{"target": "*", "actions": ["read", "write"]}]}],
            agents=[{"name": "bot", "roles": ["all"], "namespaces": ["crm"]}],
        )
        return install.run("key", "create", "--agent", "bot")

    return fill
