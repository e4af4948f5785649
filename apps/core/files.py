"""Reads people's YAML 1.2 and JSON files into plain JSON values."""

import json
import math
import re
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import yaml
from django.conf import settings
from django.utils.translation import gettext as _

from apps.core import codec
from apps.core.codec import Masked
from apps.core.errors import Code, Invalid, ReachError, in_mib
from apps.core.exact_number import ExactNumber, simplest

MAX_DEPTH = 200
_TAG = "tag:yaml.org,2002:"
_STRING = r"""("(?:[^"\\\n]++|\\.)*+"?)"""
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_CORE_SCHEMA = {
    "null": (r"~|null|Null|NULL|", [*"~nN", ""]),
    "bool": (r"true|True|TRUE|false|False|FALSE", [*"tTfF"]),
    "int": (r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+", [*"-+0123456789"]),
    "float": (r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?", [*"-+.0123456789"]),
    "merge": (r"<<", ["<"]),
}


class _Loader(yaml.CSafeLoader):
    """libyaml's parser with the scalars of YAML 1.2: `no`, `09:30` and `2026-01-01` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _kind, (_pattern, _first) in _CORE_SCHEMA.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), _first)


def read_document(content: bytes, source: str) -> Any:
    """`source` names the file in errors."""
    _check_size(len(content), source)
    try:
        try:
            document = read_json(content.decode(json.detect_encoding(content)))
        except ValueError:
            document = _read_yaml(content, source)  # JSON is YAML too, and this parser's errors name the line.
        codec.encode(document)
    except yaml.MarkedYAMLError as error:
        line, context = error.problem_mark.line + 1 if error.problem_mark else 1, ""
        if mark := error.context_mark:
            context = _(" (%(context)s, from line %(line)s)") % {"context": error.context, "line": mark.line + 1}
        # The parser's own words are English, so a translation says what kind of fault this is.
        problem = _("%(problem)s%(context)s.") % {"problem": error.problem, "context": context}
        raise _on_line(source, line, problem + likely_cause(content, line)) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise _on_line(source, line, _("is not UTF-8 or UTF-16 text: %(reason)s.") % {"reason": error.reason}) from None
    except (yaml.YAMLError, UnicodeError) as error:
        problem = _("is not UTF-8 or UTF-16 text: %(reason)s") % {"reason": str(error).splitlines()[0]}
        raise Invalid([(source, problem)]) from None
    except RecursionError:
        raise _too_deep(source) from None
    if codec.deeper_than(document, MAX_DEPTH):
        raise _too_deep(source)
    return document


def read_text(content: bytes, source: str) -> str:
    """With every kind of line end as LF."""
    _check_size(len(content), source)
    try:
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError as error:
        raise Invalid([(source, _("is not UTF-8 or UTF-16 text: %(reason)s") % {"reason": error})]) from None


def read_json(text: str) -> Any:
    """JSON as editors allow it: with comments and trailing commas. Raises ValueError."""
    read = partial(json.loads, object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=str)
    try:
        return read(text)
    except json.JSONDecodeError:
        if not text.lstrip().startswith(("{", "[", "/")):
            raise
        return read(_TRAILING_COMMA.sub(r"\1", without_comments(text)))


def without_comments(json_text: str) -> str:
    return _COMMENT.sub(r"\1 ", json_text)


def _on_line(source: str, line: int, problem: str) -> Invalid:
    return Invalid([(_("%(source)s, line %(line)s") % {"source": source, "line": line}, problem)])


def likely_cause(content: bytes, line: int) -> str:
    """A hint for common mistakes that the parser's own message does not name."""
    nearby = content.splitlines()[max(line - 2, 0) : line]
    if nearby and nearby[-1].startswith(b"```"):
        return _(" Remove the Markdown fence.")
    if nearby and nearby[-1].lstrip(b" ").startswith(b"\t") and not content.lstrip().startswith((b"{", b"[")):
        return _(" Indent with spaces, not tabs.")
    if nearby and b"${" in nearby[-1]:
        return _(' Between brackets, put a value with a variable in quotes: "${NAME}".')
    return _(" There is a no-break space on this line or the one before.") if b"\xc2\xa0" in b"".join(nearby) else ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no infinity")
    return simplest(ExactNumber(str(Decimal(text)))) if number else number


def _read_yaml(content: bytes, source: str) -> Any:
    depth = 0
    for event in yaml.parse(content, _Loader):  # The composer recurses in C, so depth is checked before it runs.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(source)
    root = yaml.compose(content, _Loader)
    if root is None:
        return None
    sizes: dict[yaml.Node, int] = {}
    _check_size(_expanded_size(root, sizes), source, is_expanded=True)
    document = _value(root)
    del root
    while sizes:  # Parents first, so that each is freed alone. No other thread would run while a whole tree is.
        sizes.popitem()
    return document


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 2
    if node not in sizes:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = 2 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[node]


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode) and node.tag == f"{_TAG}seq":
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode) and node.tag == f"{_TAG}map":
        return _mapping(node)
    try:
        match node.tag.removeprefix(_TAG) if isinstance(node, yaml.ScalarNode) else "":
            case "null":
                return None
            case "bool":
                return node.value.lower() == "true"
            case "int":
                return int(node.value, 0 if node.value[:2] in ("0o", "0x") else 10)
            case "float":
                return _finite(node.value)
            case "str" | "timestamp" | "binary" | "merge":
                return node.value
    except ValueError:
        raise _at(node, _("this is not a number that can be read")) from None
    raise _at(node, _("the tag %(tag)s is not supported; put the value in quotes if it is text") % {"tag": node.tag})


def _mapping(node: yaml.MappingNode) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key, _("a key must be text; put a value that begins with { or [ in quotes"))
        if key.tag == f"{_TAG}merge":
            for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(base, yaml.MappingNode):
                    raise _at(key, _("<< takes a mapping or a list of mappings"))
                merged = _mapping(base) | merged
        elif key.value in own:
            raise _at(key, _("the key %(key)s is repeated") % {"key": key.value})
        else:
            own[key.value] = _value(value)
    return merged | own


def _at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _check_size(size: int, source: str, *, is_expanded: bool = False) -> None:
    if size > settings.REACH_MAX_FILE_BYTES:
        limit = in_mib(settings.REACH_MAX_FILE_BYTES)
        if is_expanded:
            problem = _("%(source)s is larger than %(limit)s once its aliases are expanded (REACH_MAX_FILE_BYTES).")
        else:
            problem = _("%(source)s is larger than %(limit)s (REACH_MAX_FILE_BYTES).")
        raise ReachError(Code.TOO_LARGE, problem % {"source": source, "limit": limit})


def _too_deep(source: str) -> ReachError:
    problem = _("%(source)s is nested more than %(most)s levels deep, or contains itself.")
    return ReachError(Code.TOO_LARGE, problem % {"source": source, "most": MAX_DEPTH})


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either YAML 1.1 or 1.2 would read as other than text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind in ("int", "float"):
    _Dumper.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_CORE_SCHEMA[_kind][0]})\Z"), _CORE_SCHEMA[_kind][1])
_Dumper.add_representer(ExactNumber, lambda dumper, number: dumper.represent_scalar(f"{_TAG}float", number.literal))
_Dumper.add_representer(Masked, lambda dumper, text: dumper.represent_str(str(text)))


def write_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
