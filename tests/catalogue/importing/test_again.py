"""Importing again: owners' edits survive, and nothing live changes unasked."""

from functools import partial

import pytest

from apps.access.people import COMMAND_LINE
from apps.catalogue import drafts
from apps.catalogue.changes import apply
from apps.catalogue.importing.destination import Destination
from apps.catalogue.importing.importer import Import
from apps.catalogue.manifest import ManifestEntry
from apps.catalogue.models import Baseline
from apps.core.errors import Conflict
from apps.registry.models import ReachPoint
from tests.catalogue.importing.support import offer_of, openapi, operation, parameter, stored
from tests.support.store import statements_under_the_lock

NAME = "shop.find"


def shop(*names, summary="Finds.", path="/find", identifier="find", **paths):
    find = operation(identifier, *(parameter(name, required=True) for name in names), summary=summary)
    return openapi({path: {"get": find}, **{f"/{name}": item for name, item in paths.items()}})


def edit(**changes):
    apply(COMMAND_LINE, [ManifestEntry.of("reachpoints", {**stored(NAME).as_entry(), **changes})])


def keys(document):
    return list(document["params_schema"]["properties"])


def test_added_changed_and_removed(run_import):
    same, old, new = ({"get": operation(name)} for name in ("same", "old", "new"))
    run_import(shop("a", same=same, old=old), "--activate")
    later = shop("a", "b", same=same, new=new)
    printed = run_import(later)
    assert printed.changes() == {NAME: "changed", "shop.same": "unchanged", "shop.new": "added"}
    assert printed["removed"] == [{"name": "shop.old", "operation": "GET /old"}]
    assert {"path": "params_schema.properties.b", "from": None, "to": {"type": "string"}} in printed["imported"][0][
        "differences"
    ]
    point = stored(NAME)
    assert point.version == 1
    assert keys(point.spec) == ["a"]
    assert keys(point.draft) == ["a", "b"]
    assert stored("shop.old").status == "active"
    assert not stored("shop.old").archived
    assert stored("shop.new").status == "draft"

    run_import(later, "--activate", "--prune")
    point = stored(NAME)
    assert point.version == 2
    assert keys(point.spec) == ["a", "b"]
    assert point.draft is None
    assert stored("shop.old").archived
    assert stored("shop.new").status == "active"
    assert stored("shop.same").version == 1
    assert "0 added, 0 changed, 0 removed, 3 unchanged" in run_import(later, as_json=False).out


def test_an_owners_edits_survive(run_import):
    run_import(shop("a", "customer"), "--activate")
    only_a = {"type": "object", "properties": {"a": {"type": "string", "maxLength": 5}}, "required": ["a"]}
    mine = {"description": "Mine.", "bind": {"query.customer": "meta.user"}, "response": {"mask": ["phone"]}}
    edit(params_schema=only_a, status="shadow", **mine)
    [printed] = run_import(shop("a", "customer", "b", summary="Theirs."), "--activate")["imported"]
    point = stored(NAME).as_entry()
    assert point.items() >= {**mine, "status": "shadow"}.items()
    assert point["params_schema"]["properties"] == {**only_a["properties"], "b": {"type": "string"}}
    assert point["params_schema"]["required"] == ["a", "b"]
    assert printed["notes"] == ["The source differs from the owner's edit, which stays, at: description."]


def test_an_owners_unfinished_edit_is_kept_and_never_published(run_import):
    run_import(shop("a"), "--activate")
    drafts.save_draft(COMMAND_LINE, {**stored(NAME).spec, "not_for": "Half done"})
    run_import(shop("a", "b"), "--activate")
    point = stored(NAME)
    assert point.version == 1
    assert point.draft["not_for"] == "Half done"
    assert keys(point.draft) == ["a", "b"]


def test_a_waiting_change_follows_the_source_and_the_owner(run_import):
    run_import(shop("a"), "--activate")
    run_import(shop("a", summary="Second."))
    edit(not_for="Mine.")
    run_import(shop("a", summary="Third."))
    assert stored(NAME).draft.items() >= {"description": "Third.", "not_for": "Mine."}.items()
    assert run_import(shop("a")).changes() == {NAME: "unchanged"}
    assert stored(NAME).draft is None


