"""What the catalogue's rules need to know of a conversation. Nothing else is kept of one, or read."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from apps.access.policies import binding
from apps.conversations.relevance import turns_on_calls_of
from apps.core.rules import rule
from apps.gateway.snapshot.compiled import Agent, Catalogue, Point
from apps.registry.specs import USER_INPUT


class SessionReads:
    """What some rules read of `session`."""

    def __init__(self, sources: Iterable[str | None]) -> None:
        rules = [rule(source) for source in set(sources) if source and "session" in source]
        self._over_calls = [each.source for each in rules if each.may_read("session.calls")]
        self.calls = bool(self._over_calls)
        self.untrusted = any(each.may_read("session.untrusted") for each in rules)
        self.turn_on = cache(self._turn_on)

    def __bool__(self) -> bool:
        return self.calls or self.untrusted

    def _turn_on(self, target: str, action: str) -> bool:
        """Whether a call of that point could change what any of them gives."""
        return any(turns_on_calls_of(each, target, action) for each in self._over_calls)

    def turn_on_a_step_of(self, flow: Point | None, catalogue: Catalogue) -> bool:
        return bool(flow and flow.flow and any(self.turn_on(it.name, it.action) for it in catalogue.used_by(flow)))


@dataclass(frozen=True)
class CallNeeds:
    """Of the rules that one agent's call of one point meets."""

    every: SessionReads
    enforced: SessionReads  # Without the policies that only log.
    sends_calls: bool  # A rule of the point's owner makes a value out of `session.calls`.


@dataclass(frozen=True)
class Keeping:
    """What is kept of one agent's call of one point, for the rules that its later calls may meet."""

    is_watched: bool  # `session.calls` turns on it.
    is_source: bool  # `grounded` names it.
    is_exposed: bool  # It, its context or a step is `untrusted`.

    @property
    def anything(self) -> bool:
        return self.is_watched or self.is_source or self.is_exposed


def needs_of(catalogue: Catalogue, agent: Agent, point: Point) -> CallNeeds:
    key = ("conversation needs", agent.name, point.name, point.version)
    if key not in catalogue.memo or not point.version:  # A draft has no number.
        policies, own = catalogue.policies_for(agent, point.access), point.spec.rules
        every = SessionReads([*own.values(), *(it.when for it in policies)])
        enforcing = [it.when for it in policies if it.mode == "enforce"]
        catalogue.memo[key] = CallNeeds(
            every=every,
            enforced=every if len(enforcing) == len(policies) else SessionReads([*own.values(), *enforcing]),
            sends_calls=SessionReads(source for place, source in own.items() if place != "approval.when").calls,
        )
    needs: CallNeeds = catalogue.memo[key]
    return needs


def keeping_of(catalogue: Catalogue, agent: Agent, point: Point) -> Keeping:
    key = ("conversation keeping", agent.name, point.name, point.version)
    if key not in catalogue.memo or not point.version:
        reads, sources = _needs_of_agent(catalogue, agent)
        catalogue.memo[key] = Keeping(
            is_watched=reads.turn_on(point.name, point.action) or reads.turn_on_a_step_of(point, catalogue),
            is_source=point.name in sources,
            is_exposed=bool(untrusted_in(catalogue, point)),
        )
    keeping: Keeping = catalogue.memo[key]
    return keeping


def keeps_words(catalogue: Catalogue, agent: Agent) -> bool:
    """Any call may bring them, so this goes by the agent alone."""
    return USER_INPUT in _needs_of_agent(catalogue, agent)[1]


def _needs_of_agent(catalogue: Catalogue, agent: Agent) -> tuple[SessionReads, set[str]]:
    """Of all the rules that it may meet, with the sources that they ground values in."""
    memo, key = catalogue.memo, ("conversation needs", agent.name)
    if key not in memo:
        if ("conversation points",) not in memo:
            memo["conversation points",] = [it for it in catalogue.points.values() if it.may_read_conversation]
        points = [it.spec for it in memo["conversation points",] if agent.is_granted(it.access, catalogue)]
        conditions = (policy.when for policy in binding(catalogue.policies.values(), agent.name))
        memo[key] = (
            SessionReads([*conditions, *(source for point in points for source in point.rules.values())]),
            {it.partition(":")[0] for point in points for sources in point.grounded.values() for it in sources},
        )
    needs: tuple[SessionReads, set[str]] = memo[key]
    return needs


def is_untrusted(catalogue: Catalogue, point: Point) -> bool:
    """Asking for an older version does not lift the mark."""
    return any(it.presenter.settings.untrusted for it in (point, catalogue.points.get(point.name, point)))


def untrusted_in(catalogue: Catalogue, point: Point) -> list[str]:
    """The untrusted among it, its steps and its context."""
    return [it.name for it in (point, *catalogue.used_by(point)) if is_untrusted(catalogue, it)]
