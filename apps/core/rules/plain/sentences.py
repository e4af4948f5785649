"""Rules, budgets and periods in words. Each is a Message: `.translated` is in the reader's language."""

import re
from decimal import Decimal
from functools import lru_cache

from apps.core import codec
from apps.core.messages import Joined, Message
from apps.core.rules.errors import Path
from apps.core.rules.plain import words
from apps.core.rules.plain.clauses import (
    MINUTES_IN_A_DAY,
    WEEK,
    Comparison,
    Condition,
    EarlierCalls,
    Field,
    Group,
    Hours,
    Untrusted,
    Value,
    joiner_of,
    time_of_day,
)
from apps.core.rules.plain.reading import condition_of, field_of, value_of

_NAME = re.compile(r"(?!(true|false|null)$)[A-Za-z_][\w-]*", re.ASCII)
_JOINERS = {"and": Message(" and "), "or": Message(" or ")}
# Each unit's seconds, and its words for: one, several, and once in each.
_UNITS = (
    (86_400, Message("1 day"), Message("%(count)s days"), Message("a day")),
    (3600, Message("1 hour"), Message("%(count)s hours"), Message("an hour")),
    (60, Message("1 minute"), Message("%(count)s minutes"), Message("a minute")),
    (1, Message("1 second"), Message("%(count)s seconds"), Message("a second")),
)


@lru_cache(maxsize=4096)  # Each call that a policy stops asks for it.
def rule_sentence(source: str | None, timezone: str = "UTC") -> Message:
    """A clause to follow "when", such as "amount is more than 1,000". A rule that it cannot say is quoted."""
    if source is None:
        return Message("always")
    condition = condition_of(source)
    return sentence_of(condition, timezone) if condition else Message("%(rule)s holds", rule=[_as_cel(source)])


def value_words(source: str) -> Message:
    """For a rule that gives a value. One that is more than a field or a constant is quoted."""
    value = value_of(source)
    return _as_cel(source) if value is None else _value(value, "UTC")


def source_words(source: str) -> Message:
    """As `value_words`, but it says that a parameter is one: `params.user` is not the end user."""
    field, said = field_of(source), value_words(source)
    is_parameter = field and field.path[0] == "params" and not field.measure
    return Message("the parameter %(name)s", name=[said]) if is_parameter else said


def _as_cel(source: str) -> Message:
    """It is set apart, since a comment in it could pass for the sentence."""
    return Message("the CEL “%(source)s”", source=re.sub("[“”]", r"\\\g<0>", source))


def budget_sentence(budget: codec.Document) -> Message:
    """Such as "amount adds up to at most 1,000 a day for each agent". It takes a ReachPoint's `budget`."""
    per, counted = budget.get("per", "agent.name"), str(budget["sum"])
    spenders = {"agent.name": Message("for each agent"), "meta.user": Message("for each end user")}
    spenders["point.name"] = Message("for everybody together")
    whose = spenders.get(per) or Message("for each value of %(field)s", field=[value_words(str(per))])
    said: dict[str, list[Message]] = {"limit": [limit_words(budget["max"], budget.get("window_s", 86_400))]}
    if counted == "1":
        return Message("the calls number %(limit)s %(whose)s", whose=[whose], **said)
    return Message("%(field)s adds up to %(limit)s %(whose)s", field=[value_words(counted)], whose=[whose], **said)


def limit_words(most: float, seconds: float) -> Message:
    """Such as "at most 1,000 a day"."""
    each = next((each for size, _one, _several, each in _UNITS if size == seconds), None)
    within = each or Message("in %(period)s", period=[period_words(seconds)])
    return Message("at most %(most)s %(within)s", most=_number(codec.as_decimal(most)), within=[within])


def period_words(seconds: float) -> Message:
    """In the largest unit that gives it exactly, such as "90 minutes"."""
    size, one, several, _each = next((unit for unit in _UNITS if seconds and seconds % unit[0] == 0), _UNITS[-1])
    return one if seconds == size else several.filled(count=_number((codec.as_decimal(seconds) / size).normalize()))


def sentence_of(condition: Condition, timezone: str = "UTC") -> Message:
    match condition:
        case Group(joiner, parts):
            return Joined(_JOINERS[joiner], [_part(part, joiner, timezone) for part in parts])
        case Comparison():
            return _comparison(condition, timezone)
        case Hours():
            return _hours(condition, condition.zone or timezone)
        case EarlierCalls():
            return _earlier_calls(condition, timezone)
        case Untrusted(was_read):
            if was_read:
                return Message("the conversation has read untrusted text")
            return Message("the conversation has read no untrusted text")


