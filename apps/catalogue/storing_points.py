"""Writes ReachPoints and their versions, in a few statements however many they are."""

from collections.abc import Iterator
from typing import Any

from django.db import connection

from apps.catalogue import risks
from apps.catalogue.documents import is_same, merge
from apps.catalogue.models import Baseline
from apps.catalogue.proposed import Change
from apps.core import codec, crypto
from apps.core.codec import Document
from apps.core.runtime.sql import stored_now
from apps.core.runtime.staging import StagedRows
from apps.registry.models import PointVersion, ReachPoint, System

_POINTS, _VERSIONS = ReachPoint._meta.db_table, PointVersion._meta.db_table
_CONTENT = dict.fromkeys(("spec", "draft", "status", "action", "description"), "text")
_CONTENT |= {"version": "integer", "retired_up_to": "integer"}
_SYSTEM_ID = f"(SELECT id FROM {System._meta.db_table} s WHERE s.name = staged.system)"
_PLACE = {"system": "text", "resource": "text"}
_FOLLOWED = {"id": "bigint", "earlier": "text", "version": "integer", "draft_mark": "text"}
_ADD = f"""
    INSERT INTO {_POINTS}
        (name, system_id, resource, {", ".join(_CONTENT)}, revision, updated_at, archived, enabled, infers_action)
    SELECT name, {_SYSTEM_ID}, resource, {", ".join(_CONTENT)}, %(revision)s, %(now)s, FALSE, TRUE, FALSE
    FROM {{rows}} ORDER BY position"""
# These columns are indexed, and SQLite rewrites an index's entry even if its value stays the same.
_MOVE = f"""
    UPDATE {_POINTS} SET system_id = {_SYSTEM_ID}, resource = staged.resource
    FROM {{rows}} WHERE staged.id = {_POINTS}.id"""
_PUBLISH = f"""
    INSERT INTO {_VERSIONS} (point_id, number, spec, published_by, published_at)
    SELECT id, version, spec, %(publisher)s, %(now)s FROM {_POINTS}
    WHERE revision = %(revision)s AND status <> 'draft' AND NOT archived
    ON CONFLICT (point_id, number) DO NOTHING"""


class PreparedPoints:
    def __init__(self, changes: list[Change], archived: list[Change], systems: dict[str, Document]) -> None:
        """`systems` are as they will be."""
        added, changed, moved = (list[tuple[Any, ...]]() for _ in range(3))
        self._rebased: dict[str, tuple[Change, Document, Document]] = {}
        for change in changes:
            point, row = change.spec, change.row
            content, place = self._content(change, systems[point.system]), (point.system, point.resource or "")
            if row is None:
                added.append((change.name, *place, *content))
                continue
            changed.append((row.pk, *content))
            if place != (row.spec["system"], row.resource):
                moved.append((row.pk, *place))
        # Sorted, since an index takes its entries faster in order.
        self._added = StagedRows("added_points", {"name": "text"} | _PLACE | _CONTENT, sorted(added))
        self._changed = StagedRows("changed_points", {"id": "bigint"} | _CONTENT, sorted(changed))
        self._moved = StagedRows("moved_points", {"id": "bigint"} | _PLACE, moved)
        gone = sorted((change.row.pk, True) for change in archived)
        self._archived = StagedRows("archived_points", {"id": "bigint", "archived": "boolean"}, gone)
        self._baselines = StagedRows("followed_baselines", _FOLLOWED, self._following_drafts())
        self._returned = [
            c.name for c in changes if c.row and c.row.version and c.row.status == "draft" and c.spec.status != "draft"
        ]

    def _content(self, change: Change, system: Document) -> tuple[Any, ...]:
        point, row = change.spec, change.row
        spec = {key: value for key, value in (change.after or {}).items() if key != "status"}
        version, retired_up_to = (row.version, row.retired_up_to) if row else (0, 0)
        if point.status != "draft" and not is_same(change.published, spec):
            if change.published and risks.tightens(change.published, spec, system):
                retired_up_to = version
            version += 1
        draft = self._draft(change, spec)
        return codec.text(spec), draft, point.status, point.action, point.description, version, retired_up_to

    def _draft(self, change: Change, spec: Document) -> str | None:
        """Merges the newly published version into a waiting draft. Otherwise publishing the draft would undo it."""
        row = change.row
        # Saving a point that is already a draft is saving its edit.
        if not (change.before and row.draft and {row.status, change.spec.status} != {"draft"}):
            return None
        draft: Document = row.draft if change.is_from_draft else merge(row.spec, row.draft, spec, [])
        self._rebased[change.name] = change, spec, draft
        return None if is_same(draft, spec) else codec.text(draft)

    def _following_drafts(self) -> Iterator[tuple[Any, ...]]:
        """An import still knows its own draft once that is rebased."""
        for baseline in Baseline.objects.filter(point__in=self._rebased):
            change, spec, draft = self._rebased[baseline.point]
            row, earlier, version = change.row, baseline.earlier, baseline.version
            if baseline.draft_mark == crypto.fingerprint(row.draft):
                if change.is_from_draft and earlier:  # An earlier state of the source has just passed its review.
                    earlier, version = merge(row.spec, earlier, spec, []), row.version + 1
                yield baseline.pk, None if earlier is None else codec.text(earlier), version, crypto.fingerprint(draft)

    def store(self, publisher: str, revision: int) -> None:
        """Once their systems are stored."""
        self._baselines.update(Baseline._meta.db_table)
        # If it is withdrawn now, an owner did that.
        Baseline.objects.filter(point__in=self._returned).update(draft_mark="")
        now = stored_now()
        self._added.execute(_ADD, revision=revision, now=now)
        self._changed.update(_POINTS, revision=revision, updated_at=now, archived=False)
        self._moved.execute(_MOVE)
        self._archived.update(_POINTS, revision=revision, updated_at=now)
        with connection.cursor() as cursor:
            cursor.execute(_PUBLISH, {"publisher": publisher, "now": now, "revision": revision})
