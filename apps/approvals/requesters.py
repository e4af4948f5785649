"""Which people a call was asked for. They may not approve it, or answer its question."""

import unicodedata
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Func, Q, QuerySet, TextField
from django.db.models.lookups import In

from apps.access.people import Actor, names_of
from apps.approvals.models import Requester
from apps.calls.models import Call
from apps.core.names import trial_owner
from apps.core.privacy.invisible import only_visible


def note_requesters(call: Call) -> None:
    """As the call begins to wait, so that a new name or address does not make its requester somebody else."""
    if not (names := _names_in(call)):
        return
    origin = _origin(call)  # Its later steps are for the same people.
    people = {person for person, *own in _candidates(names) if not names.isdisjoint(_folded(own))}
    people.update(Requester.objects.filter(call_id=origin).values_list("person", flat=True))
    rows = [Requester(call_id=call_id, person_id=person) for call_id in {call.id, origin} for person in people]
    Requester.objects.bulk_create(rows, ignore_conflicts=True)


def _candidates(names: set[str]) -> QuerySet[User, tuple[Any, ...]]:
    """The database rules out nearly everybody, since this runs in the ledger's writer and a company has many people."""
    wanted = [*names, _Folded.UNKNOWN]
    alike = (Q(In(_Folded(column), wanted)) for column in ("username", "email", "subject"))
    return names_of(User.objects.all()).filter(reduce(or_, alike))


class _Folded(Func):
    """As `_folded`, for a column that holds only visible ASCII. Any other text gives UNKNOWN."""

    UNKNOWN = " "
    template = """CASE WHEN %(expressions)s ~ '[^!-~]' THEN ' ' ELSE lower(%(expressions)s COLLATE "C") END"""
    output_field = TextField()

    def as_sqlite(self, *arguments: Any, **context: Any) -> Any:
        template = "CASE WHEN %(expressions)s GLOB '*[^!-~]*' THEN ' ' ELSE lower(%(expressions)s) END"
        return super().as_sqlite(*arguments, **context, template=template)


def is_on_behalf_of(actor: Actor, call: Call) -> bool:
    was_noted = actor.user is not None and any(row.person_id == actor.user.pk for row in call.requesters.all())
    return was_noted or not _names_in(call).isdisjoint(_folded(actor.names))


def _origin(call: Call) -> str:
    """The id of the outermost flow that it is a step of, or its own."""
    while call.saved.via == "step" and (flow := Call.objects.filter(pk=call.saved.parent).first()):
        call = flow
    return call.id


def _names_in(call: Call) -> set[str]:
    """A trial is its owner's, whatever end user it names."""
    return _folded([call.user, trial_owner(call.agent), *call.saved.aliases])


def _folded(names: Iterable[str | None]) -> set[str]:
    """Without what two spellings of one name differ in: case, Unicode form and invisible characters."""
    folded = (unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name or "").casefold()) for name in names)
    return {only_visible(name).strip() for name in folded} - {""}
