"""Owners' forms in a real browser. REACH_TEST_SCREENSHOTS names a folder for a picture of each page."""

from functools import partial

import pytest
from django.utils import translation
from playwright.sync_api import expect

from apps.access.models import Policy
from apps.console.templatetags.console import page_of
from apps.registry.models import ReachPoint
from tests.console.browser.test_flows import look, schema
from tests.support.waiting import eventually

pytestmark = pytest.mark.services
SENTENCES = {
    "en": "amount is more than 1,000 or the conversation has had no successful calls of order.get whose id is this"
    " call's id",
    "zh-hans": "amount 大于 1,000 或 对话中此前没有成功的 order.get 调用（其 id 等于本次调用的 id）",
}


def said_in(language, text):
    with translation.override(language):
        return translation.gettext(text)


@pytest.mark.parametrize(
    ("locale", "language", "scheme"),
    [("en", "en", "light"), pytest.param("zh-CN", "zh-hans", "dark", marks=pytest.mark.slow)],
)
def test_an_owner_sets_up_a_read_and_a_write_with_a_rule_without_code(
    gateway, upstream, visit, sign_in, locale, language, scheme
):
    say = partial(said_in, language)

    def choose(label, option):
        li.field(say(label)).select_option(label=option)

    def begin(name, purpose, path):
        li.page.goto("/admin/registry/reachpoint/add/")
        li.fill({say("Name"): name, say("What is it for?"): purpose, say("Parameter"): "id", say("Example"): "SO-1"})
        li.page.fill("#id_endpoint__path", path)
        li.field(say("Required")).check()

    def publish(name):
        li.press(say("Save the draft"))
        eventually(ReachPoint.objects.filter(name=name).exists)
        li.page.wait_for_url("**/change/")
        li.page.goto(page_of(ReachPoint.objects.get(name=name), "publish"))
        with li.page.expect_navigation():
            li.page.click("#publishing .primary")

    upstream.on("/orders/SO-1", {"total": 40})
    li, sec, wang = (sign_in(name, locale=locale, color_scheme=scheme) for name in ("li", "sec", "wang"))
    begin("order.get", "An order's total.", "/orders/{id}")
    publish("order.get")

    begin("order.refund", "Pay an order back.", "/refunds")
    choose("Method", "POST")
    choose("Goes in", say("The query"))
    li.press(say("Add a parameter"))
    li.fill({say("Parameter"): "amount"})
    choose("Type", say("Number"))
    li.field(say("Required")).check()
    li.field(say("A person must approve it")).check()
    li.press(say("Add a condition"))
    expect(li.field(say("Field"))).to_be_focused()
    choose("Field", "amount")
    li.field(say("Value")).press_sequentially("1000")
    li.sees(SENTENCES[language].partition("1,000")[0] + "1,000", ".rule .sentence")
    expect(li.field(say("Value"))).to_be_focused()
    li.press(say("Earlier calls"))
    choose("Earlier successful calls", "order.get")
    choose("Only those whose", "id")
    choose("How the conditions combine", say("Any of these is true"))
    li.sees(SENTENCES[language], ".rule .sentence")
    look(li, f"{language}-rule")
    publish("order.refund")
    sec.page.goto("/admin/inbox/")
    sec.sees(SENTENCES[language])
    # Until the console has answered, the worker may not have the rule, and would not keep the read for it.
    with sec.page.expect_response(lambda response: response.request.method == "POST"):
        sec.press(say("Pass"))
    assert ReachPoint.objects.get(name="order.refund").status == "active"

    assert gateway.call("order.get", {"id": "SO-1"})["data"] == {"total": 40}
    assert gateway.call("order.refund", {"id": "SO-1", "amount": 1000})["ok"]
    assert (dict(upstream.last.query), upstream.last.json) == ({"id": "SO-1"}, {"amount": 1000})
    assert gateway.call("order.refund", {"id": "SO-1", "amount": 1000.01}).code == "APPROVAL_PENDING"
    assert gateway.call("order.refund", {"id": "SO-2", "amount": 1}).code == "APPROVAL_PENDING"
    assert upstream.last.json == {"amount": 1000}
    wang.page.goto("/admin/inbox/")
    wang.sees(SENTENCES[language])


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_policy_a_budget_and_a_database_are_built_by_choosing(gateway, visit, sign_in, scheme):
    gateway.point("pay", "POST", params_schema=schema(amount="number"))
    root = sign_in("root", color_scheme=scheme)
    root.page.goto("/admin/access/policy/add/")
    root.fill({"Name": "office-hours"})
    root.field("Time zone").select_option("Asia/Shanghai")
    root.press("Working hours")
    root.field("Friday").uncheck()
    root.sees("the time is outside Monday to Thursday, 09:00–18:00 (Asia/Shanghai)")
    root.press("A group")
    root.field("Field").select_option(label="the end user")
    root.field("Comparison").select_option(label="is none of")
    root.fill({"Values, one on each line": "li\nwang"})
    root.page.locator(".clause .group").get_by_role("button", name="Untrusted text").click()
    root.sees("and (the end user is missing or is none of “li”, “wang” or the conversation has read untrusted text)")
    look(root, f"{scheme}-policy")
    root.press("Edit as CEL")
    written = root.field("The rule in CEL").input_value()
    root.press("Save")
    root.sees("Saved.")
    assert Policy.objects.get().spec["when"] == written

    root.page.goto(page_of(ReachPoint.objects.get()))
    root.page.locator("#editor details").evaluate_all("all => all.forEach(one => one.open = true)")
    root.field("Calls beyond a budget need approval").check()
    root.field("What is added up").select_option(label="amount")
    root.fill({"Limit": "1000"})
    root.sees("amount adds up to at most 1,000 a day for each agent")
    root.field("What is added up").select_option(label="Write it in CEL…")
    root.page.fill("#id_budget__sum-typed", "params.amount * 2")
    root.sees("the CEL “params.amount * 2”")
    look(root, f"{scheme}-point")

    root.page.goto("/admin/registry/system/add/")
    root.field("Protocol").select_option("sql")
    root.fill({"Host": "127.0.0.1", "Password": "s3cret"})
    look(root, f"{scheme}-database")
    root.field("Where the secret is kept").select_option(label="In Vault")
    expect(root.field("Its name there")).to_be_visible()
    root.field("Kind of database").select_option("sqlite")
    expect(root.field("Host")).to_have_count(0)


