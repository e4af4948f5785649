"""No answer without a record, and nothing in a record that should not be kept."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.audit import chain
from apps.audit.chain import Entry
from apps.audit.changes import journal
from apps.audit.models import Record
from apps.audit.verification import verify
from apps.audit.writer import LedgerDown
from apps.core.privacy.redaction import for_ledger
from apps.gateway import runtime
from apps.gateway.pipeline.cohort import SMALLEST_COHORT
from tests.support.strategies import json_values
from tests.support.waiting import eventually


def everything_stored():
    with connection.cursor() as cursor:
        rows = [
            row
            for table in connection.introspection.table_names()
            for row in (cursor.execute(f'SELECT * FROM "{table}"'), *cursor.fetchall())[1:]
        ]
    return str([[bytes(value) if isinstance(value, memoryview) else value for value in row] for row in rows])


def test_a_record_says_who_what_when_and_how_it_went(gateway):
    gateway.point(params={"id": "integer"})
    meta = {"session_id": "s1", "user": "u42", "user_input": "where is it?", "trace_id": "t1"}
    answer = gateway.reach({"target": "thing.get", "intent": "find it", "params": {"id": "7"}, "meta": meta})
    [record] = gateway.records(answer)
    expected = {"agent": "bot", "target": "thing.get", "status": "succeeded", "version": 1, "intent": "find it", **meta}
    expected |= {"params": {"id": 7}, "data": {"done": True}, "attempts": 1, "reply_bytes": 14, "key": gateway.key[:12]}
    assert {name: record[name] for name in expected} == expected
    assert {"route", "permit", "validate", "system", "bridge"} <= set(record["stages_us"])


def test_a_write_is_in_the_ledger_before_it_arrives(gateway, upstream):
    async def look(_):
        return await asyncio.to_thread(
            lambda: list(Record.objects.filter(kind="call").values_list("status", flat=True))
        )

    upstream.on("/thing", look)
    answer = gateway.call(gateway.point(method="POST"))
    assert answer["data"] == ["sending"]
    assert [record["status"] for record in gateway.records(answer)] == ["sending", "succeeded"]


def test_a_call_outwaits_a_change_that_holds_the_lock_for_several_tries(gateway, monkeypatch):
    gateway.call(gateway.point())
    insert, tries = chain.insert_rows, []
    monkeypatch.setattr(chain, "insert_rows", lambda *arguments: tries.append(1) or insert(*arguments))
    with ThreadPoolExecutor() as pool:
        with journal("ann"):
            answer = pool.submit(gateway.call, "thing.get")
            eventually(lambda: len(tries) > 2 or answer.done())
        assert answer.result()["ok"]
    assert verify().problems == []


def test_concurrent_calls_share_commits_and_each_has_its_record(gateway, monkeypatch):
    gateway.call(gateway.point())
    insert, batches, all_queued = chain.insert_rows, [], threading.Event()

    def held(target, rows):
        all_queued.wait(20)
        batches.append(len(rows))
        insert(target, rows)

    async def queued(running):
        return len(running.services.ledger._waiting)

    monkeypatch.setattr(chain, "insert_rows", held)
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(gateway.call, "thing.get") for _ in range(20)]
        eventually(lambda: runtime.from_thread(queued) == 20)
        all_queued.set()
    assert Record.objects.filter(call_id__in=[call.result()["call_id"] for call in calls]).count() == 20
    assert len(batches) <= 2, "One commit was under way, and the next takes all that waited."
    assert verify().problems == []


def test_while_the_ledger_is_down_calls_are_refused(gateway, upstream, monkeypatch):
    def full(*_):
        raise OperationalError("database or disk is full")

    gateway.point()
    gateway.point("thing.make", "POST", "/make")
    with monkeypatch.context() as patch:
        patch.setattr(chain, "insert_rows", full)
        answers = [
            gateway.call("thing.make"),
            gateway.call("thing.get"),
            gateway.call("nothing"),
            gateway.get("discover"),
        ]
        assert [(answer.code, "data" in answer) for answer in answers] == [("GATEWAY_UNAVAILABLE", False)] * 4
        assert upstream.requests == []
        assert gateway.get("/readyz").http == 503
    assert gateway.call("thing.make")["ok"]
    assert verify().problems == []


def test_a_read_whose_record_fails_gives_no_data(gateway, monkeypatch):
    gateway.call(gateway.point())
    with monkeypatch.context() as patch:
        patch.setattr(chain, "insert_rows", lambda *_: (_ for _ in ()).throw(OperationalError()))
        answer = gateway.call("thing.get")
    assert answer.code == "GATEWAY_UNAVAILABLE"
    assert "data" not in answer


def test_a_step_that_comes_during_a_commit_shares_the_next_with_what_follows_from_that_one(gateway):
    has_begun, may_end = threading.Event(), threading.Event()

    async def write(running):
        ledger = running.services.ledger

        async def twice():
            await ledger.commit(lambda _: has_begun.set() or may_end.wait(20))
            return await ledger.commit(lambda batch: batch)

        early = asyncio.create_task(twice())
        await asyncio.to_thread(has_begun.wait, 20)
        late = ledger.commit(lambda batch: batch)
        await asyncio.sleep(0.01)
        may_end.set()
        return await early, await late

    second_of_the_early, late = runtime.from_thread(write)
    assert second_of_the_early is late


def test_one_bad_row_never_fails_its_batch(gateway):
    async def write(running):
        ledger = running.services.ledger
        entries = [Entry(kind="call", agent="a"), Entry(kind=None), Entry(kind="call", agent="b")]
        # Queued in one turn of the loop, they are one batch.
        return await asyncio.gather(*map(ledger.record, entries), return_exceptions=True)

    assert [type(result) for result in runtime.from_thread(write)] == [type(None), LedgerDown, type(None)]
    assert list(Record.objects.filter(kind="call").order_by("id").values_list("agent", flat=True)) == ["a", "b"]
    assert verify().problems == []


def test_secrets_and_sensitive_values_are_nowhere_in_the_clear(gateway, upstream, caplog):
    secret, address, diagnosis, password = "canary-SECRET-1", '12 "Canary" Lane', "canary-diagnosis", "canary-pw-1"
    auth = {"type": "bearer", "secret": secret}
    gateway.backend(auth=auth)
    body = {
        "echo": f"Bearer {secret}",
        "case": {"Diagnosis": diagnosis},
        "note": f"{diagnosis} at {address}",
        "rows": list(range(9)),
    }
    upstream.on("/thing", body)
    params = {
        "home": {"properties": {"address": {"type": "string", "maxLength": 30}}},
        "db_password": "string",
        "n": "integer",
    }
    response = {"summary": "Sent to {params.home.address}: {note}", "max_items": 2}
    gateway.point(
        method="POST",
        params=params,
        sensitive_fields=["address", "diagnosis"],
        response=response,
        approval={"when": "params.n == 3"},
    )

    def ask(target="thing.get", **params):
        said = f"ship to {address}, my code is {password}"
        params = {"home": {"address": address}, "db_password": password, "n": 1, **params}
        return gateway.reach(
            {"target": target, "intent": said, "params": params, "meta": {"user_input": said, "user": "u"}}
        )

    done = ask()
    assert done["data"]["echo"] == "Bearer ***"
    assert done["data"]["case"] == {"Diagnosis": diagnosis}
    upstream.on("/thing", {**body, "message": f"{secret} cannot ship {diagnosis} to {address}"}, status=400)
    others = [ask(), ask(n=2), ask(n=3), ask("nothing"), ask(home={"address": [address]}), ask(adress="Canary Close")]
    codes = [
        "DUPLICATE_CALL",
        "UPSTREAM_REJECTED",
        "APPROVAL_PENDING",
        "TOOL_NOT_FOUND",
        "INVALID_PARAM",
        "INVALID_PARAM",
    ]
    assert [answer.code for answer in others] == codes
    boss = gateway.person("boss", "administrator")
    assert secret not in str([done, others, gateway.get(done["detail_url"], path="", user="u"), boss.get("manifest")])
    assert re.findall(r"(?i).{0,200}canary.{0,20}", everything_stored() + caplog.text) == []
    assert gateway.records(done)[1]["intent"] == "ship to ***, my code is ***"


@pytest.mark.parametrize(
    "value",
    [
        *("13812345678", "138-1234-5678", "+86 138 1234 5678", "+1 (415) 555-0100", "(415) 555-0100", "415-555-0100"),
        *("010-12345678", "11010519491231002X", "4111 1111 1111 1111", "6222021234567890128", "536-90-4399"),
        "li.wei+shop@mail.example.com",
    ],
)
def test_personal_numbers_in_free_text_are_masked(value):
    assert for_ledger({"a": f"mine is {value}.", "b": f"我的是{value}，谢谢"}) == {
        "a": "mine is ***.",
        "b": "我的是***，谢谢",
    }


@pytest.mark.parametrize(
    "text", ["TK-1001 on 2026-01-01 09:30:00", "1767225600000", "3.14159265358979", "max_tokens of 1200", "v1.2.3"]
)
def test_ordinary_text_is_kept(text):
    assert for_ledger({"params": {"max_tokens": 5, "q": text}}) == {"params": {"max_tokens": 5, "q": text}}


def test_a_secret_that_is_spelt_out_in_free_text_is_masked():
    assert for_ledger({"a": "my password is hunter22 ok", "b": "密码：abcd1234。"}) == {
        "a": "my password is *** ok",
        "b": "密码：***。",
    }


@pytest.mark.parametrize("key", ["token", "To_Ken", "pa-ss-word", "api k ey", "c_v_v"])
def test_a_secret_looking_key_is_followed_however_it_is_separated(key):
    assert for_ledger({"params": {key: "s3cr3tvalue"}, "text": "got s3cr3tvalue"}) == {
        "params": {key: "***"},
        "text": "got ***",
    }


def test_many_sensitive_values_are_all_found_again():
    people = [{"name": f"Person {number:04}"} for number in range(300)] + [{"name": "张三"}]
    assert for_ledger({"text": "Person 0299 met 张三"}, ["name"], people) == {"text": "*** met ***"}


@settings(max_examples=200, derandomize=True, deadline=None)
@given(json_values, st.text('abcdef"\\é 工', min_size=8).filter(str.strip))
def test_a_sensitive_value_survives_nowhere(around, value):
    kept = for_ledger({"params": {"deep": [around, {"pin": value}]}, "text": f"<{value}>"}, ["pin"])
    assert kept["params"]["deep"][1] == {"pin": "***"}
    assert value not in kept["text"]


def test_huge_parameters_are_shortened_in_the_record_and_it_says_so(gateway):
    answer = gateway.call(gateway.point(method="POST", params={"text": "string"}), {"text": "word " * 100_000})
    assert [(record["shortened"], len(str(record)) < 20_000) for record in gateway.records(answer)] == [
        (["params"], True)
    ] * 2


def test_people_read_the_ledger_within_their_rights(gateway):
    owner, nobody, security = gateway.person("li"), gateway.person("wu"), gateway.person("sec", "security")
    gateway.apply(namespaces=[{"name": "hr", "owners": ["li"]}])
    answer = gateway.call(gateway.point(), session_id="s1")
    assert [record["call_id"] for record in security.get("audit", session_id="s1", agent="bot")["records"]] == [
        answer["call_id"]
    ]
    assert security.get("audit", since="2999-01-01T00:00:00Z")["records"] == []
    assert {record["namespace"] for record in owner.get("audit")["records"]} == {"hr"}
    assert nobody.get("audit").http == 403


def test_sensitive_values_stay_masked_when_they_are_quoted_again_cut_or_bound(gateway, upstream):
    upstream.on(
        "/thing", {"address": "1 Canary Lane", "history": "canary " + "and so on " * 900, "api_key": "canary-key"}
    )
    shown = {"sensitive_fields": ["address", "history", "ssn"], "response": {"summary": "To {address}: {history}"}}
    gateway.point(**shown)
    gateway.point(
        "thing.make", "POST", **shown, bind={"query.ssn": "'canary' + '-ssn'"}, context={"it": {"target": "thing.get"}}
    )
    answers = [gateway.call("thing.make", key=key, session_id="s") for key in ("k", "k", None)]
    answers += [gateway.call("thing.get", session_id="s") for _ in range(6)]
    assert ["Canary Lane" in answer["summary"] for answer in answers] == [True] * 9
    upstream.on("/keys", {"api_key": "canary-key", "message": "canary-key is suspended"}, status=400)
    gateway.call(gateway.point("keys.get", path="/keys"))
    assert re.findall(r"(?i).{0,80}canary.{0,20}", str(list(Record.objects.exclude(kind="change").values()))) == []


@pytest.mark.timeout(10)
def test_values_that_are_made_to_be_slow_to_find_are_masked_whole():
    params = {"address": ["a" * length + "b" for length in range(3, 900)], "note": "a" * 500_000}
    assert for_ledger({"params": params}, ["address"]) == {"params": {"address": "***", "note": "***"}}


def test_time_spent_behind_other_calls_is_a_stage_of_its_own(gateway, upstream):
    name, arrived, all_in = gateway.point(), [], asyncio.Event()
    assert "queue" not in gateway.records(gateway.call(name))[0]["stages_us"]

    async def answer_together(_):
        arrived.append(1)
        if len(arrived) == 2 * SMALLEST_COHORT:
            all_in.set()
        await all_in.wait()
        return {}

    upstream.on("/thing", answer_together)
    with ThreadPoolExecutor(2 * SMALLEST_COHORT) as pool:
        answers = list(pool.map(lambda _: gateway.call(name), range(2 * SMALLEST_COHORT)))
    assert all(answer["ok"] for answer in answers)
    assert "queue" in gateway.records(answers[-1])[0]["stages_us"] | gateway.records(answers[0])[0]["stages_us"]
