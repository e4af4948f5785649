"""Hides values that are known beforehand, such as a system's credentials and its address."""

import re
from collections.abc import Iterable
from functools import cached_property

from apps.core import codec
from apps.core.privacy.marks import MASK
from apps.core.privacy.recurrence import SHORTEST_RECURRING_BYTES

SHORTEST_INSIDE_A_WORD = 8


class Values:
    """A few known values, found again inside any text."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = {
            spelling
            for value in values
            if len(value.encode()) >= SHORTEST_RECURRING_BYTES
            for spelling in (value, codec.text(value)[1:-1])  # Error messages quote values as JSON.
        }
        self._longest_first = sorted(self._values, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._values)

    def hide(self, text: str) -> str:
        for value in self._longest_first:
            if value not in text:
                continue
            if len(value) >= SHORTEST_INSIDE_A_WORD or not value.isascii():
                text = text.replace(value, MASK)
            else:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
        return text


class Secrets(Values):
    """A few credentials, found again however a system escapes their punctuation when it echoes them."""

    def __init__(self, values: Iterable[str]) -> None:
        super().__init__(values)
        self._clues = {max(re.split(r"[^A-Za-z0-9]", value), key=len).encode() for value in self._values}

    @cached_property
    def _escaped(self) -> re.Pattern[str] | None:
        """Compiled only once a clue is seen: it takes milliseconds for a JWT, and each person has their own."""
        long = [value for value in self._longest_first if len(value) >= SHORTEST_INSIDE_A_WORD]
        return re.compile("|".join("".join(map(_any_escape, value)) for value in long)) if long else None

    def hide(self, text: str) -> str:
        is_suspect = "_escaped" in vars(self) or self.may_be_in(text.encode(errors="replace"))
        return super().hide(self._escaped.sub(MASK, text) if is_suspect and self._escaped else text)

    def may_be_in(self, encoded: bytes) -> bool:
        return bool(self._clues) and any(map(encoded.__contains__, self._clues))


def _any_escape(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    others = rf"\\u{ord(character):04x}|&#?\w{{2,6}};" + (r"|\+" if character == " " else "")
    return rf"(?:(?i:{percent}|{others})|\\?{re.escape(character)})"