def field_words(field: Field, timezone: str = "UTC") -> Message:
    named = words.NAMED_FIELDS.get(field.path)
    said = named.filled(zone=timezone) if named else words.OPEN_FIELDS[field.path[0]].filled(path=_path(field.path[1:]))
    return words.MEASURES[field.measure].filled(field=[said]) if field.measure else said


def earlier_field_words(path: Path) -> Message:
    return Message("result's %(path)s", path=_path(path[1:])) if path[0] == "data" else Message.of(_path(path[1:]))


def _part(part: Condition, joiner: str, timezone: str) -> Message:
    said = sentence_of(part, timezone)
    return said if joiner_of(part) in (None, joiner) else Message("(%(part)s)", part=[said])


def _comparison(clause: Comparison, timezone: str) -> Message:
    test = (words.TESTS_OF_TEXTS if isinstance(clause.value, str) else words.TESTS)[clause.test]
    if clause.value is not None:
        test = Message("%(test)s %(value)s", test=[test], value=[_value(clause.value, timezone)])
    said = Message("%(field)s %(test)s", field=[field_words(clause.field, timezone)], test=[test])
    if clause.joiner is None:
        return said
    guard = Comparison(Field(clause.field.path), "missing" if clause.if_missing else "given")
    if clause.field.measure:
        return Joined(_JOINERS[clause.joiner], [_comparison(guard, timezone), said])
    return Joined(_JOINERS[clause.joiner], [_comparison(guard, timezone), test])


def _value(value: Value, timezone: str) -> Message:
    match value:
        case Field():
            return field_words(value, timezone)
        case bool():
            return Message("true") if value else Message("false")
        case tuple():
            return Joined(Message(", "), [_value(item, timezone) for item in value])
    return Message.of(_number(value) if isinstance(value, Decimal) else _quoted(value))


def _hours(clause: Hours, zone: str) -> Message:
    days, start, end = clause.days, time_of_day(clause.start), time_of_day(clause.end)
    spans = [words.DAYS[day] for day in days]
    if len(days) > 2 and len(days) == days[-1] + 1 - days[0]:
        spans = [Message("%(first)s to %(last)s", first=spans[:1], last=spans[-1:])]
    if (clause.start, clause.end) != (0, MINUTES_IN_A_DAY):
        spans = [*(spans if days != WEEK else ()), Message.of(f"{start}–{end}")]
    if clause.is_within:
        return Message("the time is within %(hours)s (%(zone)s)", hours=spans, zone=zone)
    return Message("the time is outside %(hours)s (%(zone)s)", hours=spans, zone=zone)


def _earlier_calls(clause: EarlierCalls, timezone: str) -> Message:
    calls = words.ACTIONS.get(clause.action) or Message("calls")
    if clause.target:
        calls = Message("calls of %(target)s", target=_path(tuple(clause.target.split("."))))
    if clause.same:
        theirs, ours = earlier_field_words(clause.same[0]), field_words(clause.same[1], timezone)
        if clause.same[1] == Field(("params", *clause.same[1].path[1:])):
            ours = Message("this call's %(field)s", field=[ours])
        calls = Message("%(calls)s whose %(theirs)s is %(ours)s", calls=[calls], theirs=[theirs], ours=[ours])
    if clause.test == "some":
        return Message("the conversation has had one or more successful %(calls)s", calls=[calls])
    if clause.test == "none":
        return Message("the conversation has had no successful %(calls)s", calls=[calls])
    count = Message("%(test)s %(value)s", test=[words.TESTS[clause.test]], value=f"{clause.count:,}")
    return Message("the conversation's number of earlier successful %(calls)s %(test)s", calls=[calls], test=[count])


def _path(steps: Path) -> str:
    """A name that could be taken for a value, or for the sentence's own words, is set apart."""
    return ".".join(it if _NAME.fullmatch(it) else f"[{_quoted(it)}]" for it in steps)


def _quoted(text: str) -> str:
    """No text can end its own quotation."""
    return "“" + re.sub(r'[\\“”"]', r"\\\g<0>", text) + "”"


def _number(number: Decimal) -> str:
    return f"{number:,f}"
