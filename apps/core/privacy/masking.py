"""Which keys are masked, and the copy of a value in which they are."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import compress, repeat
from operator import is_not
from typing import Any

from apps.core import codec
from apps.core.paths import ABSENT
from apps.core.privacy import markup
from apps.core.privacy.detectors.scanner import may_name_a_secret
from apps.core.privacy.labels import Labels
from apps.core.privacy.marks import MASK, Masked
from apps.core.privacy.recurrence import Span
from apps.core.substrings import contains, count

_CONTAINERS = (dict, list)
_LOWER = bytes(range(256)).lower()
_JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
# Each alternative holds one of the scanner's SECRET_STEMS.
_SECRET_KEY = re.compile(
    r"(?:password|passwd|passphrase|secret(?!ar[iy]|air|ion)|credential|authorization|密码|密钥|口令)"
    r"(?!s?(?:name|type|status|state|policy|url|count|length|required|enabled|\w+(?:edat|date|time))$)"
    r"|(?:api|access|private|signing|app)key$|(?:pwd|(?<!page)(?<!next)token|cookie|cvv|cvc)$"
)


@lru_cache(maxsize=8192)
def _folded(key: str) -> str:
    return re.sub(r"[-_ @]", "", key.lower())  # XML's attributes are read as @name.


@lru_cache(maxsize=8192)
def looks_secret(key: str) -> bool:
    return _SECRET_KEY.search(_folded(key)) is not None


def may_spell_fields(text: str) -> bool:
    return ":" in text or "=" in text or "<" in text or "\n" in text or "：" in text


class Keys:
    """Names (`phone`) and paths (`customer.phone`), matched at any depth, whatever their case and separators."""

    def __init__(self, names: Iterable[str], *, secret_looking: bool = False) -> None:
        folded = {_folded(name) for name in names}
        self._names = frozenset(folded)
        self._last_names = frozenset(name.rpartition(".")[2] for name in folded)
        self._paths = tuple(f".{name}" for name in folded if "." in name)
        self.has_names, self.has_paths, self._secret_looking = bool(folded), bool(self._paths), secret_looking
        self._clues = [(name, f'{name}":') for name in self._last_names]
        self._has_plain_names = all(name.isalnum() for name in self._last_names)
        self.covers = lru_cache(1024)(self._covers)  # Rows and calls repeat their keys.

    def __bool__(self) -> bool:
        return self.has_names or self._secret_looking

    def _covers(self, key: str, parents: str = "") -> bool:
        return (
            _folded(key) in self._names
            or _folded(key.rpartition(".")[2].rpartition(":")[2]) in self._names
            or (self._secret_looking and looks_secret(key))
            or (self.has_paths and self._ends_a_path(_folded(f"{parents}.{key}")))
        )

    def covered_in(self, node: dict[str, Any], parents: str) -> Iterable[str]:
        return compress(node, map(self.covers, node, repeat(parents))) if self.has_paths else filter(self.covers, node)

    def _ends_a_path(self, path: str) -> bool:
        """With or without XML's namespace prefixes."""
        return path.endswith(self._paths) or re.sub(r"(?<=\.)\w+:", "", path).endswith(self._paths)

    def most_keys_in(self, encoded: bytes) -> int | None:
        """
        At most how many keys of this JSON are covered. None unless its texts are sure to spell out no such field.
        A name that is followed by `":` ends a key, since a quote inside a text is escaped.
        """
        if not self._has_plain_names or contains(encoded, b"\\\\"):
            return None
        folded = (encoded if encoded.isascii() else encoded.decode().lower().encode()).translate(_LOWER, b"-_ @")
        if self._secret_looking and may_name_a_secret(folded):
            return None
        most = 0
        for name, as_a_key in self._clues:
            if (times := count(folded, name)) and times != count(folded, as_a_key):
                return None
            most += times
        return most

    def are_named_in(self, content: str | bytes) -> bool:
        """Whether any of the names occurs in a reply that is plain text or bytes."""
        if not self._names:
            return False
        text = content.decode(errors="ignore") if isinstance(content, bytes) else content
        if "\\u" in text:  # As Python and PHP write a Chinese key in JSON.
            text = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
        folded = text.lower().replace("-", "").replace("_", "").replace(" ", "")
        return any(map(folded.__contains__, self._last_names))

    def json_in(self, text: str) -> Any:
        """The object or list that a text spells out, if one of these keys may be in it. Otherwise None."""
        if text[:9].lstrip()[:1] in ("{", "[") and (self._secret_looking or self.are_named_in(text)):
            with suppress(ValueError):
                return codec.decode(str(text))
        return None

    def spelt_out_in(self, text: str, *, is_reason: bool = False) -> list[Span]:
        """Where a text has the values of these fields: in XML, in a table, or after a label as in `phone: 555`."""
        spans: list[Span] = []
        if "<" in text:
            spans += markup.elements(text, self.covers)
        if "\n" in text:
            spans += markup.rows(text, self.covers)
        if self._names and (":" in text or "：" in text or "=" in text) and self.are_named_in(text):
            spans += self._labels.values(text, is_reason=is_reason)
        return spans

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self._names)

    def values_in(self, value: Any) -> dict[str, bool]:
        (search := Search(self)).through(value)
        return search.found


NO_KEYS = Keys(())


