"""An owner's statement with its `:name` parameters and `[[ optional parts ]]`. Values never enter the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import msgspec

from apps.connectors.sql.datetimes import in_zone
from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import bad_params
from apps.core.exact_number import ExactNumber
from apps.core.messages import Message

LONGEST_LIST = 10_000
# Others could end the transaction, change the session for later calls, or open files.
VERBS = (
    "select",
    "with",
    "values",
    "table",
    "show",
    "explain",
    "insert",
    "update",
    "delete",
    "merge",
    "replace",
    "call",
)
_WRITING_VERBS = ("insert", "update", "delete", "merge", "replace")
_WRITE_IN_WITH = re.compile(rf"(?i)[()]\s*({'|'.join(_WRITING_VERBS)})\s+[^\s(,)]")
_NAME = r"[^\W\d]\w*"
_COMMENT = r"--[^\n]*|/\*.*?\*/"
# In `data ->> :key is null` it is not the parameter that is tested.
_BEGINS_OPERAND = re.compile(r"(?i)([(,]|\b(and|or|not|where|when|on|having|select))\s*\Z")
_TAKES_ARRAY = re.compile(r"(?i)(\b(any|all|(?P<unnest>unnest))\s*\(|(?P<overlap>&&)|\?[|&])\s*\Z")
_CAST_TO_ARRAY = re.compile(r"(?i)(\s*::\s*|\s+as\s+)\w+( varying| precision)?(\([\d, ]+\))?\s*\[\]")


@dataclass(frozen=True, eq=False)
class Dialect:
    quoted: str
    comment: str
    marker: str  # The driver's placeholder; {} is its number.
    in_nothing: str
    not_in_nothing: str
    moment: str = "{}"  # Around the placeholder of a date and time.


POSTGRESQL = Dialect(
    r"""\bE'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)""",
    r"--[^\n\r]*|/\*.*?\*/",
    "${}",
    "= any('{}')",
    "<> all('{}')",
)
MYSQL = Dialect(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""",
    r"(?:--\s|\#)[^\n]*|/\*.*?\*/",
    "%s",
    "in (select 1 from dual where false)",
    "not in (select 1 from dual where false)",
    "convert_tz({}, '+00:00', @@session.time_zone)",
)
SQLITE = Dialect(r"""'[^']*'|"[^"]*"|`[^`]*`""", _COMMENT, "?", "in ()", "not in ()")
DIALECTS = (POSTGRESQL, MYSQL, SQLITE)


@dataclass(frozen=True)
class Parameter:
    name: str
    use: Literal["value", "array", "overlap", "unnest", "null test", "in", "not in"]


@dataclass
class Fragment:
    is_optional: bool
    pieces: list[str | Parameter] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        return {piece.name for piece in self.pieces if isinstance(piece, Parameter)}


class Query(msgspec.Struct, frozen=True):
    text: str
    values: list[Any]
    verb: str


