"""Runs the detectors. It runs on every call, so one look at the encoded whole rules most of them out."""

import re
import string
from collections.abc import Collection, Iterator
from typing import Literal, get_args

from apps.core import codec
from apps.core.privacy.detectors import credentials, emails, numbers, phones
from apps.core.privacy.recurrence import Span
from apps.core.substrings import contains, those_in

Kind = Literal["card", "iban", "national_id", "phone", "email", "credential"]
KINDS: frozenset[Kind] = frozenset(get_args(Kind))
Finding = tuple[int, int, Kind]  # From where to where in a text.
FEWEST_DIGITS = 9
SHORTEST = 6

_DIGIT_RUN = re.compile(rf"\d(?:[ .()-]{{0,2}}\d){{{FEWEST_DIGITS - 1}}}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.+Z-]{0,16}")
_WIDE_IN_UTF8 = re.compile(rb"\xef\xbc(?:[\x90-\x99\xa0]|\x89\d)")  # Digits, the @, and an area code's bracket.
_SHORT_NUMBER = re.compile(r"\+[\d ().-]{9,24}|\d{9,13}", re.ASCII)  # It can be nothing but a phone.
_WIDE = re.compile("[０-９＠\xa0（）＋]")
_AS_ASCII = str.maketrans("０１２３４５６７８９＠\xa0（）＋－．", "0123456789@ ()+-.")
# One of these is in every secret-looking key, and in every label of a secret in a text.
SECRET_STEMS = ("pass", "pwd", "secret", "token", "key", "credential", "authoriz", "cookie", "bearer", "cv")
_CHINESE_STEMS = ("密", "口令")
_FOLDED = bytes.maketrans(string.ascii_uppercase.encode() + b"123456789", string.ascii_lowercase.encode() + b"0" * 9)
# What may stand inside a number or a name. Quotes and UTF-8's trailing bytes go too, which leaves less to search.
_DROPPED = b' -_.()"\xc2' + bytes(range(0x80, 0xC0))
_ALL_ALIKE = bytes.maketrans((string.ascii_letters + string.digits).encode(), b"a" * 62)
_ENOUGH_DIGITS, _LONG_WORD = b"0" * FEWEST_DIGITS, b"a" * 16


def _stems_in(encoded: bytes, folded: bytes) -> list[str]:
    stems = those_in(folded, SECRET_STEMS)
    return stems if encoded.isascii() else stems + those_in(encoded, _CHINESE_STEMS)


def may_name_a_secret(encoded: bytes) -> bool:
    return bool(_stems_in(encoded, encoded.translate(_FOLDED, _DROPPED)))


class Scanner:
    __slots__ = ("_has_at", "_has_digits", "_shape_clues", "kinds", "secret_stems")

    def __init__(self, encoded: bytes, kinds: Collection[Kind] = KINDS) -> None:
        """For the texts, keys and numbers that `encoded` holds."""
        folded = encoded.translate(_FOLDED, _DROPPED)
        is_wide = not encoded.isascii() and _WIDE_IN_UTF8.search(encoded) is not None
        self.kinds, self._has_at = kinds, is_wide or contains(folded, b"@")
        self._has_digits = is_wide or contains(folded, _ENOUGH_DIGITS)
        self.secret_stems, self._shape_clues = [], []
        if "credential" in kinds:
            self.secret_stems = _stems_in(encoded, folded)
            has_long_word = contains(encoded.translate(_ALL_ALIKE), _LONG_WORD)
            clues = credentials.SHAPE_CLUES if has_long_word else credentials.BROKEN_SHAPE_CLUES
            self._shape_clues = those_in(encoded, clues)

    def __bool__(self) -> bool:
        """Whether it may find anything."""
        return bool(self._has_at or self._has_digits or self._shape_clues or self.secret_stems)

    def find(self, text: str, key: str = "") -> list[Finding]:
        """`key` is the name or the path that the text stands under. Findings may overlap."""
        if len(text) < SHORTEST:
            return []
        if not text.isascii() and _WIDE.search(text):
            text = text.translate(_AS_ASCII)
        found: list[Finding] = []
        if self._has_digits and _DIGIT_RUN.search(text) and not _TIME.fullmatch(text):
            found += self._numbers(text, key)
        if self._has_at and "@" in text:
            if "://" in text:
                found += self._of("credential", credentials.in_urls(text))
            found += self._of("email", emails.emails(text))
        if self._shape_clues and len(text) >= 16 and any(map(text.__contains__, self._shape_clues)):
            found += self._of("credential", credentials.known_shapes(text))
        if self.secret_stems and any(map(text.lower().__contains__, self.secret_stems)):
            found += self._of("credential", credentials.said_to_be(text))
        return found

    def kind_of_number(self, number: object, key: str) -> Kind | None:
        """A JSON number is an amount or an id, unless it has a checksum or stands under a phone's name."""
        if not (self._has_digits and isinstance(number, int)):
            return None
        if number < 10 ** (8 if phones.names_a_phone(key) else 13):
            return None
        return next((kind for _, _, kind in self._numbers(codec.plain(number), key)), None)

    def _numbers(self, text: str, key: str) -> list[Finding]:
        if _SHORT_NUMBER.fullmatch(text):
            return self._of("phone", phones.phones(text, key))
        return [
            *self._of("iban", numbers.ibans(text)),
            *self._of("national_id", numbers.national_ids(text)),
            *self._of("card", numbers.cards(text)),
            *self._of("phone", phones.phones(text, key)),
        ]

    def _of(self, kind: Kind, spans: Iterator[Span]) -> list[Finding]:
        return [(start, end, kind) for start, end in spans] if kind in self.kinds else []


def outermost(findings: list[Finding]) -> Iterator[Finding]:
    """Without those that lie inside another, as a card's digits may in an IBAN."""
    reached = 0
    for start, end, kind in sorted(findings, key=lambda finding: (finding[0], -finding[1])):
        if start >= reached:
            reached = end
            yield start, end, kind
