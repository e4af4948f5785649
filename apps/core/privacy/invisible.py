"""Characters that a model or a program reads and a person does not see. They can carry instructions, or data."""

import re
import unicodedata
from itertools import groupby
from typing import Any

from apps.core.privacy.masking import Rewriter

_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
# The zero-width space, joiners and direction marks, and the like of Korean, Khmer and Mongolian.
_HINTS = "\u200b-\u200f\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
_CONTROLS = "\u202a-\u202e\u2060-\u206f\ufeff\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
_TAGS = "\U000e0000-\U000e0fff"
_FILLERS = (
    "\xad\u3164\uffa0"  # The soft hyphen, and Korean letters that draw nothing. Two can spell any text in binary.
)
# Unicode's Default_Ignorable_Code_Point, and its marks of annotations.
_INVISIBLE = f"{_SELECTORS}{_HINTS}{_CONTROLS}{_TAGS}{_FILLERS}"
_RUN = re.compile(f"[{_INVISIBLE}]+")
# From Hebrew to Khmer, Arabic's presentation forms, and the historic scripts that are shaped as they are.
_SHAPED = "\u0590-\u1cff\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00011fff\U0001e800-\U0001eeff"
_EMOJI = "\xa9\xae\u203c\u2049\u2122-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
_IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_FLAGS = "|".join("".join(chr(0xE0000 + ord(c)) for c in f"gb{land}\x7f") for land in ("eng", "sct", "wls"))
# What writing needs. Each is too short to say anything by itself.
_NEEDED = re.compile(
    rf"(?<=\U0001f3f4)(?:{_FLAGS})"
    rf"|(?<=[{_EMOJI}])(?:\ufe0f?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])"
    rf"|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    rf"|(?<=[{_IDEOGRAPHS}])[{_SELECTORS}]"
    rf"|(?<=[{_SHAPED}])(?:[{_HINTS}]{{1,2}}|\ufe00)"
    rf"|[{_HINTS}](?![{_HINTS}])(?=[{_SHAPED}])"
)
# But for the selectors that choose how an emoji or a keycap is drawn.
_DRAWS_NOTHING = re.compile(f"[{_INVISIBLE}](?<![{_EMOJI}][\ufe0e\ufe0f])(?<![0-9#*]\ufe0f(?=\u20e3))")


def _in_utf8() -> dict[int, re.Pattern[bytes]]:
    """One pattern for each first byte, since a fixed start is found many times sooner than a choice."""
    ranges = re.findall("(.)(?:-(.))?", _INVISIBLE)
    spelt = sorted(chr(code).encode() for low, high in ranges for code in range(ord(low), ord(high or low) + 1))
    endings = {start: bytes(one[-1] for one in alike) for start, alike in groupby(spelt, lambda one: one[:-1])}
    return {
        first: re.compile(b"%c(?:%b)" % (first, b"|".join(b"%b[%b]" % (start[1:], endings[start]) for start in starts)))
        for first, starts in groupby(endings, lambda start: start[0])
    }


_IN_UTF8 = _in_utf8()


def may_be_in(encoded: bytes) -> bool:
    return not encoded.isascii() and any(first in encoded and rest.search(encoded) for first, rest in _IN_UTF8.items())


def spelt_out(text: str) -> str:
    """For a reader, to whom a value must not look like another."""
    if not text.isprintable():
        text = "".join(_escape(one) if _is_control(one) else one for one in text)
    return text if text.isascii() else _DRAWS_NOTHING.sub(lambda found: _escape(found[0]), text)


def _is_control(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp") and character not in "\n\t"


def _escape(character: str) -> str:
    return f"\\u{code:04x}" if (code := ord(character)) <= 0xFFFF else f"\\U{code:08x}"


def only_visible(text: str) -> str:
    """For comparing names."""
    return "".join(filter(str.isprintable, _RUN.sub("", text)))


def without_invisible(value: Any) -> tuple[Any, int]:
    """For a model. It keeps what writing needs, and says how many characters were removed."""
    cleaner = _Cleaner()
    cleaned = cleaner.copy(value)
    return cleaned if cleaner.removed else value, cleaner.removed


class _Cleaner(Rewriter):
    removed = 0

    def text(self, text: str, path: str) -> str:
        if text.isascii() or len(cleaned := _RUN.sub(_needed_part, text)) == len(text):
            return text
        self.removed += len(text) - len(cleaned)
        return type(text)(cleaned)  # Nothing is masked by this, and what was masked stays so.


def _needed_part(run: re.Match[str]) -> str:
    return needed[0] if (needed := _NEEDED.match(run.string, run.start())) else ""
