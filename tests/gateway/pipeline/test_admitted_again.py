"""Calls during whose context read the catalogue changes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually

WITH_CONTEXT = {"context": {"who": {"target": "who.get"}}, "bind": {"query.id": "context.who.id"}}
BOTH = pytest.mark.parametrize("method", ["GET", "POST"])


def call_during(change, gateway, upstream, **meta):
    before, release = upstream.count("/who"), upstream.hold("/who", {"id": 1})
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(gateway.call, "thing.get", **meta)
        eventually(lambda: upstream.count("/who") > before)
        change()
        release()
    return answer.result()


@BOTH
def test_an_unrelated_change_repeats_no_read_and_uses_up_no_limit(gateway, upstream, method):
    gateway.point("who.get", path="/who", limits={"rate": "1/minute"})
    gateway.point("thing.get", method, limits={"rate": "1/minute"}, **WITH_CONTEXT)
    answer = call_during(lambda: gateway.point("other.get"), gateway, upstream)
    assert (answer.code, upstream.count("/who"), upstream.count("/thing")) == (None, 1, 1)


@BOTH
def test_a_new_policy_judges_the_context_that_was_read(gateway, upstream, method):
    gateway.point("who.get", path="/who")
    gateway.point("thing.get", method, **WITH_CONTEXT)
    policy = {"name": "not_one", "target": "thing.get", "when": "context.who.id == 1"}
    answer = call_during(lambda: gateway.apply(policies=[policy]), gateway, upstream)
    assert (answer.code, upstream.count("/thing")) == ("POLICY_DENIED", 0)
    assert "not_one forbids" in answer["error_message"]


@BOTH
def test_a_new_version_reads_the_context_that_it_declares(gateway, upstream, method):
    gateway.point("who.get", path="/who")
    gateway.point("boss.get", path="/boss")
    upstream.on("/boss", {"id": 2})
    gateway.point("thing.get", method, **WITH_CONTEXT)
    changed = WITH_CONTEXT | {"context": {"who": {"target": "boss.get"}}}
    answer = call_during(lambda: gateway.point("thing.get", method, **changed), gateway, upstream)
    assert (answer.code, upstream.requests[-1].query) == (None, {"id": "2"})


def test_the_warning_of_a_loop_is_still_given_once(gateway, upstream):
    gateway.point("who.get", path="/who")
    upstream.on("/who", {"id": 1})
    gateway.point(**WITH_CONTEXT)
    gateway.call("thing.get", session_id="s")
    answer = call_during(lambda: gateway.agent("unrelated"), gateway, upstream, session_id="s")
    assert answer["notices"] == ["You have made this same call 2 times in this session. Use the result that you have."]
