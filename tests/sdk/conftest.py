import httpx
import pytest

from agent_reach import ReachClient


@pytest.fixture(scope="session")
def connections():
    """One pool for all tests: making one loads the certificate store."""
    with httpx.Client(trust_env=False, verify=False, limits=httpx.Limits(keepalive_expiry=2)) as http:
        yield http


@pytest.fixture
def client(gateway, connections):
    return ReachClient(gateway.url, gateway.key, http_client=connections)
