"""A three-way merge of declarations, in which the owner's edit wins."""

from typing import Any

from apps.catalogue.manifest import is_same
from apps.core.codec import Document
from apps.core.paths import ABSENT

_SETS = ("required", "sensitive_fields", "examples", "mask")


def merge(base: Any, owners: Any, sources: Any, overruled: list[str], path: str = "") -> Any:
    """`overruled` gains each place where both have changed, so that the source's change was not taken."""
    if _same(base, sources) or _same(owners, sources):
        return owners
    if _same(base, owners):
        return sources
    if _all_are(dict, base, owners, sources) and ABSENT not in (owners, sources):
        was = {} if base is ABSENT else base
        sides = {key: [side.get(key, ABSENT) for side in (was, owners, sources)] for key in owners | sources}
        merged = {key: merge(old, own, new, overruled, f"{path}.{key}") for key, (old, own, new) in sides.items()}
        merged = {key: value for key, value in merged.items() if value is not ABSENT}
        return _without_removed_parameters(merged, sources, overruled, path)
    lists: list[Any] = [[] if side is ABSENT else side for side in (base, owners, sources)]
    had, ours, theirs = lists
    if path.rpartition(".")[2] in _SETS and _all_are(list, had, ours, theirs) and _all_are(str, *had, *ours, *theirs):
        return [name for name in dict.fromkeys(ours + theirs) if name not in had or (name in ours and name in theirs)]
    overruled.append(path.removeprefix("."))
    return owners


def _without_removed_parameters(merged: Document, sources: Document, overruled: list[str], path: str) -> Document:
    """Named in `required` alone, one that the owner took out could be sent again."""
    required, offered = merged.get("required"), sources.get("properties")
    if not (isinstance(required, list) and isinstance(offered, dict)):
        return merged
    if not (removed := [name for name in required if name in offered and name not in merged.get("properties", ())]):
        return merged
    overruled.append(f"{path}.required".removeprefix("."))
    return {**merged, "required": [name for name in required if name not in removed]}


def _same(one: Any, other: Any) -> bool:
    return one is other or (one is not ABSENT and other is not ABSENT and is_same(one, other))


def _all_are(kind: type, *sides: Any) -> bool:
    return all(side is ABSENT or isinstance(side, kind) for side in sides)
