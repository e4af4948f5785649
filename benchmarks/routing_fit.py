"""Fits the score's weights and the gate, and writes apps/routing/weights.json.

    python -m benchmarks.routing_fit PUBLIC_DATA_FOLDER

Every catalogue counts alike, whole and as sub-catalogues of 1, 5 and 30 points. The sub-catalogues also get strangers:
intents of unrelated sets, in both languages, often with parameters that fit. The held-out sets are never read.
"""

import json
import random
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from benchmarks.routing_data import HELD_OUT, OFFICE, PUBLIC, Dataset, Row, load, set_up

set_up()

from django.conf import settings  # noqa: E402

from apps.routing import gate, vectors  # noqa: E402
from apps.routing.arrays import best  # noqa: E402
from apps.routing.embedding import load_model  # noqa: E402
from apps.routing.index import Example, ExampleIndex, Index, Intent  # noqa: E402
from apps.routing.indexer import Indexer  # noqa: E402
from apps.routing.lexicon import Lexicon, keys_of  # noqa: E402
from apps.routing.scoring import Measures, Scores, by_models, by_words  # noqa: E402
from apps.routing.tuning import WEIGHTS_FILE, Tuning, fitted  # noqa: E402

# The office catalogues share an author with the phrasebook, which flatters it, so they count for less.
SHARES = {**dict.fromkeys(PUBLIC, 1.0), "zh-en": 0.5, **dict.fromkeys(OFFICE, 0.35)}
# How agents name parameters: not at all, rightly, half wrongly, or as a rival point does.
NAMINGS = {"none": 0.35, "right": 0.5, "half": 0.1, "rival": 0.05}
# An intent that nothing fits often has a name such as `city` or `query` that some point has too.
STRAY_NAMINGS = {"none": 0.35, "right": 0.45, "half": 0.08, "rival": 0.12}
# An agent with few tools knows their parameters, and may send them with any intent.
STRANGER_NAMINGS = {"none": 0.5, "rival": 0.5}
STRANGER = {"expect": None, "params": None}
KINDS = {"present": (0.75, NAMINGS), "stray": (0.25, STRAY_NAMINGS), "stranger": (0.25, STRANGER_NAMINGS)}
CANDIDATES, RIDGE = 22, 1e-4
NEVER = threading.Event()
model = load_model(NEVER)
chance = random.Random(0)


@dataclass(frozen=True)
class Case:
    source: str  # The set that the intent comes from.
    weight: float
    signals: dict[str, float]
    is_present: bool
    is_right: bool
    objections: frozenset[str]
    is_plain: bool  # Put to the whole catalogue, with the right parameter names and nothing learned.


@dataclass(frozen=True)
class Evidence:
    """A row for each request, and a column for each of its likeliest points."""

    measures: Measures
    is_meant: np.ndarray
    weights: np.ndarray
    namings: np.ndarray


def index_of(data: Dataset, names: list[str]) -> Index:
    return Indexer(model, NEVER).index(Lexicon({name: data.cards[name] for name in names}))


def intents_of(rows: list[Row]) -> list[Intent]:
    """As both models understand them, but through the store, so that a kept one spares the work."""
    texts = [row["intent"] for row in rows]
    found = vectors.embed(model.encoder, texts, "query", NEVER)
    english = vectors.embed(model.english, filter(model.english.is_fluent_in, texts), "query", NEVER)
    found, english = ({text: np.float32(vector) for text, vector in each.items()} for each in (found, english))
    return [Intent.of(text, found[text], english.get(text), model.phrasebook) for text in texts]


def named_keys(data: Dataset, row: Row, naming: str, rival: str) -> frozenset[str]:
    """The office rows have no parameters, so theirs are the required ones."""
    is_office = row["expect"] and data.name in OFFICE + HELD_OUT
    meant = data.cards[row["expect"]].params_schema.get("required", ()) if is_office else ()
    keys = {
        "none": [],
        "right": row["params"] or meant,
        "half": [f"my_{key}" if chance.random() < 0.5 else key for key in row["params"] or meant],
        "rival": data.cards[rival].params_schema.get("required", ()),
    }[naming]
    return keys_of(dict.fromkeys(keys, 1))


