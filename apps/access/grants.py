"""Which agent may call which ReachPoint. Whatever no role grants is denied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat

from apps.access.specs import AgentSpec, Grant, RoleSpec
from apps.core.codec import Document
from apps.core.names import matches


@dataclass(frozen=True, slots=True)
class AccessTarget:
    """The facts about a ReachPoint that grants and policies are matched against."""

    name: str
    namespace: str
    action: str
    roles: tuple[str, ...] = ()
    scope: str | None = None

    @classmethod
    def of(cls, spec: Document, namespace: str) -> "AccessTarget":
        access = spec.get("access", {})
        return cls(spec["name"], namespace, spec["action"], tuple(access.get("roles", ())), access.get("scope"))


def grant_opens(grant: Grant, target: AccessTarget) -> bool:
    return (target.action in grant.actions or "*" in grant.actions) and matches(target.name, grant.target)


def role_opens(role: RoleSpec, target: AccessTarget) -> bool:
    if role.name in target.roles or target.scope in role.scopes:
        return True
    return any(map(grant_opens, role.grants_near(target.name), repeat(target)))


def roles_of(agent: AgentSpec, roles: Mapping[str, RoleSpec]) -> list[RoleSpec]:
    return [roles[name] for name in agent.roles if name in roles]


def names_of_opening(roles: Iterable[RoleSpec], target: AccessTarget) -> list[str]:
    return [role.name for role in roles if role_opens(role, target)]


def is_granted(agent: AgentSpec, roles: Iterable[RoleSpec], target: AccessTarget) -> bool:
    """`roles` are the agent's own. A policy can still deny a granted call."""
    return target.namespace in agent.namespaces and any(map(role_opens, roles, repeat(target)))
