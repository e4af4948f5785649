"""
What a store holds when it is upgraded. Each case declares its `points`, `leave`s something through the released
gateway, and `check`s it through the new one. All go by REST, so they hold however the store is laid out.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.client import Client
from tests.support.live import declared
from tests.support.upstream import Upstream, drop
from tests.support.waiting import eventually

SECRET, HOOK_SECRET, ADDRESS = "s3cret-of-the-backend", "s3cret-of-the-hook", "88 Hidden Lane"
LONG_LIST = list(range(3000))
PATIENT = {"timeout_ms": 120_000}  # Only an approval pauses a flow here, however slow the machine.


@dataclass
class Site:
    """A gateway's callers, and the backend, which forgets its requests before each new gateway starts."""

    agent: Client
    admin: Client
    owner: Client
    backend: Upstream

    def sent(self, target):
        return [seen.json if seen.body else None for seen in self.backend.requests if seen.path == f"/{target}"]

    def waiting(self, target):
        [call] = [call for call in self.admin.get("approvals")["approvals"] if call["target"] == target]
        return call

    def approve(self, target):
        assert self.admin.post(f"approvals/{self.waiting(target)['call_id']}/approve").http == 200

    def settle(self, target, *, done):
        [call] = [call for call in self.admin.get("unknown")["calls"] if call["target"] == target]
        return self.admin.post(f"unknown/{call['call_id']}/settle", {"done": done})

    def ending(self, answer):
        return eventually(lambda: (latest := self.agent.wait(answer))["status"] != "pending" and latest, 120)


def read(name, **more):
    return declared(name, "GET", f"/{name}", **PATIENT, **more)


def write(name, **more):
    return declared(name, "POST", f"/{name}", {"n": "number", "text": "string"}, **PATIENT, **more)


def flow(name, *steps, **endpoint):
    return declared(name, system="flows", endpoint={"steps": list(steps), **endpoint}, **PATIENT)


def step(target, when=None, **params):
    """Named after the end of its target."""
    return {"name": target.partition(".")[2], "target": target, "params": params} | ({"when": when} if when else {})


def effects(answer):
    return {step["name"]: step["took_effect"] for step in answer["steps"]}


class UsedKey:
    points = [write("key.make")]

    def leave(self, site):
        site.backend.on("/key.make", {"receipt": "收据-1"})
        self.first = site.agent.call("key.make", {"n": 2**70}, "used")
        assert self.first["ok"]

    def check(self, site):
        again = site.agent.call("key.make", {"n": 2**70}, "used")
        assert again["replayed"] is True
        assert again["call_id"] == self.first["call_id"]
        assert again["data"] == {"receipt": "收据-1"}
        assert site.agent.call("key.make", {"n": 2}, "used").code == "KEY_REUSED"
        assert site.sent("key.make") == []


class Duplicate:
    points = [write("duplicate.make", duplicate_window_s=3600)]

    def leave(self, site):
        self.first = site.agent.call("duplicate.make", {"n": 1.5}, user="张三")
        assert self.first["ok"]

    def check(self, site):
        again = site.agent.call("duplicate.make", {"n": 1.5}, user="张三")
        assert again.code == "DUPLICATE_CALL"
        assert again["first_call_id"] == self.first["call_id"]
        assert site.sent("duplicate.make") == []


class UnknownWrite:
    points = [write("unknown.make")]

    def leave(self, site):
        site.backend.on("/unknown.make", drop)
        assert site.agent.call("unknown.make", {"n": 1}, "lost").code == "OUTCOME_UNKNOWN"
        site.backend.on("/unknown.make", {})

    def check(self, site):
        assert site.agent.call("unknown.make", {"n": 1}, "lost").code == "OUTCOME_UNKNOWN"
        assert site.agent.call("unknown.make", {"n": 1}, session_id="another").code == "OUTCOME_UNKNOWN"
        assert site.sent("unknown.make") == []
        assert site.settle("unknown.make", done=False).http == 200
        assert site.agent.call("unknown.make", {"n": 1}, "lost")["ok"]
        assert site.sent("unknown.make") == [{"n": 1}]


