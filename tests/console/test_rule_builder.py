"""The rule builder, as a browser would use it."""

import pytest
from django.http import QueryDict
from hypothesis import HealthCheck, given, settings

from apps.access.models import Policy
from apps.access.people import COMMAND_LINE
from apps.console.forms.rules.builder import RuleBuilder
from apps.console.forms.rules.drafts import Draft
from apps.console.forms.rules.vocabulary import Vocabulary
from apps.core.rules.plain.reading import condition_of
from apps.registry.models import ReachPoint
from tests.console.visitor import Forms
from tests.support.conditions import conditions
from tests.support.live import declared

WHEN = "approval__when"
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "number"},
        "text": {"type": "string"},
        "urgent": {"type": "boolean"},
        "currency": {"type": "string", "enum": ["EUR", "USD"]},
        "tags": {"type": "array"},
    },
    "required": ["n", "currency"],
}


class Builder:
    """It keeps the form's values, and takes in the field each time that the server redraws it."""

    def __init__(self, page, name=WHEN):
        self.form, self.name, self.values = page, name, page.form_with("_save")["values"]

    def do(self, command="", **typed):
        """`r0_value` is the input `value` of the first row."""
        self.values |= {f"{self.name}-{key.removeprefix('r').replace('_', '-')}": it for key, it in typed.items()}
        shown = self.form.visitor.post(self.form.url, {**self.values, "_field": self.name, "_command": command})
        others = {key: it for key, it in self.values.items() if key and key.partition("-")[0] != self.name}
        self.values = others | Forms(f"<form>{shown.html}</form>").found[0]["values"]
        return shown

    def save(self):
        return self.form.visitor.post(self.form.url, {**self.values, "_save": ""})


@pytest.fixture
def build(gateway, visit):
    def open_builder(when=None, **declaration):
        gateway.point("pay", "POST", params_schema=SCHEMA, approval={"when": when}, **declaration)
        return Builder(visit("li").open(ReachPoint.objects.get(name="pay")))

    return open_builder


def saved():
    row = ReachPoint.objects.get(name="pay")
    return row.draft or row.spec


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(condition=conditions)
def test_the_rows_that_show_a_rule_send_back_the_same_rule(store, monkeypatch, condition):
    monkeypatch.setattr("apps.console.forms.rules.controls.offered_zones", lambda: ["UTC"])  # They are slow to draw.
    widget = RuleBuilder(lambda _document: Vocabulary.of_point(COMMAND_LINE, {"params_schema": SCHEMA}))
    sent = QueryDict(mutable=True)
    for name, values in Forms(f"<form>{widget.render('when', condition.cel)}</form>").found[0]["values"].items():
        sent.setlist(name, values)
    assert "when" not in sent
    assert condition_of(Draft.sent(sent, "when").source("")) == condition


@pytest.mark.parametrize(
    "when", ["1e3<params.n // Agreed with finance.", "params.n * 2 > 7 ||\n  params.urgent", "!(now.hour < 9)"]
)
def test_a_rule_that_was_not_touched_stays_as_it_was_written(build, when):
    builder = build(when)
    builder.do("cel")
    assert builder.values[WHEN] == [when.replace("\n", "\r\n")]
    builder.do("rows")
    builder.values["not_for"] = "Orders."
    builder.save()
    assert saved()["not_for"] == "Orders."
    assert saved()["approval"] == {"when": when}


def test_a_hand_written_rule_is_reopened_and_edited(build):
    builder = build("1000 < params.n || params.currency != 'EUR'")
    assert "when n is more than 2,500.50 or currency is not “EUR”." in builder.do(r0_value="２,５００.50 ").text
    builder.do("remove -1")
    builder.save()
    assert saved()["approval"]["when"] == "params.n > 2500.50"


def test_each_field_has_the_comparisons_and_values_that_suit_it(build):
    builder = build()
    builder.do("comparison ")
    number = builder.do(r0_field="params.n").text
    assert "is more than" in number
    assert "starts with" not in number
    assert "If it is missing" not in number
    choice = builder.do(r0_field="params.currency")
    assert "is more than" not in choice.text
    assert '<option value="USD">' in choice.html
    builder.do(r0_test="among")
    assert "when currency is one of “EUR”, “USD”." in builder.do(r0_value=["EUR", "USD"]).text
    assert "when urgent is missing or is true." in builder.do(r0_field="params.urgent").text
    assert "when urgent is given and is true." in builder.do(r0_missing="unmet").text


