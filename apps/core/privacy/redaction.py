"""What the ledger may keep: beyond declared fields, it hides whatever looks secret or personal."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from apps.core import codec
from apps.core.paths import ABSENT
from apps.core.privacy.detectors.scanner import Scanner, may_name_a_secret
from apps.core.privacy.masker import Masker
from apps.core.privacy.masking import NO_KEYS, Keys, Search
from apps.core.privacy.recurrence import Caution, Recurrence


@lru_cache(maxsize=1024)
def _ledger_keys(fields: frozenset[str]) -> Keys:
    return Keys(fields, secret_looking=True)


def sensitive_values(source: Any, fields: Collection[str]) -> list[str]:
    """What `for_ledger` would hide wherever it recurs, given this `source`."""
    if not (source and (fields or may_name_a_secret(codec.encode(source)))):
        return []
    return list(_ledger_keys(frozenset(fields)).values_in(source))


def as_sensitive(*values: Any) -> list[codec.Document]:
    """Sources for `for_ledger`. Under a secret's name, all of each value is hidden wherever it is quoted."""
    return [{"secret": list(values)}] if values else []


def for_ledger(
    document: codec.Document, fields: Collection[str] = (), unrecorded: Any = None, *, is_moved: bool = False
) -> codec.Document:
    """
    What may be kept of `document`'s values. `unrecorded` is not kept, but its sensitive values may recur.
    `is_moved` says that values were copied from field to field, as in a flow, so that no match is taken for chance.
    """
    scanner = Scanner(encoded := codec.encode(document))
    may_have_keys = fields or scanner.secret_stems or may_name_a_secret(codec.encode(unrecorded))
    if not (may_have_keys or scanner):
        return document
    keys = _ledger_keys(frozenset(fields)) if may_have_keys else NO_KEYS
    search, values = Search(keys), [*document.values()]
    shown = search.through(values, encoded)
    search.through(unrecorded)
    recurrence = Recurrence(search.found)
    if not (shown is ABSENT or scanner or recurrence.may_be_in(encoded if shown is values else codec.encode(shown))):
        return document if shown is values else dict(zip(document, shown, strict=True))
    masker, kept = Masker(keys, recurrence, scanner), {}
    for name, value in document.items():
        masker.caution = Caution.FOR_QUOTES if is_moved or isinstance(value, str) else Caution.FOR_LEDGER
        kept[name] = masker.copy(value)
    return kept
