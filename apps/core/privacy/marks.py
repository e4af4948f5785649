"""Which values were masked. A system's own `***` is ordinary text, so the type says it and the text never does."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice, repeat
from typing import Any

import msgspec

from apps.core.codec import Masked as Masked
from apps.core.paths import map_leaves
from apps.core.substrings import contains

MaskedPath = Sequence[str | int | None]  # Keys and list positions. A final None means the key before it, not its value.
MASK = Masked("***")
_MAY_HOLD_A_MASK = (Masked, dict, list)
_is_key: Any = str.__instancecheck__


def masked_paths(value: Any) -> list[MaskedPath]:
    """Where `value` is masked, as JSON to store beside it. `with_masks` puts the marks back."""
    return [] if _is_surely_unmasked(value) else list(_paths(value, []))


def masked_fields(value: Any, most: int | None = None) -> list[str]:
    """The same as dotted names, without list positions. The name of the whole is empty. `most` ends the search."""
    return [*{".".join(filter(_is_key, path)): None for path in islice(_paths(value, []), most)}]


def holds_mask(value: Any) -> bool:
    return next(_paths(value, []), None) is not None


def _is_surely_unmasked(value: Any) -> bool:
    """Much quicker than a walk. The plain encoder refuses a masked value, and a masked key shows its asterisks."""
    try:
        return not contains(msgspec.json.encode(value), "***")
    except (TypeError, ValueError, RecursionError):
        return False


def _paths(value: Any, above: list[str | int | None]) -> Iterator[MaskedPath]:
    if isinstance(value, Masked):
        yield above
    elif isinstance(value, (dict, list)):
        steps, children = (value, value.values()) if isinstance(value, dict) else (range(len(value)), value)
        if steps is value and Masked in map(type, steps):
            yield from ([*above, key, None] for key in steps if isinstance(key, Masked))
        for step in compress(steps, map(isinstance, children, repeat(_MAY_HOLD_A_MASK))):
            yield from _paths(value[step], [*above, step])


def with_masks(value: Any, paths: Iterable[MaskedPath] | None) -> Any:
    """
    `value` with the texts at `paths` marked again. It is not changed, and a path that it lacks is passed over.
    None is for a value that was stored without its paths: any text that looks masked is then taken to be.
    """
    if paths is None:
        return map_leaves(value, lambda leaf: Masked(leaf) if isinstance(leaf, str) and MASK in leaf else leaf)
    below: dict[str | int | None, list[MaskedPath]] = {}
    for path in paths:
        if path:
            below.setdefault(path[0], []).append(path[1:])
        elif isinstance(value, str):
            return Masked(value)
    if below and isinstance(value, list):
        return [with_masks(item, below[at]) if at in below else item for at, item in enumerate(value)]
    if below and isinstance(value, dict):
        keys = {key: Masked(key) for key in value if any(rest and rest[0] is None for rest in below.get(key, ()))}
        return {keys.get(key, key): with_masks(child, below.get(key, ())) for key, child in value.items()}
    return value
