"""An owner's edits in a real browser: none is lost, and each page says what is so."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from apps.access.people import COMMAND_LINE
from apps.catalogue.models import Review
from apps.console.templatetags.console import page_of
from apps.registry.models import Namespace, ReachPoint, Secret
from apps.routing import lessons
from apps.routing.models import Lesson
from tests.console.browser.tab import DESK, PHONE
from tests.routing.office import points
from tests.routing.test_suggestions import listing
from tests.support.waiting import eventually

pytestmark = [pytest.mark.services, pytest.mark.slow]
STAFF = {"name": "Ann", "salary": 9000, "phone": "555", "manager": {"name": "Bo", "phone": "556"}, "@odata.count": 1}


def point(name="thing.get"):
    return ReachPoint.objects.get(name=name)


@pytest.fixture
def open_point(visit, sign_in):
    def opened(view="change", name="thing.get", who="li", **options):
        tab = sign_in(who, **options)
        tab.page.goto(page_of(point(name), view))
        return tab

    return opened


def looks_right(tab, name):
    """In the light at a desk, and in the dark on a phone."""
    for scheme, size in (("dark", PHONE), ("light", DESK)):
        tab.page.set_viewport_size(size)
        tab.page.evaluate("dark => document.documentElement.classList.toggle('dark', dark)", scheme == "dark")
        if folder := os.environ.get("REACH_TEST_SCREENSHOTS"):
            tab.page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True, animations="disabled")
        assert tab.barriers() == []


@pytest.mark.parametrize("way", ["Go on to publish", "Publish"])
def test_ticks_reach_the_publish_page_by_its_button_and_by_its_tab(gateway, upstream, open_point, way):
    upstream.on("/thing", STAFF)
    gateway.point(status="draft")
    li = open_point("try")
    li.press("Try for real")
    li.field("Expose salary").uncheck()
    li.field("Mask as *** phone").check()
    li.press(way)
    li.sees("Agents will see only name, phone, manager, @odata.count.", "#seen")
    li.sees("Agents will see phone only as ***.", "#seen")
    li.press("Check the connection and publish")
    li.sees("Published.")
    seen = {"name": "Ann", "phone": "***", "manager": {"name": "Bo", "phone": "***"}, "@odata.count": 1}
    assert gateway.call("thing.get")["data"] == seen


def test_a_tab_saves_the_form_and_any_other_way_out_asks_first(gateway, open_point):
    gateway.point()
    li, asked = open_point(), []
    li.page.on("dialog", lambda dialog: asked.append(dialog.type))
    li.fill({"What is it not for?": "Orders."})
    li.press("Versions")
    li.sees("What it is not for: “Orders.”")
    li.press("Declaration")
    li.field("What is it not for?").click()
    assert asked == []
    li.fill({"What is it not for?": "Parcels."})
    li.press("Systems")
    li.page.wait_for_url("**/system/")
    assert asked == ["beforeunload"]


def test_a_typed_secret_outlasts_a_removed_row_and_a_refusal(gateway, visit, sign_in):
    gateway.apply(namespaces=[{"name": "crm", "notify": [{"type": "email", "to": ["a@example.com"]}]}])
    root = sign_in("root")
    root.page.goto(page_of(Namespace.objects.get(name="crm")))
    root.press("Remove")
    root.press("Add a channel")
    root.field("Channel").select_option("webhook")
    root.fill({"Address": gateway.url, "Secret": "a-typed-secret", "Owners": "nobody"})
    root.press("Save")
    root.sees("Nothing was saved")
    root.fill({"Owners": "li"})
    root.press("Save")
    root.sees("Saved.")
    assert Secret.objects.filter(holder="namespaces/crm").count() == 1


def test_a_null_parent_does_not_uncover_a_hidden_field(gateway, upstream, open_point):
    replies = iter([STAFF, STAFF | {"manager": None}, STAFF])
    upstream.on("/thing", lambda _: next(replies))
    gateway.point(status="draft")
    li = open_point("try")
    li.press("Try for real")
    li.field("Expose manager.phone").uncheck()
    li.press("Try for real")
    li.sees('"manager": null', "#envelope")
    li.field("Expose salary").uncheck()
    li.press("Go on to publish")
    li.press("Check the connection and publish")
    li.sees("Published.")
    assert gateway.call("thing.get")["data"] == {
        "name": "Ann",
        "phone": "555",
        "manager": {"name": "Bo"},
        "@odata.count": 1,
    }


@pytest.mark.parametrize("protocol", ["http", "sql"])
def test_a_read_whose_request_comes_to_write_is_a_write(gateway, open_point, protocol):
    gateway.apply(systems=[{"name": "db", "namespace": "crm", "protocol": "sql", "url": "mysql://u@127.0.0.1:9/x"}])
    gateway.point(**{"system": "db", "endpoint": {"statement": "select 1"}} if protocol == "sql" else {})
    li = open_point()
    if protocol == "sql":
        li.fill({"Statement": "update orders set paid = 1"})
    else:
        li.field("Method").select_option("POST")
    li.press("Publish")
    li.sees("It counts as a write, which changes data.")
    li.sees("Security must pass this first")


@pytest.mark.parametrize(
    ("locale", "sentence"), [("en", "Agents will also see salary."), ("zh-CN", "智能体还将看到 salary。")]
)
def test_a_review_reads_in_plain_words_and_goes_with_its_draft(gateway, open_point, locale, sentence):
    guarded = {"method": "POST", "params": {"amount": "number"}}
    gateway.point(**guarded, response={"fields": ["name"]}, approval={"when": "params.amount > 1000"})
    loose = {**point().spec, "response": {"fields": ["name", "salary"]}, "approval": {"when": "params.amount > 5000"}}
    ReachPoint.objects.update(draft=loose)
    li = open_point("publish", locale=locale)
    li.sees(sentence)
    looks_right(li, f"publish-{locale}")
    li.page.click("#publishing .primary")
    li.page.wait_for_url("**/review/**")
    li.sees(sentence)
    if locale == "en":
        looks_right(li, "review")
    li.page.get_by_role("tab", selected=True).press("ArrowRight")
    expect(li.page.get_by_role("tabpanel")).to_contain_text("response.fields")
    li.page.goto(page_of(point(), "versions"))
    li.sees(sentence, ".waiting")
    if locale == "en":
        looks_right(li, "versions")
    li.page.click("[name=discard]")
    expect(li.page.locator(".waiting")).to_have_count(0)
    assert gateway.person("sec").post(f"reviews/{Review.objects.get().pk}/approve").code == "CONFLICT"
    assert point().spec["response"] == {"fields": ["name"]}


def test_a_trial_is_filled_in_without_json_and_says_what_a_real_call_would_meet(
    gateway, upstream, open_point, tmp_path
):
    line = {
        "type": "object",
        "properties": {"sku": {"type": "string"}, "sizes": {"type": "array", "items": {"type": "integer"}}},
    }
    params = {
        "amount": {"type": "number", "examples": [1500], "description": "In euros."},
        "urgent": {"type": "boolean", "default": False},
        "due": {"type": "string", "format": "date"},
        "scan": {"type": "string", "contentEncoding": "base64"},
        "tags": {"type": "array", "items": {"enum": ["gift", "fragile"]}},
        "address": {"type": "object", "properties": {"city": {"type": "string"}, "floor": {"type": "integer"}}},
        "lines": {"type": "array", "items": line},
    }
    upstream.on("/thing", {"rows": [{"sku": "A", "paid": True}, {"sku": "B", "paid": False, "buyer": {"name": "Ann"}}]})
    gateway.point(method="POST", params=params, approval={"when": "has(params.amount) && params.amount > 1000"})
    (scan := tmp_path / "scan.png").write_bytes(b"\x89PNG")
    li = open_point("try")
    li.press("Fill in the examples")
    li.press("Try with the mock reply")
    li.sees("A real call would wait for approval.")
    expect(li.page.locator("#outcome")).not_to_contain_text("was done")

    for sku in ("unwanted", "A"):
        li.press("Add to Lines")
        li.fill({"Sku": sku})
    li.page.get_by_role("button", name="Remove").first.click()
    li.press("Add to Sizes")
    li.page.keyboard.type("42")
    li.fill({"Amount": "19.90", "Due": "2027-03-04", "City": "Oslo"})
    li.field("Urgent").select_option(label="Yes")
    li.field("fragile").check()
    li.field("Scan").set_input_files(scan)
    li.press("Try for real")
    expect(li.page.locator(".result td")).to_have_text(["A", "Yes", "—", "B", "No", "Ann"])
    assert upstream.last.json == {
        "amount": 19.9,
        "urgent": True,
        "due": "2027-03-04",
        "scan": "iVBORw==",
        "tags": ["fragile"],
        "address": {"city": "Oslo"},
        "lines": [{"sku": "A", "sizes": [42]}],
    }
    looks_right(li, "try")


def test_a_list_of_allowed_values_and_a_default_of_yes_can_be_supplied(gateway, upstream, open_point):
    gateway.point(params={"urgent": "boolean"}, status="draft")
    li = open_point()
    li.page.locator("#params-rows summary").last.click()
    li.fill({"Default": "Yes"})
    li.press("Add a parameter")
    li.field("Type").select_option("array")
    li.page.locator("#params-rows summary").last.click()
    li.fill({"Parameter": "tags", "Allowed values": "red, blue"})
    li.press("Save and try it")
    li.field("blue").check()
    li.press("Try for real")
    li.sees("done", "#reply")
    li.sees("tags=blue", "#request")
    li.sees("urgent=true", "#request")


def test_an_intent_is_not_taught_to_a_draft(gateway, visit, sign_in):
    gateway.point(), gateway.point("thing.new", status="draft")
    lessons.correct(COMMAND_LINE, "fetch it", "thing.get")
    li = sign_in("li")
    li.page.goto("/admin/routing/learned/")
    li.fill({"The ReachPoint that it means": "thing.new"})
    li.press("Teach")
    li.sees("Publish it first.")
    assert Lesson.objects.get().point == "thing.get"


def test_the_playground_takes_the_parameters_of_its_best_match(model, gateway, visit, sign_in):
    gateway.apply(reachpoints=points("shipment.track", "stock.query"))
    eventually(lambda: gateway.get("/readyz")["router"] == "ready")
    li = sign_in("li")
    li.page.goto("/admin/routing/")
    li.fill({"Intent": "track my parcel"})
    li.press("Route")
    li.page.get_by_text("Try it with the parameters of shipment.track").click()
    li.fill({"Order id": "SO-1"})
    li.press("Route")
    li.sees("The parameters fit.")
    looks_right(li, "playground")


def test_only_the_suggested_intents_that_stay_ticked_are_taught(gateway, upstream, settings, visit, sign_in):
    gateway.apply(reachpoints=points("stock.query"))
    settings.REACH_SUMMARY_URL = f"{upstream.url}/v1"
    upstream.on("/v1/chat/completions", listing("any <b>left</b>?", "还有货吗", "is it raining", "x" * 200))
    li = sign_in("li")
    li.page.goto("/admin/routing/suggested/")
    li.press("Suggest intents")
    li.field("is it raining").uncheck()
    li.field("x" * 200).uncheck()
    looks_right(li, "suggested")
    li.press("Teach those ticked")
    li.sees("Learned: 2")
    assert set(Lesson.objects.values_list("intent", flat=True)) == {"any <b>left</b>?", "还有货吗"}


def test_a_question_is_answered_with_a_list_of_records(gateway, visit, sign_in):
    gateway.apply(systems=[{"name": "desk", "namespace": "crm", "protocol": "human"}])
    visit_day = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
    answer = {"type": "object", "properties": {"visits": {"type": "array", "items": visit_day}}}
    asked = gateway.call(gateway.point("ask", system="desk", endpoint={"question": "When?"}, output_schema=answer))
    wang = sign_in("wang")
    wang.page.goto("/admin/inbox/")
    wang.press("Add to Visits")
    wang.fill({"Day": "2027-03-04"})
    looks_right(wang, "question")
    wang.press("Send the answer")
    assert gateway.wait(asked)["data"] == {"visits": [{"day": "2027-03-04"}]}
