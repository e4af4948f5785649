"""`fields`: the allow-list of a reply's fields that an agent may see."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from operator import is_, itemgetter
from typing import Any, TypeAlias

from apps.core.codec import Document
from apps.core.paths import ABSENT
from apps.core.schema.shapes import Shape

Tree: TypeAlias = "dict[str, Tree] | None"  # None lets everything through. A recursive schema's holds itself.
Path: TypeAlias = tuple[str, ...]
_SPECIAL = re.compile(r"[\\.*\[]")
_PIECE = re.compile(rf"(?s)\\({_SPECIAL.pattern})|(\[\]|.)")


def field_tree(fields: list[str] | None, output_schema: Document | None) -> Tree:
    if fields is None:
        return _from_shape(Shape(output_schema)) if output_schema else None
    return None if "*" in fields else _from_paths([_steps(field) for field in fields])


def spelt(path: Path) -> str:
    """As `fields` names it. A backslash keeps a key's own dot, star or bracket from being read as a path's."""
    return ".".join(_SPECIAL.sub(r"\\\g<0>", key) for key in path) or "*"


def _steps(field: str) -> Path:
    steps = [""]
    for escaped, piece in _PIECE.findall(field):
        if piece == ".":
            steps.append("")
        elif piece != "[]":
            steps[-1] += escaped or piece
    is_whole = len(steps) > 1 and field.replace("[]", "").endswith((".", ".*")) and steps[-1] in ("", "*")
    return tuple(steps[:-1] if is_whole else steps)


def _from_paths(paths: list[Path]) -> Tree:
    below: dict[str, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {step: None if () in rests else _from_paths(rests) for step, rests in below.items()}


def _from_shape(root: Shape) -> Tree:
    known: dict[frozenset[int], dict[str, Tree]] = {}
    unfilled = []

    def tree_of(shape: Shape) -> Tree:
        lists = set()
        while (identity := _identity(shape)) and not shape.properties and identity not in lists:
            lists.add(identity)
            shape = shape.items
        if not shape.properties:
            return None
        if identity not in known:
            unfilled.append((known.setdefault(identity, {}), shape))
        return known[identity]

    whole = tree_of(root)
    for tree, shape in unfilled:
        tree |= {name: tree_of(child) for name, child in shape.properties.items()}
    return whole


def _identity(shape: Shape) -> frozenset[int]:
    return frozenset(id(part) for part, _ in shape.parts if "properties" in part or "items" in part)


def is_within(narrow: Tree, wide: Tree) -> bool:
    """Whether `wide` lets through all that `narrow` does."""
    pairs, seen = [(narrow, wide)], set()
    for inner, outer in pairs:
        if outer is None or (id(inner), id(outer)) in seen:
            continue
        if inner is None or inner.keys() - outer.keys():
            return False
        seen.add((id(inner), id(outer)))
        pairs += ((below, outer[name]) for name, below in inner.items())
    return True


def project(value: Any, tree: Tree, gaps: set[str] | None = None) -> Any:
    """
    Keeps the fields in `tree`. A plain value where fields were expected is ABSENT: it could hold anything.
    While `gaps` stays empty, nothing is `missing`.
    """
    if tree is None or value is None:
        return value
    if isinstance(value, list):
        if len(tree) > 1 and all(map(is_, tree.values(), repeat(None))):
            with suppress(KeyError, TypeError):  # Unless a row lacks a field or is no object, all go in one stroke.
                return [*map(dict, map(zip, repeat(tree), map(itemgetter(*tree), value)))]
        return [kept for item in value if (kept := project(item, tree, gaps)) is not ABSENT]
    fields, shown = value if isinstance(value, dict) else {}, {}
    for name, below in tree.items():
        if name not in fields:
            if gaps is not None:
                gaps.add(name)
        elif below is None:
            shown[name] = fields[name]
        elif (kept := project(fields[name], below, gaps)) is not ABSENT:
            shown[name] = kept
    return shown if fields is value else ABSENT


def missing(values: list[Any], tree: Tree, prefix: str = "") -> Iterator[str]:
    """The declared fields that none of `values` has. An empty list lacks nothing."""
    if not (tree and (present := list(_flat(values)))):
        return
    for name, below in tree.items():
        found = [value[name] for value in present if isinstance(value, dict) and name in value]
        if not found:
            yield prefix + name
        elif below:
            yield from missing(found, below, f"{prefix}{name}.")


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from _flat(value)
        elif value is not None:
            yield value
