"""One sick system harms no other, and no agent can run away."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from django.db.models import F

from apps.audit.changes import journal
from apps.audit.models import Record
from apps.gateway import runtime
from apps.health.tasks import check_health
from apps.registry.specs import CircuitPolicy
from apps.resilience import slots
from apps.resilience.circuits import should_open
from apps.resilience.counters import Outcomes
from apps.resilience.models import Circuit, Health
from tests.support.upstream import Upstream
from tests.support.waiting import eventually, free_port

COOLDOWN_S = 600
ONCE = {"retry_policy": {"retryable": False}}


def codes(client, times, target="thing.get", params=None, **meta):
    return [client.call(target, params, **meta).code for _ in range(times)]


def let_the_cooldown_pass():
    with journal("gateway") as audit:
        Circuit.objects.update(open_until=F("open_until") - COOLDOWN_S, revision=audit.revise())


def test_the_circuit_opens_probes_once_and_closes(gateway, upstream):
    gateway.point(circuit={"failures": 3, "cooldown_s": COOLDOWN_S}, timeout_ms=60_000, **ONCE)
    gateway.point("other.get", path="/other")
    assert codes(gateway, 20) == [None] * 20
    upstream.on("/thing", {}, status=500)
    assert codes(gateway, 4) == ["UNAVAILABLE"] * 3 + ["CIRCUIT_OPEN"]
    assert gateway.tools() == ["other.get"]
    assert gateway.call("other.get")["ok"]
    assert upstream.count("/thing") == 23
    let_the_cooldown_pass()
    assert "thing.get" in gateway.tools()
    assert codes(gateway, 2) == ["UNAVAILABLE", "CIRCUIT_OPEN"], "A failed probe opens it again."

    release = upstream.hold("/thing", {})
    let_the_cooldown_pass()
    assert "thing.get" in gateway.tools()
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(gateway.call, "thing.get") for _ in range(5)]
        eventually(lambda: sum(call.done() for call in calls) >= 4)
        release()
    assert Counter(call.result().code for call in calls) == {None: 1, "CIRCUIT_OPEN": 4}
    upstream.on("/thing", {}, status=500)
    assert codes(gateway, 2) == ["UNAVAILABLE"] * 2, "Earlier failures are forgiven."
    events = Record.objects.filter(status__startswith="circuit.").order_by("id").values_list("status", flat=True)
    assert list(events) == ["circuit.opened", "circuit.opened", "circuit.closed"]


def test_failing_half_of_the_time_opens_it_too(gateway, upstream):
    upstream.on("/thing", lambda _: web.json_response({}, status=500 if len(upstream.requests) % 2 else 200))
    gateway.point(**ONCE)
    assert codes(gateway, 10) == ["UNAVAILABLE", None] * 4 + ["UNAVAILABLE", "CIRCUIT_OPEN"]


def test_one_failure_in_a_thousand_leaves_it_closed():
    now = time.time()
    busy = Outcomes(
        now - 0.005, Counter({int(now) - second: 200 for second in range(30)}), [now - 5 * n for n in range(6)]
    )
    assert not should_open(busy, CircuitPolicy(), since=0)


@pytest.mark.parametrize("status", [404, 400, 429])
def test_a_run_of_4xx_leaves_it_closed(gateway, upstream, status):
    upstream.on("/thing", {}, status=status)
    gateway.point()
    assert "CIRCUIT_OPEN" not in codes(gateway, 8)
    assert len(upstream.requests) == 8


def test_an_impatient_agent_cannot_open_it_for_everyone(gateway, upstream):
    release = upstream.hold("/thing", {})
    gateway.point(circuit={"failures": 2})
    assert codes(gateway, 3, timeout_ms=10) == ["UNAVAILABLE"] * 3
    release()
    assert gateway.call("thing.get")["ok"]


def test_a_person_trips_and_resets_it_and_it_survives_a_restart(gateway):
    security = gateway.person("sec", "security")
    gateway.point()
    assert gateway.person("li").post("reachpoints/thing.get/trip").http == 404
    security.post("reachpoints/thing.get/trip", {"reason": "Maintenance"})
    gateway.restart()
    assert codes(gateway, 1) == ["CIRCUIT_OPEN"]
    assert gateway.tools() == []
    assert Circuit.objects.get().state == "open"
    security.post("reachpoints/thing.get/reset")
    assert gateway.call("thing.get")["ok"]


def test_an_unhealthy_system_leaves_discovery_and_returns_by_itself(gateway, upstream):
    gateway.backend(health={"path": "/health"})
    gateway.point()
    upstream.on("/health", {}, status=503)
    check_health()
    assert gateway.tools() == []
    assert codes(gateway, 1) == ["CIRCUIT_OPEN"]
    assert upstream.count("/thing") == 0
    upstream.on("/health", {})
    check_health()
    assert gateway.tools() == [], "It is not due yet."
    Health.objects.update(checked=0)
    check_health()
    assert gateway.tools() == ["thing.get"]
    assert codes(gateway, 1) == [None]


def test_systems_that_are_down_or_lack_their_secret_harm_no_other(gateway):
    down = {"name": "down", "namespace": "crm", "url": f"http://127.0.0.1:{free_port()}"}
    gateway.apply(
        systems=[down, {**down, "name": "locked", "auth": {"type": "bearer", "secret": "env:REACH_SECRET_UNSET"}}]
    )
    for system in ("down", "locked", "backend"):
        gateway.point(f"{system}.get", system=system, **ONCE)
    gateway.restart()
    assert gateway.call("down.get").code == "UNAVAILABLE"
    assert gateway.call("locked.get").code == "UPSTREAM_DENIED"
    assert gateway.call("backend.get")["ok"]


def test_a_hanging_system_fills_only_its_own_slots(gateway, loop_thread, monkeypatch):
    monkeypatch.setattr(slots, "LONGEST_WAIT_S", 0.05)
    sick = Upstream(loop_thread)
    release = sick.hold("/thing", {})
    gateway.apply(systems=[{"name": "sick", "namespace": "crm", "url": sick.url, "limits": {"concurrency": 2}}])
    gateway.point("sick.make", "POST", system="sick", idempotent=True)
    gateway.point()
    with ThreadPoolExecutor() as pool:
        stuck = [pool.submit(gateway.call, "sick.make") for _ in range(2)]
        eventually(lambda: len(sick.requests) == 2)
        turned_away = gateway.call("sick.make", key="k")
        assert turned_away.http == 503
        assert turned_away.code == "OVERLOADED"
        assert turned_away["retryable"]
        assert gateway.call("thing.get")["ok"]
        assert len(gateway.tools()) == 2
        release()
    assert all(future.result()["ok"] for future in stuck)
    assert gateway.call("sick.make", key="k")["ok"]
    sick.stop()


async def waiting(running):
    return running.services.slots._waiting["backend"]


def test_a_call_waits_briefly_for_a_slot(gateway, upstream, monkeypatch):
    monkeypatch.setattr(slots, "LONGEST_WAIT_S", 30)
    gateway.backend(limits={"concurrency": 1})
    release = upstream.hold("/thing", {})
    gateway.point(timeout_ms=60_000)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(gateway.call, "thing.get") for _ in range(3)]
        eventually(lambda: upstream.requests and runtime.from_thread(waiting) == 2)
        release()
    assert [call.result().code for call in calls] == [None] * 3


@pytest.mark.parametrize(("roles", "code", "sent"), [([], "PERMISSION_DENIED", 1), (["all"], None, 2)])
def test_a_read_that_waited_for_a_slot_meets_the_catalogue_as_it_then_is(
    gateway, upstream, monkeypatch, roles, code, sent
):
    monkeypatch.setattr(slots, "LONGEST_WAIT_S", 30)
    gateway.backend(limits={"concurrency": 1})
    release = upstream.hold("/thing", {})
    gateway.point(timeout_ms=60_000)
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.call, "thing.get")
        eventually(lambda: upstream.requests)
        second = pool.submit(gateway.call, "thing.get")
        eventually(lambda: runtime.from_thread(waiting))
        gateway.apply(agents=[{"name": "bot", "description": "Changed.", "roles": roles, "namespaces": ["crm"]}])
        release()
    assert (second.result().code, upstream.count("/thing")) == (code, sent)


def test_overload_gets_a_quick_refusal(gateway, upstream, settings):
    settings.REACH_MAX_CALLS_IN_FLIGHT = 0
    assert gateway.call(gateway.point()).code == "OVERLOADED"
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("holder", "key", "still_allowed"),
    [
        ("agent", "rate", "agent"),
        ("agent", "per_user", "agent user"),
        ("point", "rate", "point"),
        ("point", "per_user", "point user"),
        ("system", "rate", ""),
    ],
)
def test_rate_limits(gateway, holder, key, still_allowed):
    limits = {name: {key: "2/minute"} if name == holder else {} for name in ("agent", "point", "system")}
    gateway.backend(limits=limits["system"])
    gateway.agent("bot", limits=limits["agent"])
    gateway.point(limits=limits["point"])
    gateway.point("other.get")
    assert codes(gateway, 2, user="u1") == [None, None]
    refused = gateway.call("thing.get", user="u1")
    assert refused.http == 429
    assert refused.code == "RATE_LIMITED"
    assert refused["status"] == "refused"
    assert 0 < refused["retry_after_s"] <= 60
    others = {
        "agent": gateway.agent("other").call("thing.get", user="u1"),
        "point": gateway.call("other.get", user="u1"),
        "user": gateway.call("thing.get", user="u2"),
    }
    assert [name for name, answer in others.items() if answer["ok"]] == still_allowed.split()


def test_a_refused_call_uses_up_no_other_limit_and_a_window_slides(gateway):
    gateway.agent("bot", limits={"rate": "2/minute"})
    gateway.point(limits={"rate": "1/second"})
    assert gateway.call("thing.get")["ok"]
    eventually(lambda: gateway.call("thing.get")["ok"], every=0.1)
    assert gateway.call(gateway.point("other.get")).code == "RATE_LIMITED", "The two that were served did count."


def test_the_loop_guard(gateway):
    gateway.point(params={"n": "integer"}, response={"summary": "Done is {done}."})
    answers = [gateway.call("thing.get", session_id="s") for _ in range(6)]
    assert ["notices" in answer for answer in answers[:5]] == [False, True, True, True, True]
    assert answers[5].http == 429
    assert answers[5].code == "LOOP_DETECTED"
    assert answers[5]["summary"] == "Done is true."
    assert gateway.call("thing.get", {"n": 1}, session_id="s")["ok"]
    assert gateway.call("thing.get", session_id="t")["ok"]
    assert "summary" in gateway.call("thing.get", session_id="s", user="someone else")
    assert codes(gateway, 8) == [None] * 8


def test_per_session(gateway):
    gateway.point(params={"n": "integer"}, limits={"per_session": 2})
    answers = [gateway.call("thing.get", {"n": n}, session_id="s") for n in range(3)]
    assert [answer.code for answer in answers] == [None, None, "LOOP_DETECTED"]
    assert answers[2]["summary"] == answers[1]["summary"]
    assert codes(gateway, 3) == [None] * 3


@pytest.mark.parametrize(
    ("switch", "reads"),
    [("agents/bot", False), ("systems/backend", False), ("reachpoints/thing.make", True), ("writes", True)],
)
def test_kill_switches_hold_through_apply(gateway, switch, reads):
    security = gateway.person("sec", "security")
    gateway.point()
    gateway.point("thing.make", "POST")
    assert security.post(f"{switch}/switch", {"on": False}).http == 200
    gateway.agent("bot", description="Applied again.")
    gateway.point("thing.make", "POST", description="Applied again.")
    gateway.backend(description="Applied again.")
    assert gateway.call("thing.make").code == "DISABLED"
    assert gateway.call("thing.make", key="k").code == "DISABLED"
    assert gateway.call("thing.get")["ok"] == reads
    assert "thing.make" not in str(gateway.get("discover"))
    security.post(f"{switch}/switch", {"on": True})
    assert gateway.call("thing.make")["ok"]


def test_an_owner_cannot_undo_securitys_switch(gateway):
    owner, security = gateway.person("li"), gateway.person("sec", "security")
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li"]}])

    def switch(person, on, path="systems/backend"):
        return person.post(f"{path}/switch", {"on": on}).http

    assert switch(owner, False) == 200
    assert switch(owner, True) == 200
    assert switch(owner, False, "writes") == 403
    assert switch(owner, False, "agents/bot") == 404

    assert switch(security, False) == 200
    assert switch(owner, False) == 200
    assert switch(owner, True) == 403
    assert switch(security, True) == 200

    gateway.point()
    trip, reset = "reachpoints/thing.get/trip", "reachpoints/thing.get/reset"
    assert owner.post(trip).http == 200
    assert owner.post(reset).http == 200
    assert security.post(trip).http == 200
    assert owner.post(reset).http == 403
    assert security.post(reset).http == 200
