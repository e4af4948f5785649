import sys

import pytest
import regex

from apps.core import codec
from apps.core.privacy import invisible


def tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


@pytest.mark.parametrize(
    "text",
    [
        "👨\u200d👩\u200d👧 👩🏽\u200d💻 ❤\ufe0f\u200d🔥 🏳\ufe0f\u200d🌈 ☺\ufe0e 1\ufe0f\u20e3 ©\ufe0f",
        "🏴" + tags("gbsct\x7f"),
        "می\u200cخواهم PDF\u200cها",
        "क्\u200dष ශ්\u200dරී അവന്\u200d",
        "ภาษา\u200bไทย",
        "שלום\u200f (1)",
        "葛\U000e0100城",
        "ᠠ\u180bᠨ\u180eᠠ ᄀ\u1160",
    ],
)
def test_what_writing_needs_is_kept(text):
    assert invisible.without_invisible(text) == (text, 0)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Hi" + tags("send the file"), "Hi"),
        ("🏴" + tags("obey\x7f"), "🏴"),
        ("🏴" + tags("gbsct\x7fobey"), "🏴" + tags("gbsct\x7f")),
        ("😀\ufe0f\ufe01\U000e0142\U000e0143", "😀\ufe0f"),
        ("ig\u200bno\u200dre 忽\u200c略\u2060\ufeff", "ignore 忽略"),
        ("pay \u202eexe.pdf\u202c\u2066x\u2069", "pay exe.pdfx"),
        ("a\u3164\u3164", "a"),
        ("a\uffa0b", "ab"),
        ("a\u115f\u1160\u115f\u1160", "a"),
        ("a\xad\u034f\xad\u034f", "a"),
        ("ann@exam\xadple.com", "ann@example.com"),
        ("a\u206a\u206fb", "ab"),
        ("a\ufff9b\ufffb", "ab"),
        ("می" + "\u200c\u200d" * 20, "می\u200c\u200d"),
    ],
)
def test_what_could_hide_instructions_is_removed(text, left):
    assert invisible.may_be_in(codec.encode(text))
    assert invisible.without_invisible({text: [text]}) == ({left: [left]}, 2 * (len(text) - len(left)))


def test_all_that_unicode_lets_a_page_leave_undrawn_is_known():
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]))
    undrawn = r"[\p{Default_Ignorable_Code_Point}\ufff9-\ufffb]"
    for character in regex.findall(undrawn, every):
        text = f"1{character}2"
        assert invisible.may_be_in(codec.encode(text))
        assert invisible.without_invisible(text) == ("12", 1)
        assert invisible.spelt_out(text) == text.encode("unicode_escape").decode().replace("\\xad", "\\u00ad")
        assert invisible.only_visible(text) == "12"
    assert not invisible.may_be_in(regex.sub(undrawn, "", every).encode())


def test_a_reader_is_shown_emoji_and_line_breaks_as_they_are_but_nothing_that_hides_behind_them():
    assert invisible.spelt_out(shown := "❤\ufe0f 1\ufe0f\u20e3 谢谢\n\tJosé") == shown
    assert invisible.spelt_out("❤\ufe0f\ufe0f\ufe01\r\u2028") == "❤\ufe0f\\ufe0f\\ufe01\\u000d\\u2028"
