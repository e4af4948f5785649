"""A condition as clauses joined by "and" and "or", and the CEL that each clause stands for."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from apps.core.privacy.invisible import spelt_out
from apps.core.rules.errors import Path

WEEK = (1, 2, 3, 4, 5, 6, 7)  # From Monday.
MINUTES_IN_A_DAY = 24 * 60
MOST_DIGITS = 18  # On each side of the point.
# In the CEL of a test, {a} is its field and {b} its value. They come in pairs, each the opposite of the other.
_PAIRS = (
    {"equals": "{a} == {b}", "differs": "{a} != {b}"},
    {"above": "{a} > {b}", "at_most": "{a} <= {b}"},
    {"at_least": "{a} >= {b}", "below": "{a} < {b}"},
    {"among": "{a} in {b}", "not_among": "!({a} in {b})"},
    {"includes": "{b} in {a}", "excludes": "!({b} in {a})"},
    {"contains": "{a}.contains({b})", "lacks": "!{a}.contains({b})"},
    {"starts": "{a}.startsWith({b})", "starts_otherwise": "!{a}.startsWith({b})"},
    {"ends": "{a}.endsWith({b})", "ends_otherwise": "!{a}.endsWith({b})"},
    {"empty": '{a} == ""', "not_empty": '{a} != ""'},
    {"null": "{a} == null", "not_null": "{a} != null"},
    {"given": "has({a})", "missing": "!has({a})"},
    {"true": "{a}", "false": "!{a}"},
)
TESTS = {name: cel for pair in _PAIRS for name, cel in pair.items()}
OPPOSITES = {name: other for pair in _PAIRS for name, other in zip(pair, reversed(pair), strict=True)}
OF_NUMBERS = ("above", "at_least", "below", "at_most", "equals", "differs")
OF_LISTS = ("among", "not_among")
OF_PRESENCE = ("given", "missing")
MEASURES = {"": "{a}", "size": "size({a})", "number": "double({a})"}
HOURS_IN_OWN_ZONE = "now.weekday in {days} && now.time >= {start} && now.time < {end}"
_MINUTE = "now.timestamp.getHours({zone}) * 60 + now.timestamp.getMinutes({zone})"
HOURS_IN_A_ZONE = f"now.timestamp.getDayOfWeek({{zone}}) in {{days}} && {_MINUTE} >= {{start}} && {_MINUTE} < {{end}}"
_NAME = re.compile(r"(?!in$)[A-Za-z_]\w*", re.ASCII)

Joiner = Literal["and", "or"]


@dataclass(frozen=True)
class Field:
    path: Path
    measure: str = ""

    @property
    def cel(self) -> str:
        steps = (f".{it}" if _NAME.fullmatch(it) else f"[{cel_of(it)}]" for it in self.path[1:])
        return MEASURES[self.measure].format(a=self.path[0] + "".join(steps))


Value = Field | bool | str | Decimal | tuple[str, ...] | tuple[Decimal, ...]


@dataclass(frozen=True)
class Comparison:
    field: Field
    test: str
    value: Value | None = None
    if_missing: bool | None = None  # What it gives when the field is absent. With None, the rule fails.

    @property
    def joiner(self) -> Joiner | None:
        return None if self.if_missing is None else "or" if self.if_missing else "and"

    @property
    def cel(self) -> str:
        test = TESTS[self.test].format(a=self.field.cel, b="" if self.value is None else cel_of(self.value))
        guard = f"has({Field(self.field.path).cel})"
        return {None: test, True: f"!{guard} || {test}", False: f"{guard} && {test}"}[self.if_missing]


@dataclass(frozen=True)
class Hours:
    """From the minute `start` to just before `end`, on each of `days`."""

    is_within: bool
    days: tuple[int, ...] = WEEK
    start: int = 0
    end: int = MINUTES_IN_A_DAY
    zone: str = ""  # Empty for the rule's own: a policy's `timezone`, or else UTC.

    @property
    def cel(self) -> str:
        if self.zone:
            days = [day % 7 for day in self.days]
            within = HOURS_IN_A_ZONE.format(zone=cel_of(self.zone), days=days, start=self.start, end=self.end)
        else:
            start, end = cel_of(time_of_day(self.start)), cel_of(time_of_day(self.end))
            within = HOURS_IN_OWN_ZONE.format(days=list(self.days), start=start, end=end)
        return f"({within})" if self.is_within else f"!({within})"


@dataclass(frozen=True)
class EarlierCalls:
    """The conversation's successful calls: all, those of `target`, or those with `action`."""

    test: str  # "some", "none", or one of OF_NUMBERS, which compares how many there are with `count`.
    count: int = 0
    target: str = ""
    action: str = ""
    same: tuple[Path, Field] | None = None  # Only those whose `params` or `data` have this call's value at that path.

    @property
    def cel(self) -> str:
        wanted = [f"c.{key} == {cel_of(it)}" for key, it in (("target", self.target), ("action", self.action)) if it]
        wanted += [f"{Field(('c', *self.same[0])).cel} == {self.same[1].cel}"] if self.same else []
        condition = " && ".join(wanted)
        if self.test in ("some", "none"):
            return f"{'!' * (self.test == 'none')}session.calls.exists(c, {condition or 'true'})"
        calls = f"session.calls.filter(c, {condition})" if condition else "session.calls"
        return TESTS[self.test].format(a=f"size({calls})", b=self.count)


@dataclass(frozen=True)
class Untrusted:
    was_read: bool

    @property
    def cel(self) -> str:
        return f"{'!' * (not self.was_read)}session.untrusted"


@dataclass(frozen=True)
class Group:
    joiner: Joiner
    parts: tuple["Condition", ...]

    @property
    def cel(self) -> str:
        parts = (f"({part.cel})" if joiner_of(part) else part.cel for part in self.parts)
        return {"and": " && ", "or": " || "}[self.joiner].join(parts)


Condition = Comparison | Hours | EarlierCalls | Untrusted | Group


def joiner_of(condition: Condition) -> Joiner | None:
    return condition.joiner if isinstance(condition, Group | Comparison) else None


def joined(joiner: Joiner, conditions: Iterable[Condition]) -> Condition:
    """In its one plainest form. There must be at least one."""
    parts: list[Condition] = []
    for part in conditions:
        parts += part.parts if isinstance(part, Group) and part.joiner == joiner else [part]
    match parts:
        case [only]:
            return only
        case [Comparison() as guard, Comparison(if_missing=None) as guarded] if guarded.test not in OF_PRESENCE:
            if guard == Comparison(Field(guarded.field.path), "missing" if joiner == "or" else "given"):
                return replace(guarded, if_missing=joiner == "or")
    return Group(joiner, tuple(parts))


def is_plain_text(text: str) -> bool:
    """Whether a reader sees all that it holds."""
    return bool(text) and text.isprintable() and text == spelt_out(text).strip()


def is_plain_number(number: Decimal) -> bool:
    return number.adjusted() < MOST_DIGITS and int(number.as_tuple().exponent) >= -MOST_DIGITS


def time_of_day(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"


def cel_of(value: Value) -> str:
    if isinstance(value, Field):
        return value.cel
    if isinstance(value, tuple):
        return f"[{', '.join(map(cel_of, value))}]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
