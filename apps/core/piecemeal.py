from typing import TypeVar

T = TypeVar("T")


class Piecemeal(list[T]):
    """A list that frees its items one by one, last first. A plain one lets no other thread run until all are freed."""

    def __del__(self) -> None:
        while self:
            self.pop()
