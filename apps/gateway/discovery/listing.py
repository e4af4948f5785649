"""Which tools an agent is shown."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from apps.core.codec import Document
from apps.core.errors import Code, ReachError
from apps.core.next_steps import NextStep
from apps.core.request import check_intent_length
from apps.gateway.snapshot.compiled import Agent, Catalogue, Point
from apps.routing.router import Router, RouterUnavailable

DEFAULT_MATCHES, DEFAULT_PAGE, LARGEST_PAGE = 5, 100, 1000


@dataclass(frozen=True)
class Listing:
    points: list[Point]
    scores: dict[str, float] = field(default_factory=dict)
    next: str | None = None


def _offered(catalogue: Catalogue, points: Iterable[Point], *, even_if_down: bool = False) -> Iterable[Point]:
    if not catalogue.writes_enabled:
        points = filter(catalogue.is_offered, points)
    if not even_if_down and (catalogue.circuits or catalogue.health):
        points = filter(catalogue.is_up, points)
    return points


def page(catalogue: Catalogue, agent: Agent, cursor: str | None, limit: int | None, *, even_if_down: bool) -> Listing:
    """The cursor is the last name given, so a change between pages neither skips nor repeats a tool."""
    points, size = catalogue.view_of(agent).switched_on, min(limit or DEFAULT_PAGE, LARGEST_PAGE)
    rest = points[bisect_right(points, cursor or "", key=lambda point: point.name) :]
    found = list(islice(_offered(catalogue, rest, even_if_down=even_if_down), size + 1))
    return Listing(found[:size], next=found[size - 1].name if len(found) > size else None)


async def search(
    router: Router, catalogue: Catalogue, agent: Agent, query: str, params: Document | None, limit: int | None
) -> Listing:
    check_intent_length(query)
    allowed, offered = catalogue.callable_by(agent), list(_offered(catalogue, catalogue.view_of(agent).switched_on))
    if len(offered) < len(allowed):
        allowed = frozenset(point.name for point in offered)
    limit = min(limit or DEFAULT_MATCHES, LARGEST_PAGE)
    try:
        matches = await router.search(query, params, allowed, limit, agent=agent.name)
    except RouterUnavailable as error:
        raise ReachError(Code.GATEWAY_UNAVAILABLE, str(error), NextStep.RETRY, retry_after_s=2) from None
    return Listing([catalogue.points[match.name] for match in matches], {m.name: round(m.score, 4) for m in matches})
