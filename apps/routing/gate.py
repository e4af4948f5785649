"""Turns scores into a verdict: run, ask, refuse."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, log
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from apps.routing.arrays import Floats, Rows, best
from apps.routing.scoring import Scores
from apps.routing.tuning import Tuning, fitted

Verdict = Literal["run", "ambiguous", "no_match", "forbidden"]
SHORTLIST = 5
RIVALS = 10
STEP = 0.077  # A lead of this much makes a point about e times as likely.
SURE_ODDS = 6
# Agents mostly ask for what they may call, so a forbidden point must lead by this much to be the one meant.
FORBIDDEN_HANDICAP = 0.1
TWINS_FROM = 0.9  # Another department's copy of a point is no rival to it.
FORBIDDEN_AT = 0.6
LONGEST_SLIDE = 0.15  # Parameter names may settle a near-tie, and no more.
WRITE_CAUTION = 0.25  # The share of the remaining doubt that a write may not have.


@dataclass(frozen=True)
class Match:
    name: str
    score: float
    parts: Mapping[str, float] = field(default_factory=dict)  # They add up to the score.


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    matches: list[Match]
    confidence: float  # The chance that the first match is the point that was meant.


def signals(scores: Scores, winner: int, rivals: Rows, handicaps: Floats, size: int, hinted: bool) -> dict[str, float]:
    """What the gate's two regressions read."""
    index, reading = scores.index, scores.intent.reading
    values = scores.total if hinted else scores.said
    leads = values[winner] - values[rivals] + handicaps
    said_leads = scores.said[winner] - scores.said[rivals] + handicaps
    asked = scores.intent.wording.synonyms
    said = min(float(scores.said[winner]), 1.5)
    fit = {name: float(measure[winner]) for name, measure in scores.fit.items() if hinted}
    return {
        "bias": 1.0,
        "said": said,
        "words": min(float(scores.words[winner]), 0.6),
        "examples": min(float(scores.examples[winner]), 1),
        "odds": _log_odds(leads),
        "said_odds": _log_odds(said_leads),
        # The phrasebook has rivals where the catalogue has few: the chance that a capability unlike this is meant.
        "elsewhere": float(reading.chances @ (1 - index.kinship[reading.likeliest, winner])),
        "unmet": len(asked.without(index.lexicon.wordings[winner].synonyms).hashes) / (len(asked.hashes) + 1),
        "known": fit.get("known", 0.0),
        "complete": fit.get("complete", 0.0),
        "size": log(size),
        "few": 1 / size,
        "said_if_few": said / size,
    }


def _log_odds(leads: Floats) -> float:
    return -log(exp(-SURE_ODDS) + float(np.exp(np.minimum(-leads / STEP, 30)).sum()))


def chances(read: Mapping[str, float]) -> tuple[float, float]:
    """That some point fits the intent, and that the winner is that point."""
    present, right = (
        1 / (1 + exp(min(-sum(weight * read[name] for name, weight in weights.items()), 30)))
        for weights in (fitted().present, fitted().right)
    )
    return present, present * right


class Contest:
    """One request's scores, seen by an agent that may call the points in `allowed`."""

    def __init__(self, scores: Scores, allowed: NDArray[np.bool_]) -> None:
        self.scores = scores
        self.permitted, self.forbidden = np.flatnonzero(allowed), np.flatnonzero(~allowed)

    def _leaders(self, among: Rows, hinted: bool, count: int) -> Rows:
        values = self.scores.total if hinted else self.scores.said
        return among[best(values[among], count)]

    def _forbidden_rivals(self, winner: int | None, hinted: bool) -> Rows:
        rows = self._leaders(self.forbidden, hinted, 3)
        if winner is None or not len(rows):
            return rows
        vectors, actions = self.scores.index.vectors, self.scores.index.lexicon.actions
        return np.asarray(rows[(vectors[rows] @ vectors[winner] < TWINS_FROM) | (actions[rows] != actions[winner])])

    def ranking(self, hinted: bool) -> tuple[Rows, dict[str, float]]:
        """The best permitted rows, and the gate's signals for the first."""
        rows = self._leaders(self.permitted, hinted, RIVALS + 1)
        barred = self._forbidden_rivals(rows[0], hinted)[:1]
        handicaps = np.array([0] * (len(rows) - 1) + [FORBIDDEN_HANDICAP] * len(barred), np.float32)
        rivals = np.concatenate([rows[1:], barred])
        return rows, signals(self.scores, rows[0], rivals, handicaps, len(self.permitted), hinted)

    def forbidden_chance(self, rows: Rows, hinted: bool) -> float | None:
        """That the intent means a forbidden point; None unless one leads clearly."""
        values = self.scores.total if hinted else self.scores.said
        barred = self._forbidden_rivals(rows[0] if len(rows) else None, hinted)
        if not len(barred) or (len(rows) and values[barred[0]] - values[rows[0]] < FORBIDDEN_HANDICAP):
            return None
        level = np.zeros(len(rows[:RIVALS]), np.float32)
        return chances(signals(self.scores, barred[0], rows[:RIVALS], level, len(values), hinted))[1]


def matches(scores: Scores, rows: Rows, *, hinted: bool = True) -> list[Match]:
    explained = ((scores.index.lexicon.names[row], scores.parts(row, hinted=hinted)) for row in rows)
    return [Match(name, sum(parts.values()), parts) for name, parts in explained]


def judge(scores: Scores, allowed: NDArray[np.bool_], tuning: Tuning) -> Decision:
    contest = Contest(scores, allowed)
    if not len(contest.permitted):
        barred = contest.forbidden_chance(contest.permitted, True) or 0
        return Decision("forbidden" if barred >= FORBIDDEN_AT else "no_match", [], 0)

    has_hints = bool(scores.fit) or bool(scores.action.any())
    plain = _judge(contest, tuning, hinted=False)
    if not has_hints:
        return plain
    hinted = _judge(contest, tuning, hinted=True)
    agree = plain.matches[0].name == hinted.matches[0].name
    # What the intent says clearly stands, so wrong parameters are reported and do not pick a neighbour.
    if plain.verdict in ("run", "forbidden") and not (agree and hinted.verdict == plain.verdict):
        return plain
    return hinted


def _judge(contest: Contest, tuning: Tuning, *, hinted: bool) -> Decision:
    scores = contest.scores
    rows, read = contest.ranking(hinted)
    winner = rows[0]
    present, confidence = chances(read)
    barred = contest.forbidden_chance(rows, hinted)
    run_at = tuning.run_at
    if scores.index.lexicon.actions[winner] != "read":
        run_at += WRITE_CAUTION * (1 - run_at)
    has_slid = scores.said[contest.permitted].max() - scores.said[winner] > LONGEST_SLIDE

    verdict: Verdict = "no_match" if present < tuning.no_match_below else "ambiguous"
    if barred is not None:
        verdict = "forbidden" if barred >= FORBIDDEN_AT else verdict
    elif confidence >= run_at and not has_slid and not scores.is_ruled_out(winner):
        verdict = "run"
    return Decision(verdict, matches(scores, rows[:SHORTLIST], hinted=hinted), confidence)