class WaitingApproval:
    points = [write("approval.make", approval={"required": 1})]

    def leave(self, site):
        self.pending = site.agent.call("approval.make", {"n": 7}, user_input="Make seven.")
        assert self.pending.code == "APPROVAL_PENDING"

    def check(self, site):
        assert site.agent.call("approval.make", {"n": 7})["call_id"] == self.pending["call_id"]
        assert site.waiting("approval.make")["params"] == {"n": 7}
        assert site.waiting("approval.make")["user_input"] == "Make seven."
        assert site.sent("approval.make") == []
        site.approve("approval.make")
        assert site.ending(self.pending)["ok"]
        assert site.sent("approval.make") == [{"n": 7}]


class HalfGivenApproval:
    """It has one of its two votes."""

    points = [write("votes.make", approval={"required": 2})]

    def leave(self, site):
        self.pending = site.agent.call("votes.make")
        assert site.owner.post(f"approvals/{self.pending['call_id']}/approve", {"comment": "Fine."}).http == 200

    def check(self, site):
        assert site.waiting("votes.make")["approved_by"] == ["li"]
        site.approve("votes.make")
        assert site.ending(self.pending)["ok"]
        assert len(site.sent("votes.make")) == 1


class WaitingReview:
    points = []

    def leave(self, site):
        site.owner.request("PUT", "systems/other", json={"namespace": "crm", "url": site.backend.url})
        [self.review] = site.admin.get("reviews")["reviews"]

    def check(self, site):
        [review] = site.admin.get("reviews")["reviews"]
        assert review["author"] == "li"
        assert review["created_at"] == self.review["created_at"]
        assert site.admin.post(f"reviews/{review['id']}/approve").http == 200
        assert site.owner.get("systems/other").http == 200


class DroppedAgent:
    points = []
    team = {"namespaces": [{"name": "team"}]}

    def leave(self, site):
        ours = {"roles": [{"name": "ours"}], "agents": [{"name": "ours", "roles": ["ours"], "namespaces": ["team"]}]}
        assert site.admin.post("manifest", self.team | ours)["ok"]
        assert site.admin.post("manifest", {"agents": [{"name": "theirs", "namespaces": ["team"]}]})["ok"]

    def check(self, site):
        pruned = site.admin.post("manifest?prune=true", self.team)
        assert [change["name"] for change in pruned["changes"]] == ["ours", "ours"]
        assert "agents[theirs]" in pruned["warnings"][0]


class PausedFlow:
    """Its last step needs a decimal, a sensitive value and a write's result from before the pause."""

    points = [
        declared("paused.price", system="database", endpoint={"statement": "select 9.50 as total"}, **PATIENT),
        read("paused.order", sensitive_fields=["address"]),
        write("paused.reserve"),
        write("paused.pay", approval={"required": 1}),
        write("paused.ship"),
        flow(
            "paused.flow",
            *map(step, ["paused.price", "paused.order", "paused.reserve", "paused.pay"]),
            step(
                "paused.ship",
                when="steps.price[0].total < 10",
                n="steps.price[0].total + 0.25",
                text="steps.reserve.receipt + ' to ' + steps.order.address",
            ),
        ),
    ]

    def leave(self, site):
        site.backend.on("/paused.order", {"address": ADDRESS})
        site.backend.on("/paused.reserve", {"receipt": "R-1"})
        self.paused = site.agent.call("paused.flow")
        assert self.paused.code == "RUNNING"
        assert len(site.sent("paused.reserve")) == 1

    def check(self, site):
        assert site.agent.call("paused.flow")["call_id"] == self.paused["call_id"]
        site.approve("paused.pay")
        assert site.ending(self.paused)["ok"]
        assert site.sent("paused.order") == []
        assert site.sent("paused.reserve") == []
        assert len(site.sent("paused.pay")) == 1
        assert site.sent("paused.ship") == [{"n": 9.75, "text": f"R-1 to {ADDRESS}"}]
        assert ADDRESS not in json.dumps(site.admin.get("audit", trace_id=self.paused["trace_id"])["records"])


