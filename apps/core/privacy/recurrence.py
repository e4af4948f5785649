"""Finds a masked value again where it stands under another name, unless that could be a coincidence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import cached_property

from apps.core import codec
from apps.core.substrings import contains

Span = tuple[int, int]

SHORTEST_RECURRING_BYTES = 3
MOST_SEARCHED_ONE_BY_ONE = 64
MAX_COMPARED_PER_CHARACTER = 200
HEAD = 8  # The characters by which a long value is known once it has been cut.


class Extent(IntEnum):
    """Where a value is hidden when it recurs."""

    NOWHERE = 0  # 100, "home"
    IN_SENTENCES = 1  # "Alice", 48250: as a whole word among other words
    AS_A_WORD = 2  # Also as all of another field
    EVERYWHERE = 3  # "88 Hidden Lane", 13812345678: also inside an id, and in a key


class Caution(IntEnum):
    """By how many steps a value's extent widens, up to AS_A_WORD."""

    FOR_AGENT = 0
    FOR_LEDGER = 1
    FOR_QUOTES = 3  # Text that is written about the values, such as an intent, and values that a flow moves.


_SPACED = "0-9A-Za-zÀ-ԯ"  # Of the scripts that put spaces between words.
_ESCAPED = re.compile(r'["\\\x00-\x1f]')
_LETTER = re.compile(r"[^\W\d_]")
_WIDE = re.compile("[\u2e80-\ud7ff]")
_DATE = re.compile(
    r"(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|(?:19|20)\d\d[01]\d[0-3]\d)[T 0:.Z]*"
)
# In "SO-100", "100.00" and "2026-05-01", a number is only a piece of a word.
_JOINED_BEFORE = re.compile(rf"(?:(?<=[{_SPACED}])|(?<=[{_SPACED}][-_]))[{_SPACED}]|(?<=\d[.:/])\d")
_JOINED_AFTER = re.compile(rf"(?<=[{_SPACED}])[-_]?[{_SPACED}]|(?<=\d)[.:/]\d")


def extent_of(value: str) -> Extent:
    if _DATE.fullmatch(value):
        return Extent.IN_SENTENCES
    if not _LETTER.search(value):
        digits = re.sub(r"\D", "", value)
        is_rare = len(digits) >= 11 or (len(digits) >= 7 and len(digits.strip("0")) >= 5)  # 1500000 is round.
        return Extent.EVERYWHERE if is_rare else Extent(len(digits) >= 5)
    wide = len(_WIDE.findall(value))  # Each says as much as two letters.
    is_one_word = not wide and value.replace("_", "").isalpha()
    if len(value) + wide >= (16 if is_one_word else 8):
        return Extent.EVERYWHERE
    return Extent(len(value) + wide >= 4 + value.islower() or value.istitle())


class Recurrence:
    def __init__(self, values: Mapping[str, bool]) -> None:
        """Each value with whether it is only a part of a masked field, as a house number is of an address."""
        self._is_part: dict[str, bool] = {}
        for value, is_part in values.items():
            if len(value.encode()) >= SHORTEST_RECURRING_BYTES:
                self._is_part[value] = is_part
                if _ESCAPED.search(value):  # Error messages quote values as JSON.
                    self._is_part.setdefault(codec.text(value)[1:-1], is_part)
        self._shortest = min(map(len, self._is_part)) if self._is_part else 0
        self._extents: dict[str, Extent] = {}

    def __bool__(self) -> bool:
        return bool(self._is_part)

    def __contains__(self, text: str) -> bool:
        return text in self._is_part

    def may_be_in(self, encoded: bytes) -> bool:
        """In any text, key or number of this JSON."""
        if not self._is_part:
            return False
        # A value may also be escaped twice, or cut.
        return contains(encoded, "\\\\") or contains(encoded, "…") or self._occurrences(encoded.decode()) != []

    def spans(self, text: str, caution: Caution, *, is_key: bool = False) -> list[Span]:
        if (found := self._occurrences(text) if len(text) >= self._shortest else []) is None:
            return [(0, len(text))]
        if not (found or "…" in text):
            return []
        spans = [
            (start, start + len(value))
            for start, value in found
            if _reaches(self._extent(value, caution), text, start, start + len(value), is_key)
        ]
        return [*spans, *self._cut_values(text, spans)] if caution and "…" in text else spans

    def _extent(self, value: str, caution: Caution) -> int:
        if (own := self._extents.get(value)) is None:
            own = self._extents[value] = extent_of(value)
        return own if own == Extent.EVERYWHERE else min(own + caution - self._is_part[value], Extent.AS_A_WORD)

    def _occurrences(self, text: str) -> list[tuple[int, str]] | None:
        """None if there are so many near matches that finding the true ones would stall the worker."""
        found = []
        if len(self._is_part) < MOST_SEARCHED_ONE_BY_ONE:
            for value in filter(text.__contains__, self._is_part):
                start = -len(value)
                while (start := text.find(value, start + len(value))) >= 0:
                    found.append((start, value))
            return found
        beginnings, lengths = self._index
        budget = MAX_COMPARED_PER_CHARACTER * len(text) + 100_000
        for match in beginnings.finditer(text):
            for length in lengths.get(match[1], ()):
                if (candidate := text[match.start() : match.start() + length]) in self._is_part:
                    found.append((match.start(), candidate))
                if (budget := budget - length - 100) < 0:
                    return None
        return found

    @cached_property
    def _index(self) -> tuple[re.Pattern[str], dict[str, set[int]]]:
        """Indexes the values by prefix, so that ten thousand of them cost one pass over a text."""
        width, lengths = min(6, self._shortest), defaultdict(set)
        for value in self._is_part:
            lengths[value[:width]].add(len(value))
        beginning = "".join(f"[{re.escape(''.join(set(column)))}]" for column in zip(*lengths, strict=True))
        return re.compile(f"(?=({beginning}))"), dict(lengths)

    @cached_property
    def _heads(self) -> frozenset[str]:
        return frozenset(value[:HEAD] for value in self._is_part if len(value) > 20)

    def _cut_values(self, text: str, whole: list[Span]) -> Iterator[Span]:
        """From where a long value begins to the ellipsis that cut it."""
        begun, known = 0, {start for start, end in whole if end - start > 20}
        while self._heads and (end := text.find("…", begun)) >= 0:
            starts = (at for at in range(begun, end) if text[at : at + HEAD] in self._heads and at not in known)
            if (start := next(starts, None)) is not None:
                yield start, end
            begun = end + 1


def _reaches(extent: int, text: str, start: int, end: int, is_key: bool) -> bool:
    if extent == Extent.EVERYWHERE:  # But seven digits turn up by chance in a longer number.
        is_short_number = end - start < 9 and text[start:end].isdigit()
        return not (is_short_number and (text[start - 1 : start].isdigit() or text[end : end + 1].isdigit()))
    if extent <= Extent.NOWHERE or is_key or _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end):
        return False
    near = (max(0, start - 80), start), (end, end + 80)
    return extent == Extent.AS_A_WORD or any(_LETTER.search(text, *side) for side in near)
