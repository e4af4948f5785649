import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import connection
from yarl import URL

from apps.connectors.sql import pipeline
from apps.connectors.sql.connector import SqlConnector
from apps.connectors.sql.sqlite import Sqlite
from apps.connectors.sql.statement import MYSQL, POSTGRESQL, SQLITE, Statement
from apps.connectors.testing import ConnectorKit, Scenario, unused_port
from apps.core.errors import Invalid
from tests.connectors.databases import ENGINES, MANY, NAME, SERVERS, SLOW, Shop
from tests.connectors.support import Relay, declaration, point, service_url, system
from tests.support.deadlines import ALMOST, LONG_MS
from tests.support.live import declared

ONCE = {"retry_policy": {"retryable": False}}
INSERT = "insert into orders values (4, 'cy', 1)"


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    made = {}
    yield lambda engine: made.get(engine) or made.setdefault(engine, Shop(engine, tmp_path_factory.mktemp("sql")))
    for shop in made.values():
        shop.drop()


@pytest.fixture(params=ENGINES)
def shop(request, shops):
    return shops(request.param).fill()


@pytest.fixture
def sql(gateway, shop):
    system(gateway, "db", "sql", url=shop.url)

    def declare(statement, params=None, endpoint=None, **more):
        name = point(gateway, "db.run", "db", {"statement": statement, **(endpoint or {})}, params, **more)
        return lambda **values: gateway.call(name, values, user="bob")

    return declare


def only(*engines):
    return pytest.mark.parametrize(
        "shop", [e for e in ENGINES if getattr(e, "values", [e])[0] in engines], indirect=True
    )


def ids(answer):
    assert answer["ok"], answer
    return [row["id"] for row in answer["data"]]


class TestKit(ConnectorKit):
    connector = SqlConnector
    not_applicable = {
        "rate_limited": "Databases have no such answer.",
        "server_error": "See test_a_lost_commit_is_unknown_and_sent_once.",
        "unauthorized": "See test_an_account_without_rights_is_denied; SQLite has no accounts.",
        "forbidden": "The same.",
    }

    @pytest.fixture
    def scenario(self, situation, shop):
        endpoint, expected = {
            "read": ({"statement": "select customer from orders where id = :id"}, [{"customer": "ann"}]),
            "not_found": ({"statement": "delete from orders where id = 9", "one": True}, None),
            "timeout": ({"statement": f"update orders set total = {SLOW[shop.engine]}"}, None),
            "oversized": ({"statement": f"select '{'x' * 5000}' as a from ({MANY[shop.engine]}) as n"}, None),
        }.get(situation, ({"statement": "delete from orders where id = :id"}, [{"rows_affected": 1}]))
        entry, secret = declaration(URL(shop.url)) if shop.engine != "sqlite" else ({"url": shop.url}, "")
        if situation == "unreachable":
            away = shop.url + ".gone" if shop.engine == "sqlite" else URL(entry["url"]).with_port(unused_port())
            entry["url"] = str(away)
        declared = {"endpoint": endpoint, "params_schema": {"properties": {"id": {"type": ["integer", "string"]}}}}
        declared |= {"action": "read"} if situation == "oversized" else {}
        params = {"id": "\0" if situation == "bad_params" else 1}
        return Scenario(entry, declared, params, secret, expected, rolls_back=True)


def test_a_parameter_is_only_a_value(sql, shop):
    find = sql("select id from orders where customer = :who and customer like '%b' -- :not_one", {"who": "string"})
    assert ids(find(who="bob")) == [2, 3]
    for text in ("' or '1'='1", "\\' or 1=1 -- ", "x'; delete from orders; --", "%s", ":who", "工单😀"):
        assert find(who=text)["data"] == []
    assert shop.ids() == [1, 2, 3]


def test_optional_filters_and_lists(sql):
    find = sql(
        "select id from orders where (:least is null or total >= :least) [[ and customer = :who ]]"
        " [[ and id in (:ids) ]] [[ and id not in :but ]] order by id;",
        {"who": "string", "least": "number", "ids": "array", "but": "array"},
    )
    assert ids(find()) == ids(find(but=[])) == [1, 2, 3]
    assert ids(find(who="bob", least=5.5)) == [2]
    assert ids(find(least=19.99)) == [1, 2]
    assert ids(find(ids=[1, 3], but=[3])) == [1]
    assert ids(find(ids=[])) == ids(find(who="")) == []