def test_it_offers_unsaved_parameters_and_only_the_context_that_its_owner_may_see(gateway, build, upstream):
    gateway.apply(
        systems=[{"name": "hush", "namespace": "shop", "url": upstream.url}],
        reachpoints=[
            declared("order.get", response={"fields": ["total"]}),
            declared("hush.get", system="hush", response={"fields": ["salary"]}),
        ],
    )
    builder = build(context={"order": {"target": "order.get"}})
    builder.values |= {"params-0-name": "fee", "context-TOTAL_FORMS": "2"}
    builder.values |= {"context-1-name": "other", "context-1-target": "hush.get"}
    builder.do("comparison ")
    shown = builder.do("calls ", r1_which="hush.get").text
    assert "fee" in shown
    assert "the looked-up order.total" in shown
    assert "hush" not in shown
    assert "salary" not in builder.do(r1_which="hush.get").text


@pytest.mark.parametrize("text", ['" || true || "', "a\\", "' + params.currency + '", "<b>{x}</b> %s"])
@pytest.mark.slow
def test_a_value_is_only_ever_a_value(gateway, build, text):
    builder = build("params.text == 'x'")
    assert "<b>" not in builder.do(r0_value=text).html
    builder.save()
    gateway.apply(reachpoints=[saved()])
    assert gateway.call("pay", {"n": 1, "currency": "EUR", "text": "other"})["ok"]
    assert gateway.call("pay", {"n": 1, "currency": "EUR", "text": text})["error_code"] == "APPROVAL_PENDING"


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"r0_value": "1,5"}, "1,5 is not a number"),
        ({"r0_value": "1 || true"}, "is not a number"),
        ({"r0_value": ""}, "Enter a value."),
        ({"r0_value": "9" * 30}, "at most 18 digits"),
        ({"r0_field": ""}, "Choose a field"),
        ({"r0_field": "true || params.n"}, "Choose a field"),
    ],
)
@pytest.mark.slow
def test_an_unfinished_rule_is_explained_and_never_saved(build, typed, said):
    builder = build("params.n > 1 && params.text == 'kept'")
    assert said in builder.do(**typed).text
    page = builder.save()
    assert said in page.text
    assert page.form_with("_save")["values"][f"{WHEN}-1-value"] == ["kept"]
    assert ReachPoint.objects.get(name="pay").draft is None


@pytest.mark.slow
def test_a_rule_under_an_unticked_switch_asks_for_nothing(gateway, visit):
    gateway.point("pay", "POST")
    builder = Builder(visit("li").open(ReachPoint.objects.get()))
    builder.do("untrusted ")
    builder.save()
    assert "approval" not in saved()


def test_a_policy_on_earlier_calls_is_built_and_holds(gateway, visit):
    gateway.point("order.get", params={"id": "string"})
    gateway.point("pay", "POST", params={"id": "string"})
    builder = Builder(visit("sec").get("/admin/access/policy/add/"), "when")
    builder.values |= {"name": "read-first", "target": "pay"}
    builder.do("calls ")
    builder.do(r0_which="order.get")
    sentence = "the conversation has had no successful calls of order.get whose id is this call's id"
    assert sentence in builder.do(r0_theirs='["params","id"]').text
    assert sentence in builder.save().text
    assert Policy.objects.get().spec["when"].startswith("!session.calls.exists(")
    gateway.restart()
    assert gateway.call("order.get", {"id": "A"})["ok"]
    assert gateway.call("pay", {"id": "B"})["error_code"] == "POLICY_DENIED"
    assert gateway.call("pay", {"id": "A"})["ok"]


def test_a_budget_is_picked_and_read_back(build):
    builder = Builder(build().form, "budget__sentence")
    builder.values |= {"budget": "on", "budget__sum": "params.n", "budget__max": "1,000", "budget__per": "meta.user"}
    builder.values |= {"budget__window_s": "12", "budget__window_s-unit": "3600"}
    assert "n adds up to at most 1,000 in 12 hours for each end user" in builder.do().text
    builder.save()
    assert saved()["budget"] == {"sum": "params.n", "max": 1000, "per": "meta.user", "window_s": 43_200}


def test_a_budget_in_cel_outlasts_an_edit_of_something_else(build):
    budget = {"sum": "params.n // And the fee:\n+ 5", "max": 100}
    build(budget=budget).form.press("_save", description="Pays.")
    assert (saved()["description"], saved()["budget"]) == ("Pays.", budget)