def test_publishing_a_newer_change_leaves_no_older_draft(run_import):
    run_import(shop(), "--activate")
    run_import(shop(summary="Second."))
    run_import(shop(summary="Third."), "--activate")
    assert stored(NAME).description == "Third."
    assert stored(NAME).draft is None


def test_a_published_change_is_not_taken_for_an_edit_and_a_discarded_one_is_offered_again(run_import):
    run_import(shop(), "--activate")
    run_import(shop(summary="Second."))
    drafts.publish(COMMAND_LINE, NAME)
    run_import(shop(summary="Third."))
    assert stored(NAME).draft["description"] == "Third."
    ReachPoint.objects.update(draft=None)
    assert run_import(shop(summary="Third.")).changes() == {NAME: "changed"}


@pytest.mark.parametrize(
    "later", [shop(identifier="search"), shop(path="/v2/find"), shop(other={"get": operation("find")})]
)
def test_a_point_keeps_its_name(run_import, later):
    run_import(shop(), "--activate")
    printed = run_import(later, "--activate")
    assert printed["imported"][0]["name"] == NAME
    assert printed["removed"] == []
    assert stored(NAME).spec["endpoint"]["path"] == next(iter(later["paths"]))
    assert Baseline.objects.count() == len(later["paths"])


def test_a_point_that_came_by_manifest_is_all_the_owners(run_import):
    run_import(shop("a"), "--activate")
    Baseline.objects.all().delete()
    [printed] = run_import(shop("a", "b"), "--activate")["imported"]
    assert printed["change"] == "unchanged"
    assert keys(stored(NAME).spec) == ["a"]
    assert printed["notes"][0].endswith("at: params_schema.")


@pytest.mark.parametrize("publish", [True, False])
def test_an_edit_made_meanwhile_is_not_overwritten(run_import, publish):
    run_import(shop("a"), "--activate")
    work = Import(Destination(COMMAND_LINE, "crm", "shop"), offer_of(shop("b")))
    edit(description="Just now.")
    with pytest.raises(Conflict):
        work.run({"GET /find"}, publish=publish)
    assert stored(NAME).description == "Just now."
    assert stored(NAME).draft is None


def test_the_statements_under_the_lock_are_as_many_for_nine_changed_operations_as_for_two(run_import):
    def counts(size):
        def source(summary):
            return openapi({f"/n{n}": {"get": operation(f"n{n}", summary=summary)} for n in range(size)})

        importing = partial(run_import, system=f"shop{size}")
        importing(source("First."), "--activate")
        drafting = statements_under_the_lock(importing, source("Drafted."))
        return drafting, statements_under_the_lock(importing, source("Published."), "--activate")

    assert counts(2) == counts(9) > (0, 0)


GUARDS = {"approval": {"required": 1}, "bind": {"query.customer": "meta.user"}, "status": "shadow"}


def test_a_point_that_a_person_archived_stays_so_until_one_ticks_it(run_import):
    document = shop("a", other={"get": operation("other")})
    run_import(document, "--activate")
    edit(**GUARDS)
    apply(COMMAND_LINE, [ManifestEntry("reachpoints", NAME)])
    printed = run_import(document, "--activate")
    assert stored(NAME).archived
    assert "was archived" in printed["skipped"][0]["reason"]
    Import(Destination(COMMAND_LINE, "crm", "shop"), offer_of(document)).run({"GET /find"}, publish=True)
    assert not stored(NAME).archived
    assert stored(NAME).as_entry().items() >= GUARDS.items()


def test_a_pruned_point_comes_back_with_its_owners_edits(run_import):
    other = {"get": operation("other")}
    run_import(shop("a", other=other), "--activate")
    edit(**GUARDS)
    run_import(openapi({"/other": other}), "--prune")
    assert run_import(shop("a", "b", other=other), "--activate").changes()[NAME] == "added"
    assert stored(NAME).as_entry().items() >= GUARDS.items()
    assert keys(stored(NAME).spec) == ["a", "b"]


def test_a_parameter_that_the_owner_removed_is_not_reopened_by_becoming_required(run_import):
    run_import(openapi({"/find": {"get": operation("find", parameter("a"), parameter("tenant"))}}), "--activate")
    edit(params_schema={"type": "object", "properties": {"a": {"type": "string"}}})
    [printed] = run_import(shop("a", "tenant", summary="Does find."), "--activate")["imported"]
    assert keys(stored(NAME).spec) == ["a"]
    assert stored(NAME).spec["params_schema"]["required"] == ["a"]
    assert printed["notes"][0].endswith("at: params_schema.required.")


