"""After editing the .po file, compile it: msgfmt -o django.mo django.po"""

import ast
import gettext
import re

import pytest
from django.utils import translation
from django.utils.translation import trans_real

from tests.console import strings

FOLDER = strings.ROOT / "apps/console/locale/zh_Hans/LC_MESSAGES"
PLACEHOLDER = re.compile(r"%\(\w+\)[sd]")


@pytest.mark.parametrize("source", [strings.in_code, strings.in_templates, strings.in_connectors])
def test_no_text_is_left_in_english(source):
    with translation.override("zh-hans"):
        known = {key if isinstance(key, str) else key[0] for key in trans_real.catalog()._catalog.keys()}  # noqa: SIM118
    wanted = set(source())
    assert wanted
    assert sorted(wanted - known) == []


def test_the_compiled_translations_are_the_written_ones_and_keep_their_placeholders():
    entries = re.findall(r'^msgid (".+")\nmsgstr (".+")$', (FOLDER / "django.po").read_text(), re.MULTILINE)
    written = {ast.literal_eval(english): ast.literal_eval(chinese) for english, chinese in entries}
    with (FOLDER / "django.mo").open("rb") as file:
        compiled = gettext.GNUTranslations(file)._catalog
    assert written == {english: text for english, text in compiled.items() if english and isinstance(english, str)}
    for english, chinese in written.items():
        assert set(PLACEHOLDER.findall(english)) == set(PLACEHOLDER.findall(chinese)), english


def test_every_risk_is_marked():
    source = (strings.ROOT / "apps/catalogue/risks.py").read_text()
    assert re.findall(r'yield f?".*', source) == []


def test_the_browser_or_the_menu_chooses_the_language(visit):
    li = visit("li")
    assert "待办" in li.client.get("/admin/inbox/", headers={"Accept-Language": "zh-CN"}).text
    li.post("/i18n/setlang/", {"language": "zh-hans", "next": "/admin/"})
    assert "它用来做什么？" in li.get("/admin/registry/reachpoint/add/").text
    translation.deactivate()