def test_a_bound_value_wins_over_a_parameter(sql):
    mine = sql("select id from orders where customer = :who", {"who": "string"}, bind={"sql.who": "meta.user"})
    assert ids(mine(who="ann")) == [2, 3]


def test_a_read_cannot_write_even_after_a_write_on_its_connection(sql, shop):
    assert sql(INSERT, action="write")()["data"] == [{"rows_affected": 1}]
    refused = sql("delete from orders", action="read")()
    assert refused.code == "UPSTREAM_REJECTED"
    assert "action: write" in refused["error_message"]
    assert sql("delete from orders where id = 1", action="write", idempotent=True)()["ok"]
    assert shop.ids() == [2, 3, 4]


def test_an_endless_result_is_capped_and_marked(sql, shop):
    endless = sql(MANY[shop.engine], endpoint={"max_rows": 50})
    for answer in (endless(), endless()):
        assert answer["data"] == [{"i": i} for i in range(1, 51)]
        assert answer["truncated"][0]["more"]
        assert "first 50 rows" in answer["notices"][0]
    assert "truncated" not in sql("select id from orders", endpoint={"max_rows": 3})()


def test_one_row_or_nothing_happens(sql, shop):
    remove = sql("delete from orders where customer = :who", {"who": "string"}, {"one": True}, action="write")
    assert remove(who="bob").code == "UPSTREAM_REJECTED"
    assert remove(who="zed").code == "NOT_FOUND"
    assert shop.ids() == [1, 2, 3]
    assert remove(who="ann")["data"] == {"rows_affected": 1}
    assert "matched no rows" in sql("delete from orders where id = 9", action="write")()["notices"][0]


def test_a_broken_constraint_gives_its_reason_and_the_pool_lives_on(sql):
    refused = sql("insert into orders values (1, 'cy', 1)", action="write")()
    assert refused.code == "UPSTREAM_REJECTED"
    assert "It says" in refused["error_message"]
    assert sql("select a.id, b.id from orders a, orders b where a.id = 1 and b.id = 2")()["data"] == [
        {"id": 1, "id_2": 2}
    ]


def slow_write(sql, shop):
    return sql(f"update orders set total = 7 + {SLOW[shop.engine]}", action="write", timeout_ms=LONG_MS, **ONCE)


def test_a_write_that_runs_out_of_time_changed_nothing_and_says_so(sql, shop, deadlines, monkeypatch):
    running, run = threading.Event(), Sqlite.run

    def watched(database, job):  # SQLite can interrupt only a statement that has begun.
        database._connection.set_progress_handler(running.set, 10_000)
        return run(database, job)

    monkeypatch.setattr(Sqlite, "run", watched)
    late = deadlines.run_out(slow_write(sql, shop), lambda: shop.engine != "sqlite" or running.is_set(), ALMOST)
    assert late.code == "UNAVAILABLE"
    assert late["retryable"]
    assert ids(sql("select id from orders where total > 10 order by id")()) == [1, 2]


