"""The catalogue as a process holds it. Costly parts are built on first use, so a revocation never waits for them."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from apps.access.grants import AccessTarget, is_granted, roles_of
from apps.access.policies import always_denies, binding, covering
from apps.access.specs import AgentSpec, PolicySpec, RoleSpec
from apps.bridge.presenter import Presenter
from apps.core import crypto
from apps.core.codec import Document
from apps.core.names import vendor_name
from apps.core.schema import vendor_keys
from apps.core.schema.params import Parameters
from apps.core.specs import Spec
from apps.gateway.snapshot.file_parameters import FileParameters, ParametersWithFiles
from apps.gateway.snapshot.systems import System
from apps.registry.flows import FLOW, FlowEndpoint
from apps.registry.specs import NO_PARAMETERS, NamespaceSpec, PointSpec, sensitive_fields_of
from apps.resilience.models import Circuit, Health
from apps.routing.cards import Card

BY_TOKEN = "jwt:"  # In place of a key's prefix, before the client that the token was issued to.


@dataclass(eq=False)
class Point:
    """One version of a ReachPoint."""

    document: Document
    system: System
    version: int
    status: str = "active"
    enabled: bool = True
    has_namesake: bool = False  # It is `a.b`, and another point is named `a__b`.
    renderings: dict[str, Any] = field(default_factory=dict)  # Discovery's, by format.
    older: dict[int, tuple["Point", float] | None] = field(default_factory=dict)  # With when each stops working.

    def __post_init__(self) -> None:
        self.access = AccessTarget.of(self.document, self.system.spec.namespace)
        self.name, self.namespace, self.action = self.access.name, self.access.namespace, self.access.action
        self.params_schema: Document = self.document.get("params_schema", NO_PARAMETERS)

    @cached_property
    def spec(self) -> PointSpec:
        return PointSpec.model_validate(self.document)

    @cached_property
    def endpoint(self) -> Spec:
        return self.system.connector.Endpoint.model_validate(self.spec.endpoint)

    @cached_property
    def parameters(self) -> Parameters:
        files = self.file_parameters
        return ParametersWithFiles(self.params_schema, files) if files else Parameters(self.params_schema)

    @cached_property
    def file_parameters(self) -> FileParameters | None:
        connector = self.system.usable_connector
        declared = connector.file_parameters(self.document) if connector else {}
        return FileParameters.of(self.params_schema, declared, is_flow=self.system.spec.protocol == FLOW)

    @property
    def offered_schema(self) -> Document:
        """Its parameters as agents are shown them."""
        return self.file_parameters.schema if self.file_parameters else self.params_schema

    @cached_property
    def vendor_name(self) -> str:
        return vendor_name(self.name, suffixed=self.has_namesake)

    @cached_property
    def key_aliases(self) -> dict[str, str]:
        return vendor_keys.aliases_in(self.params_schema)

    @cached_property
    def presenter(self) -> Presenter:
        return Presenter(self.spec, self.system.spec.response)

    @cached_property
    def reading_digest(self) -> str:
        """Changes with whatever decides what is asked for and what is shown, and not with the wording."""
        asking = [self.document.get(key) for key in ("endpoint", "mapper", "bind", "output_schema")]
        return crypto.fingerprint(self.system.address_digest, asking, self.presenter.settings.model_dump(mode="json"))

    @cached_property
    def sensitive(self) -> frozenset[str]:
        fields = sensitive_fields_of(self.document, self.system.spec.response)
        return frozenset(fields).union(*map(vendor_keys.aliases_of_path, fields))  # A refused call may hold these.

    @cached_property
    def card(self) -> Card:
        return Card(
            name=self.name,
            namespace=self.namespace,
            action=self.action,
            description=self.document["description"],
            not_for=self.document.get("not_for", ""),
            examples=tuple(self.document.get("examples", ())),
            params_schema=self.params_schema,
        )

    @cached_property
    def as_variable(self) -> Document:
        """What rules see as `point`."""
        return {
            "name": self.name,
            "namespace": self.namespace,
            "system": self.document["system"],
            "action": self.action,
            "resource": self.document.get("resource") or "",
            "version": self.version,
        }

    @property
    def is_on(self) -> bool:
        return self.enabled and self.system.enabled and self.status != "disabled"

    @cached_property
    def must_be_claimed(self) -> bool:
        return self.action != "read" or not self.spec.is_idempotent

    @cached_property
    def sets_state(self) -> bool:
        connector = self.system.usable_connector
        return connector is not None and connector.sets_state(self.endpoint)

    @cached_property
    def flow(self) -> FlowEndpoint | None:
        return FlowEndpoint.model_validate(self.spec.endpoint) if self.system.spec.protocol == FLOW else None

    @cached_property
    def may_read_conversation(self) -> bool:
        """False for nearly all, and found without parsing the declaration: it is asked of every point."""
        document = self.document
        with_rules = [document[key] for key in ("bind", "approval", "budget", "context") if key in document]
        return "grounded" in document or "session" in str(with_rules)

    @cached_property
    def uses(self) -> tuple[str, ...]:
        """The points that it calls, as steps or for context."""
        return (*(self.flow.targets if self.flow else ()), *(read.target for read in self.spec.context.values()))


@dataclass(eq=False)
class Agent:
    spec: AgentSpec
    enabled: bool = True

    def __post_init__(self) -> None:
        self.name = self.spec.name

    @cached_property
    def as_variable(self) -> Document:
        """What rules see as `agent`."""
        return {"name": self.name, "roles": self.spec.roles, "namespaces": self.spec.namespaces, "mode": self.spec.mode}

    def is_granted(self, target: AccessTarget, catalogue: "Catalogue") -> bool:
        return is_granted(self.spec, roles_of(self.spec, catalogue.roles), target)


@dataclass(frozen=True, slots=True)
class AgentKey:
    prefix: str
    agent: str
    expires: float


class View:
    """The points that an agent may call."""

    def __init__(self, points: list[Point]) -> None:
        self.names = frozenset(point.name for point in points)
        self.switched_on = sorted((point for point in points if point.is_on), key=lambda point: point.name)


@dataclass(eq=False)
class Catalogue:
    """Never changed once it is loaded: a new revision makes a new one, and a call keeps the one that it began with."""

    revision: int = 0
    namespaces: dict[str, NamespaceSpec] = field(default_factory=dict)
    systems: dict[str, System] = field(default_factory=dict)
    points: dict[str, Point] = field(default_factory=dict)  # Published, and neither draft nor archived.
    roles: dict[str, RoleSpec] = field(default_factory=dict)
    agents: dict[str, Agent] = field(default_factory=dict)
    policies: dict[str, PolicySpec] = field(default_factory=dict)
    keys: dict[str, AgentKey] = field(default_factory=dict)  # By digest; none is revoked.
    circuits: dict[str, Circuit] = field(default_factory=dict)
    health: dict[str, Health] = field(default_factory=dict)
    writes_enabled: bool = True
    # Answers worked out from points, roles, agents and policies; kept while none of those changes.
    memo: dict[tuple[Hashable, ...], Any] = field(default_factory=dict)

    def find(self, target: str, action: str | None) -> Point | None:
        """By name, by vendor name, or by resource and action."""
        if point := self.points.get(target):
            return point
        if ("aliases",) not in self.memo:
            points = self.points.values()
            resources = {f"{p.document['resource']} {p.action}": p.name for p in points if p.document.get("resource")}
            self.memo["aliases",] = {point.vendor_name: point.name for point in points} | resources
        aliases: dict[str, str] = self.memo["aliases",]
        return self.points.get(aliases.get(target) or aliases.get(f"{target} {action or 'read'}", ""))

    def grants(self, agent: Agent, point: Point) -> bool:
        if ("granted", agent, point) in self.memo:
            return True
        is_granted = agent.is_granted(point.access, self)
        # A trial brings an agent and a point of its own each time.
        if is_granted and self.agents.get(agent.name) is agent and self.points.get(point.name) is point:
            self.memo["granted", agent, point] = True
        return is_granted

    def policies_for(self, agent: Agent, target: AccessTarget) -> list[PolicySpec]:
        key = ("policies", target.name, target.action)
        if key not in self.memo:
            self.memo[key] = covering(self.policies.values(), target)
        return self.memo[key] and binding(self.memo[key], agent.name)

    def callable_by(self, agent: Agent) -> frozenset[str]:
        """The only names that discovery, candidates and suggestions may show this agent."""
        return self.view_of(agent).names

    def may_name(self, agent: Agent, name: str) -> bool:
        """As `callable_by`, for one name. It holds for a trial's agent too."""
        if not ((point := self.points.get(name)) and agent.is_granted(point.access, self)):
            return False
        return not any(map(always_denies, self.policies_for(agent, point.access)))

    def view_of(self, agent: Agent) -> View:
        """Agents with the same rights share one, so the cost grows with the distinct sets of rights."""
        spec = agent.spec
        own = ("view", spec.name, *spec.roles, "in", *spec.namespaces)
        if own not in self.memo:
            bans = binding(filter(always_denies, self.policies.values()), spec.name)
            rights = ("rights", *sorted(spec.roles), "|", *sorted(spec.namespaces), "|", *(ban.name for ban in bans))
            if rights not in self.memo:
                roles = roles_of(spec, self.roles)
                granted = (point for point in self.points.values() if is_granted(spec, roles, point.access))
                self.memo[rights] = View([point for point in granted if not (bans and covering(bans, point.access))])
            self.memo[own] = self.memo[rights]
        view: View = self.memo[own]
        return view

    def agent_of_client(self, client: str) -> Agent | None:
        """The one agent that lists this client of the identity provider."""
        if ("clients",) not in self.memo:
            listed = [(name, agent) for agent in self.agents.values() for name in set(agent.spec.jwt_clients)]
            times = Counter(name for name, _ in listed)
            self.memo["clients",] = {name: agent for name, agent in listed if times[name] == 1}
        agents: dict[str, Agent] = self.memo["clients",]
        return agents.get(client)

    def admits(self, agent: str, prefix: str) -> bool:
        """Whether the key or token that a caller signed in with is still valid."""
        if prefix.startswith(BY_TOKEN):
            holder = self.agent_of_client(prefix.removeprefix(BY_TOKEN))
            return holder is not None and holder.name == agent
        return any(key.prefix == prefix for key in self.keys.values())

    def is_offered(self, point: Point) -> bool:
        """No person has switched it off."""
        return point.is_on and (self.writes_enabled or point.action == "read")

    def is_up(self, point: Point) -> bool:
        circuit, health = self.circuits.get(point.name), self.health.get(point.system.spec.name)
        return not ((circuit and circuit.state == "open") or (health and health.is_down))

    def shares(self, owner: str, borrower: str) -> bool:
        """Whether `borrower`'s points may use `owner`'s as context or as steps."""
        return owner == borrower or (owner in self.namespaces and borrower in self.namespaces[owner].shared_with)

    def used_by(self, point: Point) -> list[Point]:
        """Its steps and its context, and theirs."""
        key = ("uses", *point.uses)
        if key not in self.memo:
            found, names = dict[str, Point](), list(point.uses)
            while names:
                if (used := self.points.get(names.pop())) and used.name not in found:
                    found[used.name] = used
                    names += used.uses
            self.memo[key] = list(found.values())
        points: list[Point] = self.memo[key]
        return points

    def only_reads(self, point: Point) -> bool:
        """Whether it, its steps and its context are all reads that are harmless to repeat."""
        return all(each.action == "read" and each.spec.is_idempotent for each in (point, *self.used_by(point)))

    @property
    def all_sensitive(self) -> frozenset[str]:
        """For a call that found no point, and so could have meant any."""
        if ("sensitive",) not in self.memo:
            self.memo["sensitive",] = frozenset().union(*(point.sensitive for point in self.points.values()))
        fields: frozenset[str] = self.memo["sensitive",]
        return fields