class PausedFlowWithAMask:
    points = [
        read("masked.order", response={"mask": "card"}),
        write("masked.pay", approval={"required": 1}),
        write("masked.tell"),
        flow("masked.flow", step("masked.order"), step("masked.pay"), step("masked.tell", text="steps.order.card")),
    ]

    def leave(self, site):
        site.backend.on("/masked.order", {"card": "visa"})
        self.paused = site.agent.call("masked.flow")
        assert self.paused.code == "RUNNING"

    def check(self, site):
        site.approve("masked.pay")
        assert effects(site.ending(self.paused)) == {"order": False, "pay": True, "tell": False}
        assert len(site.sent("masked.pay")) == 1
        assert site.sent("masked.tell") == []


class PausedNestedFlow:
    points = [
        declared("nested.price", system="database", endpoint={"statement": "select 0.10 as total"}, **PATIENT),
        *map(write, ["nested.open", "nested.reserve", "nested.close"]),
        write("nested.pay", approval={"required": 1}),
        flow(
            "nested.inner",
            *map(step, ["nested.price", "nested.reserve", "nested.pay"]),
            output={"total": "steps.price[0].total + 0.2"},
        ),
        flow(
            "nested.outer",
            *map(step, ["nested.open", "nested.inner"]),
            step("nested.close", n="steps.inner.total", text="steps.open.receipt"),
        ),
    ]

    def leave(self, site):
        site.backend.on("/nested.open", {"receipt": "R-2"})
        self.paused = site.agent.call("nested.outer", key="nested")
        assert self.paused.code == "RUNNING"
        assert len(site.sent("nested.reserve")) == 1

    def check(self, site):
        assert site.agent.call("nested.outer", key="nested")["call_id"] == self.paused["call_id"]
        site.approve("nested.pay")
        assert site.ending(self.paused)["ok"]
        assert site.sent("nested.open") == []
        assert site.sent("nested.reserve") == []
        assert len(site.sent("nested.pay")) == 1
        assert site.sent("nested.close") == [{"n": 0.3, "text": "R-2"}]


class UnknownFlow:
    points = [write("lost.reserve"), write("lost.pay"), flow("lost.flow", step("lost.reserve"), step("lost.pay"))]

    def leave(self, site):
        site.backend.on("/lost.pay", drop)
        self.lost = site.agent.call("lost.flow", key="lost flow")
        assert self.lost.code == "OUTCOME_UNKNOWN"

    def check(self, site):
        held = site.agent.call("lost.flow", key="lost flow")
        assert held.code == "OUTCOME_UNKNOWN"
        assert effects(held) == {"reserve": True, "pay": None}
        assert site.settle("lost.pay", done=True).http == 200
        assert site.ending(self.lost)["ok"]
        assert site.agent.call("lost.flow", key="lost flow")["replayed"] is True
        assert site.sent("lost.reserve") == []
        assert site.sent("lost.pay") == []


class PartlyDoneFlow:
    points = [
        *map(write, ["partly.reserve", "partly.pay", "partly.ship"]),
        flow("partly.flow", *map(step, ["partly.reserve", "partly.pay", "partly.ship"])),
    ]

    def leave(self, site):
        site.backend.on("/partly.pay", {"detail": "No funds."}, 422)
        self.failed = site.agent.call("partly.flow")
        assert self.failed["partly_done"] is True

    def check(self, site):
        again = site.agent.call("partly.flow")
        assert again["replayed"] is True
        assert again["call_id"] == self.failed["call_id"]
        assert again.code == "UPSTREAM_REJECTED"
        assert again["partly_done"] is True
        assert "No funds." in again["error_message"]
        assert effects(again) == {"reserve": True, "pay": False, "ship": False}
        assert site.sent("partly.reserve") == []
        assert site.sent("partly.pay") == []


class UndeliveredNotice:
    """The released gateway runs without its job runner."""

    points = [write("notice.make", approval={"required": 1})]

    def leave(self, site):
        self.pending = site.agent.call("notice.make")
        assert self.pending.code == "APPROVAL_PENDING"

    def check(self, site):
        def arrived():
            notices = [seen for seen in site.backend.requests if seen.path == "/hook"]
            return next((seen for seen in notices if seen.json["call_id"] == self.pending["call_id"]), None)

        notice = eventually(arrived, 120)
        assert notice.json["event"] == "approval.requested"
        assert notice.is_signed_with(HOOK_SECRET.encode())