def rival_of(index: Index, intent: Intent, row: Row) -> str:
    names = [index.lexicon.names[at] for at in best(index.vectors @ intent.reading.vector, 4)]
    return chance.choice([name for name in names if name != row["expect"]] or names)


def evidence(data: Dataset, more: Callable[[Index, Intent, str], Measures] = lambda *_: {}) -> Evidence:
    """The score's measures, unweighted, and any `more`."""
    index, rows = index_of(data, list(data.cards)), [row for row in data.queries if row["expect"]]
    lexicon, found = index.lexicon, []
    for row, intent in zip(rows, intents_of(rows), strict=True):
        raw = by_models(index, intent) | by_words(lexicon, intent.wording) | {"modesty": index.modesty}
        raw |= more(index, intent, row["intent"])
        top = best(raw["meaning"] + raw["formal"] + 0.3 * (raw["words"] + raw["kinship"] + raw["english"]), CANDIDATES)
        for naming, share in NAMINGS.items():
            keys = named_keys(data, row, naming, rival_of(index, intent, row))
            fit = lexicon.fit(keys) if keys else dict.fromkeys(("known", "complete"), np.zeros(len(lexicon.names)))
            measures = {name: values[top] for name, values in (raw | fit).items()}
            found.append((measures, top == lexicon.rows[row["expect"]], share, naming))
    measures, is_meant, shares, namings = zip(*found, strict=True)
    table = {name: np.array([each[name] for each in measures]) for name in measures[0]}
    weights = np.array(shares) * SHARES.get(data.name, 0) / sum(shares)
    return Evidence(table, np.array(is_meant), weights, np.array(namings))


def fit_score(tables: list[Evidence], names: list[str]) -> np.ndarray:
    """A softmax regression over each request's candidates, by Newton's method."""
    stacked = []
    for table in tables:
        rows = table.is_meant.any(1)
        columns = np.stack([table.measures[name][rows] for name in names], 2)
        stacked.append((columns, table.is_meant[rows], table.weights[rows]))
    weights = np.zeros(len(names))
    for pace in (0.7, 0.7, 0.7, 1, 1, 1, 1, 1):
        slope, curvature = RIDGE * weights, RIDGE * np.eye(len(names))
        for columns, is_meant, shares in stacked:
            odds = softmax(columns @ weights, 1)
            expected = np.einsum("qk,qkf->qf", odds, columns)
            slope += shares @ (expected - columns[is_meant])
            spread = (columns - expected[:, None]) * np.sqrt(odds * shares[:, None])[..., None]
            curvature += np.tensordot(spread, spread, ((0, 1), (0, 1)))
        weights -= pace * np.linalg.solve(curvature, slope)
    return weights


def catalogues(data: Dataset) -> Iterator[tuple[str, list[str], list[int]]]:
    """A kind of catalogue, its points, and the queries put to it: some of those fit nothing in it."""
    everything = list(range(len(data.queries)))
    yield "whole", list(data.cards), everything
    asked = sorted({row["expect"] for row in data.queries} - {None})
    for size, draws in ((1, 150), (5, 60), (30 if len(asked) > 30 else 15, 15)):
        for _ in range(draws):
            names = chance.sample(asked, size)
            inside = [at for at in everything if data.queries[at]["expect"] in names]
            inside = chance.sample(inside, min(len(inside), 4 * size))
            outside = [at for at in everything if data.queries[at]["expect"] not in names]
            yield str(size), names, inside + chance.sample(outside, min(len(outside), 3 * size))


