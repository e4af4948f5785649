"""A change is prepared before its transaction, which every call on SQLite waits for."""

import pytest
from django.contrib.auth.models import User
from django.db import connection

from apps.access.people import COMMAND_LINE, Actor
from apps.audit.changes import journal
from apps.audit.models import Record
from apps.audit.verification import verify
from apps.catalogue import changes, drafts, planning
from apps.catalogue.manifest import entries_of
from apps.catalogue.models import Review
from apps.core.errors import Conflict
from apps.registry.models import PointVersion, ReachPoint
from tests.support.live import declared
from tests.support.store import statements_under_the_lock


def apply(count, description="Reads.", **options):
    manifest = {
        "namespaces": [{"name": "bulk"}],
        "systems": [{"name": "bulk", "namespace": "bulk", "url": "http://127.0.0.1:9"}],
        "reachpoints": [declared(f"thing.n{n}", system="bulk", description=description) for n in range(count)],
        "agents": [{"name": f"agent{n}", "namespaces": ["bulk"], "description": description} for n in range(count)],
    }
    return changes.apply(COMMAND_LINE, entries_of(manifest), **options)


def test_the_statements_under_the_lock_are_as_many_for_forty_points_as_for_three(store):
    apply(1, "First.")
    assert statements_under_the_lock(apply, 3, "Second.") == statements_under_the_lock(apply, 40, "Third.") > 0


if connection.vendor == "sqlite":  # It counts the steps of its virtual machine.

    def test_ten_times_the_changed_points_take_about_ten_times_the_steps(store):
        def steps_under_the_lock(*arguments):
            steps = []
            connection.connection.set_progress_handler(lambda: steps.append(connection.in_atomic_block), 100)
            try:
                apply(*arguments)
            finally:
                connection.connection.set_progress_handler(None, 0)
            return sum(steps)

        apply(200)
        assert steps_under_the_lock(200, "Second.") < 11 * steps_under_the_lock(20, "Third.")


def test_a_changed_point_takes_its_new_system_and_resource(store):
    apply(2)
    moved = declared("thing.n0", system="other", resource="thing")
    other = {"name": "other", "namespace": "bulk", "url": "http://127.0.0.1:9"}
    changes.apply(COMMAND_LINE, entries_of({"systems": [other], "reachpoints": [moved]}))
    stored = ReachPoint.objects.order_by("name").values_list("system__name", "resource", "version")
    assert list(stored) == [("other", "thing", 2), ("bulk", "", 1)]


def test_records_are_signed_again_if_the_chain_has_grown_meanwhile(store, monkeypatch):
    def after_a_sign_in(actor):
        with journal("ann") as audit:
            audit.record("signed_in", "ann")
        return journal(actor)

    monkeypatch.setattr(changes, "journal", after_a_sign_in)
    apply(3)
    assert verify().problems == []
    assert Record.objects.filter(status="reachpoint.created").count() == 3


def test_a_change_that_fails_late_leaves_nothing_for_the_next_one(store):
    with pytest.raises(ZeroDivisionError):
        apply(3, also=lambda _audit: 1 / 0)
    assert not ReachPoint.objects.exists()
    apply(1)
    assert [version.point.name for version in PointVersion.objects.all()] == ["thing.n0"]
    assert Record.objects.filter(status="reachpoint.created").count() == 1
    assert verify().problems == []


@pytest.mark.parametrize(("interruptions", "locked"), [(1, [False, False]), (3, [False, False, False, True])])
def test_an_overtaken_plan_is_made_again_and_only_at_last_under_the_lock(store, monkeypatch, interruptions, locked):
    make_plan, seen = planning.make_plan, []

    def overtaken(*arguments, **options):
        plan = make_plan(*arguments, **options)
        seen.append(connection.in_atomic_block)
        if len(seen) <= interruptions:
            with journal("ann") as audit:
                audit.revise()
        return plan

    monkeypatch.setattr(planning, "make_plan", overtaken)
    apply(2)
    assert seen == locked
    assert PointVersion.objects.count() == 2
    assert verify().problems == []


def just_before_the_lock(monkeypatch, interrupt):
    def interrupted(actor):
        monkeypatch.setattr(changes, "journal", journal)
        interrupt()
        return journal(actor)

    monkeypatch.setattr(changes, "journal", interrupted)


def test_a_draft_that_is_saved_just_before_the_lock_is_not_published_over(store, monkeypatch):
    apply(1)
    draft = ReachPoint.objects.get().spec | {"description": "Mine."}
    drafts.save_draft(COMMAND_LINE, draft)
    just_before_the_lock(monkeypatch, lambda: drafts.save_draft(COMMAND_LINE, draft | {"description": "Theirs."}))
    with pytest.raises(Conflict):
        drafts.publish(COMMAND_LINE, "thing.n0")
    assert ReachPoint.objects.get().draft["description"] == "Theirs."


def test_a_review_that_is_asked_for_just_before_the_lock_is_not_asked_for_twice(store, monkeypatch):
    owner = Actor(User.objects.create(username="li"))
    apply(1)
    changes.apply(COMMAND_LINE, entries_of({"namespaces": [{"name": "bulk", "owners": ["li"]}]}))
    write = entries_of({"reachpoints": [declared("thing.make", "POST", system="bulk")]})
    just_before_the_lock(monkeypatch, lambda: changes.apply(owner, write))
    assert changes.apply(owner, write).review == Review.objects.get()
