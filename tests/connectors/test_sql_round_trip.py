"""A read on a warm PostgreSQL connection is sent whole, and keeps every promise of one that is sent step by step."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from yarl import URL

from apps.connectors.lanes import Lane
from tests.connectors.databases import MANY, SLOW, Shop
from tests.connectors.support import Relay, point, system
from tests.support.deadlines import ALMOST, LONG_MS
from tests.support.pooled import pooled
from tests.support.waiting import eventually

pytestmark = pytest.mark.services
ONCE = {"retry_policy": {"retryable": False}}


@pytest.fixture(scope="module")
def shop():
    yield (made := Shop("postgresql", None).fill())
    made.drop()


@pytest.fixture
def warm(gateway, shop):
    """Declares a system whose connection has served a call, and gives a function that declares its statements."""

    def connect(url=None, pool_size=1):
        system(gateway, "db", "sql", url=str(url or shop.url), options={"pool_size": pool_size})

        def declare(statement, params=None, endpoint=None, name="db.run", **more):
            point(gateway, name, "db", {"statement": statement, **(endpoint or {})}, params, **ONCE, **more)
            return lambda **values: gateway.call(name, values)

        assert declare("select 1")()["ok"]
        return declare

    return connect


@pytest.fixture
def in_threads(monkeypatch):
    uses, hand_over = [], Lane._hand_to_a_thread
    monkeypatch.setattr(Lane, "_hand_to_a_thread", lambda *given: (uses.append(given[1]), hand_over(*given)))
    return uses


@pytest.fixture
def relay(shop):
    with Relay(URL(shop.url).with_query(sslmode="disable")) as made:
        yield made


def test_only_a_large_answer_takes_a_thread(warm, in_threads):
    sql = warm()
    numbers = sql(
        "select generate_series(1, :n) as i", {"n": "integer"}, {"max_rows": 9000}, response={"select": "[-1]"}
    )
    in_threads.clear()
    assert [numbers(n=n)["data"] for n in (1, 250, 3)] == [{"i": 1}, {"i": 250}, {"i": 3}]
    assert in_threads == []
    assert numbers(n=8000)["data"] == {"i": 8000}
    assert len(in_threads) == 1
    assert numbers(n=2)["data"] == {"i": 2}
    assert len(in_threads) == 1


def test_a_small_answer_that_is_large_as_json_does_not_stall_the_loop(warm):
    columns = ", ".join(f"null as {'long_name_' * 6}{n}" for n in range(20))
    answer = warm()(f"select {columns} from generate_series(1, 100)", response={"select": "length(@)"})()
    assert answer["data"] == 100


def test_it_changes_neither_rows_nor_its_session(warm, shop):
    sql = warm()
    refused = sql("update orders set customer = 'x' returning id", action="read")()
    assert "action: write" in refused["error_message"]
    assert shop.run("select count(*) from orders where customer = 'x'") == [(0,)]
    assert sql("select set_config('application_name', 'other', false)")()["ok"]
    assert sql("select current_setting('application_name') as name")()["data"] == [{"name": "agent-reach"}]


def test_the_server_stops_it_in_time(warm, monkeypatch):
    sql = warm()
    [before] = sql("select pg_backend_pid()")()["data"]
    with monkeypatch.context() as patch:
        patch.setattr("apps.connectors.lanes.SYSTEM_SHARE", 50 / LONG_MS)
        assert "did not finish in time" in sql(f"select {SLOW['postgresql']}", timeout_ms=LONG_MS)()["error_message"]
    assert sql("select pg_backend_pid()")()["data"] == [before]


def test_an_endless_one_is_cut_and_a_late_error_is_not_missed(warm):
    sql = warm()
    assert sql(MANY["postgresql"], endpoint={"max_rows": 2})()["data"] == [{"i": 1}, {"i": 2}]
    assert sql("select 1 / (300 - i) from generate_series(1, 300) i")()["upstream_reason"] == "division by zero"
    assert sql("select concat(:who, '!') as said", {"who": "string"})(who="ann")["data"] == [{"said": "ann!"}]


def test_a_connection_that_died_while_idle_is_replaced(warm, relay, shop):
    read = warm(relay.url)("select pg_backend_pid() as pid")
    assert read()["ok"]
    relay.cut_all()
    [row] = read()["data"]
    shop.run(f"select pg_terminate_backend({row['pid']}, 5000)")
    assert read()["data"] != [row]


def test_large_parameters_are_encoded_in_a_thread(warm, in_threads):
    count = warm()("select cardinality(:ids::int[]) as n", {"ids": "array"}, {"one": True})
    in_threads.clear()
    assert count(ids=[1, 2])["data"] == {"n": 2}
    assert in_threads == []
    assert count(ids=[1] * 10_000)["data"] == {"n": 10_000}
    assert len(in_threads) == 1


def test_a_reset_after_a_part_of_the_answer_frees_its_place(warm, relay, server):
    read = warm(relay.url)("select 424242 as n")
    relay.trigger, relay.then = b"424242", "silence"
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(read)
        eventually(lambda: relay.triggered)
        relay.trigger = None
        server.thread.loop.call_soon_threadsafe(relay.reset_after, b"1")  # So the loop learns of both at once.
        assert answer.result().get("data") == [{"n": 424242}]
    assert read()["ok"]


@pytest.mark.parametrize(("declared", "times"), [({}, 2), ({"idempotent": False}, 1)])
def test_only_a_harmless_read_goes_again_when_its_connection_breaks(warm, relay, declared, times):
    read = warm(relay.url)("select 424242", **declared)
    relay.trigger = b"424242"
    assert not read()["ok"]
    assert relay.triggered == times


def test_the_next_call_never_gets_the_answer_of_one_that_ran_out_of_time(warm, relay, deadlines):
    sql = warm(relay.url)
    relay.trigger, relay.then = b"424242", "silence"
    late = deadlines.run_out(sql("select 424242", timeout_ms=LONG_MS), once=lambda: relay.triggered, share=ALMOST)
    assert late.code == "UNAVAILABLE"
    assert sql("select 7 as n")()["data"] == [{"n": 7}]


def test_calls_that_share_connections_behind_a_pooler_get_their_own_rows(warm, shop):
    with pooled(shop.url, forgets=True) as behind:
        statement = "select :n + 0 as n, 1 / (:n % 7) as fails, repeat('x', :n % 5 * 6000) as padding"
        read = warm(behind, pool_size=3)(statement, {"n": "integer"}, {"one": True}, response={"select": "n"})
        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(lambda n: read(n=n).get("data"), range(1, 100)))
    assert answers == [n if n % 7 else None for n in range(1, 100)]
