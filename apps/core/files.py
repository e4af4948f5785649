"""Reads people's YAML 1.2 and JSON files into plain JSON values."""

import json
import math
import re
from typing import Any

import yaml
from django.conf import settings

from apps.core import codec
from apps.core.errors import Code, Invalid, ReachError

MAX_DEPTH = 200
_TAG = "tag:yaml.org,2002:"
_COMMENT_LINE = re.compile(rb"^[ \t]*//.*", re.MULTILINE)  # As editors allow in JSON, whose text never spans lines.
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
            bare = _COMMENT_LINE.sub(b"", content)
            document = json.loads(bare, object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=str)
        except ValueError:
            document = _read_yaml(content, source)  # JSON is YAML too, and this parser's errors name the line.
        codec.encode(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        problem = f"{error.problem}{context}.{_likely_cause(content, line)}"
        raise Invalid([(f"{source}, line {line}", problem)]) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise Invalid([(f"{source}, line {line}", f"is not UTF-8 or UTF-16 text: {error.reason}.")]) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise Invalid([(source, f"is not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}")]) from None
    except RecursionError:
        raise _too_deep(source) from None
    if codec.deeper_than(document, MAX_DEPTH):
        raise _too_deep(source)
    return document


def _likely_cause(content: bytes, line: int) -> str:
    """The parser's own words do not name these."""
    nearby = content.splitlines()[max(line - 2, 0) : line]
    if nearby and nearby[-1].startswith(b"```"):
        return " Remove the Markdown fence."
    if nearby and nearby[-1].lstrip(b" ").startswith(b"\t") and not content.lstrip().startswith((b"{", b"[")):
        return " Indent with spaces, not tabs."
    return " There is a no-break space on this line or the one before." if b"\xc2\xa0" in b"".join(nearby) else ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no infinity")
    return number


def _read_yaml(content: bytes, source: str) -> Any:
    depth = 0
    for event in yaml.parse(content, _Loader):  # The composer recurses in C, so depth is checked before it runs.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(source)
    root = yaml.compose(content, _Loader)
    if root is None:
        return None
    _check_size(_expanded_size(root, {}), source, " once its aliases are expanded")
    return _value(root)


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 2
    if id(node) not in sizes:
        children = (
            [child for pair in node.value for child in pair] if isinstance(node, yaml.MappingNode) else node.value
        )
        sizes[id(node)] = 2 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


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
        raise _at(node, "this is not a number that can be read") from None
    raise _at(node, f"the tag {node.tag} is not supported; put the value in quotes if it is text")


def _mapping(node: yaml.MappingNode) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _at(key, "a key must be text; put a value that begins with { or [ in quotes")
        if key.tag == f"{_TAG}merge":
            for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(base, yaml.MappingNode):
                    raise _at(key, "<< takes a mapping or a list of mappings")
                merged = _mapping(base) | merged
        elif key.value in own:
            raise _at(key, f"the key {key.value} is repeated")
        else:
            own[key.value] = _value(value)
    return merged | own


def _at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _check_size(size: int, source: str, when: str = "") -> None:
    if size > settings.REACH_MAX_FILE_BYTES:
        limit = f"{settings.REACH_MAX_FILE_BYTES / 2**20:g} MiB"
        raise ReachError(Code.TOO_LARGE, f"{source} is larger than {limit}{when} (REACH_MAX_FILE_BYTES).")


def _too_deep(source: str) -> ReachError:
    return ReachError(Code.TOO_LARGE, f"{source} is nested more than {MAX_DEPTH} levels deep, or contains itself.")


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either YAML 1.1 or 1.2 would read as other than text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind in ("int", "float"):
    _Dumper.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_CORE_SCHEMA[_kind][0]})\Z"), _CORE_SCHEMA[_kind][1])


def write_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