@pytest.mark.parametrize("tags", [{"/tags/{tagId}": {"get": operation("getById_2")}}, {}])
def test_a_numbered_id_never_points_a_tool_at_another_resource(run_import, tags):
    run_import(openapi({"/tags/{id}": {"get": operation("getById_1")}}), "--activate")
    run_import(openapi({"/salaries/{id}": {"get": operation("getById_1")}, **tags}), "--activate")
    assert stored("shop.get_by_id_1").spec["endpoint"]["path"] == next(iter(tags), "/tags/{id}")
    assert ReachPoint.objects.count() == 2


@pytest.mark.parametrize("case", ["moved", "by manifest", "with its system"])
def test_an_archived_point_never_comes_back_without_its_guards(run_import, case):
    run_import(shop("a"), "--activate")
    edit(**GUARDS)
    apply(
        COMMAND_LINE,
        [ManifestEntry("reachpoints", NAME), *[ManifestEntry("systems", "shop")] * (case == "with its system")],
    )
    if case == "by manifest":
        Baseline.objects.all().delete()
    later = shop("a", path="/v2/find" if case == "moved" else "/find", other={"get": operation("other")})
    run_import(later, "--activate")
    assert stored(NAME).archived == (case != "with its system")
    assert ReachPoint.objects.count() == 2
    Import(Destination(COMMAND_LINE, "crm", "shop"), offer_of(later)).run(
        {f"GET {next(iter(later['paths']))}"}, publish=True
    )
    assert not stored(NAME).archived
    assert stored(NAME).as_entry().items() >= GUARDS.items()


def test_an_owners_work_on_a_draft_is_not_published_by_the_next_import(run_import):
    document = shop("a", other={"get": operation("other")})
    run_import(document)
    edit(endpoint={"method": "GET", "path": "/everything"})
    run_import(document, "--activate")
    assert stored(NAME).status == "draft"
    assert stored("shop.other").status == "active"


def test_a_point_that_returns_as_a_draft_can_be_activated_until_an_owner_withdraws_it(run_import):
    other = {"get": operation("other")}
    run_import(shop("a", other=other), "--activate")
    run_import(openapi({"/other": other}), "--prune")
    run_import(shop("a", other=other))
    run_import(shop("a", other=other), "--activate")
    assert stored(NAME).status == "active"
    edit(status="draft")
    run_import(shop("a", other=other), "--activate")
    assert stored(NAME).status == "draft"


def test_a_point_stays_withdrawn_after_an_imports_draft_was_published(run_import):
    run_import(shop(), "--activate")
    run_import(shop(summary="Second."))
    drafts.publish(COMMAND_LINE, NAME)
    edit(status="draft")
    run_import(shop(summary="Second."), "--activate")
    assert stored(NAME).status == "draft"


def test_a_pruned_point_comes_back_with_its_unfinished_edit_unpublished(run_import):
    other = {"get": operation("other")}
    run_import(shop("a", other=other), "--activate")
    drafts.save_draft(COMMAND_LINE, {**stored(NAME).spec, "not_for": "Half done"})
    run_import(openapi({"/other": other}), "--prune")
    run_import(shop("a", "b", other=other), "--activate")
    point = stored(NAME)
    assert point.status == "active"
    assert point.spec.get("not_for") is None
    assert point.draft["not_for"] == "Half done"
    assert keys(point.draft) == ["a", "b"]


def test_a_change_that_passes_review_after_the_source_has_moved_on_is_no_owners_edit(gateway, run_import):
    run_import(shop("a"), "--activate")
    owner = gateway.person("li")
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li"]}])
    run_import(shop("a", "b", summary="Second."))
    review = drafts.publish(owner.actor, NAME).review
    run_import(shop("a", "b", summary="Third."))
    assert gateway.person("sec", "security").post(f"reviews/{review.pk}/approve")["ok"]
    run_import(shop("a", summary="Fourth."), "--activate")
    assert stored(NAME).description == "Fourth."
    assert keys(stored(NAME).spec) == ["a"]
