"""Your own Python functions as ReachPoints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_reach.operations import Action, Operations
from agent_reach.results import Document

Function = Callable[[Document, "ReachContext"], Any]
F = TypeVar("F", bound=Function)
C = TypeVar("C", bound=Operations)


class ReachPoint:
    """A declaration, with the keys of a manifest's entry. The host fills in `system` and `endpoint`."""

    def __init__(
        self,
        name: str,
        *,
        description: str,
        namespace: str | None = None,
        action: Action | None = None,
        params_schema: Document | None = None,
        **other_keys: Any,
    ) -> None:
        self.name, self.namespace = name, namespace
        stated = {"description": description, "namespace": namespace, "action": action, "params_schema": params_schema}
        self.declaration: Document = {"name": name, **{k: v for k, v in stated.items() if v is not None}, **other_keys}

    def __repr__(self) -> str:
        return f"ReachPoint({self.name!r})"


@dataclass(frozen=True)
class ReachContext:
    """What the gateway says about a call, beside its parameters."""

    call_id: str = ""  # The same on a retry, so it serves as your system's idempotency key.
    trace_id: str = ""
    agent: str = ""
    user: str | None = None
    session_id: str | None = None
    intent: str | None = None
    context: dict[str, str] = field(default_factory=dict)  # Summaries of the point's prefetched reads.
    timeout_s: float = 0  # After this long the gateway no longer listens.
    hop: str | None = field(default=None, repr=False)  # Only for a function that is an agent.

    def session(self, client: C) -> C:
        """A session of your own agent's client that carries on this call: its user, its trace and its depth."""
        return client.session(self.session_id, user=self.user, trace_id=self.trace_id or None, hop=self.hop)


class Rejected(Exception):
    """Raise it when you did nothing, and the same call would fail again. The agent reads its message."""

    status = 422


class NotFound(Rejected):
    status = 404


class Unavailable(Exception):
    """Raise it when you did nothing, and the same call may work later. Even a write is then tried again."""


@dataclass(frozen=True)
class Adapter:
    name: str
    function: Function
    point: ReachPoint | None
    is_agent: bool


adapters: list[Adapter] = []


def adapter(point: ReachPoint | str, *, agent: bool = False) -> Callable[[F], F]:
    """
    Offers `function(params, ctx)`, plain or async, as `point`; or, given a name, as the point that is already declared
    with it. `agent` says that the function calls the gateway in turn, so that its hops are counted.
    """
    if not isinstance(point, ReachPoint | str):
        raise TypeError('Write @adapter(ReachPoint(...)) or @adapter("name").')
    if agent and isinstance(point, str):
        raise TypeError("For a point that is already declared, state `agent: true` in its endpoint.")

    def offer(function: F) -> F:
        name, declared = (point, None) if isinstance(point, str) else (point.name, point)
        adapters.append(Adapter(name, function, declared, agent))
        return function

    return offer