@pytest.mark.slow
def test_what_is_typed_while_the_builder_is_being_redrawn_is_kept(gateway, visit, sign_in):
    gateway.point("pay", "POST", params_schema=schema(amount="number"), approval={"when": "params.amount > 1"})
    li, held = sign_in("li"), []
    li.page.goto(page_of(ReachPoint.objects.get()))
    li.page.route("**/change/", lambda route: held.append(route), times=1)
    with li.page.expect_request("**/change/"):
        li.press("Untrusted text")
    li.fill({"Value": "250"})
    li.sees("amount is more than 250.")
    held[0].continue_()
    li.sees("amount is more than 250 and the conversation has read untrusted text.")
    expect(li.field("Value")).to_have_value("250")


@pytest.mark.slow
@pytest.mark.parametrize(("locale", "language", "scheme"), [("en", "en", "light"), ("zh-CN", "zh-hans", "dark")])
def test_bound_values_and_context_are_set_by_choosing(gateway, visit, sign_in, locale, language, scheme):
    say = partial(said_in, language)
    gateway.point("order.get", path="/order", params_schema=schema(order_id="string"))
    gateway.point("pay", "POST", params_schema=schema(id="string"))
    li = sign_in("li", locale=locale, color_scheme=scheme)
    li.page.goto(page_of(ReachPoint.objects.get(name="pay")))
    li.page.click("details:has(#context-rows) > summary")
    li.fill({say("Context"): "order"})
    li.field(say("ReachPoint that is read first")).select_option("order.get")
    li.field("order_id").select_option("params.id")
    li.page.click("details:has(#bind-rows) > summary")
    li.fill({say("Place and name"): "body.customer"})
    li.field(say("The gateway sets it to")).select_option(label=say("the end user"))
    li.press(say("Add a value"))
    li.fill({say("Place and name"): "body.channel"})
    li.field(say("The gateway sets it to")).select_option(label=say("A fixed text…"))
    li.fill({say("Value"): "chat"})
    look(li, f"{language}-sources")
    li.press(say("Publish"))
    li.sees("order.get", "#publishing")
    look(li, f"{language}-sources-publish")
    draft = ReachPoint.objects.get(name="pay").draft
    assert draft["bind"] == {"body.customer": "meta.user", "body.channel": '"chat"'}
    assert draft["context"] == {"order": {"target": "order.get", "params": {"order_id": "params.id"}}}
