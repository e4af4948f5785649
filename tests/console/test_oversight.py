import csv
import io
import json
import time

from apps.access.models import Agent
from apps.audit.changes import journal
from apps.audit.models import Record
from apps.registry.models import ReachPoint
from apps.resilience.models import Health
from apps.usage import reports
from tests.support.live import declared
from tests.support.upstream import drop

INBOX, LEDGER, CONTROLS = "/admin/inbox/", "/admin/audit/record/", "/admin/controls/"


def test_an_approver_sees_the_real_call_and_decides_once(gateway, visit, upstream):
    schema = {"items": "string", "to": "string"}
    gateway.point("pay", "POST", "/pay", schema, approval={}, sensitive_fields=["to"])
    waiting = gateway.call("pay", {"items": "<b>two</b>", "to": "acct\u202e123\U000e0142"})
    assert "Nothing is waiting" in visit("li").get(INBOX).text
    inbox = visit("wang").get(INBOX)
    assert "items <b>two</b> to acct\\u202e123\\U000e0142" in inbox.text
    inbox.press("verdict", "yes")
    assert gateway.wait(waiting)["ok"]
    assert "already been decided" in inbox.press("verdict", "yes").text
    assert upstream.count("/pay") == 1


def test_a_question_is_answered_in_a_form_made_from_its_schema(gateway, visit):
    gateway.apply(systems=[{"name": "desk", "namespace": "crm", "protocol": "human"}])
    properties = {"agree": {"type": "boolean"}, "limit": {"type": "integer"}, "why": {"enum": ["loyal", "new"]}}
    schema = {"type": "object", "properties": properties, "required": ["agree"]}
    gateway.point("ask", system="desk", endpoint={"question": "Give a discount?"}, output_schema=schema)
    asked = gateway.call("ask")
    inbox, field = visit("wang").get(INBOX), f"q{asked['call_id']}-answer__"
    assert "Give a discount?" in inbox.text
    assert "agree" in inbox.press("verdict", "yes").text
    inbox.press("verdict", "yes", **{f"{field}agree": "false", f"{field}limit": "0", f"{field}why": "new"})
    assert gateway.wait(asked)["data"] == {"agree": False, "limit": 0, "why": "new"}


def test_a_question_without_a_schema_takes_text_or_is_declined(gateway, visit):
    gateway.apply(systems=[{"name": "desk", "namespace": "crm", "protocol": "human"}])
    gateway.point("ask", system="desk", endpoint={"question": "What now?"})
    first, second = (gateway.call("ask", user=user) for user in ("u1", "u2"))
    visit("wang").get(INBOX).press("verdict", "yes", **{f"q{first['call_id']}-answer": "Wait: a day."})
    visit("wang").get(INBOX).press("verdict", "no", comment="Not mine.")
    assert gateway.wait(first, user="u1")["data"] == "Wait: a day."
    assert "Not mine." in gateway.wait(second, user="u2")["error_message"]


def test_an_owner_settles_an_unknown_outcome(gateway, visit, upstream):
    upstream.on("/pay", {"note": "<b>Paid</b>, then the printer failed"}, status=500)
    lost = gateway.call(gateway.point("pay", "POST", "/pay"))
    page = visit("li").get(INBOX, only="unknown")
    assert "<b>Paid</b>, then the printer failed" in page.text
    page.press("verdict", "yes", comment="Seen in the books.")
    assert gateway.wait(lost)["ok"]


def test_why_names_each_cause(gateway, visit):
    gateway.point(method="POST")

    def why(agent="bot"):
        return (
            visit("li")
            .get("/admin/why/", agent=agent, point="thing.get")
            .html.split('id="verdict"')[1]
            .split("</p>")[0]
        )

    assert "It can." in why()
    gateway.agent("outsider", namespaces=["shop"])
    assert "crm is not one of" in why("outsider")
    gateway.agent("roleless", roles=[])
    assert "None of its roles" in why("roleless")
    for act, undo, cause in [
        ({"command": "trip", "name": "thing.get"}, "reset", "tripped its circuit"),
        ({"command": "off", "section": "writes"}, "on", "All writes are switched off"),
        ({"command": "off", "section": "systems", "name": "backend"}, "on", "Its system is switched off"),
        ({"command": "off", "section": "agents", "name": "bot"}, "on", "switched the agent off"),
    ]:
        visit("sec").post(CONTROLS, act)
        assert cause in why()
        assert gateway.call("thing.get").code in ("DISABLED", "CIRCUIT_OPEN")
        visit("sec").post(CONTROLS, {**act, "command": undo})
    assert "It can." in why()
    with journal("gateway") as audit:
        problem = "The host runs another version."
        Health.objects.create(system="backend", problem=problem, down_until=time.time() + 60, revision=audit.revise())
    gateway.apply(policies=[{"name": "never", "target": "thing.*"}])
    gateway.point(method="POST", status="draft")
    assert all(cause in why() for cause in ("another version", "never always denies", "still a draft"))


