"""Rebuilds the catalogue of a past period from its history, and asks it about one ReachPoint as a call does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.utils.translation import gettext_noop

from apps.access import models as access
from apps.access.grants import names_of_opening, roles_of
from apps.access.people import Actor
from apps.access.specs import AgentSpec, PolicySpec, RoleSpec
from apps.audit.models import as_datetime, as_microseconds
from apps.core.codec import Document
from apps.core.messages import Message
from apps.evidence import history
from apps.evidence.models import PastState
from apps.gateway.snapshot.compiled import BY_TOKEN, Agent, Catalogue, Point
from apps.gateway.snapshot.systems import System
from apps.registry.models import PointVersion, ReachPoint
from apps.registry.specs import NamespaceSpec, SystemSpec


class Remark(NamedTuple):
    """Unlike a Message, it can be compared."""

    template: str
    name: str = ""

    @property
    def message(self) -> Message:
        return Message(self.template, name=self.name)


class Standing(NamedTuple):
    """Of an agent that is granted the point, and that no policy always denies it."""

    owner: str
    roles: list[str]
    credentials: list[str]
    obstacles: list[Remark]  # Each stopped every call.
    conditions: list[Remark]  # Each may have stopped some.


@dataclass
class Span:
    agent: str
    standing: Standing
    since: datetime
    until: datetime

    def as_document(self) -> Document:
        remarks = {key: [str(it.message) for it in getattr(self.standing, key)] for key in ("obstacles", "conditions")}
        times = {"could_call": not self.standing.obstacles, "since": self.since, "until": self.until}
        return {"agent": self.agent, **times, **self.standing._asdict(), **remarks}


class _KeyEvent(NamedTuple):
    agent: str
    prefix: str
    is_valid: bool


class Replay:
    """Goes through the period's changes in order, and after each looks again at the agents that it concerns."""

    def __init__(self, actor: Actor, point: str, start_us: int, end_us: int) -> None:
        self._actor, self._name, self._start_us, self._end_us = actor, point, start_us, end_us
        self._catalogue, self.was_published = Catalogue(), False
        self._documents: dict[tuple[str, int], Document] = {}
        self._points: dict[str, PastState] = {}
        self._tripped: set[str] = set()
        self._keys = defaultdict[str, set[str]](set)

    def spans(self) -> list[Span]:
        found, running = list[Span](), dict[str, Span]()
        for at_us, events in sorted(self._events().items()):
            concerned = set[str]().union(*map(self._enter, events))
            if any(isinstance(it, PastState) and it.section in ("reachpoints", "systems") for it in events):
                self._compile_points()
            point = self._catalogue.points.get(self._name)
            point = point if point and self._actor.sees(point.namespace) else None
            self.was_published |= point is not None
            for name in {*self._catalogue.agents, *running} if "*" in concerned else concerned:
                agent, span = self._catalogue.agents.get(name), running.get(name)
                standing = self._standing(agent, point) if agent and point else None
                if span and span.standing != standing:
                    running.pop(name).until = as_datetime(at_us)
                if standing and name not in running:
                    running[name] = Span(name, standing, as_datetime(at_us), as_datetime(self._end_us))
                    found.append(running[name])
        return sorted(found, key=lambda span: (span.agent, span.since))

    def _events(self) -> dict[int, list[PastState | _KeyEvent]]:
        """By time. What held at the start counts as happening then."""
        events = defaultdict[int, list[PastState | _KeyEvent]](list)
        for state in self._states():
            events[max(state.at_us, self._start_us)].append(state)
        start, end = as_datetime(self._start_us), as_datetime(self._end_us)
        keys = access.Key.objects.filter(agent__isnull=False, created_at__lte=end)
        keys = keys.exclude(Q(revoked_at__lte=start) | Q(expires_at__lte=start))
        columns = ("agent__name", "prefix", "created_at", "expires_at", "revoked_at")
        for agent, prefix, made, *ends in keys.values_list(*columns):
            events[as_microseconds(max(made, start))].append(_KeyEvent(agent, prefix, True))
            if (ended := min(filter(None, ends), default=None)) and ended <= end:
                events[as_microseconds(max(made, ended))].append(_KeyEvent(agent, prefix, False))
        return events

    def _states(self) -> Iterator[PastState]:
        """Of the points, only the one that is asked about and its steps; and so with systems."""
        period, points, wanted = (self._start_us, self._end_us), set[str](), {self._name}
        systems: dict[str, list[PastState]] = {}
        while names := wanted - points:
            points |= names
            for state in history.states("reachpoints", *period, names):
                yield state
                if state.version:
                    document = PointVersion.objects.get(point__name=state.name, number=state.version).spec
                    self._documents[state.name, state.version] = document
                    if (system := document["system"]) not in systems:
                        systems[system] = history.states("systems", *period, [system])
                    for held in systems[system]:
                        wanted.update(_steps(Point(document, _system(held), state.version)))
        yield from (state for held in systems.values() for state in held)
        yield from history.states(PastState.CIRCUITS, *period, points)
        for section in ("namespaces", "roles", "agents", "policies", PastState.SWITCHES):
            yield from history.states(section, *period)

    def _enter(self, event: PastState | _KeyEvent) -> Iterable[str]:
        """Returns the agents that it concerns; `*` is all."""
        if isinstance(event, _KeyEvent):
            (self._keys[event.agent].add if event.is_valid else self._keys[event.agent].discard)(event.prefix)
            return [event.agent]
        catalogue, name, concerned = self._catalogue, event.name, ["*"]
        catalogue.memo = {}
        match event.section:
            case "namespaces":
                catalogue.namespaces[name] = NamespaceSpec(**event.spec)
            case "systems":
                catalogue.systems[name] = _system(event)
            case "reachpoints":
                self._points[name] = event
            case "roles":
                catalogue.roles[name] = RoleSpec(**event.spec)
                if event.at_us > self._start_us:
                    concerned = [agent.name for agent in catalogue.agents.values() if name in agent.spec.roles]
            case "agents":
                catalogue.agents[name], concerned = Agent(AgentSpec(**event.spec), event.enabled), [name]
            case "policies":
                old, new = catalogue.policies.get(name), PolicySpec(**event.spec)
                catalogue.policies[name] = new
                concerned = [*(new.agents or ["*"]), *((old.agents or ["*"]) if old else ())]
            case PastState.SWITCHES:
                catalogue.writes_enabled = event.enabled
            case PastState.CIRCUITS:
                concerned = [] if event.enabled != (name in self._tripped) else ["*"]
                (self._tripped.discard if event.enabled else self._tripped.add)(name)
        if event.archived and event.section != "reachpoints":
            del getattr(catalogue, event.section)[name]
        return concerned

    def _compile_points(self) -> None:
        systems = self._catalogue.systems
        self._catalogue.points = {
            name: Point(document, systems[document["system"]], state.version, state.status, state.enabled)
            for name, state in self._points.items()
            if not state.archived and state.status != ReachPoint.Status.DRAFT
            if (document := self._documents[name, state.version])["system"] in systems
        }

    def _standing(self, agent: Agent, point: Point) -> Standing | None:
        if not self._catalogue.may_name(agent, point.name):
            return None
        roles = names_of_opening(roles_of(agent.spec, self._catalogue.roles), point.access)
        credentials = [*sorted(self._keys[agent.name]), *(BY_TOKEN + client for client in agent.spec.jwt_clients)]
        obstacles = [] if agent.enabled else [Remark(gettext_noop("The agent was switched off."))]
        if not credentials:
            obstacles.append(Remark(gettext_noop("The agent had no valid key.")))
        if point.action != "read" and "shadow" in (agent.spec.mode, point.status):
            obstacles.append(Remark(gettext_noop("Its writes were only recorded, in shadow mode.")))
        obstacles += dict.fromkeys(self._obstacles(agent, point))
        conditions = list(self._conditions(agent, point))
        return Standing(
            agent.spec.owner or "", roles, credentials if self._actor.oversees else [], obstacles, conditions
        )

    def _obstacles(self, agent: Agent, point: Point, above: tuple[str, ...] = ()) -> Iterator[Remark]:
        catalogue = self._catalogue
        if not point.is_on:
            yield Remark(gettext_noop("%(name)s or its system was switched off."), point.name)
        elif not catalogue.is_offered(point):
            yield Remark(gettext_noop("All writes were switched off."))
        if point.name in self._tripped:
            yield Remark(gettext_noop("A person had tripped the circuit of %(name)s."), point.name)
        for name in _steps(point):
            step = catalogue.points.get(name)
            stopped = Remark(gettext_noop("The agent could not call the step %(name)s."), name)
            if not (step and catalogue.may_name(agent, name) and catalogue.shares(step.namespace, point.namespace)):
                yield stopped
            elif name not in above and (within := list(self._obstacles(agent, step, (*above, name)))):
                yield from within if self._actor.sees(step.namespace) else [stopped]

    def _conditions(self, agent: Agent, point: Point) -> Iterator[Remark]:
        for policy in self._catalogue.policies_for(agent, point.access):
            if policy.mode == "enforce" and policy.effect == "deny":
                yield Remark(gettext_noop("The policy %(name)s could deny some calls."), policy.name)
            elif policy.mode == "enforce":
                yield Remark(gettext_noop("The policy %(name)s could ask for approval."), policy.name)
        if "approval" in point.document:
            yield Remark(gettext_noop("The ReachPoint could ask for approval."))


def _system(state: PastState) -> System:
    return System(SystemSpec(**state.spec), state.enabled, None)


def _steps(point: Point) -> list[str]:
    """Those without which a flow does not begin."""
    return [str(step.target) for step in point.flow.every_step if not step.when] if point.flow else []
