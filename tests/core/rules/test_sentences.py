"""A rule's sentence says what the rule does, or the rule is shown as it was written."""

import random

import pytest
from django.utils import translation
from hypothesis import given, settings

from apps.core.rules import Rule, RuleError, clock, rule_faults
from apps.core.rules.plain.reading import condition_of
from apps.core.rules.plain.sentences import budget_sentence, period_words, rule_sentence
from tests.core.rules.english import Reader
from tests.support.conditions import calls, conditions

CALLS = list(calls(random.Random(1), 25))


def verdict(rule, variables, at):
    try:
        return rule.holds({**variables, "now": clock("America/Lima", at)})
    except RuleError:
        return None


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(conditions)
def test_a_built_rule_reopens_as_it_was_and_decides_as_its_sentence_says(condition):
    assert condition_of(condition.cel) == condition
    assert rule_faults(condition.cel) == []
    for source in (condition.cel, f"!({condition.cel})"):
        rule, sentence = Rule(source), str(rule_sentence(source, "America/Lima"))
        for variables, at in CALLS:
            assert Reader(variables, at).verdict(sentence) is verdict(rule, variables, at), (sentence, variables, at)


@pytest.mark.parametrize(
    ("source", "sentence"),
    [
        ("params.amount > 1000", "amount is more than 1,000"),
        ("1e3 < params['amount'] // or less", "amount is more than 1,000"),
        ("!(params.n > -0.10 || params.ok)", "n is at most -0.10 and ok is false"),
        ("params.a || params.b && params.c", "a is true or (b is true and c is true)"),
        ("has(params.n) && params.n > context.order.total", "n is given and is more than the looked-up order.total"),
        ("params.lines.size() >= 3", "the length of lines is at least 3"),
        ("params.n > '10'", "n sorts after “10”"),
        ("!('finance' in agent.roles)", "the agent's list of roles does not include “finance”"),
        ("params['the end user'] == 'li'", "[“the end user”] is “li”"),
        ("now.hour > 18", "the time is within 19:00–24:00 (UTC)"),
        ("now.weekday >= 6", "the time is within Saturday, Sunday (UTC)"),
        (
            "!session.calls.exists(it, params.id == it.params.id && it.target == 'order.query')",
            "the conversation has had no successful calls of order.query whose id is this call's id",
        ),
    ],
)
def test_a_hand_written_rule_is_said_however_it_is_spelt(source, sentence):
    assert str(rule_sentence(source)) == sentence
    for variables, at in CALLS:
        assert verdict(Rule(condition_of(source).cel), variables, at) is verdict(Rule(source), variables, at)


@pytest.mark.parametrize(
    "source",
    [
        "params.n > 5 && params.n * 2 > 100",
        "params.n >",
        "params.n in [1, 'a']",
        "params.name == 'li '",
        "params.name == 'li\\u202e'",
        "params.name == 'li\\ufe01'",
        "params.n > 1e200",
        "now.hour != 12",
        "params.lines.exists(params, params.n > 1)",
        "session.calls.exists(c, c.target == 'a.b' || c.action == 'write')",
        "session.calls.exists(c, c.target == 'a.b' && c.target == 'a.c')",
        "session.calls.exists(c, c.params.a == c.params.b)",
        "session.calls.all(c, c.target == 'a.b')",
        "now.timestamp.getDayOfWeek('UTC') in [1] && now.timestamp.getHours('Asia/Tokyo') * 60"
        " + now.timestamp.getMinutes('UTC') >= 0 && now.timestamp.getHours('UTC') * 60"
        " + now.timestamp.getMinutes('UTC') < 60",
    ],
)
def test_a_rule_that_words_cannot_say_exactly_stays_cel(source):
    assert str(rule_sentence(source)) == f"the CEL “{source}” holds"


def test_budgets_and_periods_are_in_plain_units():
    budget = {"sum": "params.amount", "max": 1000}
    assert str(budget_sentence(budget)) == "amount adds up to at most 1,000 a day for each agent"
    weekly = budget | {"per": "params.shop", "window_s": 604_800.0, "max": 0.5}
    assert str(budget_sentence(weekly)) == "amount adds up to at most 0.5 in 7 days for each value of shop"
    periods = [str(period_words(seconds)) for seconds in (3600, 5400, 600, 0.5)]
    assert periods == ["1 hour", "90 minutes", "10 minutes", "0.5 seconds"]


def test_a_sentence_is_in_the_readers_language():
    sentence = rule_sentence("params.amount > 1000 || session.untrusted")
    with translation.override("zh-hans"):
        assert sentence.translated == "amount 大于 1,000 或 对话读到过不可信的文本"