def test_the_matrix_marks_unused_grants_and_denials_and_revokes(gateway, visit):
    gateway.point("used"), gateway.point("idle")
    outsider = gateway.agent("outsider", roles=[])
    gateway.call("used"), [outsider.call("used") for _ in range(3)]
    text = visit("sec").get("/admin/matrix/").text
    assert "idle Read Unused —" in text
    assert "used Read Calls 1 Denied 3" in text
    assert "outsider → used × 3" in text
    assert "idle Read" in visit("sec").get("/admin/matrix/", point="Idle").text
    visit("sec").get("/admin/why/", agent="bot", point="used").press("role", "")
    assert gateway.call("used").code == "POLICY_DENIED"
    assert gateway.tools() == ["idle"]
    visit("sec").get("/admin/why/", agent="bot", point="idle").press("role", "all")
    assert gateway.tools() == []


def test_the_dashboard_counts_each_call_once(gateway, visit, upstream):
    upstream.on("/bad", status=400)
    gateway.point("good"), gateway.point("bad", path="/bad"), gateway.point("write", "POST")
    for name in ("good", "good", "bad", "write", "nowhere"):
        gateway.call(name)
    text = visit("root").get("/admin/").text
    assert "Calls 5 " in text
    assert "Errors and refusals 2 " in text


def test_a_draft_policy_is_replayed_and_says_what_masking_leaves_open(gateway, visit):
    gateway.point("pay", "POST", params={"amount": "integer", "card": "string"}, sensitive_fields=["card"])
    for amount in (5, 500, 900):
        gateway.call("pay", {"amount": amount, "card": "gold"})
    gateway.call("pay", {"amount": "not a number"})
    page = visit("sec").get("/admin/access/policy/add/")
    for when, outcome in {
        "params.amount > 100": "Stopped: 2. Cannot tell: 0.",
        "params.amount > 600 && params.card == 'gold'": "Stopped: 0. Cannot tell: 1.",
        "has(params.card)": "Stopped: 0. Cannot tell: 3.",
    }.items():
        assert f"Calls covered: 3. {outcome}" in page.press("_preview", when=when).text
    assert "is not a CEL expression" in page.press("_preview", when="params.amount >").text
    assert gateway.call("pay", {"amount": 901})["ok"]


def test_a_replay_tells_a_verified_user_from_one_that_the_agent_only_names(gateway, visit, issuer):
    gateway.point()
    assert issuer.client().call("thing.get", user_input="Write to alice@example.com")["ok"]
    assert gateway.call("thing.get", user="alice")["ok"]
    page = visit("sec").get("/admin/access/policy/add/")
    for when, outcome in {
        "!has(meta.verified_user)": "Stopped: 1. Cannot tell: 0.",
        "has(meta.verified_user) && meta.verified_user == 'alice'": "Stopped: 1. Cannot tell: 0.",
        "has(meta.user_input)": "Stopped: 0. Cannot tell: 1.",
        "'user_input' in meta": "Stopped: 0. Cannot tell: 1.",
    }.items():
        assert f"Calls covered: 2. {outcome}" in page.press("_preview", when=when).text, when


def test_a_shadow_report_leads_to_going_live(gateway, visit, upstream):
    gateway.point("pay", "POST", params={"amount": "integer"})
    learner = gateway.agent("learner", mode="shadow")
    learner.call("pay", {"amount": 41})
    report = visit("root").open(Agent.objects.get(name="learner"), "shadow")
    assert '{"amount":41}' in report.text
    assert not upstream.requests
    report.press("token")
    assert learner.call("pay", {"amount": 41})["ok"]


def test_the_ledger_is_searched_paged_exported_and_verified(gateway, visit, monkeypatch):
    gateway.point()
    first = gateway.call("thing.get", user="=cmd()", session_id="s1", trace_id="t1")
    gateway.call("nowhere")
    sec = visit("sec")

    def found(**query):
        return [record.target for record in sec.get(LEDGER, **query).response.context["found"].records]

    for query in ({"user": "=cmd()"}, {"session_id": "s1"}, {"trace_id": "t1"}, {"q": first["call_id"]}):
        assert found(**query) == ["thing.get"]
    assert found(status="refused") == found(q="TOOL_NOT_FOUND") == ["nowhere"]
    assert found(agent="bot", since="2020-01-01T00:00") == ["nowhere", "thing.get"]
    assert found(until="2020-01-01T00:00") == found(q="nothing") == []
    assert found(kind="change", target="thing.get") == ["thing.get"]
    monkeypatch.setattr("apps.console.admin.ledger.RECORDS_PER_PAGE", 1)
    assert found(agent="bot", before=sec.get(LEDGER, agent="bot").response.context["found"].before) == ["thing.get"]

    exported = sec.post(f"{LEDGER}?session_id=s1", {"export": "csv"}).html.removeprefix("\ufeff")
    assert [row["user"] for row in csv.DictReader(io.StringIO(exported))] == ["'=cmd()"]
    assert json.loads(sec.post(f"{LEDGER}?session_id=s1", {"export": "jsonl"}).html)["user"] == "=cmd()"
    assert "intact" in sec.post(LEDGER, {"verify": "1"}).text
    Record.objects.filter(call_id=first["call_id"]).update(body="{")
    assert "tampered" in sec.post(LEDGER, {"verify": "1"}).text
    assert sec.open(Record.objects.get(call_id=first["call_id"])).status == 200


