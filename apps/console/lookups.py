"""What several pages look up in the catalogue."""

from django.db.models import QuerySet

from apps.access.models import Agent
from apps.access.people import Actor
from apps.catalogue.manifest import visible_names
from apps.registry.models import Namespace, ReachPoint


def name_choices(actor: Actor, section: str) -> list[tuple[str, str]]:
    return [(name, name) for name in visible_names(actor, section)]


def owned_namespaces(actor: Actor) -> list[str]:
    return list(filter(actor.owns, visible_names(actor, "namespaces")))


def usable_points(actor: Actor, namespace: str) -> QuerySet[ReachPoint]:
    """As its context or its steps: its own, and those shared with it. None unless the person sees the namespace."""
    spaces = Namespace.objects.current().values_list("name", "spec") if actor.sees(namespace) else ()
    homes = [name for name, spec in spaces if namespace in (name, *spec.get("shared_with", ()))]
    return ReachPoint.objects.current().filter(system__namespace__name__in=homes)


def agents_known_to(actor: Actor) -> list[str]:
    specs = Agent.objects.current().order_by("name").values_list("spec", flat=True)
    return [spec["name"] for spec in specs if actor.oversees or actor.owned & set(spec.get("namespaces", ()))]
