"""Reads what has changed in the store into a new catalogue. Everything here blocks, so it runs in a thread."""

import math
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from apps.access import models as access
from apps.access.specs import AgentSpec, PolicySpec, RoleSpec
from apps.audit.changes import current_revision
from apps.connections.models import Connection
from apps.connectors.protocols import connector_for
from apps.core.runtime.sql import consistent_read
from apps.gateway.snapshot.compiled import Agent, AgentKey, Catalogue, Point
from apps.gateway.snapshot.systems import System
from apps.registry import models as registry
from apps.registry.flows import FLOW
from apps.registry.secret_sources import SOURCED
from apps.registry.secrets import SecretMissing, holder_of, reveal
from apps.registry.specs import NamespaceSpec, SystemSpec
from apps.resilience.models import Circuit, Health

T = TypeVar("T")
Row = TypeVar("Row", bound=registry.Declared)
OLD_VERSIONS_LAST = timedelta(days=1)


def refreshed(known: Catalogue) -> Catalogue:
    """`known` itself if nothing has changed."""
    if current_revision() == known.revision:
        return known
    with consistent_read():
        revision = current_revision()
        return _with_changes(known if revision > known.revision else Catalogue(), revision)  # Lower: a restored backup.


def has_revocations(revision: int) -> bool:
    """Whether anything that may take access away has changed since `revision`."""
    off = Q(enabled=False) | Q(archived=True)
    suspects: list[QuerySet[Any]] = [
        *(model.objects.all() for model in (access.Role, access.Agent, access.Policy, registry.Switch)),
        access.Key.objects.exclude(revoked_at=None),
        Connection.objects.all(),
        registry.System.objects.filter(off),
        registry.ReachPoint.objects.filter(off | Q(version__gt=1) | ~Q(status="active"), version__gt=0),
    ]
    return any(rows.filter(revision__gt=revision).exists() for rows in suspects)


def _with_changes(old: Catalogue, revision: int) -> Catalogue:
    since = Q(revision__gt=old.revision)

    def updated(known: dict[str, T], model: type[Row], compile_row: Callable[[Row], T]) -> dict[str, T]:
        rows = model.objects.filter(since)
        return _merged(known, {row.name: None if row.archived else compile_row(row) for row in rows})

    systems = updated(old.systems, registry.System, lambda row: compile_system(row, old.systems.get(row.name)))
    new = replace(
        old,
        revision=revision,
        namespaces=updated(old.namespaces, registry.Namespace, lambda row: NamespaceSpec(**row.spec)),
        systems=systems,
        points=_points(old, systems),
        roles=updated(old.roles, access.Role, lambda row: RoleSpec(**row.spec)),
        agents=updated(old.agents, access.Agent, lambda row: Agent(AgentSpec(**row.spec), row.enabled)),
        policies=updated(old.policies, access.Policy, lambda row: PolicySpec(**row.spec)),
        keys=_merged(old.keys, _keys(since)),
        circuits=_merged(old.circuits, {row.point: row for row in Circuit.objects.filter(since)}),
        health=_merged(old.health, {row.system: row for row in Health.objects.filter(since)}),
        writes_enabled=not registry.Switch.objects.filter(name=registry.Switch.WRITES, enabled=False).exists(),
    )
    if any(getattr(new, part) is not getattr(old, part) for part in ("points", "roles", "agents", "policies")):
        new.memo = {}
    return new


def _merged(known: dict[str, T], changes: dict[str, T | None]) -> dict[str, T]:
    """None removes an entry."""
    if not changes:
        return known
    return {name: value for name, value in (known | changes).items() if value is not None}


def _keys(since: Q) -> dict[str, AgentKey | None]:
    rows = access.Key.objects.filter(since, agent__isnull=False)
    columns = ("digest", "prefix", "agent__name", "expires_at", "revoked_at")
    return {
        digest: None if revoked else AgentKey(prefix, agent, expires.timestamp() if expires else math.inf)
        for digest, prefix, agent, expires, revoked in rows.values_list(*columns)
    }


def compile_system(row: registry.System, previous: System | None = None) -> System:
    spec = SystemSpec(**row.spec)
    system = System(spec, row.enabled, None)
    if spec.protocol == FLOW:
        return system
    sourced = [credential for credential in spec.credentials() if SOURCED.fullmatch(credential.reference)]
    try:
        fixed = {one: reveal(holder_of(row), one) for one in spec.credentials() if one not in sourced}
        connector_for(spec.protocol)  # Its libraries load here, and not on the event loop.
    except SecretMissing as error:
        system.fail(str(error))
    except Exception as error:  # One sick system must not stop the others from loading.
        system.fail(f"its {spec.protocol} connector cannot be loaded ({type(error).__name__})")
    else:
        if sourced:  # Reading them here would let a slow Vault hold up a revocation.
            system.secrets, system.sourced = fixed, sourced
        else:
            system.connect(fixed, previous)
    return system


def _points(old: Catalogue, systems: dict[str, System]) -> dict[str, Point]:
    changed_systems = registry.System.objects.filter(revision__gt=old.revision)
    rows = registry.ReachPoint.objects.filter(Q(revision__gt=old.revision) | Q(system__in=changed_systems))
    changes: dict[str, Point | None] = {}
    columns = ("name", "spec", "version", "status", "enabled", "archived")
    for name, document, version, status, enabled, archived in rows.values_list(*columns):
        if archived or status == registry.ReachPoint.Status.DRAFT or document["system"] not in systems:
            changes[name] = None
            continue
        point = changes[name] = Point(document, systems[document["system"]], version, status, enabled)
        # These two are asked of every point at once, so they are worked out here and not on the event loop.
        card, _ = point.card, point.may_read_conversation
        if (before := old.points.get(name)) and before.card == card:
            point.card = before.card  # The router sees at a glance that it knows this one.
    points = _merged(old.points, changes)
    for name in {name.replace("__", ".") for name in changes} & points.keys():
        if (has_namesake := "." in name and name.replace(".", "__") in points) != points[name].has_namesake:
            points[name] = replace(points[name], has_namesake=has_namesake, renderings={})
    return points


def load_version(catalogue: Catalogue, name: str, number: int) -> tuple[Point, float] | None:
    """A published version, and until when an agent may still ask for it: 0 if it was retired."""
    versions = registry.PointVersion.objects.filter(point__name=name)
    row = versions.filter(number=number).select_related("point").first()
    if row is None or row.spec["system"] not in catalogue.systems:
        return None
    successor = versions.filter(number=number + 1).first()
    until = (successor.published_at + OLD_VERSIONS_LAST).timestamp() if successor else math.inf
    is_retired = number <= row.point.retired_up_to
    return Point(row.spec, catalogue.systems[row.spec["system"]], number), 0 if is_retired else until
