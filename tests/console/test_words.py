"""The gateway's own codes reach a page as words."""

import ast
import re

import pytest
from django.utils import translation

from apps.access.models import Agent
from apps.audit.models import Record
from apps.console.words.terms import STAGES, state_in_words
from tests.console.strings import ROOT

COMPOSED = ["settled_done", "settled_not_done", "agent.switched_off", "circuit.held", "system.down", "review.refused"]


def recorded_events():
    """Those that the source spells out in a call of `audit.record`."""
    for source in (path.read_text() for path in (ROOT / "apps").rglob("*.py")):
        for node in ast.walk(ast.parse(source)) if "audit.record(" in source else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "audit.record":
                event = node.args[0]
                choices = (event.body, event.orelse) if isinstance(event, ast.IfExp) else (event,)
                yield from (one.value for one in choices if isinstance(one, ast.Constant))


def test_every_event_of_the_ledger_has_chinese_words():
    events = {*recorded_events(), *COMPOSED}
    assert "key.revoked" in events
    with translation.override("zh-hans"):
        assert sorted(event for event in events if str(state_in_words(event)[0]).isascii()) == []


def test_every_stage_of_a_call_has_words():
    source = "".join(path.read_text() for path in (ROOT / "apps").rglob("*.py"))
    assert set(re.findall(r'(?:\.lap\(|ends_stage=)"(\w+)"', source)) == set(STAGES)


@pytest.mark.parametrize(("roles", "shown"), [(["all", "finance"], "all, finance"), (["finance"], "all finance")])
def test_an_added_role_does_not_read_as_removed(gateway, visit, roles, shown):
    gateway.apply(roles=[{"name": "finance"}], agents=[{**Agent.objects.get().spec, "roles": roles}])
    page = visit("sec").open(Record.objects.get(status="agent.changed"))
    assert shown in page.text
    assert "- finance" not in page.text