class Statement:
    def __init__(self, source: str, dialect: Dialect) -> None:
        self._dialect, self.parts = dialect, [Fragment(False)]
        self.faults: list[Message] = []  # Not translated here: a statement is cached, and agents read these too.
        blank = rf"(?>\s|{dialect.comment})"
        first_word = re.match(rf"(?s)(?:{blank}|\()*+(\w*)", source)
        self.verb = first_word[1].lower() if first_word else ""
        if self.verb not in VERBS:
            self.faults.append(Message("must begin with one of: %(verbs)s.", verbs=", ".join(VERBS)))
        code = re.sub(rf"(?is){dialect.quoted}|{dialect.comment}", " ", source)
        # It only proposes an action. The database itself keeps a read from writing.
        self.changes_rows = self.verb in _WRITING_VERBS or (self.verb == "with" and bool(_WRITE_IN_WITH.search(code)))
        if re.search(r"(?i)into\s+(outfile|dumpfile)\b", code):  # A read-only transaction permits it.
            self.faults.append(Message("may not write a file."))
        tokens = (
            rf"(?is){dialect.quoted}|{dialect.comment}"
            rf"|\b(?P<not>not\s+)?in\s*(?:\(\s*:(?P<list>{_NAME})\s*\)|:(?P<bare_list>{_NAME}))"
            rf"|(?<![:\w]):(?P<name>{_NAME})|(?P<open>(?<!\w)\[\[)|(?P<close>\]\](?!\]))"
            rf"|(?P<end>;(?:{blank}|;)*+\Z)|(?P<second>;)|(?P<foreign>\$\d|%\(\w+\)s|[=,(]\s*\?)"
        )
        position = 0
        for found in re.finditer(tokens, source):
            self.parts[-1].pieces.append(source[position : found.start()])
            self._take(found)
            position = found.end()
        self.parts[-1].pieces.append(source[position:])
        if self.parts[-1].is_optional:
            self.faults.append(Message("has a [[ without its ]]."))
        if any(part.is_optional and not part.names for part in self.parts):
            self.faults.append(Message("has a [[ optional part ]] that names no parameter."))

    def _take(self, found: re.Match[str]) -> None:
        part = self.parts[-1]
        if name := found["list"] or found["bare_list"]:
            part.pieces.append(Parameter(name, "not in" if found["not"] else "in"))
        elif name := found["name"]:
            before, after = found.string[: found.start()], found.string[found.end() :]
            if re.match(r"(?i)\s+is\s+(not\s+)?null\b", after) and _BEGINS_OPERAND.search(before[-200:]):
                part.pieces.append(Parameter(name, "null test"))
            elif _CAST_TO_ARRAY.match(after):
                part.pieces.append(Parameter(name, "array"))
            elif taker := _TAKES_ARRAY.search(before[-200:]):
                part.pieces.append(
                    Parameter(name, "unnest" if taker["unnest"] else "overlap" if taker["overlap"] else "array")
                )
            else:
                part.pieces.append(Parameter(name, "value"))
        elif found["open"] and part.is_optional:
            self.faults.append(Message("has one [[ optional part ]] inside another."))
        elif found["open"] or (found["close"] and part.is_optional):
            self.parts.append(Fragment(bool(found["open"])))
        elif found["second"]:
            self.faults.append(Message("must be one statement. For several, use a procedure or a flow."))
        elif found["foreign"]:
            self.faults.append(Message("must write its parameters as :name."))
        elif not found["end"]:
            if re.fullmatch(rf"'%?(:{_NAME}|\{{{_NAME}\}})%?'", found[0]):
                self.faults.append(
                    Message(
                        "has %(text)s, which is only text. Write a parameter as :name, without quotes.", text=found[0]
                    )
                )
            if re.match(r"(?s)/\*(M?!|.*/\*)", found[0]):  # The database would read other code than we do.
                self.faults.append(
                    Message("may not hold a comment that is run (/*! */), or one comment inside another.")
                )
            part.pieces.append(found[0])

    @property
    def names(self) -> set[str]:
        return {name for part in self.parts for name in part.names}

    def render(self, given: Document) -> Query:
        """An absent parameter is NULL, and leaves out the optional part that names it."""
        values: list[Any] = []
        text = [
            self._filled(piece, given.get(piece.name), values) if isinstance(piece, Parameter) else self._literal(piece)
            for part in self.parts
            if not part.is_optional or all(given.get(name) is not None for name in part.names)
            for piece in (*part.pieces, " ")
        ]
        return Query("".join(text).strip(), values, self.verb)

    def _literal(self, text: str) -> str:
        return text.replace("%", "%%") if self._dialect is MYSQL else text

    def _filled(self, parameter: Parameter, value: Any, values: list[Any]) -> str:
        def marker(item: Any) -> str:
            values.append(item)
            placeholder = self._dialect.marker.format(len(values))
            return self._dialect.moment.format(placeholder) if isinstance(item, datetime) else placeholder

        if parameter.use == "null test":  # PostgreSQL could not tell a parameter's type here.
            return "NULL" if value is None else "1"
        if parameter.use == "value" or (parameter.use not in ("in", "not in") and not isinstance(value, list)):
            return marker(self._adapted(parameter.name, value))
        items = [self._adapted(parameter.name, item) for item in (value if isinstance(value, list) else [value])]
        if len(items) > LONGEST_LIST:
            raise bad_params([(parameter.name, f"must have at most {LONGEST_LIST} items")])
        if parameter.use == "overlap":  # Untyped, since `&&` takes only two arrays of the very same type.
            return marker([None if item is None else codec.plain(item) for item in items])
        if parameter.use == "unnest" and all(isinstance(item, str | None) for item in items):
            return f"{marker(items)}::text[]"
        if parameter.use in ("array", "unnest"):
            is_numeric = any(isinstance(item, Decimal) for item in items)  # An array has one type.
            return marker([Decimal(item) if is_numeric and isinstance(item, int) else item for item in items])
        if not items:
            return self._dialect.in_nothing if parameter.use == "in" else self._dialect.not_in_nothing
        return f"{parameter.use} ({', '.join(map(marker, items))})"

    def _adapted(self, name: str, value: Any) -> Any:
        if isinstance(value, dict | list):
            return codec.text(value)
        if isinstance(value, str) and "\0" in value:
            raise bad_params([(name, "must not hold a NUL character")])
        if isinstance(value, datetime):
            return in_zone(value)
        if isinstance(value, Decimal):  # Drivers know only the plain class.
            return float(value) if self._dialect is SQLITE else Decimal(str(value))
        if self._dialect is not SQLITE:  # As a float, 19.99 would make `balance - :amount` inexact.
            return codec.as_decimal(value) if isinstance(value, float) else value
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise bad_params([(name, "must fit in 64 bits")])
        if isinstance(value, ExactNumber) and value != float(value):
            raise bad_params([(name, "has more digits than a number in SQLite holds")])
        return value

    def optional_parts_with(self, name: str) -> Iterator[Fragment]:
        return (part for part in self.parts if part.is_optional and name in part.names)


statement = lru_cache(maxsize=4096)(Statement)
