import pytest

from tests.support.live import crm, declared


@pytest.fixture
def stock(upstream):
    """Gives an install a read, a write and an agent, and returns the agent's key."""

    def fill(install, *points, **system):
        points = [declared(), declared("thing.make", "POST", "/make", {"n": "integer"}), *points]
        [key] = install.apply("key create --agent bot", **crm(upstream, **system), reachpoints=points)
        return key

    return fill
