"""Two people's edits of one declaration, put together."""

from typing import Any

from apps.catalogue.manifest import is_same

Clash = tuple[str, Any, Any]  # The place, the other person's value, and this person's.


def merge(base: Any, mine: Any, theirs: Any, clashes: list[Clash], path: str = "") -> Any:
    """Where both changed one value, `mine` is kept and the place joins `clashes`. None is a value not stated."""
    if is_same(base, theirs) or is_same(mine, theirs):
        return mine
    if is_same(base, mine):
        return theirs
    if isinstance(mine, dict) and isinstance(theirs, dict):
        base = base if isinstance(base, dict) else {}
        merged = {
            key: merge(base.get(key), mine.get(key), theirs.get(key), clashes, f"{path}.{key}" if path else key)
            for key in {**theirs, **mine}
        }
        return {key: value for key, value in merged.items() if value is not None or (key in mine and key in theirs)}
    clashes.append((path, theirs, mine))
    return mine
