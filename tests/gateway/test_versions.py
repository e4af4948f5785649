"""A catalogue that changes under running agents."""

from datetime import timedelta

import pytest
from django.utils import timezone

from agent_reach import ReachClient
from apps.access.people import COMMAND_LINE
from apps.catalogue import drafts
from apps.registry.models import PointVersion
from tests.support.live import declared


def test_a_session_keeps_the_version_that_it_discovered(gateway, upstream):
    gateway.point(path="/v1", params={"id": "string"})
    client = ReachClient(gateway.url, gateway.key, http_client=gateway.http)
    sessions = [client.session() for _ in range(2)]
    sessions[0].discover_tools(), sessions[1].discover_tools(format="reach"), client.discover_tools()
    gateway.point(path="/v2", params={"number": "integer"})
    for chat, name in zip(sessions, ["thing.get", "thing__get"], strict=True):
        assert chat.call(name, {"id": "a"}).version == 1
        assert upstream.last.path == "/v1"
    assert client.call("thing.get", {"number": 1}).version == 2
    sessions[0].discover_tools()
    assert sessions[0].call("thing.get", {"number": 1}).version == 2
    assert upstream.last.path == "/v2"


@pytest.mark.parametrize(("hours", "code"), [(23, None), (25, "VERSION_RETIRED")])
def test_an_old_version_lasts_a_day(gateway, hours, code):
    gateway.point(description="One.")
    gateway.point(description="Two.")
    PointVersion.objects.filter(number=2).update(published_at=timezone.now() - timedelta(hours=hours))
    gateway.point(description="Three.")
    assert [gateway.call("thing.get", version=n).code for n in (1, 2, 3, 4)] == [code, None, None, "VERSION_RETIRED"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"approval": {}}),
        ({"approval": {"when": "params.n > 100"}}, {"approval": {"when": "params.n > 10"}}),
        ({"approval": {"when": "params.n > 100"}}, {"approval": {}}),
        ({"approval": {}}, {"approval": {"required": 2}}),
        ({}, {"budget": {"sum": "params.n", "max": 5}}),
        ({}, {"bind": {"query.who": "meta.user"}}),
        ({"bind": {"query.who": "agent.name"}}, {"bind": {"query.who": "meta.user"}}),
        ({}, {"response": {"fields": ["a"]}}),
        ({}, {"response": {"mask": ["a"]}}),
        ({}, {"response": {"select": "a"}}),
        ({}, {"output_schema": {"properties": {"a": {}}}}),
        ({"response": {"fields": ["a"]}}, {"response": {"fields": ["a.b"]}}),
        ({}, {"sensitive_fields": ["n"]}),
        ({"idempotent": True}, {}),
        ({}, {"action": "execute"}),
    ],
    ids=str,
)
def test_a_version_that_tightens_retires_the_older_ones_at_once(gateway, before, after):
    def ask(version):
        return gateway.call("thing.make", {"n": 1}, version=version, user="u", dry_run=True).code

    for description in ("One.", "Two."):
        gateway.point("thing.make", "POST", params={"n": "integer"}, description=description, **before)
    assert ask(1) is None
    gateway.point("thing.make", "POST", params={"n": "integer"}, **after)
    assert ask(1) == "VERSION_RETIRED"
    assert ask(2) == "VERSION_RETIRED"
    assert ask(3) is None


def test_falling_back_on_the_systems_narrower_fields_tightens_too(gateway):
    gateway.backend(response={"fields": ["a"]})
    gateway.point(response={"fields": ["a", "salary"]})
    gateway.point()
    assert gateway.call("thing.get", version=1).code == "VERSION_RETIRED"


def test_tightening_while_it_is_a_draft_still_retires(gateway):
    gateway.point()
    gateway.point(status="draft", response={"mask": ["a"]})
    assert gateway.call("thing.get", version=1).code == "TOOL_NOT_FOUND"
    gateway.point(response={"mask": ["a"]})
    assert gateway.call("thing.get", version=1).code == "VERSION_RETIRED"


def test_the_owner_can_retire_them(gateway):
    gateway.point(description="One.")
    gateway.point(description="Two.")
    assert gateway.call("thing.get", version=1)["ok"]
    drafts.retire_older_versions(COMMAND_LINE, "thing.get")
    assert [gateway.call("thing.get", version=n).http for n in (1, 2)] == [410, 200]