def test_a_trace_shows_prefetches_and_retries(gateway, visit, upstream):
    upstream.on("/flaky", status=503)
    gateway.point("brief")
    gateway.point("main", path="/flaky", context={"who": {"target": "brief"}}, retry_policy={"backoff_ms": 1})
    answer = gateway.call("main")
    text = visit("sec").open(Record.objects.get(call_id=answer["call_id"])).text
    assert "main bot 2 attempts Failed" in text
    assert "↳ brief bot Prefetch Succeeded" in text
    assert "Wait to retry" in text


def test_why_names_a_step_that_cannot_be_called(gateway, visit):
    flow = declared("both.do", system="flows", endpoint={"steps": [{"name": "first", "target": gateway.point()}]})
    gateway.apply(systems=[{"name": "flows", "namespace": "crm", "protocol": "flow"}], reachpoints=[flow])
    gateway.point(status="disabled")
    said = visit("li").get("/admin/why/?agent=bot&point=both.do").text
    assert "It uses thing.get, which the agent cannot call: The ReachPoint is switched off." in said


def test_a_settled_call_counts_once_and_a_systems_429_is_found_as_failed(gateway, visit, upstream):
    upstream.on("/thing", drop)
    lost = gateway.call(gateway.point(method="POST"))
    gateway.person("li").post(f"unknown/{lost['call_id']}/settle", {"done": True})
    assert "Calls 1 " in visit("root").get("/admin/").text
    upstream.on("/thing", {}, 429)
    gateway.call(gateway.point())
    assert "RATE_LIMITED" in visit("sec").get("/admin/audit/record/?status=failed").text


def test_why_evaluates_a_policy_that_needs_no_parameters(gateway, visit):
    gateway.point(params={"n": "integer"})
    page = lambda: visit("li").get("/admin/why/?agent=bot&point=thing.get").text  # noqa: E731
    gateway.apply(policies=[{"name": "large", "target": "*", "when": "params.n > 5"}])
    assert "It depends. ! Policy The policy large denies it when n is more than 5" in page()
    gateway.apply(policies=[{"name": "closed", "target": "*", "when": "now.year > 2000"}])
    assert "It cannot. The policy closed denies it" in page()


def test_a_mock_trial_says_what_a_real_call_would_meet(gateway, visit):
    gateway.point("pay", "POST", params={"amount": "integer"}, approval={"when": "params.amount > 100"})
    bench = visit("li").open(ReachPoint.objects.get(name="pay"), "try")
    assert "It would wait for a person's approval." in bench.press("pretend", mock="{}", **{"param-amount": 500}).text
    assert "No rule would stop a real call." in bench.press("pretend", mock="{}", **{"param-amount": 5}).text


def test_the_ledger_spells_out_what_is_invisible_in_a_summary_or_a_target(gateway, visit):
    gateway.point(params={"to": "string"}, response={"summary": "Found {params.to}."})
    gateway.call("thing.get", {"to": "acct\u202e123"})
    assert "Found acct\\u202e123." in visit("sec").get(LEDGER).text
    refused = gateway.call("pay\u202eteg")
    page = visit("sec").open(Record.objects.get(call_id=refused["call_id"]))
    assert "pay\\u202eteg" in page.text
    assert "\u202e" not in page.text


def test_lists_of_trouble_and_of_an_agents_calls_say_when_they_are_cut(gateway, visit, monkeypatch):
    root, names, cut = visit("root"), ("one", "two"), "There are more than are listed here."
    gateway.apply(reachpoints=list(map(declared, names)))
    for name in names:
        gateway.call(name)
        root.post(CONTROLS, {"command": "trip", "name": name})
        root.post(CONTROLS, {"command": "off", "section": "reachpoints", "name": name})
    reports.bring_up_to_date()
    for most in (2, 1):
        monkeypatch.setattr("apps.console.views.controls.MAX_LISTED", most)
        monkeypatch.setattr("apps.console.admin.access.POINTS_SHOWN", most)
        for page in (root.get(CONTROLS), root.open(Agent.objects.get(name="bot"), "shadow")):
            assert (cut in page.text) == (most == 1)
    assert "two ReachPoint" in root.get(CONTROLS, page=2).text
