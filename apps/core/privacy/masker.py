"""One pass over a value that hides all that is to be hidden, and notes what it hid beyond the declared fields."""

from collections import defaultdict
from contextlib import suppress
from decimal import Decimal

from apps.core import codec
from apps.core.privacy.detectors.scanner import Kind, Scanner, outermost
from apps.core.privacy.marks import MASK, Masked, holds_mask
from apps.core.privacy.masking import Keys, Rewriter, looks_secret, may_spell_fields
from apps.core.privacy.recurrence import Caution, Recurrence, Span

SMALLEST_THAT_HOLDS_ANOTHER = 100_000  # A smaller number can be a hidden value, but has none inside it.


class Masker(Rewriter):
    def __init__(
        self, keys: Keys, recurrence: Recurrence, scanner: Scanner | None = None, *, is_reason: bool = False
    ) -> None:
        super().__init__(keys)
        self._recurrence, self._scanner, self._is_reason = recurrence or None, scanner or None, is_reason
        self._has_fields = keys.has_names or bool(scanner and scanner.secret_stems)
        self.caution = Caution.FOR_LEDGER if is_reason else Caution.FOR_AGENT
        self.detected = defaultdict[Kind, int](int)
        self.recurred_in: dict[str, None] = {}  # Paths, in order.

    def covered(self, key: str) -> str:
        if self._scanner is not None and "credential" in self._scanner.kinds and looks_secret(key):
            self.detected["credential"] += 1
        return MASK

    def text(self, text: str, path: str) -> str:
        if not (self._has_fields and may_spell_fields(text)):
            return self._hidden(text, path)
        if (inner := self.keys.json_in(text)) is not None:
            with suppress(RecursionError):
                return Masked(codec.text(hidden)) if holds_mask(hidden := self.copy(inner, path)) else text
        shown = self._hidden(text, path)
        if spans := self.keys.spelt_out_in(shown, is_reason=self._is_reason):
            shown = _with_masks_over(shown, spans)
        return text if shown == text else shown

    def key(self, key: str, parents: str) -> str:
        return self._hidden(key, parents, is_key=True)

    def number(self, number: int | float | Decimal, path: str) -> object:
        is_long = abs(number if type(number) is int else float(number)) >= SMALLEST_THAT_HOLDS_ANOTHER
        if self._recurrence is not None:
            text = str(number) if type(number) is int else codec.plain(number)
            if (is_long or text in self._recurrence) and self._recurrence.spans(text, self.caution):
                self.recurred_in[path] = None
                return MASK
        if self._scanner is not None and is_long and (kind := self._scanner.kind_of_number(number, path)):
            self.detected[kind] += 1
            return MASK
        return number

    def _hidden(self, text: str, path: str, is_key: bool = False) -> str:
        # Both look at the same text: if one hid a piece first, the other would miss the rest of its value.
        spans = self._recurrence.spans(text, self.caution, is_key=is_key) if self._recurrence is not None else []
        if spans:
            self.recurred_in[f"{path}.{MASK}" if is_key else path] = None
        if self._scanner is not None and (findings := self._scanner.find(text, path)):
            for _, _, kind in outermost(findings) if len(findings) > 1 else findings:
                self.detected[kind] += 1
            for start, end, _ in findings:
                spans.append((start, end))
        return _with_masks_over(text, spans) if spans else text


def _with_masks_over(text: str, spans: list[Span]) -> Masked:
    if spans[0] == (0, len(text)):
        return MASK
    pieces, reached = [], -1
    for start, end in sorted(spans):
        if start > reached:
            pieces.append(text[max(reached, 0) : start])
        reached = max(reached, end)
    return Masked(MASK.join([*pieces, text[reached:]]))
