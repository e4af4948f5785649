"""What an agent needs: what it has called lately or is calling now, and whatever those call in turn."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from django.db.models import F, Q
from django.utils import timezone

from apps.calls.models import Call
from apps.gateway.snapshot.compiled import Catalogue
from apps.gateway.snapshot.loader import OLD_VERSIONS_LAST, load_version
from apps.registry.models import PointVersion
from apps.usage import reports
from apps.usage.models import Use


def last_uses(agents: Collection[str]) -> dict[str, dict[str, int]]:
    """By agent and point: the last call that was let through, be it a step or a context read, and even if it failed."""
    reports.bring_up_to_date()
    found = defaultdict[str, dict[str, int]](dict)
    rows = Use.objects.filter(agent__in=agents).values_list("agent", "target", "last_call_us", "last_internal_us")
    for agent, target, *times in rows:
        if target and any(times):
            found[agent][target] = max(*times, found[agent].get(target, 0))
    return found


class Need(NamedTuple):
    is_waiting: bool = False  # A call of it has not ended.
    used_by: str = ""  # It was not called itself, but this needed point has it as a step or as context.


class Needs:
    def __init__(self, catalogue: Catalogue, agent: str = "") -> None:
        """For one agent, or for all."""
        self._catalogue, self._uses = catalogue, dict[str, list[str]]()
        self._waiting, self._older = defaultdict[str, set[str]](set), defaultdict[str, set[int]](set)
        calls = Call.objects.filter(Q(agent=agent) if agent else Q(), ended__isnull=True)
        for caller, target, version in calls.values_list("agent", "target", "version").distinct():
            self._waiting[caller].add(target)
            self._older[target].add(version)
        recent = PointVersion.objects.filter(published_at__gt=timezone.now() - OLD_VERSIONS_LAST)
        successors = recent.filter(number__gt=F("point__retired_up_to") + 1)
        for name, number in successors.values_list("point__name", "number"):
            self._older[name].add(number - 1)

    def of(self, agent: str, last_uses: Mapping[str, int], since_us: int) -> dict[str, Need]:
        """Some of these the agent may no longer be allowed."""
        needed = {name: Need() for name, at_us in last_uses.items() if at_us >= since_us}
        needed |= {name: Need(is_waiting=True) for name in self._waiting[agent] - needed.keys()}
        unvisited = sorted(needed)
        while unvisited:
            user = unvisited.pop()
            for name in self._used_by(user):
                if name not in needed:
                    needed[name] = Need(used_by=user)
                    unvisited.append(name)
        return needed

    def _used_by(self, name: str) -> list[str]:
        """Also by an older version that can still be called, or that a waiting call was made with."""
        if name not in self._uses and (newest := self._catalogue.points.get(name)):
            older = (load_version(self._catalogue, name, number) for number in self._older[name] - {newest.version})
            points = [newest, *(version[0] for version in older if version)]
            self._uses[name] = [used for point in points for used in point.uses]
        return self._uses.get(name, [])
