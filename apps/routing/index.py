"""The searchable form of one catalogue. Nothing here changes once it is built, so any thread may read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apps.routing.arrays import Floats, unit
from apps.routing.lexical import Bag, Bm25
from apps.routing.lexicon import Lexicon, Wording
from apps.routing.phrasebook import Phrasebook, Reading, common_wording

# Examples add to a score only past this likeness, or points that have some would bury those that have none.
EXAMPLES_FROM = 0.3
NEAREST_SHARE, WORDS_SHARE, OWN_SHARE = 0.2, 0.15, 0.75
REPEAT_FROM = 0.75  # From here to 1, an intent is more and more a repeat of an example.


@dataclass(frozen=True)
class Intent:
    wording: Wording
    reading: Reading

    @classmethod
    def of(cls, text: str, embedding: Floats, phrasebook: Phrasebook) -> "Intent":
        wording = Wording.of(text)
        return cls(wording, phrasebook.read(embedding, wording.both))


class Index:
    def __init__(self, lexicon: Lexicon, phrasebook: Phrasebook, embedding: Callable[[str], Floats]) -> None:
        cards = [entry.card for entry in lexicon.entries]
        raw = np.empty((len(lexicon.wordings), phrasebook.descriptions.shape[1]), np.float32)
        for row, card in enumerate(cards):
            raw[row] = np.add(embedding(card.headline), embedding(card.outline), dtype=np.float32)
        for row, point in enumerate(lexicon.excluding, len(cards)):
            raw[row] = embedding(cards[point].not_for)
        self.lexicon, self.phrasebook = lexicon, phrasebook
        self.vectors = phrasebook.as_description(unit(raw))
        # How much each capability of the phrasebook resembles each row.
        headlines = Bm25([each.both for each in lexicon.wordings], common_wording())
        self.kinship = phrasebook.descriptions @ self.vectors.T
        for row, description in zip(self.kinship, phrasebook.description_bags, strict=True):
            row[:] = np.clip(row + 0.15 * headlines.scores(description) - 0.15, 0, 1)


@dataclass(frozen=True)
class Example:
    vector: Floats
    words: Bag


class Memory:
    """Intents that are known to mean a point: the owners' examples and corrections, or one agent's own calls."""

    def __init__(self, index: Index, examples: Mapping[str, Sequence[Example]]) -> None:
        known = {name: each for name, each in examples.items() if each and name in index.lexicon.rows}
        self.rows = np.array([index.lexicon.rows[name] for name in known], np.intp)
        if not known:
            return
        counts = [len(each) for each in known.values()]
        self._starts = np.cumsum(counts) - counts
        self._vectors = np.array([example.vector for each in known.values() for example in each])
        self._words = Bm25([Bag.merged([one.words for one in each]) for each in known.values()], common_wording(), 0.3)
        own = index.vectors[self.rows]
        centres = unit(np.add.reduceat(self._vectors, self._starts) + 2 * own)
        self._beyond_description = (1 - NEAREST_SHARE) * centres - OWN_SHARE * own

    def scores(self, intent: Intent) -> Floats:
        """For each of `rows`. Never negative: bad examples cannot take a point's own traffic away."""
        nearest = np.maximum.reduceat(self._vectors @ intent.reading.vector, self._starts)
        likeness = self._beyond_description @ intent.reading.vector + NEAREST_SHARE * nearest
        likeness += WORDS_SHARE * self._words.scores(intent.wording.words)
        repeat = np.maximum(nearest - REPEAT_FROM, 0) / (1 - REPEAT_FROM)
        return np.asarray(np.maximum(likeness - EXAMPLES_FROM, 0) + repeat**2, np.float32)
