"""What an agent is not to read in a reply: the system's secrets, `mask`, `redact` and invisible characters."""

from typing import Any

from apps.core import codec
from apps.core.paths import ABSENT
from apps.core.privacy import invisible
from apps.core.privacy.detectors.scanner import Kind, Scanner
from apps.core.privacy.known_values import Secrets
from apps.core.privacy.masker import Masker
from apps.core.privacy.masking import NO_KEYS, Keys, Search, masked
from apps.core.privacy.recurrence import Recurrence
from apps.registry.specs import Response

MOST_PLACES_LISTED = 10
_NOUNS: dict[Kind, str] = {
    "card": "card number",
    "iban": "IBAN",
    "national_id": "identity number",
    "phone": "phone number",
    "email": "e-mail address",
    "credential": "credential",
}


class Concealer:
    def __init__(self, settings: Response) -> None:
        self._kinds = frozenset(settings.redact)
        self.keys = Keys(settings.mask, secret_looking="credential" in self._kinds)

    def may_change(self, encoded: bytes, secrets: Secrets) -> bool:
        return bool(self.keys or self._kinds) or secrets.may_be_in(encoded) or invisible.may_be_in(encoded)

    def hidden(
        self, value: Any, sources: list[Any], secrets: Secrets, notices: list[str], *, is_reason: bool = False
    ) -> Any:
        """`value` without all of those, and without what `mask` covers in `sources`, where that recurs."""
        if isinstance(value, bytes):
            return masked(value, NO_KEYS, secrets.hide)
        encoded = codec.encode(value)
        if invisible.may_be_in(encoded):  # First, since they could split a value that is to be found.
            value, removed = invisible.without_invisible(value)
            if removed:
                said = f"Removed {_counted(removed, 'invisible character')}, which could hide instructions."
                notices.append("(Invisible characters were removed.)" if is_reason else said)
                encoded, sources = codec.encode(value), invisible.without_invisible(sources)[0]
        if secrets.may_be_in(encoded):
            encoded = codec.encode(value := masked(value, NO_KEYS, secrets.hide))
        scanner = Scanner(encoded, self._kinds) if self._kinds else None
        if not (self.keys or scanner):
            return value
        search = Search(self.keys)
        shown = search.through(value, encoded)
        search.through([source for source in sources if source is not value])
        recurrence = Recurrence(search.found)
        if not (shown is ABSENT or scanner or (recurrence and recurrence.may_be_in(codec.encode(shown)))):
            return shown
        masker = Masker(self.keys, recurrence, scanner, is_reason=is_reason)
        value = masker.copy(value)
        if is_reason:  # Only a part of it is shown, and as one text.
            return value
        if masker.detected:
            counts = (_counted(masker.detected[kind], noun) for kind, noun in _NOUNS.items() if masker.detected[kind])
            notices.append(f"Hidden as ***: {', '.join(counts)}.")
        if places := [path[1:] or "the text" for path in masker.recurred_in]:
            more = f" and {len(places) - MOST_PLACES_LISTED} more" * (len(places) > MOST_PLACES_LISTED)
            notices.append(f"A masked value is also hidden in: {', '.join(places[:MOST_PLACES_LISTED])}{more}.")
        return value


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
