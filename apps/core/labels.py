"""Finds the values that follow given labels in free text, as in `phone: 555` and `phone=555`."""

import json
import re
from collections.abc import Collection, Iterator

_QUOTED = r""""(?:\\.|[^"\\\n])*"(?!\w)"""
_NEXT_LABEL = r"""[,，]\s?["']?\w[\w -]{0,63}["']?[:：]"""
_AFTER_COLON = re.compile(rf"{_QUOTED}|[^\s;](?:(?!{_NEXT_LABEL})[^\n;；|])*")
_AFTER_EQUALS = re.compile(rf"{_QUOTED}|'[^'\n]*'|[^\s&;]+")
_PROSE = re.compile(r"[^\W\d_]+(?:[\s,;，；。]|\.?$)")
# A value on the next line is indented or begins like a number; anything else there is the next thing said.
_SEPARATOR = r"""[\\*"']{0,3}[ \t]?(?:[:：][ \t]*(?:\r?\n(?:[ \t]+|(?=[\d+$€£¥{\[-])))?|(?P<equals>=)(?!=)[ \t]?)"""


class Labels:
    def __init__(self, names: Collection[str]) -> None:
        """`names` are in lower case and without separators. Of `customer.id`, "File id:" is no label and "id:" is."""
        whole = ("[-_ .]?".join(map(re.escape, name.replace(".", ""))) for name in names)
        last = ("(?<![a-z][ .-])" + "[-_ ]?".join(map(re.escape, n.rpartition(".")[2])) for n in names if "." in n)
        self._label = re.compile(rf"(?i)(?<![a-z0-9_])(?:{'|'.join([*whole, *last])}){_SEPARATOR}")

    def outside_values(self, text: str, *, is_reason: bool) -> Iterator[str]:
        """The pieces between the values. In a system's reason, words after a label say what is wrong, and stay."""
        start = position = 0
        while label := self._label.search(text, position):
            position = label.end()
            if is_reason and _PROSE.match(text, position):
                continue
            if (end := _end_of_value(text, position, _AFTER_EQUALS if label["equals"] else _AFTER_COLON)) > position:
                yield text[start:position]
                start = position = end
        yield text[start:]


def _end_of_value(text: str, start: int, plain: re.Pattern[str]) -> int:
    if not text.startswith(("{", "["), start):
        return found.end() if (found := plain.match(text, start)) else start
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):  # Where it ends is not guessed.
        return len(text)
