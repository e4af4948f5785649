"""A failed call holds its request and its reply, which may be megabytes, so it must not wait for the collector."""

import gc

import pytest

from apps.gateway.call.checked import CheckedCall
from tests.connectors.databases import Shop
from tests.connectors.support import point, system
from tests.support.waiting import eventually

ONCE = {"retry_policy": {"retryable": False}}


@pytest.fixture
def calls_in_memory():
    gc.collect()
    gc.freeze()  # Which also keeps the search short.
    gc.disable()
    yield lambda: sum(isinstance(it, CheckedCall) for it in gc.get_objects())
    gc.enable()
    gc.unfreeze()


def test_a_failed_call_is_freed_as_it_ends(gateway, upstream, tmp_path, calls_in_memory):
    upstream.on("/refused", {"message": "No."}, 400)
    upstream.on("/broken", {"message": "Oops."}, 500)
    upstream.on("/large", {"message": "No.", "trace": "x " * 50_000}, 400)
    upstream.on("/garbled", text="{", content_type="application/json")
    paths = ("refused", "broken", "large", "garbled")
    names = [gateway.point(f"thing.{path}", path=f"/{path}", **ONCE) for path in paths]
    names.append(gateway.point("thing.make", "POST", "/refused"))
    system(gateway, "db", "sql", url=Shop("sqlite", tmp_path).fill().url)
    names.append(point(gateway, "db.run", "db", {"statement": "select nothing from orders"}))
    assert not any(gateway.call(name)["ok"] for name in names * 2)
    assert gateway.call(gateway.point())["ok"]
    eventually(lambda: calls_in_memory() <= 2, 5)  # A connection keeps the context of the call that opened it.