@pytest.mark.parametrize(
    ("newest", "code"),
    [
        ({"access": {}}, "PERMISSION_DENIED"),
        ({"status": "disabled"}, "DISABLED"),
        ({"status": "shadow"}, "SHADOWED"),
        ({"limits": {"rate": "1/day"}}, "RATE_LIMITED"),
        ({"limits": {"per_session": 1}}, "LOOP_DETECTED"),
    ],
)
def test_access_status_and_limits_follow_the_newest(gateway, newest, code):
    gateway.apply(roles=[{"name": "clerk"}])
    clerk, point = (
        gateway.agent("clerk", roles=["clerk"]),
        declared("thing.make", "POST", params={"n": "integer"}, access={"roles": ["clerk"]}),
    )
    gateway.apply(reachpoints=[point])
    gateway.apply(reachpoints=[{**point, "description": "Two.", **newest}])
    assert [clerk.call("thing.make", {"n": n}, version=1, session_id="s").code for n in (1, 2)][-1] == code


@pytest.mark.parametrize(
    ("change", "code", "sent"), [({}, None, ["/v1"]), ({"response": {"mask": ["a"]}}, "VERSION_RETIRED", [])]
)
def test_an_approved_call_runs_in_its_own_version_unless_that_was_retired(gateway, upstream, change, code, sent):
    gateway.point("thing.make", "POST", "/v1", approval={})
    pending = gateway.call("thing.make")
    gateway.point("thing.make", "POST", "/v2", approval={}, **change)
    gateway.approve(pending)
    assert gateway.wait(pending).code == code
    assert [seen.path for seen in upstream.requests] == sent


NUMBER, SMALL, MANAGER = {"type": "number"}, {"type": "number", "maximum": 100}, {"manager": {"type": "string"}}


@pytest.mark.parametrize(
    ("newest", "of_5000", "of_50"),
    [
        ({"properties": {"total": SMALL}}, "VERSION_RETIRED", "VERSION_RETIRED"),
        ({"properties": {"total": SMALL}, "additionalProperties": True}, "VERSION_RETIRED", "VERSION_RETIRED"),
        ({"properties": {"amount": {"type": "object", "properties": {"value": SMALL}}}}, *["VERSION_RETIRED"] * 2),
        ({"properties": {"lines": {"items": {"properties": {"amount": SMALL}}}}}, *["VERSION_RETIRED"] * 2),
        ({"properties": {"total": NUMBER | {"not": {"minimum": 101}}}}, *["VERSION_RETIRED"] * 2),
        ({"properties": {"total": NUMBER, "more": {"$ref": "#"}}}, None, None),
        ({"properties": {"amount": NUMBER, "count": SMALL}}, None, None),
        (
            {
                "properties": {"amount": NUMBER, **MANAGER},
                "anyOf": [{"properties": {"amount": SMALL}}, {"required": ["manager"]}],
            },
            "INVALID_PARAM",
            None,
        ),
        (
            {
                "properties": {"amount": NUMBER, **MANAGER},
                "if": {"properties": {"amount": SMALL}},
                "else": {"required": ["manager"]},
            },
            "INVALID_PARAM",
            None,
        ),
    ],
)
def test_no_reshaping_takes_a_value_past_a_newer_bound(gateway, newest, of_5000, of_50):
    gateway.point("refund", "POST", params={"amount": "number"})
    gateway.point("refund", "POST", params_schema={"type": "object", **newest})
    assert [gateway.call("refund", {"amount": n}, version=1).code for n in (5000, 50)] == [of_5000, of_50]


def test_a_parameter_that_is_renamed_with_its_bounds_keeps_working(gateway):
    gateway.point("refund", "POST", params={"amount": SMALL})
    gateway.point("refund", "POST", params={"total": SMALL})
    assert gateway.call("refund", {"amount": 50}, version=1)["ok"]


@pytest.mark.parametrize("newer", [{"type": "integer", "maximum": 10}, {"type": "string"}])
def test_a_retry_is_read_as_the_first_call_was(gateway, upstream, newer):
    gateway.point("refund", "POST", params={"amount": "integer"})
    gateway.call("refund", {"amount": "50"}, "key")
    gateway.point("refund", "POST", params={"amount": newer})
    assert gateway.call("refund", {"amount": "50"}, "key").get("replayed")
    assert gateway.call("refund", {"amount": "5"}, "key").code == "KEY_REUSED"
    assert len(upstream.requests) == 1
