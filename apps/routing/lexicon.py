"""The part of the index that needs no model: each point's words and parameter names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from apps.core.schema.shapes import Shape
from apps.routing.arrays import Floats, Indices
from apps.routing.cards import LONGEST_TEXT, Card
from apps.routing.grammar import subject
from apps.routing.lexical import Bag, Bm25, concepts, is_chinese, spaced, terms
from apps.routing.phrasebook import bag, common_wording

MAX_KEYS = 64
NO_ROWS = np.empty(0, np.intp)
Key = TypeVar("Key")


@dataclass(frozen=True)
class Wording:
    """The terms of an intent, a point or a `not_for`."""

    words: Bag
    synonyms: Bag
    both: Bag
    is_chinese: bool

    @classmethod
    def of(cls, text: str) -> "Wording":
        words, synonyms = Bag.of(terms(text)), Bag.of(concepts(text))
        return cls(words, synonyms, words.beside(synonyms), is_chinese(text))


@dataclass(frozen=True)
class IndexedPoint:
    card: Card
    wording: Wording
    not_for: Wording | None
    keys: dict[str, bool]  # Whether each is required.
    subject: frozenset[str]  # Of its name.

    @classmethod
    def of(cls, card: Card) -> "IndexedPoint":
        shape = Shape(card.params_schema)
        needed = shape.required - shape.defaults.keys()
        keys = {_folded(name): name in needed for name in (*shape.properties, *needed)}
        own = replace(Wording.of(card.wording), both=bag(card.headline))
        named = subject(spaced(card.name))
        if not card.not_for:
            return cls(card, own, None, keys, named)
        # "Not for cancelling an order" must not count the word "order" against order.get.
        said = Wording.of(card.not_for[:LONGEST_TEXT])
        not_for = Wording(
            said.words.without(own.words),
            said.synonyms.without(own.synonyms),
            said.both.without(own.both),
            said.is_chinese,
        )
        return cls(card, own, not_for, keys, named)


def _folded(key: str) -> str:
    return re.sub(r"[-_ ]", "", key[:100].lower())


def keys_of(params: Mapping[str, object] | None) -> frozenset[str]:
    """Only the names of parameters steer routing: a bad value must not send a call elsewhere."""
    stated = [key for key, value in (params or {}).items() if value is not None]
    return frozenset(map(_folded, stated[:MAX_KEYS]))


def _rows_by(keys_of_rows: Iterable[Iterable[Key]]) -> dict[Key, Indices]:
    found = defaultdict(list)
    for row, keys in enumerate(keys_of_rows):
        for key in keys:
            found[key].append(row)
    return {key: np.array(rows) for key, rows in found.items()}


class Lexicon:
    """Rows are the points in order, followed by one row for each `not_for`, which is scored like a point."""

    def __init__(self, cards: Mapping[str, Card], before: "Lexicon | None" = None) -> None:
        known = {entry.card.name: entry for entry in before.entries} if before else {}
        self.cards = cards
        self.entries: list[IndexedPoint] = [
            known[name] if name in known and known[name].card == card else IndexedPoint.of(card)
            for name, card in sorted(cards.items())
        ]
        self.names = [entry.card.name for entry in self.entries]
        self.rows = {name: row for row, name in enumerate(self.names)}
        self.actions = np.array([entry.card.action for entry in self.entries], str)
        self.excluding = np.flatnonzero([entry.not_for is not None for entry in self.entries])
        self.wordings = [entry.wording for entry in self.entries]
        self.wordings += [entry.not_for for entry in self.entries if entry.not_for]
        self.is_chinese = np.array([each.is_chinese for each in self.wordings], bool)
        self.words = Bm25([each.words for each in self.wordings], common_wording())
        self.synonyms = Bm25([each.synonyms for each in self.wordings], common_wording())

        self._holders = _rows_by(entry.keys.items() for entry in self.entries)
        self._plain_reads = _rows_by([entry.subject] if entry.card.action == "read" else [] for entry in self.entries)
        self._required = np.array([sum(entry.keys.values()) for entry in self.entries], np.float32)
        self.view = lru_cache(maxsize=256)(partial(_view, self.names))

    def english_texts(self) -> list[list[str]]:
        """For each row, what the English model reads of it, where that is in English."""
        cards = [entry.card for entry in self.entries]
        return [card.english_texts for card in cards] + [[card.not_for] for card in cards if card.not_for]

    def reads_of(self, about: frozenset[str]) -> Indices:
        """The reads that are named for this and nothing more, as `ticket.query` is for a ticket."""
        return self._plain_reads.get(about, NO_ROWS) if about else NO_ROWS

    def fit(self, keys: frozenset[str]) -> dict[str, Floats]:
        """How well the supplied parameter names suit each point, in two measures from 0 to 1."""
        required, optional = np.zeros((2, len(self.names)), np.float32)
        for key in keys:
            for is_required, counts in ((True, required), (False, optional)):
                if (rows := self._holders.get((key, is_required))) is not None:
                    counts[rows] += 1
        known = required + optional
        complete = (known == len(keys)) & (required == self._required)
        return {"known": known / len(keys), "complete": complete.astype(np.float32)}


class AgentRows(NamedTuple):
    """The rows that an agent may call, and the rest."""

    permitted: Indices
    forbidden: Indices


def _view(names: list[str], allowed: frozenset[str]) -> AgentRows:
    mask = np.array([name in allowed for name in names], bool)
    return AgentRows(np.flatnonzero(mask), np.flatnonzero(~mask))
