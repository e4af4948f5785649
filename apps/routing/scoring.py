"""Scores every point for one request."""

from collections.abc import Iterator, Sequence

import numpy as np

from apps.routing.arrays import Floats
from apps.routing.grammar import is_lookup
from apps.routing.index import ExampleIndex, Index, Intent
from apps.routing.lexical import Bag
from apps.routing.lexicon import IndexedPoint, Lexicon, Wording
from apps.routing.tuning import Tuning, fitted

STATED_ACTION = 0.08
# "Check the ticket" suits every point that mentions tickets; it means the one that is named for just that.
NAMED_OUTRIGHT = 0.5
# A `not_for` counts once it suits the intent nearly as well as the point itself does.
NOT_FOR_FROM, NOT_FOR_WEIGHT = 0.85, 1.5
TAUGHT_FROM, REPEATED_FROM = 0.5, 1
AGENTS_OWN = 0.7  # What an agent taught itself yields to what an owner says.
Measures = dict[str, Floats]  # A value for each row, by the name of its weight in `weights.json`.


def by_words(lexicon: Lexicon, wording: Wording) -> Measures:
    """Within one language the model knows the synonyms, and the thesaurus adds nothing."""
    translations = lexicon.synonyms.scores(wording.synonyms) * (lexicon.is_chinese != wording.is_chinese)
    return {"words": lexicon.words.scores(wording.words), "translations": translations}


def by_models(index: Index, intent: Intent) -> Measures:
    reading = intent.reading
    meaning = index.vectors @ reading.vector
    # How far the English model disagrees. So a row in another language neither gains nor loses by it.
    english = np.zeros_like(meaning)
    if intent.english is not None and len(rows := index.english_rows):
        english[rows] = index.english_vectors @ intent.english - meaning[rows]
    return {
        "meaning": meaning,
        "english": english,
        "formal": index.vectors @ reading.formal,
        "kinship": index.akin(reading),
    }


def weighted(measures: Measures, tuning: Tuning) -> Measures:
    weights = fitted().score
    return {name: tuning.factor(name) * weights[name] * values for name, values in measures.items()}


def against(lexicon: Lexicon, own: Floats, not_for: Floats) -> Floats:
    """What each point loses to its `not_for`."""
    loss = np.zeros(len(own), np.float32)
    excess = not_for - NOT_FOR_FROM * np.maximum(own[lexicon.excluding], 0)
    loss[lexicon.excluding] = -NOT_FOR_WEIGHT * np.maximum(excess, 0)
    return loss


class Scores:
    """`said` comes from the intent alone; `total` adds the parameters' names and the stated action."""

    def __init__(
        self,
        index: Index,
        intent: Intent,
        keys: frozenset[str],
        action: str | None,
        memories: Sequence[ExampleIndex],
        tuning: Tuning,
    ) -> None:
        lexicon, size = index.lexicon, len(index.lexicon.names)
        self.index, self.intent = index, intent
        measured = weighted(by_models(index, intent) | by_words(lexicon, intent.wording), tuning)
        self.meaning, self.everyday = (
            measured["meaning"] + measured["english"],
            measured["formal"] + measured["kinship"],
        )
        self.words, self.translations = measured["words"], measured["translations"]
        described = self.meaning + self.everyday + self.words + self.translations

        self.examples, self.name, self.params, self.action = np.zeros((4, size), np.float32)
        for memory, trust in zip(memories, (1, AGENTS_OWN), strict=False):
            if len(memory.rows):
                found = tuning.examples * trust * memory.scores(intent, described)
                self.examples[memory.rows] = np.maximum(self.examples[memory.rows], found)
        if len(outright := lexicon.reads_of(intent.subject)):
            self.name[outright] = tuning.words * NAMED_OUTRIGHT
            # So bare an intent is like every example that mentions its thing; only a repeat of one is evidence.
            kept = self.examples >= REPEATED_FROM
            kept[outright] = True
            self.examples *= kept
        own = described[:size] + self.examples
        self.not_for = against(lexicon, own, described[size:])
        self.modesty = tuning.everyday * fitted().score["modesty"] * index.modesty
        self.said = own + self.name + self.modesty + self.not_for

        self.fit = lexicon.fit(keys) if keys else {}
        self.params += sum(weighted(self.fit, tuning).values())
        if action:
            self.action[lexicon.actions == action] = STATED_ACTION
        self.total = self.said + self.params + self.action

    def by_model(self, row: int) -> float:
        """Meaning and everyday wording together."""
        return float(self.meaning[row] + self.everyday[row] + self.modesty[row])

    def parts(self, row: int, *, hinted: bool = True) -> dict[str, float]:
        """They add up to `total`, or without the hints to `said`."""
        return {
            "meaning": float(self.meaning[row]),
            "everyday": float(self.everyday[row] + self.modesty[row]),
            "words": float(self.words[row] + self.name[row]),
            "translations": float(self.translations[row]),
            "examples": float(self.examples[row]),
            "not_for": float(self.not_for[row]),
            "params": float(self.params[row]) if hinted else 0.0,
            "action": float(self.action[row]) if hinted else 0.0,
        }

    def objections(self, row: int) -> Iterator[str]:
        """The rules by which the intent plainly asks for something other than this point."""
        own = self.said[row] - self.name[row] - self.modesty[row] - self.not_for[row]
        if -self.not_for[row] > NOT_FOR_WEIGHT * (1 - NOT_FOR_FROM) * max(own, 0):
            yield "not_for"
        entry, intent = self.index.lexicon.entries[row], self.intent
        if self.examples[row] >= TAUGHT_FROM:
            return
        # Nothing but things that the thesaurus knows, and the point speaks of none of them.
        if all(word[0] == "~" for word in intent.subject) and _is_unmet(intent.wording.synonyms, entry):
            yield "another thing"
        if entry.card.action == "read" and intent.orders_an_action and is_lookup(entry.card.name):
            yield "orders an action"
        if entry.card.action == "read" and _is_unmet(intent.change, entry):
            yield "orders a change"


def _is_unmet(groups: Bag, entry: IndexedPoint) -> bool:
    return len(groups.without(entry.wording.synonyms).hashes) == len(groups.hashes) > 0