class Search:
    """Finds what stands under some keys, and masks it. It stops once it has met as many of them as there can be."""

    __slots__ = ("_keys", "_left", "_reads_texts", "found")

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.found: dict[str, bool] = {}  # Each text and number, with whether it is only a part of an object there.

    def through(self, value: Any, encoded: bytes = b"") -> Any:
        """`value` with the mask under the keys. ABSENT if a text in it may spell one out, which needs a `Masker`."""
        most = self._keys.most_keys_in(encoded or codec.encode(value)) if self._keys else 0
        self._reads_texts, self._left = most is None, math.inf if most is None else most
        shown = self._masked(value, "") if self._left else value
        return ABSENT if most is None else shown

    def _masked(self, node: Any, parents: str) -> Any:
        """Copies only the objects and lists that lead to a change."""
        if isinstance(node, dict):
            return self._masked_object(node, parents)
        if isinstance(node, list):
            shown = [self._masked(item, parents) if self._left else item for item in node]
            return shown if any(map(is_not, shown, node)) else node
        if self._reads_texts and isinstance(node, str):
            self._read(node, parents)
        return node

    def _masked_object(self, node: dict[str, Any], parents: str) -> dict[str, Any]:
        covered, changes = dict.fromkeys(self._keys.covered_in(node, parents)), {}
        self._left -= len(covered)
        for key in covered:
            if node[key] is not None and node[key] is not MASK:
                self._note(node[key])
                changes[key] = MASK
        for key, child in node.items() if self._left else ():
            may_hold_more = isinstance(child, _CONTAINERS) or (
                self._reads_texts and isinstance(child, str) and may_spell_fields(child)
            )
            if may_hold_more and key not in covered and (shown := self._masked(child, f"{parents}.{key}")) is not child:
                changes[key] = shown
        return node | changes if changes else node

    def _note(self, covered: Any, *, is_part: bool = False) -> None:
        """The items of a list count as whole values, and what is inside one of them as parts."""
        if isinstance(covered, _CONTAINERS):
            is_object = isinstance(covered, dict)
            for item in covered.values() if isinstance(covered, dict) else covered:
                self._note(item, is_part=is_part or is_object or isinstance(item, list))
        elif covered is not None and covered is not MASK and not isinstance(covered, bool):
            text = codec.plain(covered)
            self.found[text] = is_part and self.found.get(text, True)

    def _read(self, text: str, parents: str) -> None:
        if (inner := self._keys.json_in(text)) is not None:
            with suppress(RecursionError):
                self._masked(inner, parents)
            return
        for start, end in self._keys.spelt_out_in(text, is_reason=True):
            # Where such a value ends is less sure, so it counts as a part.
            self.found.setdefault(text[start:end].strip("\"' "), True)


class Rewriter:
    """Copies a value with the mask under each of `keys`. A subclass says what becomes of all else."""

    def __init__(self, keys: Keys = NO_KEYS) -> None:
        self.keys, self._has_keys = keys, bool(keys)
        self._seen: dict[str, dict[str, tuple[str, bool, str]]] = {}  # By parents, since rows repeat their keys.

    def copy(self, value: Any, path: str = "") -> Any:
        """`path` has a dot before each key, and no list positions."""
        if isinstance(value, str):
            return self.text(value, path)
        if isinstance(value, dict):
            return self._copy_of_object(value, path)
        if isinstance(value, list):
            return [self.copy(child, path) for child in value]
        if isinstance(value, bytes):
            return self.binary(value)
        is_number = isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)
        return self.number(value, path) if is_number else value

    def _copy_of_object(self, value: dict[str, Any], parents: str) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        seen = self._seen.setdefault(parents, {})
        for key, child in value.items():
            if (known := seen.get(key)) is None:
                is_covered = self._has_keys and self.keys.covers(key, parents)
                known = seen[key] = (shown := self.key(key, parents)), is_covered, f"{parents}.{shown}"
            shown, is_covered, path = known
            while shown != key and (shown in copy or shown in value):  # Two keys must not become one.
                shown = type(shown)(f"{shown} ({len(copy) + 1})")
            if is_covered and child is not None:
                copy[shown] = self.covered(key)
            else:
                copy[shown] = self.text(child, path) if type(child) is str else self.copy(child, path)
        return copy

    def covered(self, key: str) -> str:
        return MASK

    def text(self, text: str, path: str) -> str:
        return text

    def key(self, key: str, parents: str) -> str:
        return self.text(key, parents)

    def number(self, number: int | float | Decimal, path: str) -> object:
        return number

    def binary(self, content: bytes) -> bytes:
        return content


class _Hiding(Rewriter):
    """Passes every text through `hide`, and also bytes and long integers, which may spell one."""

    def __init__(self, keys: Keys, hide: Callable[[str], str]) -> None:
        super().__init__(keys)
        self._hide = hide

    def text(self, text: str, path: str) -> str:
        return text if (shown := self._hide(text)) == text else Masked(shown)

    def number(self, number: int | float | Decimal, path: str) -> object:
        is_long = isinstance(number, int) and abs(number) > 99_999
        return MASK if is_long and self._hide(str(number)) != str(number) else number

    def binary(self, content: bytes) -> bytes:
        return self._hide(content.decode("latin-1")).encode("latin-1")


def masked(value: Any, keys: Keys, hide: Callable[[str], str]) -> Any:
    """A copy with the mask under each of `keys`, and every text passed through `hide`."""
    return _Hiding(keys, hide).copy(value)
