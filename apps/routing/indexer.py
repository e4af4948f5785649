"""Brings the index up to date with the catalogue and the lessons. One thread uses an Indexer."""

import ctypes
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from django.db.models import Count, Max

from apps.routing.arrays import Floats
from apps.routing.embedding import EmbeddingModel
from apps.routing.gate import RoutingDecision
from apps.routing.index import Example, ExampleIndex, Index
from apps.routing.lexicon import Lexicon, Wording
from apps.routing.models import Lesson
from apps.routing.vectors import embed

EVERYONE = ""
IntentsByPoint = dict[str, list[str]]


@dataclass(frozen=True)
class IndexSnapshot:
    model: EmbeddingModel
    index: Index
    memories: Mapping[str, ExampleIndex]  # By agent.
    decisions: dict[object, RoutingDecision] = field(default_factory=dict)

    def memories_of(self, agent: str) -> list[ExampleIndex]:
        own = [self.memories[agent]] if agent and agent in self.memories else []
        return [self.memories[EVERYONE], *own]

    def in_english(self, text: str) -> Floats | None:
        """The English model's embedding, if both the text and some point are in English."""
        return self.model.in_english(text) if len(self.index.english_rows) else None


class Indexer:
    def __init__(self, model: EmbeddingModel, stop: threading.Event) -> None:
        self.model, self._stop = model, stop
        self._descriptions: dict[str, Floats] = {}
        self._english: dict[str, Floats | None] = {}  # None for a text in another language.
        self._examples: dict[str, Example] = {}
        self._taught: dict[str, IntentsByPoint] = {}
        self._mark: object = None

    def refreshed(self, before: IndexSnapshot | None, lexicon: Lexicon) -> IndexSnapshot:
        """A new snapshot, or `before` itself if nothing has changed."""
        mark = Lesson.objects.aggregate(Count("id"), Max("id"))
        if before and before.model is self.model and before.index.lexicon is lexicon:
            if mark == self._mark:
                return before
            index, kept = before.index, before.memories
        else:
            index, kept = self.index(lexicon), {}

        taught = _all_taught(lexicon)
        self._load_examples(text for each in taught.values() for texts in each.values() for text in texts)
        memories = {
            agent: kept[agent]
            if agent in kept and each == self._taught.get(agent)
            else ExampleIndex(index, {point: [self._examples[text] for text in texts] for point, texts in each.items()})
            for agent, each in taught.items()
        }
        self._taught, self._mark = taught, mark
        if not kept:
            _release_memory()
        return IndexSnapshot(self.model, index, memories)

    def index(self, lexicon: Lexicon) -> Index:
        texts = [text for entry in lexicon.entries for text in entry.card.texts]
        known = self._descriptions
        known |= embed(self.model.encoder, (text for text in texts if text not in known), "document", self._stop)
        self._descriptions = {text: known[text] for text in texts}
        english = self._in_english([text for row in lexicon.english_texts() for text in row])
        return Index(lexicon, self.model.phrasebook, known, english)

    def _in_english(self, texts: list[str]) -> dict[str, Floats]:
        if (encoder := self.model.english) is None:
            return {}
        fresh = (text for text in texts if text not in self._english and encoder.is_fluent_in(text))
        known = self._english | embed(encoder, fresh, "document", self._stop)
        self._english = {text: known.get(text) for text in texts}
        return {text: vector for text, vector in self._english.items() if vector is not None}

    def _load_examples(self, wanted: Iterable[str]) -> None:
        texts, known = set(wanted), self._examples
        for text, vector in embed(self.model.encoder, texts - known.keys(), "query", self._stop).items():
            known[text] = Example(self.model.phrasebook.as_intent(vector), Wording.of(text))
        self._examples = {text: known[text] for text in texts}


def _release_memory() -> None:
    """Returns freed memory to the system: glibc would keep the tens of megabytes that indexing used."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _all_taught(lexicon: Lexicon) -> dict[str, IntentsByPoint]:
    taught: dict[str, IntentsByPoint] = defaultdict(dict)
    taught[EVERYONE] = {name: list(card.examples) for name, card in lexicon.cards.items() if card.examples}
    for agent, point, intent in Lesson.objects.order_by("id").values_list("agent", "point", "intent"):
        if point in lexicon.rows:
            taught[agent].setdefault(point, []).append(intent)
    return dict(taught)
