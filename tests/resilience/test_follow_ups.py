"""Retries, polls and whatever else a call causes obey the limits, switches and circuits of its system."""

import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.access.people import COMMAND_LINE
from apps.calls.models import Call
from apps.catalogue import switches
from apps.gateway.pipeline import leasing, resumer
from apps.resilience import slots
from tests.connectors.support import point, system
from tests.support.upstream import Upstream, drop
from tests.support.waiting import eventually

JOB = {"id": "id", "path": "/jobs/{job}", "done_when": "body.done", "interval_s": 0.01}
PERSISTENT = {"retry_policy": {"max_attempts": 5, "backoff_ms": 0}}


@pytest.fixture(autouse=True)
def brief_postponement(monkeypatch):
    monkeypatch.setattr(resumer, "LEASE_S", 0.1)


def submit(gateway, backend, count=1, system="backend", **job):
    backend.on("/jobs", {"id": 1}, 202)
    endpoint = {"method": "POST", "path": "/jobs", "job": JOB | job}
    point(gateway, f"{system}.export", system, endpoint, {"n": "integer"}, timeout_ms=120_000)
    return [gateway.call(f"{system}.export", {"n": n}) for n in range(count)]


def wait_until_taken_up(answer, times=3):
    wakes = set()
    eventually(lambda: wakes.add(Call.objects.get(pk=answer["call_id"]).wake_at) or len(wakes) > 2 * times)


def make_due():
    Call.objects.filter(state="running").update(wake_at=time.time())


def test_retries_count_against_the_systems_rate(gateway, upstream):
    gateway.backend(limits={"rate": "2/minute"})
    upstream.on("/thing", {}, status=500)
    gateway.point(**PERSISTENT)
    assert [gateway.call("thing.get").code for _ in range(2)] == ["UNAVAILABLE", "RATE_LIMITED"]
    assert upstream.count("/thing") == 2


def test_retries_use_none_of_the_agents_allowance(gateway, upstream):
    gateway.agent("bot", limits={"rate": "1/minute"})
    upstream.on("/thing", {}, status=500)
    gateway.call(gateway.point(limits={"per_session": 1}, **PERSISTENT), session_id="s")
    assert upstream.count("/thing") == 5


def test_a_write_whose_retry_is_held_back_is_still_in_doubt(gateway, upstream):
    gateway.backend(limits={"rate": "1/minute"})
    upstream.on("/thing", drop)
    assert gateway.call(gateway.point(method="POST", idempotent="key", **PERSISTENT)).code == "OUTCOME_UNKNOWN"
    assert upstream.count("/thing") == 1


def test_a_redirect_is_followed_and_counted(gateway, upstream):
    gateway.backend(limits={"rate": "3/minute"})
    upstream.on("/thing", {}, 307, headers={"Location": "/moved"})
    gateway.point()
    assert [gateway.call("thing.get").code for _ in range(3)] == [None, None, "RATE_LIMITED"]


def test_polls_use_half_of_the_rate_and_wait_for_it(gateway, upstream):
    gateway.backend(limits={"rate": "4/minute"})
    upstream.on("/jobs/1", {"done": False})
    [job] = submit(gateway, upstream)
    wait_until_taken_up(job, times=6)
    assert upstream.count("/jobs/1") == 2
    assert gateway.get(f"calls/{job['call_id']}").code == "RUNNING"
    upstream.on("/thing", {})
    gateway.point()
    assert [gateway.call("thing.get").code for _ in range(2)] == [None, "RATE_LIMITED"]
    upstream.on("/jobs/1", {"done": True})
    gateway.backend()
    assert gateway.wait(job)["ok"]


@pytest.mark.parametrize(("rate", "polls"), [("20/minute", range(4)), ("20/second", range(1, 20))])
def test_a_waiting_call_polls_an_agents_task_no_faster_than_the_rate(gateway, upstream, rate, polls):
    task = {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}
    upstream.on("/rpc", {"jsonrpc": "2.0", "id": 1, "result": {"task": task, **task}})
    system(gateway, "peer", "agent", url=upstream.url, options={"rpc_path": "/rpc"}, limits={"rate": rate})
    assert gateway.call(point(gateway, "peer.ask", "peer", {"message": "Well?", "wait_s": 1})).code == "RUNNING"
    assert upstream.count("/rpc") - 1 in polls


def test_a_poll_waits_while_its_system_is_off_and_uses_no_rate(gateway, upstream):
    gateway.backend(limits={"rate": "2/minute"})
    upstream.on("/jobs/1", {"done": True})
    [job] = submit(gateway, upstream, interval_s=3600)
    switches.set_switch(COMMAND_LINE, "systems", "backend", on=False)
    make_due()
    wait_until_taken_up(job)
    assert upstream.count("/jobs/1") == 0
    switches.set_switch(COMMAND_LINE, "systems", "backend", on=True)
    assert gateway.wait(job)["ok"]


def test_polls_and_calls_share_the_systems_slots(gateway, upstream, monkeypatch):
    monkeypatch.setattr(slots, "LONGEST_WAIT_S", 0.05)
    gateway.backend(limits={"concurrency": 2})
    release = upstream.hold("/jobs/1", {"done": True})
    jobs = submit(gateway, upstream, 6, interval_s=3600)
    make_due()
    eventually(lambda: upstream.count("/jobs/1") >= 2)
    assert gateway.call(gateway.point()).code == "OVERLOADED"
    assert upstream.count("/jobs/1") == 2
    release()
    assert [gateway.wait(job)["ok"] for job in jobs] == [True] * 6


def test_a_persons_answer_ends_its_call_whatever_holds_its_system_back(gateway):
    system(gateway, "desk", "human", limits={"rate": "1/day"})
    asked = gateway.call(point(gateway, "desk.ask", "desk", {"question": "May we?"}))
    switches.set_switch(COMMAND_LINE, "systems", "desk", on=False)
    gateway.person("boss", "administrator").post(f"questions/{asked['call_id']}/answer", {"answer": "Yes."})
    assert gateway.wait(asked)["data"] == "Yes."


def test_jobs_on_a_hanging_system_delay_no_approved_write_and_no_expiry(gateway, upstream, loop_thread):
    sick = Upstream(loop_thread)
    system(gateway, "sick", "http", url=sick.url)
    release = sick.hold("/jobs/1", {"done": True})
    submit(gateway, sick, 220, "sick", interval_s=3600)
    make_due()
    eventually(lambda: sick.count("/jobs/1") >= leasing.PLACES)
    try:
        approved = gateway.call(gateway.point("thing.make", "POST", approval={}))
        gateway.approve(approved)
        assert gateway.wait(approved)["ok"]
        unheeded = gateway.call(gateway.point("sick.make", "POST", system="sick", approval={"expires_s": 0.1}))
        assert gateway.wait(unheeded).code == "APPROVAL_EXPIRED"
        assert sick.count("/jobs/1") == leasing.PLACES
    finally:
        release()
        gateway.restart()
        sick.stop()


def test_looking_for_due_calls_does_not_read_those_that_have_ended(gateway):
    ended = {
        "state": "succeeded",
        "version": 1,
        "created": 1,
        "ended": 2,
        "keep_until": 3,
        "sealed_request": b"x" * 300,
    }
    Call.objects.bulk_create(Call(id=str(number), **ended) for number in range(3000))
    with CaptureQueriesContext(connection) as queries:
        assert leasing.lease_due(None, {}) == []
    with connection.cursor() as cursor:
        cursor.execute(f"{connection.ops.explain_query_prefix()} {queries[0]['sql']}")
        assert "call_wake" in str(cursor.fetchall())
