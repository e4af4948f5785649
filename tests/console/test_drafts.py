"""What a draft keeps, infers and withdraws."""

import pytest

from apps.access.people import COMMAND_LINE
from apps.catalogue import drafts
from apps.catalogue.models import Review
from apps.core.errors import Invalid
from apps.registry.models import ReachPoint, System
from apps.routing import lessons
from apps.routing.models import Lesson

NEW_POINT = "/admin/registry/reachpoint/add/"


def point():
    return ReachPoint.objects.get(name="thing.get")


def working_copy():
    return point().draft or point().spec


@pytest.mark.parametrize(
    ("protocol", "url", "field", "reads", "writes"),
    [
        ("http", "http://127.0.0.1:9", "method", "GET", "POST"),
        ("sql", "postgresql://u@127.0.0.1:9/x", "statement", "select 1", "update t set a = 1"),
        ("graphql", "http://127.0.0.1:9", "query", "query { a }", "mutation { a }"),
    ],
)
def test_an_inferred_action_is_inferred_again(gateway, visit, protocol, url, field, reads, writes):
    gateway.apply(systems=[{"name": "other", "namespace": "crm", "protocol": protocol, "url": url}])
    li, typed = visit("li"), {"name": "thing.get", "description": "It.", "endpoint__path": "/a"}
    page = li.get(NEW_POINT, system="other").press("_save", **typed, **{f"endpoint__{field}": reads})
    for request, action in ((writes, "write"), (reads, "read")):
        page = page.press("_save", **{f"endpoint__{field}": request})
        assert point().action == action


def test_a_stated_action_stays_but_an_implied_read_does_not_outlast_its_request(gateway, visit):
    gateway.point(action="read")
    page = visit("li").open(point()).press("_save", endpoint__method="POST")
    assert working_copy()["action"] == "write"
    page.press("_save", action="read").press("_save", endpoint__path="/search")
    assert working_copy()["action"] == "read"
    visit("li").open(point()).press("_save", action="write").press("_save", endpoint__method="GET")
    assert working_copy()["action"] == "write"


def test_a_list_with_allowed_values_and_a_default_of_yes_can_be_declared(gateway, visit):
    gateway.point(params={"tags": "string", "urgent": "boolean"})
    typed = {"params-0-schema__type": "array", "params-0-schema__enum": "a, b", "params-0-schema__default": "a"}
    page = visit("li").open(point()).press("_save", **typed, **{"params-1-schema__default": "Yes"})
    page.press("_save", **{"params-0-schema__description": "Labels."})
    assert working_copy()["params_schema"]["properties"] == {
        "tags": {
            "type": "array",
            "items": {"type": "string", "enum": ["a", "b"]},
            "default": ["a"],
            "description": "Labels.",
        },
        "urgent": {"type": "boolean", "default": True},
    }


@pytest.mark.parametrize("status", ["draft", "disabled"])
def test_an_intent_is_not_taught_to_what_agents_are_not_offered(gateway, status):
    gateway.point(), gateway.point("thing.new", status=status)
    lessons.correct(COMMAND_LINE, "fetch it", "thing.get")
    with pytest.raises(Invalid, match="Publish it first"):
        lessons.correct(COMMAND_LINE, "fetch it", "thing.new")
    assert Lesson.objects.get().point == "thing.get"


@pytest.fixture
def waits(gateway, visit):
    """li's draft, which takes away an approval rule, waits for security."""
    gateway.point(method="POST", approval={"when": "1 > 0"})
    li = gateway.person("li").actor
    drafts.save_draft(li, {**point().spec, "approval": None})
    return drafts.publish(li, "thing.get").review


@pytest.mark.parametrize("way", ["discard", "undo", "archive"])
def test_a_review_is_withdrawn_with_its_draft(gateway, visit, waits, way):
    li = visit("li")
    if way == "undo":
        said = drafts.save_draft(gateway.person("li").actor, point().spec)[0]
    else:
        said = (
            li.open(point(), "versions").press("discard").text
            if way == "discard"
            else li.open(point(), "delete").press("token").text
        )
    assert "is withdrawn too" in said
    assert gateway.person("sec").post(f"reviews/{waits.pk}/approve").code == "CONFLICT"
    assert (Review.objects.get().state, point().spec["approval"]) == ("withdrawn", {"when": "1 > 0"})


def test_a_review_shows_on_every_page_that_it_concerns(gateway, visit, waits):
    gateway.person("ann")
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li", "ann"]}])
    for view in ("change", "try", "publish", "versions", "delete"):
        assert "A change waits for security. li sent it" in visit("li").open(point(), view).text, view
    colleagues = visit("ann").open(point()).text
    assert "Calls will no longer need approval" in colleagues
    assert "Open the review" not in colleagues
    listed = [visit(name).get("/admin/registry/reachpoint/").text for name in ("li", "mo")]
    assert ["Waiting for security: thing.get" in text for text in listed] == [True, False]


def test_a_second_change_says_what_becomes_of_the_first(gateway, visit):
    gateway.backend(limits={"rate": "2/minute", "concurrency": 2})
    li, system = visit("li"), System.objects.get()
    li.open(system).press("_save", limits__rate="9/minute")
    second = li.open(system).press("_save", limits__concurrency="9").text
    assert "Only that one said: Rate limit: at most 9 a minute, in place of at most 2 a minute." in second
    assert "can no longer be passed" in li.open(system).press("_save", description="Reworded.").text
    assert list(Review.objects.order_by("pk").values_list("state", flat=True)) == ["withdrawn", "open"]
    assert "can no longer be passed, since backend has changed" in visit("sec").get("/admin/inbox/").text


@pytest.mark.parametrize(("button", "value"), [("roll_back", "1"), ("retire", "")])
def test_an_old_page_of_versions_undoes_nothing_that_it_did_not_show(gateway, visit, button, value):
    gateway.point(), gateway.point(description="Second.")
    page = visit("li").open(point(), "versions")
    assert "would change Description: “Does thing.get.” Description, until now: “Second.”" in page.text
    gateway.point(description="Third.")
    assert "changed by someone else" in page.press(button, value).text
    assert point().description == "Third."
    assert point().retired_up_to == 0


def test_a_typed_secret_is_not_dropped_on_the_way_to_yaml(gateway, visit):
    gateway.backend(auth={"type": "bearer", "secret": "the-old-secret"})
    page = visit("li").open(System.objects.get()).press("_redraw", "raw", auth__secret="the-new-secret")
    assert "YAML never shows a secret" in page.text
    assert "auth__secret" in page.form_with("_save")["names"]


def test_a_tab_saves_the_draft_on_its_way_but_leads_to_no_other_site(gateway, visit):
    gateway.point()
    page, versions = visit("li").open(point()), f"/admin/registry/reachpoint/{point().pk}/versions/"
    assert page.press("_next", versions, not_for="Orders.").url == versions
    assert point().draft["not_for"] == "Orders."
    assert visit("li").open(point()).press("_next", "//127.0.0.1:9/").url == page.url