def history_of(data: Dataset, intents: list[Intent]) -> dict[str, list[Example]]:
    """The feedback file; for an office catalogue, each point's first query."""
    history = defaultdict(list)
    pairs = zip(data.feedback, intents_of(data.feedback), strict=True)
    for row, intent in zip(data.queries, intents, strict=True) if data.name in OFFICE else pairs:
        if row["expect"] and not (data.name in OFFICE and row["expect"] in history):
            history[row["expect"]].append(Example(intent.reading.vector, intent.wording))
    return history


def family(name: str) -> tuple[str, ...]:
    """The sets that share subjects with this one: zh-en is a translation of toole."""
    return next((each for each in (("toole", "zh-en"), OFFICE + HELD_OUT) if name in each), (name,))


def strangers_to(data: Dataset, sets: list[Dataset]) -> list[tuple[str, Intent]]:
    """As many intents from each unrelated set, with its name."""
    others = [other for other in sets if other.name in SHARES and other.name not in family(data.name)]
    return [(other.name, intent) for other in others for intent in intents_of(chance.sample(other.queries, 80))]


def cases(data: Dataset, sets: list[Dataset]) -> list[Case]:
    intents, strangers = intents_of(data.queries), strangers_to(data, sets)
    history = history_of(data, intents)
    groups = defaultdict(list)
    for size, names, asked in catalogues(data):
        index = index_of(data, names)
        memory, allowed = ExampleIndex(index, history), index.lexicon.view(frozenset(names))
        rows = [(data.name, intents[at], data.queries[at]) for at in asked]
        if size != "whole":
            rows += [(*each, STRANGER) for each in chance.sample(strangers, len(names) + 3)]
        for source, intent, row in rows:
            kind = "stranger" if row is STRANGER else "present" if row["expect"] in index.lexicon.rows else "stray"
            is_example = any(example.vector is intent.reading.vector for example in history.get(row["expect"], ()))
            for naming, share in KINDS[kind][1].items():
                memories = [memory] if chance.random() < 0.3 and not is_example else []
                keys = named_keys(data, row, naming, rival_of(index, intent, row))
                contest = gate.Contest(Scores(index, intent, keys, None, memories, Tuning()), allowed, hinted=True)
                is_right = index.lexicon.names[contest.rows[0]] == row["expect"]
                is_plain = size == "whole" and naming == "right" and not memories
                judged = (kind == "present", is_right, frozenset(contest.objections()), is_plain)
                groups[size, kind].append(Case(source, share, contest.signals(), *judged))
    found = []
    for (size, kind), group in groups.items():
        weight = (0.5 if size == "whole" else 1 / 6) * KINDS[kind][0] * SHARES.get(data.name, 1)
        weight /= sum(case.weight for case in group)
        found += [replace(case, weight=weight * case.weight) for case in group]
    return found


def regression(found: list[Case], label: str, names: list[str]) -> dict[str, float]:
    weights = np.array([case.weight for case in found])
    table = [[case.signals[name] for name in names] for case in found]
    fit = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
    fit.fit(table, [getattr(case, label) for case in found], weights * 5000 / weights.sum())
    return {name: round(weight, 3) for name, weight in zip(names, fit.coef_[0], strict=True)}


def main(public: Path) -> None:
    sets, names = [load(name, public) for name in SHARES], list(fitted().score)
    # toole alone has enough other intents, on all its points, to spare those that it is scored by.
    fitted_to = [replace(data, queries=data.feedback) if data.name == "toole" else data for data in sets]
    weights = fit_score([evidence(data) for data in fitted_to], names)
    print(f"A lead of {1 / weights[0]:.3f} is one step of odds.")
    fitted().score.update(zip(names, np.round(weights / weights[0], 3), strict=True))  # Meaning weighs 1.
    found = [case for data in sets for case in cases(data, sets)]
    signals = list(found[0].signals)
    gate_weights = {
        "right": regression([case for case in found if case.is_present], "is_right", signals),
        "present": regression(found, "is_present", signals),
    }
    WEIGHTS_FILE.write_text(
        json.dumps(asdict(fitted()) | gate_weights | {"model": settings.REACH_MODEL}, indent=2) + "\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