class StoredSecret:
    points = [read("secret.get")]

    def leave(self, site):
        system = {"namespace": "crm", "url": site.backend.url, "auth": {"type": "bearer", "secret": SECRET}}
        assert site.admin.request("PUT", "systems/backend", json=system).is_success

    def check(self, site):
        assert site.agent.call("secret.get")["ok"]
        [seen] = [seen for seen in site.backend.requests if seen.path == "/secret.get"]
        assert seen.headers["Authorization"] == f"Bearer {SECRET}"


class CutResult:
    points = [read("cut.list")]

    def leave(self, site):
        site.backend.on("/cut.list", LONG_LIST)
        self.cut = site.agent.call("cut.list")
        assert self.cut["truncated"]

    def check(self, site):
        assert site.agent.get(f"calls/{self.cut['call_id']}/detail", offset=2990)["data"] == LONG_LIST[2990:]
        assert site.sent("cut.list") == []


class MisspeltFlow:
    """The release saved it, and today's checks would not."""

    points = [write("misspelt.make"), flow("misspelt.flow", step("misspelt.make", txet="'Hello'"))]

    def leave(self, site):
        assert site.agent.call("misspelt.flow").code == "INVALID_PARAM"

    def check(self, site):
        assert site.agent.call("misspelt.flow").code == "INVALID_PARAM"
        made, broken = ({**point, "not_for": "Anything else."} for point in self.points)
        assert site.admin.request("PUT", "reachpoints/misspelt.make", json=made).is_success
        changed = site.admin.request("PUT", "reachpoints/misspelt.flow", json=broken)
        assert changed.is_success
        assert "no parameter txet" in changed.text
        assert site.admin.request("PUT", "reachpoints/misspelt.flow", json=self.points[1]).is_success
        assert site.admin.request("PUT", "reachpoints/misspelt.make", json=self.points[0]).is_success


class OlderVersions:
    points = [read("versions.get")]

    def leave(self, site):
        tightened = self.points[0] | {"response": {"mask": ["phone"]}}
        for point in (tightened, tightened | {"description": "Reworded."}):
            assert site.admin.request("PUT", "reachpoints/versions.get", json=point).is_success

    def check(self, site):
        site.backend.on("/versions.get", {})
        assert [site.agent.call("versions.get", version=n).code for n in (1, 2, 3)] == ["VERSION_RETIRED", None, None]


class CatalogueAndLedger:
    """The last case, so that it sees the records of all others."""

    points = []

    def leave(self, site):
        self.tools = site.agent.tools(limit=100)
        self.records = site.admin.get("audit", limit=1000)["records"]
        self.left_at = datetime.now(UTC).isoformat()

    def check(self, site):
        assert site.agent.tools(limit=100) == self.tools
        kept = {record["mac"] for record in site.admin.get("audit", limit=1000)["records"]}
        assert kept >= {record["mac"] for record in self.records}
        calls = [record for record in self.records if record["kind"] == "call" and record.get("system") == "backend"]
        found = {record["mac"] for record in site.admin.get("audit", system="back*", limit=1000)["records"]}
        assert found >= {record["mac"] for record in calls} != set()
        usage = site.admin.get("usage", until=self.left_at)["total"]
        asked = {record["call_id"] for record in self.records if record["kind"] == "call"}
        assert usage["calls"] + usage["internal"] == len(asked)


CASES = [
    *(StoredSecret, UsedKey, Duplicate, UnknownWrite, CutResult, UndeliveredNotice),
    *(WaitingApproval, HalfGivenApproval, WaitingReview, DroppedAgent, OlderVersions),
    *(PausedFlow, PausedFlowWithAMask, PausedNestedFlow, UnknownFlow, PartlyDoneFlow, MisspeltFlow),
    CatalogueAndLedger,
]
