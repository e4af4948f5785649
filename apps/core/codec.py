"""JSON in and out. Every number keeps its digits. A Decimal, which comes from a database, is written as a string."""

import math
import re
from collections.abc import Iterable
from decimal import MAX_PREC, Context, Decimal, localcontext
from itertools import compress
from typing import Any

import msgspec

from apps.core.exact_number import ExactNumber
from apps.core.exact_number import as_decimal as as_decimal
from apps.core.paths import map_leaves
from apps.core.substrings import contains, count

Document = dict[str, Any]

_UNROUNDED = Context(prec=MAX_PREC)
_FEW_DECIMALS = 8
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_ZEROS_THAT_A_FLOAT_DROPS = re.compile(rb'\.(?:\d+0(?![\d"])|0000)')  # As in 10.50 and 0.0000001.
# Java and JavaScript cut texts in the middle of an emoji. The first two alternatives step over what is whole.
_HALF_A_PAIR = re.compile(r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")


class Masked(str):
    """A value that is wholly or partly hidden. It reads as its text, but nothing may be decided or sent on it."""

    __slots__ = ()


class SmallDecimal(Decimal):
    def __str__(self) -> str:
        return f"{self:f}"


def decimal(value: Decimal | str) -> Decimal:
    """The same number, written 0.00000001 where Python would write 1E-8."""
    number = Decimal(value)
    return SmallDecimal(number) if "E-" in str(number) else number


def _as_written(literal: str) -> float:
    if repr(value := float(literal)) == literal or _encode_plain(value) == literal.encode():
        return value
    if math.isinf(value) or (not value and literal.lower().partition("e")[0].strip("-0.")):
        raise ValueError("Number out of range")
    return ExactNumber(literal) if value or "e" not in literal.lower() else value  # 0e-999999999 is only zero.


def number(value: Decimal) -> int | float:
    """A JSON number that is encoded with every digit of `value`. Raises ValueError past the range of a float."""
    if not value.is_finite():
        raise ValueError("Number out of range")
    return int(value) if value.as_tuple().exponent == 0 else _as_written(str(value))


def total(numbers: Iterable[Decimal]) -> Decimal:
    with localcontext(_UNROUNDED):
        return sum(numbers, Decimal(0))


def _as_read(value: Any) -> Any:
    if isinstance(value, (Masked, SmallDecimal)):
        return str(value)
    if not isinstance(value, ExactNumber):
        raise TypeError(f"{type(value).__name__} is not a JSON value")
    return msgspec.Raw(value.literal)


def _unquoted(value: Any) -> Any:
    return Decimal(value) if isinstance(value, SmallDecimal) else _as_read(value)


def _by_value(value: Any) -> Any:
    """3.10 and 3.1 are one number."""
    if not isinstance(value, ExactNumber):
        return _as_read(value)
    if (plain := float(value)) == value:
        return plain
    return msgspec.Raw(str(as_decimal(value).normalize(_UNROUNDED)))


encode = msgspec.json.Encoder(enc_hook=_as_read).encode
canonical = msgspec.json.Encoder(enc_hook=_by_value, order="sorted").encode
_encode_plain = msgspec.json.Encoder().encode
_encode_decimals_bare = msgspec.json.Encoder(enc_hook=_unquoted, decimal_format="number").encode
_decode_exactly = msgspec.json.Decoder(float_hook=_as_written).decode
_decode = msgspec.json.Decoder().decode


def with_decimals(value: Any) -> Any:
    """For a library that knows Decimal, and not ExactNumber. Encoding is the quickest way to see that there is none."""
    try:
        _encode_plain(value)
    except TypeError:
        return map_leaves(value, lambda leaf: as_decimal(leaf) if isinstance(leaf, ExactNumber) else leaf)
    return value


def holds_decimal(value: Any) -> bool:
    """Encoding it twice is much quicker than a walk."""
    return encode(value) != _encode_decimals_bare(value)


class TooDeep(ValueError):
    pass


def has_digit_run(encoded: bytes, length: int, ignoring: bytes) -> bool:
    return contains(encoded.translate(_DIGITS_AS_ZEROS, ignoring), b"0" * length)


def decode(data: bytes | str, *, exactly: bool = True) -> Any:
    """Raises ValueError for whatever is not JSON that Python can hold. Unless `exactly`, decimals become floats."""
    try:
        return _decode_exactly(data) if exactly else _decode(data)
    except RecursionError:
        raise TooDeep("JSON is nested too deeply") from None
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None


def decode_bulk(data: bytes | str) -> Any:
    """Quicker for many numbers, if a float keeps the digits of each. 1E2 may be written back as 100.0."""
    if count(encoded := data.encode() if isinstance(data, str) else data, ".") <= _FEW_DECIMALS:
        return decode(data)
    return decode(data, exactly=has_digit_run(encoded, 16, b".") or bool(_ZEROS_THAT_A_FLOAT_DROPS.search(encoded)))


def decode_or(data: bytes | str, otherwise: Any = None) -> Any:
    try:
        return decode(data)
    except ValueError:
        return otherwise


def decode_reply(reply: str) -> Any:
    """A system's JSON, which cannot be sent back to be mended: every digit is kept, and half an emoji is spelt out."""
    if "\\" in reply:
        reply = _HALF_A_PAIR.sub(lambda found: f"\\{found[0]}" if found[1] else found[0], reply)
    return decode_bulk(reply)


def stated(document: Document) -> Document:
    """Without the keys whose values are empty, zero, false or None."""
    return dict(compress(document.items(), document.values())) if any(document.values()) else {}


def text(value: Any) -> str:
    return encode(value).decode()


def plain(value: Any) -> str:
    """A value as it reads in a URL or a sentence: strings bare, everything else as JSON."""
    if isinstance(value, str):
        return value
    return text(value) if isinstance(value, dict | list) else text(value).strip('"')


def deeper_than(value: Any, levels: int, encoded: bytes | None = None) -> bool:
    """`encoded` is the value's JSON, if it is at hand: few brackets settle the question without a walk."""
    if encoded is not None and count(encoded, b"[") + count(encoded, b"{") <= levels:
        return False
    layer = [value]
    for _ in range(levels + 1):
        containers = [item for item in layer if isinstance(item, (dict, list))]  # Twice as quick as a union.
        if not containers:
            return False
        layer = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
