"""The people, keys and connected accounts that have access now, each as the subject of one line of a review."""

from collections.abc import Iterator
from datetime import datetime

from django.apps import apps
from django.contrib.auth.models import User
from django.db.models import Q

from apps.access.accounts import role_of
from apps.access.models import Key
from apps.access.people import Actor
from apps.audit.models import as_datetime, as_microseconds
from apps.connections.models import Connection
from apps.core.codec import Document
from apps.evidence.models import Subject
from apps.gateway.snapshot.compiled import Catalogue
from apps.usage import credentials

Kind = Subject.Kind


def holders(catalogue: Catalogue) -> list[Subject]:
    """Not stored, and of no review yet."""
    return [*_people(catalogue), *_keys(), *_connections()]


def credential_of(subject: Subject) -> int:
    """Of a key or a connection: its id among `credentials.last_uses`."""
    if subject.kind == Kind.KEY:
        return credentials.key_id(subject.reference)
    return credentials.connection_id(subject.owner, subject.facts["system"])


def _people(catalogue: Catalogue) -> Iterator[Subject]:
    named = {name for it in catalogue.namespaces.values() for name in (*it.owners, *it.approvers)}
    # Somebody who was switched off on the identity provider's word gets back in by signing in.
    away = apps.get_model("signin", "Identity").objects.filter(is_away=True).values("user")  # Of a layer above.
    people = User.objects.filter(Q(is_active=True) | Q(pk__in=away))
    for person in people.order_by("username").prefetch_related("groups"):
        groups = sorted(group.name for group in person.groups.all())
        # An end user has no console, and a company may have thousands.
        actor = Actor(person) if person.is_staff or groups or person.username in named else None
        rights = {"owns": sorted(actor.owned), "approves": sorted(actor.approves)} if actor else {}
        facts = {"role": role_of(person), "email": person.email, "groups": groups, **rights}
        facts |= {} if person.is_active else {"state": "off"}
        yield _of_person(Kind.PERSON, person.username, person.pk, person, facts, person.last_login)


def _keys() -> Iterator[Subject]:
    valid = Key.all_valid()
    for key in valid.select_related("agent", "user").order_by("agent__name", "user__username", "id"):
        name, facts = f"{key.agent or key.user} {key.prefix}", {"created": key.created_at, "expires": key.expires_at}
        if key.user:
            yield _of_person(Kind.KEY, name, key.prefix, key.user, {**facts, "scope": key.scope})
        elif key.agent:
            owner = key.agent.spec.get("owner") or ""
            yield Subject(kind=Kind.KEY, name=name, reference=key.prefix, owner=owner, facts=facts)


def _connections() -> Iterator[Subject]:
    rows = Connection.objects.filter(ended=None).defer("sealed").select_related("person")
    for row in rows.prefetch_related("consents").order_by("person__username", "system"):
        agents = sorted({consent.agent for consent in row.consents.all()})
        facts = {"system": row.system, "agents": agents, "created": as_datetime(int(row.created * 1e6))}
        if row.person:
            yield _of_person(Kind.CONNECTION, f"{row.person} {row.system}", row.pk, row.person, facts)


def _of_person(
    kind: str, name: str, reference: object, person: User, facts: Document, used: datetime | None = None
) -> Subject:
    who, last_uses = {"owner": person.username, "own_to": [person.pk]}, {"": as_microseconds(used)} if used else {}
    return Subject(kind=kind, name=name, reference=str(reference), facts=facts, last_uses=last_uses, **who)
