"""The operator's model suggests intents, and an owner accepts them."""

import json

import pytest
from aiohttp import web

from apps.access.people import COMMAND_LINE
from apps.routing import lessons
from apps.routing.models import Lesson
from tests.gateway.pipeline.test_model_summary import completion
from tests.routing.office import points
from tests.support.upstream import drop

PAGE, ACCEPT, MODEL = "/admin/routing/suggested/", "/admin/routing/suggested/accept/", "/v1/chat/completions"
SALARY = {"name": "salary.get", "system": "payroll", "description": "Salaries.", "endpoint": {"path": "/thing"}}


@pytest.fixture
def owner(gateway, client, upstream, settings):
    """Owns crm's two points, beside a namespace that is someone else's."""
    person = gateway.person("li")
    gateway.apply(
        namespaces=[{"name": "crm", "owners": ["li"]}, {"name": "hr"}],
        systems=[{"name": "payroll", "namespace": "hr", "url": upstream.url}],
        reachpoints=[*points("order.get", "stock.query"), SALARY],
    )
    settings.REACH_SUMMARY_URL, settings.REACH_SUMMARY_MODEL, settings.REACH_SUMMARY_KEY = (
        f"{upstream.url}/v1",
        "m",
        "k",
    )
    client.force_login(person.user)
    return client


def listing(*intents):
    return completion("\n".join(f"{number}. {intent}" for number, intent in enumerate(intents, 1)))


def offered(shown):
    return {each.card.name: each.intents for each in shown.context["found"]}


def test_only_what_the_owner_accepts_is_learned(owner, upstream):
    upstream.on(MODEL, listing('any left <b>in</b> the "back"?', "还有货吗", "is it raining"))
    shown = owner.post(PAGE, {"point": "stock.query", "languages": "English, 中文"})
    assert 'value="stock.query any left &lt;b&gt;in&lt;/b&gt; the &quot;back&quot;?"' in shown.text
    assert upstream.last.headers["Authorization"] == "Bearer k"
    messages = json.loads(upstream.last.body)["messages"]
    assert [message["role"] for message in messages] == ["system", *["user", "assistant"] * 2, "user"]
    asked = json.loads(messages[-1]["content"])
    assert (asked["tool"].partition(":")[0], asked["languages"]) == ("stock query", "English, 中文")
    assert not Lesson.objects.exists()
    owner.post(ACCEPT, {"intent": ["stock.query 还有货吗"]})
    assert list(Lesson.objects.values_list("point", "intent", "agent", "taught_by")) == [
        ("stock.query", "还有货吗", "", "li")
    ]


def test_the_next_points_are_the_owners_that_have_no_examples(owner, upstream):
    upstream.on(MODEL, listing("one"))
    assert offered(owner.post(PAGE)) == {"order.get": ["one"], "stock.query": []}
    owner.post(ACCEPT, {"intent": ["order.get one"]})
    assert list(offered(owner.post(PAGE))) == ["stock.query"]


def test_another_teams_point_is_neither_sent_nor_taught(owner, upstream):
    assert "You own no published ReachPoint" in owner.post(PAGE, {"point": "salary.get"}, follow=True).text
    owner.post(ACCEPT, {"intent": ["order.get fine", "salary.get a trick"]})
    assert upstream.count(MODEL) == 0
    assert not Lesson.objects.exists()


def test_a_suggestion_never_offers_to_replace_a_persons_correction(owner, upstream):
    lessons.correct(COMMAND_LINE, "Where is my stuff", "order.get")
    upstream.on(MODEL, listing("where is my stuff", "any left"))
    assert offered(owner.post(PAGE, {"point": "stock.query"})) == {"stock.query": ["any left"]}


def test_accepting_never_replaces_a_persons_correction(owner):
    lessons.correct(COMMAND_LINE, "look up ann@example.com", "order.get")
    owner.post(ACCEPT, {"intent": ["stock.query look up bob@example.com", "stock.query any left"]})
    assert dict(Lesson.objects.values_list("intent", "point")) == {
        "look up ***": "order.get",
        "any left": "stock.query",
    }


def test_the_list_is_found_however_a_model_wraps_it(owner, upstream):
    answers = [
        "```\n1. a b\n2. 2.5 kg\n```",
        '<think>\n1. no\n</think>\nHere are 2 requests:\n\n1. "a  b"\r\n2. “2.5 kg”\n3. ""\n\nI hope that helps.',
        " 1) a b\n2、2.5 kg\n3.\nThat is all.",
        '**1.** a b\n2. **"2.5 kg"**\n3. **More**:',
        "\u3000（1）「a b」\n2． 2.5 kg\n7.5 kg is too much.",
        "1.a b\n2.2.5 kg\n\nNotes:\n1. They are short.",
    ]
    for answer in answers:
        upstream.on(MODEL, completion(answer))
        assert offered(owner.post(PAGE, {"point": "stock.query"})) == {"stock.query": ["a b", "2.5 kg"]}


def test_a_list_for_each_language_gives_some_of_each(owner, upstream):
    upstream.on(MODEL, completion("English:\n1. a\n2. b\n3. c\n4. d\n\n中文：\n1. 甲\n2. 乙\n3. 丙\n4. 丁"))
    assert offered(owner.post(PAGE, {"point": "stock.query"})) == {"stock.query": ["a", "甲", "b", "乙"]}


@pytest.mark.parametrize("intent", ['any left of "Blue Mug"', "card ending ****1234", "2**10", "translate this:"])
def test_punctuation_that_belongs_to_a_request_is_kept(owner, upstream, intent):
    upstream.on(MODEL, listing(intent))
    assert offered(owner.post(PAGE, {"point": "stock.query"})) == {"stock.query": [intent]}


def test_a_model_that_fails_is_reported(owner, upstream):
    def refuse(_):
        return web.json_response({"error": {"code": "invalid_api_key", "message": "the key k-123"}}, status=401)

    failures = [(refuse, "It answered 401 (invalid_api_key)."), (completion("Sorry."), "not a numbered list")]
    for reply, cause in [*failures, (completion("1. a", "length"), "cut short"), (drop, "The system")]:
        upstream.on(MODEL, reply)
        shown = owner.post(PAGE, {"point": "stock.query"}).text
        assert cause in shown
        assert "k-123" not in shown


def test_it_is_off_without_an_address(owner, upstream, settings):
    settings.REACH_SUMMARY_URL = ""
    assert "No language model is set" in owner.post(PAGE).text
    assert upstream.count(MODEL) == 0
