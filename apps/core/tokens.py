"""An estimate of what text costs a model, with no vendor's tokenizer."""

import math
from typing import Any

from apps.core import codec

ASCII_PER_TOKEN = 3.5  # JSON runs denser than prose, which is near four.
_ASCII = bytes(range(0x80))
_CONTINUATION = bytes(range(0x80, 0xC0))


def of_bytes(encoded: bytes) -> int:
    """A character outside ASCII, such as a Chinese one, counts as one token."""
    if encoded.isascii():
        return math.ceil(len(encoded) / ASCII_PER_TOKEN)
    wide = encoded.translate(None, _ASCII)
    return math.ceil((len(encoded) - len(wide)) / ASCII_PER_TOKEN) + len(wide.translate(None, _CONTINUATION))


def count(value: Any) -> int:
    return of_bytes(codec.encode(value))
