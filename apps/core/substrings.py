"""
Searches a whole JSON document for clues. Every call does so dozens of times, and `in` is ten times slower.

Only for short, fixed clues: with one that an agent or a system chooses, a search could take quadratic time.
"""

from collections.abc import Callable
from itertools import compress, repeat

import stringzilla

# A text is searched as UTF-8.
contains: Callable[[str | bytes, str | bytes], bool] = stringzilla.contains
count: Callable[[str | bytes, str | bytes], int] = stringzilla.count


def those_in(whole: str | bytes, clues: tuple[str, ...]) -> list[str]:
    return [*compress(clues, map(contains, repeat(whole), clues))]
