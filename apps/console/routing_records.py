"""The intents in the ledger that a person may see, for the routing pages."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Max, Q

from apps.access.people import Actor
from apps.audit.models import Kind, Record, matching
from apps.core.errors import Code
from apps.gateway.compiled import Catalogue
from apps.routing.evaluation import Labelled
from apps.routing.lessons import gist, tidy
from apps.routing.models import Lesson

MOST_READ = 2000
RECENT_RECORDS = 100_000  # Bounds the scan for intents, which no index serves.
MOST_REPLAYED = 300


@dataclass
class Unmatched:
    intent: str
    latest: Record
    closest: str
    count: int = 0


def _refused(actor: Actor, catalogue: Catalogue) -> Iterator[tuple[Record, str]]:
    """Newest first, each with its closest point. Having no namespace, it goes to that point's owners."""
    rows = Record.objects.filter(matching(error_code=Code.NO_MATCH) | matching(error_code=Code.AMBIGUOUS_INTENT))
    if not actor.oversees:
        served = [name for name, agent in catalogue.agents.items() if actor.owned.intersection(agent.spec.namespaces)]
        rows = rows.filter(agent__in=served)
    for record in rows.order_by("-id")[:MOST_READ]:
        closest = catalogue.points.get(next(iter(record.details.get("route", {}).get("scores", ())), ""))
        if isinstance(record.details.get("intent"), str) and actor.sees(closest.namespace if closest else ""):
            yield record, closest.name if closest else ""


def unmatched(actor: Actor, catalogue: Catalogue) -> list[Unmatched]:
    """The commonest first, without those that an owner has since answered."""
    groups: dict[str, Unmatched] = {}
    for record, closest in _refused(actor, catalogue):
        intent = tidy(record.details["intent"])
        groups.setdefault(gist(intent), Unmatched(intent, record, closest)).count += 1
    answered = set(Lesson.objects.filter(agent="", digest__in=groups).values_list("digest", flat=True))
    return sorted((group for key, group in groups.items() if key not in answered), key=lambda group: -group.count)


def recorded(actor: Actor, catalogue: Catalogue) -> list[tuple[str, Labelled]]:
    """The newest distinct intents, each with its agent. One has a label if its call named a target and succeeded."""
    newest = Record.objects.aggregate(last=Max("id"))["last"] or 0
    calls = Record.objects.filter(~Q(namespace=""), actor.visible("namespace"), kind=Kind.CALL)
    calls = calls.filter(id__gt=newest - RECENT_RECORDS, body__contains='"intent":').order_by("-id")
    records = [*calls[:MOST_READ], *(record for record, _ in _refused(actor, catalogue))]
    found: dict[tuple[str, str], Labelled] = {}
    for record in sorted(records, key=lambda record: -record.id):
        intent, params = record.details.get("intent"), record.details.get("params")
        if isinstance(intent, str) and record.agent in catalogue.agents:
            row = found.setdefault((record.agent, gist(intent)), Labelled(intent, None, params or None))
            if record.status == "succeeded" and "route" not in record.details:
                row.expect = row.expect or record.target
    return [(agent, row) for (agent, _), row in found.items()][:MOST_REPLAYED]
