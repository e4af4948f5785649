"""The searchable form of one catalogue. Nothing here changes once it is built, so any thread may read it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from apps.routing.arrays import Floats, unit
from apps.routing.grammar import change_asked, orders_an_action, subject
from apps.routing.lexical import Bag, Bm25, concepts
from apps.routing.lexicon import Lexicon, Wording
from apps.routing.phrasebook import Phrasebook, Reading, common_wording

# Examples count only for what they say beyond the description, and only past a threshold. Otherwise the points
# that have some would bury those that have none.
EXAMPLES_FROM, OWN_SHARE, WORDS_SHARE = 0.15, 0.5, 0.1
USUAL_PULL = 0.6
REPEAT_FROM = 0.5  # From this likeness up to 1, an intent is more and more a repeat of one example.


@dataclass(frozen=True)
class Intent:
    wording: Wording
    reading: Reading
    english: Floats | None  # The English model's embedding, if it is in English.
    change: Bag  # The verb, if it orders a change.
    orders_an_action: bool
    subject: frozenset[str]
    has_words: bool  # The model gives "???" a meaning too.

    @classmethod
    def of(cls, text: str, embedding: Floats, english: Floats | None, phrasebook: Phrasebook) -> "Intent":
        wording = Wording.of(text)
        reading, change = phrasebook.read(embedding, wording.both), Bag.of(concepts(change_asked(text)))
        has_words = any(map(str.isalpha, text))
        return cls(wording, reading, english, change, orders_an_action(text), subject(text), has_words)


class Index:
    def __init__(
        self, lexicon: Lexicon, phrasebook: Phrasebook, vectors: Mapping[str, Floats], english: Mapping[str, Floats]
    ) -> None:
        """`vectors` has every card's texts, and `english` those of `lexicon.english_texts` that are in English."""
        cards = [entry.card for entry in lexicon.entries]
        raw = np.empty((len(lexicon.wordings), phrasebook.descriptions.shape[1]), np.float32)
        for row, card in enumerate(cards):
            raw[row] = np.add(vectors[card.headline], vectors[card.outline], dtype=np.float32)
        for row, point in enumerate(lexicon.excluding, len(cards)):
            raw[row] = vectors[cards[point].not_for]
        self.lexicon, self.phrasebook = lexicon, phrasebook
        self.vectors = phrasebook.as_description(unit(raw))
        found = [[english[text] for text in texts if text in english] for texts in lexicon.english_texts()]
        self.english_rows = np.flatnonzero(list(map(len, found)))
        self.english_vectors = unit(np.array([np.sum(each, 0, np.float32) for each in found if each], np.float32))
        # Without this, the subjects that the phrasebook knows well would outscore those that it does not.
        self.modesty = USUAL_PULL - phrasebook.pull(self.vectors[: len(cards)])
        # How much each capability of the phrasebook resembles each row.
        headlines = Bm25([each.both for each in lexicon.wordings], common_wording())
        self.kinship = phrasebook.descriptions @ self.vectors.T
        for row, description in zip(self.kinship, phrasebook.description_bags, strict=True):
            row[:] = np.clip(row + 0.15 * headlines.scores(description) - 0.15, 0, 1)
        # Against each row's closest capability, so that a tersely described point gains as much as a wordy one.
        self.kinship /= np.maximum(self.kinship.max(0), 0.3)
        self.kinship **= 2

    def akin(self, reading: Reading) -> Floats:
        """How much each row resembles the capabilities that the intent sounds like."""
        return np.asarray(np.sqrt(reading.chances) @ self.kinship[reading.likeliest], np.float32)


@dataclass(frozen=True)
class Example:
    vector: Floats
    wording: Wording


class ExampleIndex:
    """Intents that are known to mean a point: the owners' examples and corrections, or one agent's own calls."""

    def __init__(self, index: Index, examples: Mapping[str, Sequence[Example]]) -> None:
        known = {name: each for name, each in examples.items() if each and name in index.lexicon.rows}
        self.rows = np.array([index.lexicon.rows[name] for name in known], np.intp)
        if not known:
            return
        counts = [len(each) for each in known.values()]
        self._starts = np.cumsum(counts) - counts
        self._vectors = np.array([example.vector for each in known.values() for example in each])
        self._words = Bm25(
            [Bag.merged([one.wording.words for one in each]) for each in known.values()], common_wording(), 0.3
        )
        self._mentions: dict[int, list[int]] = defaultdict(list)  # Which of `rows` speak of each thesaurus group.
        for at, (row, each) in enumerate(zip(self.rows, known.values(), strict=True)):
            wordings = [index.lexicon.wordings[row], *(one.wording for one in each)]
            for group in {group for wording in wordings for group in wording.synonyms.hashes.tolist()}:
                self._mentions[group].append(at)
        own = index.vectors[self.rows]
        centres = unit(np.add.reduceat(self._vectors, self._starts) + 2 * own)
        self._beyond_description = centres - OWN_SHARE * own

    def scores(self, intent: Intent, described: Floats) -> Floats:
        """What each of `rows` gains on its `described` score. Never negative: bad examples cannot sink a point."""
        vector = intent.reading.vector
        likeness = self._beyond_description @ vector + WORDS_SHARE * self._words.scores(intent.wording.words)
        gain = likeness - OWN_SHARE * np.maximum(described[self.rows], 0) - EXAMPLES_FROM
        nearest = np.maximum.reduceat(self._vectors @ vector, self._starts)
        repeat = np.maximum(nearest - REPEAT_FROM, 0) / (1 - REPEAT_FROM)
        # To the model 查询工单状态 (ticket) nearly repeats 查询订单状态 (order); the thesaurus knows better.
        groups, met = intent.wording.synonyms.hashes.tolist(), np.zeros(len(self.rows), np.float32)
        for group in groups:
            met[self._mentions.get(group, [])] += 1
        repeat *= met / len(groups) if groups else 1
        # The steep term lets a correction overrule any description, for that very intent only.
        return np.asarray(np.maximum(gain, repeat**2 + 2 * repeat**12), np.float32)
