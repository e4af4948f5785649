"""Opens an access review: copies every permission, person, key and connection as it stands."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import groupby, islice

from django.utils import timezone

from apps.access.grants import names_of_opening, roles_of
from apps.access.people import Actor, people_named
from apps.audit.changes import journal
from apps.audit.models import as_datetime, as_microseconds
from apps.core import codec
from apps.evidence import history, reviews
from apps.evidence.holders import credential_of, holders
from apps.evidence.least_privilege import DEFAULT_DAYS
from apps.evidence.lines import Permission, packed
from apps.evidence.models import AccessReview, PermissionSet, Subject
from apps.evidence.needs import Needs, last_uses
from apps.gateway import runtime
from apps.gateway.snapshot.compiled import Agent, Catalogue
from apps.usage import credentials, reports

BATCH = 100  # On SQLite every call waits for each.
ABANDONED_AFTER = timedelta(days=1)
Kind = Subject.Kind


def open_review(actor: Actor, title: str, unused_days: int = DEFAULT_DAYS) -> AccessReview:
    reviews.require_reviewer(actor)
    catalogue, now = runtime.confirmed_catalogue(), timezone.now()
    AccessReview.objects.filter(is_ready=False, opened_at__lt=now - ABANDONED_AFTER).delete()
    review = AccessReview.objects.create(title=title, opened_by=actor.name, opened_at=now, unused_days=unused_days)
    snapshot = _Snapshot(review, catalogue)
    others = snapshot.holders()  # Now, since the agents take a while.
    subjects = iter([*sorted(snapshot.agents(), key=lambda subject: subject.name), *others])
    while batch := list(islice(subjects, BATCH)):
        Subject.objects.bulk_create(batch)
    lines = reviews.totals(review).lines
    with journal(actor.name) as audit:
        review.is_ready = True
        review.save(update_fields=["is_ready"])
        reviews.record(audit, review, "opened", revision=catalogue.revision, lines=lines)
    return review


class _Snapshot:
    def __init__(self, review: AccessReview, catalogue: Catalogue) -> None:
        self._review, self._catalogue = review, catalogue
        self._since = review.opened_at - timedelta(days=review.unused_days)
        self._sets: dict[bytes, int] = {}
        self._behind = cache(lambda owner: sorted(people_named([owner]).values_list("pk", flat=True)) if owner else [])

    def agents(self) -> Iterator[Subject]:
        since_us = as_microseconds(self._since)
        needs, agents = Needs(self._catalogue), self._catalogue.agents.values()
        uses = last_uses([agent.name for agent in agents])
        callers = defaultdict[str, list[str]](list)
        for point in sorted(self._catalogue.points.values(), key=lambda point: point.name):
            for used in self._catalogue.used_by(point):
                callers[used.name].append(point.name)
        for _rights, alike in groupby(sorted(agents, key=_rights_of), _rights_of):
            # With a memo of its own, or the worker would keep a view for each agent that has never called it.
            catalogue, known = replace(self._catalogue, memo={}), dict[frozenset[str], tuple[int, dict[str, int]]]()
            for agent in alike:
                if (names := catalogue.callable_by(agent)) not in known:
                    permissions = [_permission(catalogue, agent, name, callers) for name in sorted(names)]
                    known[names] = self._stored(permissions), {it.point: n for n, it in enumerate(permissions)}
                permission_set, places = known[names]
                own = {name: at_us for name, at_us in sorted(uses.get(agent.name, {}).items()) if name in places}
                in_use = [places[name] for name in needs.of(agent.name, own, since_us) if name in places]
                subject = self._agent(agent)
                subject.permission_set_id, subject.last_uses, subject.in_use = permission_set, own, packed(in_use)
                subject.lines, subject.unused = len(places), len(places) - len(in_use)
                yield subject

    def _stored(self, permissions: list[Permission]) -> int:
        if (digest := hashlib.sha256(codec.encode(permissions)).digest()) not in self._sets:
            self._sets[digest] = PermissionSet.objects.create(review=self._review, permissions=permissions).pk
        return self._sets[digest]

    def _agent(self, agent: Agent) -> Subject:
        spec, state = agent.spec, agent.spec.mode if agent.enabled else "off"
        facts = {"state": state, "roles": spec.roles, "namespaces": spec.namespaces, "jwt_clients": spec.jwt_clients}
        owner = spec.owner or ""
        who = {"name": agent.name, "reference": agent.name, "owner": owner, "own_to": self._behind(owner)}
        return Subject(review=self._review, kind=Kind.AGENT, facts=facts, **who)

    def holders(self) -> list[Subject]:
        reports.bring_up_to_date()
        found, uses, upgraded = holders(self._catalogue), credentials.last_uses(), history.known_since()
        for subject in found:
            subject.review, subject.own_to = self._review, subject.own_to or self._behind(subject.owner)
            if subject.kind != Kind.PERSON:
                at_us, watched_since = uses.get(credential_of(subject), 0), subject.facts["created"]
                if upgraded and "scope" in subject.facts:  # The use of a person's key was not noted before.
                    watched_since = max(watched_since, upgraded)
                subject.last_uses = {"": at_us} if at_us else {}
                subject.unused = int(max(watched_since, as_datetime(at_us)) < self._since)
        return found


def _rights_of(agent: Agent) -> tuple[list[str], list[str]]:
    return agent.spec.roles, agent.spec.namespaces


def _permission(catalogue: Catalogue, agent: Agent, name: str, callers: dict[str, list[str]]) -> Permission:
    point = catalogue.points[name]
    roles = names_of_opening(roles_of(agent.spec, catalogue.roles), point.access)
    used_by = [caller for caller in callers.get(name, ()) if caller in catalogue.callable_by(agent)]
    return Permission(name, point.namespace, point.action, roles, used_by, point.is_on)