@pytest.mark.parametrize("shop", SERVERS, indirect=True)
def test_a_server_is_told_when_to_stop_a_write(sql, shop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("apps.connectors.lanes.SYSTEM_SHARE", 300 / LONG_MS)
        late = slow_write(sql, shop)()
    assert late.code == "UNAVAILABLE"
    assert ids(sql("select id from orders where total > 10 order by id")()) == [1, 2]


def test_a_decimal_is_compared_as_a_number(gateway, sql):
    sql("select total from orders where id = 1", endpoint={"one": True})
    gateway.point("order.refund", "POST", params={"amount": "number"}, context={"order": {"target": "db.run"}})
    rule = {"name": "cap", "target": "order.refund", "when": "params.amount > context.order.total", "effect": "deny"}
    gateway.apply(policies=[rule])
    codes = [gateway.call("order.refund", {"amount": amount}).code for amount in (3, 19.99, 20, 100)]
    assert codes == [None, None, "POLICY_DENIED", "POLICY_DENIED"]


@only("postgresql")
def test_select_adds_and_compares_decimals(sql):
    totals = "select * from (values (10.50), (0.50), (100.00), (cast(:more as numeric))) as t (total)"
    select = "{sum: sum([?total < `1000`].to_number(total)), most: max_by(@, &total).total}"
    answer = sql(totals, {"more": "number"}, response={"select": select})(more="12345678901234567890.12")
    assert answer["data"] == {"sum": 111, "most": "12345678901234567890.12"}


@only("sqlite")
def test_a_number_that_sqlite_would_round_is_refused(sql):
    run = sql("select :n as n", {"n": "number"})
    assert run(n="10.50")["data"] == [{"n": 10.5}]
    assert "more digits" in run(n="12345678901234567890.12")["error_message"]


@only("postgresql")
def test_postgresql_values(sql):
    values = {
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "12345678901234567890.10": "12345678901234567890.10",
        "0::numeric(20, 8)": "0.00000000",
        "0.00000001": "0.00000001",
        "concat('%', :word, :absent, '%')": "%a%",
        "json_build_object('k', :word)": {"k": "a"},
        "(:absent) is null": True,
        ":doc::jsonb -> :word is not null": True,
        ":size * :size": 250_000,
        "cast(:tags as varchar(5)[])": ["a", "b"],
        "array['b'] && :tags": True,
        "array[500] && :sizes and array[500::bigint] && :sizes": True,
        "(select max(n * n) from unnest(:sizes) n)": 250_000,
        "(select max(tag) from unnest(:tags) tag)": "b",
        "date '2026-03-31'": "2026-03-31",
        "timestamp '2026-03-31 09:30'": "2026-03-31T09:30:00",
        "date 'infinity'": "infinity",
        "interval '1 month'": "1 mon",
        "'NaN'::float": "NaN",
        "'\\x00ff'::bytea": "AP8=",
        "(array[[1.5], [2]])": [["1.5"], ["2"]],
        "int4range(1, 5)": "[1,5)",
        ":doc::jsonb": {"a": []},
        "100 - :amount": "80.01",
        "'b' = any(:tags)": True,
        "$q$ :x; $q$": " :x; ",
    }
    columns = ", ".join(f"{source} as c{number}" for number, source in enumerate(values))
    types = {"doc": "object", "amount": "number", "tags": "array", "word": "string", "absent": "string"}
    read = sql(f"select {columns}", types | {"size": "integer", "sizes": "array"}, {"one": True})
    for _ in range(2):
        answer = read(doc={"a": []}, amount=19.99, tags=["a", "b"], word="a", size=500, sizes=[1, 500])
        assert list(answer["data"].values()) == list(values.values())


@pytest.mark.parametrize(
    ("statement", "action"),
    [
        ("/* mend */ UPDATE orders set total = 0", "write"),
        ("with old as (select 1) delete from orders", "write"),
        ("with moved as (delete from orders returning *) select * from moved", "write"),
        (
            "with a as (select '(update x' c) select (replace (c, 'a', '')) from a",
            "read",
        ),
        ("select * from orders where note = 'delete from orders' for update", "read"),
    ],
)
def test_the_action_follows_from_the_statement(statement, action):
    assert SqlConnector.default_action(SqlConnector.Endpoint(statement=statement)) == action


@only("postgresql")
def test_a_number_inside_json_keeps_its_digits(sql):
    read = sql("""select '{"a": 12345678901234567.891}'::jsonb j""", None, {"one": True}, response={"summary": "{j.a}"})
    assert read()["summary"] == "12345678901234567.891"


@only("postgresql")
def test_a_read_stays_read_only_when_its_parameter_is_typed_anew(sql, shop):
    refused = sql("update orders set customer = concat(:who, '') returning id", {"who": "string"}, action="read")(
        who="x"
    )
    assert refused.code == "UPSTREAM_REJECTED"
    assert "action: write" in refused["error_message"]
    assert shop.run("select count(*) from orders where customer = 'x'") == [(0,)]


@only("postgresql")
def test_a_write_returns_its_first_rows_and_is_done_whole(sql, shop, monkeypatch):
    held, take = [], pipeline.Pipeline.next_result
    monkeypatch.setattr(pipeline.Pipeline, "next_result", lambda self: (it := take(self), held.append(it.ntuples))[0])
    statement = "insert into orders select i, concat(:who, i), 1 from generate_series(4, 5000) i returning id"
    answer = sql(statement, {"who": "string"}, {"max_rows": 2}, action="write")(who="cy")
    assert ids(answer) == [4, 5]
    assert answer["truncated"][0]["more"]
    assert len(shop.ids()) == 5000
    assert max(held) == pipeline.ROWS_AT_A_TIME
    moved = "with gone as (delete from orders where id > 3 returning id) update orders set total = 0 where id = 0"
    answer = sql(moved, action="write")()
    assert answer["data"] == [{"rows_affected": 0}]
    assert answer.get("notices") is None
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("shop", SERVERS, indirect=True)
def test_a_tiny_decimal_is_written_in_full_and_is_still_a_number(gateway, sql):
    assert sql("select 0.00000002 as rate", endpoint={"one": True})()["data"] == {"rate": "0.00000002"}
    more = {"context": {"fx": {"target": "db.run"}}, "bind": {"sql.rate": "context.fx.rate"}}
    point(gateway, "db.use", "db", {"statement": "select :rate + 1 as more"}, {"amount": "number"}, **more)
    rule = {"name": "cap", "target": "db.use", "when": "params.amount > context.fx.rate", "effect": "deny"}
    gateway.apply(policies=[rule])
    assert gateway.call("db.use", {"amount": 1e-8})["data"] == [{"more": "1.00000002"}]
    assert gateway.call("db.use", {"amount": 3e-8}).code == "POLICY_DENIED"


@only("mysql")
def test_a_procedure_that_commits_and_then_fails_is_unknown(sql, shop):
    body = f"{INSERT}; if keeps then commit; end if; signal sqlstate '45000' set message_text = 'No.';"
    shop.run(f"create procedure pay(keeps bool) begin {body} end")
    pay = sql("call pay(:keeps)", {"keeps": "boolean"}, action="write")
    assert pay(keeps=False).code == "UPSTREAM_REJECTED"
    assert shop.ids() == [1, 2, 3]
    assert pay(keeps=True).code == "OUTCOME_UNKNOWN"
    assert shop.ids() == [1, 2, 3, 4]


@only("mysql")
def test_mysql_values(sql):
    read = sql("select total, date '2026-03-31' d, time '09:30' t, x'00ff' b, 'it\\'s :x' q from orders where id = 1")
    assert read()["data"] == [{"total": "19.99", "d": "2026-03-31", "t": "09:30:00", "b": "AP8=", "q": "it's :x"}]


@only("mysql")
def test_what_a_rollback_cannot_undo_is_unknown(sql, shop):
    shop.run("alter table orders engine = MyISAM")
    assert sql(f"{INSERT}, (1, 'duplicate', 1)", action="write")().code == "OUTCOME_UNKNOWN"
    several = sql("update orders set total = 0", endpoint={"one": True}, action="write")()
    assert several.code == "OUTCOME_UNKNOWN"
    assert "Nothing was changed" not in several["error_message"]
    assert shop.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("shop", SERVERS, indirect=True)
def test_a_lost_commit_is_unknown_and_sent_once(gateway, sql, shop):
    with Relay(URL(shop.url)) as relay:
        system(gateway, "db", "sql", url=str(relay.url.with_query(sslmode="disable")))
        assert sql("select 1")()["ok"]
        relay.cut_all()  # A pooled connection that died is replaced before anything is sent.
        relay.trigger = b"commit\0" if shop.engine == "postgresql" else b"\x03commit"
        assert sql(INSERT, action="write")().code == "OUTCOME_UNKNOWN"
    assert relay.triggered == 1
    assert shop.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("shop", SERVERS, indirect=True)
def test_a_silent_server_does_not_keep_the_only_connection(gateway, sql, shop, deadlines):
    with Relay(URL(shop.url)) as relay:
        system(gateway, "db", "sql", url=str(relay.url.with_query(sslmode="disable")), options={"pool_size": 1})
        relay.trigger, relay.then = b"424242", "silence"
        read = sql("select 424242", timeout_ms=LONG_MS, **ONCE)
        assert deadlines.run_out(read, once=lambda: relay.triggered, share=ALMOST).code == "UNAVAILABLE"
        assert sql("select 1")()["ok"]


@pytest.mark.parametrize("shop", SERVERS, indirect=True)
def test_an_account_without_rights_is_denied(gateway, sql, shop):
    read, account = sql("select id from orders"), URL(shop.url).with_user(NAME).with_password("p@ss/密码")
    system(gateway, "db", "sql", url=str(account))
    assert read().code == "UPSTREAM_DENIED"
    is_mysql = shop.engine == "mysql"
    users = [f"{NAME}@'{host}'" for host in ("%", "localhost")] if is_mysql else [NAME]
    try:
        for user in users:
            shop.run(f"create user {user} {'identified by' if is_mysql else 'password'} 'p@ss/密码'")
            shop.run(f"grant select (id) on orders to {user}")
        assert ids(read()) == [1, 2, 3]
        assert sql("select total from orders")().code == "UPSTREAM_DENIED"
    finally:
        shop.run("drop table orders")
        shop.run(f"drop user {', '.join(users)}")


@only("sqlite")
def test_a_stalled_database_delays_no_other_system(gateway, sql, shop):
    system(gateway, "db", "sql", url=shop.url, options={"pool_size": 1})
    system(gateway, "other", "sql", url=shop.url)
    point(gateway, "other.read", "other", {"statement": "select 1"})
    write = sql("insert into orders values (:id, 'cy', 1)", {"id": "integer"}, action="write")
    shop.run("begin immediate")
    with ThreadPoolExecutor(8) as pool:
        stalled = [pool.submit(write, id=10 + number) for number in range(8)]
        assert gateway.call("other.read")["ok"]
        assert not any(call.done() for call in stalled)
        shop.run("rollback")
    assert all(call.result()["ok"] for call in stalled)


def test_the_gateways_own_store_is_refused(gateway, tmp_path):
    store = connection.settings_dict
    if connection.vendor == "sqlite":
        url, alias = f"sqlite:///{store['NAME']}", tmp_path / "alias.db"
        with sqlite3.connect(alias) as copy:
            connection.connection.backup(copy)
        with pytest.raises(Invalid, match="own store"):
            system(gateway, "db", "sql", url=url)
        system(gateway, "db", "sql", url=f"sqlite:///{alias}")
        refused = gateway.call(point(gateway, "db.run", "db", {"statement": "select * from access_key"}))
    else:
        url = URL(os.environ["REACH_TEST_DATABASE_URL"]).with_path(store["NAME"]).with_port(int(store["PORT"] or 5432))
        with pytest.raises(Invalid, match="own store"):
            system(gateway, "db", "sql", url=str(url))
        with Relay(url) as relay:
            system(gateway, "db", "sql", url=str(relay.url))
            refused = gateway.call(point(gateway, "db.run", "db", {"statement": "select * from access_key"}))
    assert refused.code == "UPSTREAM_DENIED"
    assert "own store" in refused["error_message"]


@pytest.mark.services
def test_the_gateways_own_postgresql_settings_are_not_lent(gateway, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=77MB")
    system(gateway, "db", "sql", url=str(service_url("POSTGRESQL")))
    answer = gateway.call(point(gateway, "db.run", "db", {"statement": "show work_mem", "one": True}))
    assert answer["data"]["work_mem"] != "77MB"


def test_faulty_systems_are_refused_on_save(gateway):
    for url, complaint in {
        "postgresql://db.example/shop?host=/var/run/postgresql": "cannot carry the option host",
        "postgresql://db.example/shop?passfile=/tmp/x": "cannot carry the option passfile",
        "mysql://db.example/shop?local_infile=1": "cannot carry the option local_infile",
        "mysql://db.example/": "database's name",
        "postgresql://db.example/shop": "must name the database's user",
        "sqlite:///shop.db": "four slashes",
        "sqlite:////tmp/shop.db?vfs=memdb": "cannot carry",
        "oracle://db.example/shop": "begins with postgresql://",
    }.items():
        with pytest.raises(Invalid, match=complaint):
            system(gateway, "db", "sql", url=url)
    owner = gateway.person("li")
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li"]}])
    with pytest.raises(Invalid, match="only an administrator"):
        entry = {"name": "db", "namespace": "crm", "protocol": "sql", "url": "sqlite:////tmp/shop.db"}
        gateway.apply(owner.actor, systems=[entry])


def test_faulty_statements_are_refused_on_save(gateway):
    system(gateway, "db", "sql", url="sqlite:////tmp/never-opened.db")
    for statement, complaint in {
        "select 1; delete from orders": "one statement",
        "/*!set statement tx_read_only=0 for*/ delete from orders": "comment that is run",
        "update orders set id = 1 /* /* */ ' */; commit; --'": "inside another",
        "select * from orders into /**/ outfile '/tmp/x'": "may not write a file",
        "attach '/tmp/x' as x": "must begin with",
        "select * from orders where id = :idd": r":idd, which is no parameter.*id",
        "select * from orders where id = ?": "as :name",
        "select * from orders where id = ':id'": "only text",
        "select 1 [[ where id = :id": r"without its \]\]",
        "select 1": "has no :who",
        "select 1 [[ where a = :who and b = :id ]]": "could leave it out",
    }.items():
        entry = declared(system="db", endpoint={"statement": statement}, params={"id": "integer"})
        with pytest.raises(Invalid, match=complaint):
            gateway.apply(reachpoints=[entry | {"bind": {"sql.who": "meta.user"}}])


@pytest.mark.parametrize(
    ("dialect", "source", "text"),
    [
        (
            POSTGRESQL,
            "select :a::text, b[1:n], ':a b', E'\\':a' /* :a; */",
            "select $1::text, b[1:n], ':a b', E'\\':a' /* :a; */",
        ),
        (MYSQL, "select '5%', `:a`, @x:=:a # :a", "select '5%%', `:a`, @x:=%s # :a"),
        (SQLITE, "select d ->> :a is null or :a is null", "select d ->> ? is null or 1 is null"),
        (SQLITE, "select x like :a escape '\\'; -- done", "select x like ? escape '\\'"),
    ],
)
def test_quotes_and_comments_hold_no_parameters(dialect, source, text):
    read = Statement(source, dialect)
    assert read.faults == []
    assert read.render({"a": 1}).text == text
    assert read.render({"a": 1}).values == [1]


@pytest.mark.parametrize("user", ["2f3a9c2e-7b41", pytest.param("2" + "x" * 300, id="long"), "2😀", "2b..."])
def test_a_text_that_begins_with_a_number_is_not_that_number(sql, shop, user):
    for statement, action in [
        ("select id from orders where id >= :me", "read"),
        ("delete from orders where id = :me", "write"),
    ]:
        answer = sql(statement, {"user": "string"}, {"max_rows": 1}, bind={"sql.me": "params.user"}, action=action)(
            user=user
        )
        assert answer.code == "UPSTREAM_REJECTED" or answer.get("data") in ([], [{"rows_affected": 0}]), answer
    assert shop.ids() == [1, 2, 3]


@only("postgresql", "mysql")
def test_a_moment_is_the_same_in_every_offset(sql, shop):
    shop.run("alter table orders add placed timestamp null")
    moment = {"at": {"type": "string", "format": "date-time"}}
    assert sql("update orders set placed = :at where id = 2", moment, action="write")(at="2026-05-01T17:00:00+08:00")[
        "ok"
    ]
    find = sql("select id from orders where placed >= :at", moment)
    assert ids(find(at="2026-05-01T09:00:00Z")) == ids(find(at="2026-05-01t04:00:00.000-05:00")) == [2]
    assert ids(find(at="2026-05-01T09:00:01Z")) == ids(find(at="9999-12-31T23:59:59-05:00")) == []
    mapped = sql(
        "select id from orders where placed >= :at", {"range": {"properties": moment}}, mapper={"range.at": "sql.at"}
    )
    assert ids(mapped(range={"at": "2026-05-01T17:00:00+08:00"})) == [2]


@only("mysql")
def test_an_owners_own_conversion_of_a_column_is_not_refused(sql):
    statement = "select id from orders where customer > :c order by customer + 0, id limit 5 offset :skip"
    assert ids(sql(statement, {"c": "string", "skip": "integer"})(c="b", skip=0)) == [2, 3]


@only("postgresql")
def test_a_database_that_writes_dates_its_own_way_or_takes_no_writes(sql, shop):
    shop.run(f"alter database {NAME} set datestyle = 'SQL, DMY'")
    shop.run(f"alter database {NAME} set default_transaction_read_only = on")
    try:
        assert sql("select timestamptz '2026-03-01 09:30Z' at time zone 'UTC' as a, now() as b")()["data"][0]["a"] == (
            "2026-03-01T09:30:00"
        )
        write = sql(INSERT, action="write", retry_policy={"retryable": False})
        assert "takes no writes now" in write()["error_message"]
    finally:
        shop.run(f"alter database {NAME} reset all")
    assert write()["ok"]


@only("mysql")
def test_a_procedure_is_heard_to_its_end(sql, shop):
    both = f"{INSERT}; select 'a' as x; select id from orders;"
    shop.run(f"create or replace procedure failing() begin {both} signal sqlstate '45000'; end")
    assert sql("call failing()", action="write")().code == "UPSTREAM_REJECTED"
    assert shop.ids() == [1, 2, 3]
    shop.run(f"create or replace procedure twice() begin {both} end")
    answer = sql("call twice()", action="write")()
    assert answer["data"] == [{"x": "a"}]
    assert shop.ids() == [1, 2, 3, 4]
    assert "only the first" in answer["notices"][0]


@only("mysql")
def test_a_text_that_the_database_cuts_is_marked(sql):
    answer = sql("select length(group_concat(repeat('x', 1000))) as n from seq_1_to_2000")()
    assert "group_concat_max_len" in answer["notices"][0]


@only("mysql")
@pytest.mark.parametrize(
    ("statement", "count"),
    [
        ("insert into orders values (1, 'x', 7) on duplicate key update total = 7", 1),
        ("replace into orders values (1, 'x', 7), (9, 'x', 7)", 2),
        ("insert ignore into orders values (1, 'x', 7), (9, 'x', 7)", 1),
    ],
)
def test_a_replaced_row_counts_once(sql, statement, count):
    assert sql(statement, action="write")()["data"] == [{"rows_affected": count}]


@only("sqlite")
def test_a_broken_text_in_a_hidden_column_is_not_quoted(sql, shop):
    shop.run("insert into orders values (9, 'secret' || cast(x'ff' as text), 1)")
    answer = sql("select * from orders", response={"fields": ["id"]})()
    assert "Could not decode" in answer["error_message"]
    assert "secret" not in str(answer)


@only("postgresql", "mysql")
def test_an_end_that_the_database_does_not_know_is_unknown(shop, sql):
    if shop.engine == "postgresql":
        raising = "begin raise sqlstate '40003'; end"
        shop.run(f"create or replace function lose() returns trigger language plpgsql as $$ {raising} $$")
        at_commit = "after insert on orders initially deferred for each row"
        shop.run(f"create constraint trigger lost {at_commit} execute function lose()")
    else:
        raising = "signal sqlstate 'HY000' set mysql_errno = 1180"
        shop.run(f"create trigger lost after insert on orders for each row {raising}")
    assert sql(INSERT, action="write")().code == "OUTCOME_UNKNOWN"


@only("sqlite")
def test_an_io_error_at_the_commit_is_unknown(shop, sql, monkeypatch):
    """SQLite commits by deleting its journal, and reports an I/O error if that has gone."""
    send = Sqlite.send

    def without_its_journal(database, command):
        if command == "commit":
            Path(f"{URL(shop.url).path}-journal").unlink()
        send(database, command)

    monkeypatch.setattr(Sqlite, "send", without_its_journal)
    pay = sql("update orders set total = total + 1 where id = 3", action="write")
    assert [pay().code for _ in range(2)] == ["OUTCOME_UNKNOWN"] * 2
    assert shop.run("select total from orders where id = 3") == [(6,)]
