"""The ledger: search, one record with its trace, verification and export."""

from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from apps.access.people import Actor
from apps.audit import verification
from apps.audit.models import Record
from apps.console.admin.base import ActorAdmin
from apps.console.pages import go_to, whole_number
from apps.console.stats import timeline
from apps.console.stats.filters import LedgerFilters
from apps.console.templatetags.console import plain
from apps.search import export, finding

RECORDS_PER_PAGE = 50
LONGEST_TRACE = 200
_SHOWN_APART = ("params", "data", "differences", "entry", "stages_us")


@admin.register(Record)
class LedgerAdmin(ActorAdmin):
    ordering = ("-id",)

    def rows(self, actor: Actor) -> QuerySet[Record]:
        return Record.objects.filter(actor.visible("namespace"))

    def listing(self, request: HttpRequest, actor: Actor) -> HttpResponseBase:
        if "verify" in request.POST:
            actor.require_oversight(gettext_noop("verify the ledger"))
            return render(request, "console/parts/verification.html", {"report": verification.verify()})
        # The filters are posted, so that Export takes what is typed, whether or not it has been searched for.
        asked = {**request.GET.dict(), **request.POST.dict()}
        form, found = LedgerFilters(asked), None
        if form.is_valid():
            if (kind := request.POST.get("export", "")) in export.MEDIA_TYPES:
                return export.download(actor.name, form.search(actor), kind, form.named_zone)
            if request.method == "POST":
                typed = {name: asked[name] for name in form.fields if asked.get(name)}
                return go_to(request, f"{request.path}?{urlencode(typed)}")
            found = finding.newest(form.search(actor), RECORDS_PER_PAGE, whole_number(asked.get("before")))
        with timezone.override(form.named_zone):
            return self.show(request, "console/ledger.html", _("Ledger"), form=form, found=found, above=None)

    def change(self, request: HttpRequest, actor: Actor, row: Record) -> HttpResponseBase:
        trace = self.rows(actor).filter(trace_id=row.trace_id) if row.trace_id else Record.objects.none()
        # Agents choose trace ids, so one may hold any number of calls. These are the nearest.
        earlier = list(trace.filter(id__lte=row.pk).order_by("-id")[: LONGEST_TRACE // 2 + 1])
        later = list(trace.filter(id__gt=row.pk).order_by("id")[: LONGEST_TRACE // 2 + 1])
        details, changed = row.details, row.details.get("differences", {})
        differences = [(path, one["from"], one["to"]) for path, one in changed.items()] if _is_diff(changed) else []
        context = {
            "record": row,
            "facts": [pair for pair in details.items() if pair[0] not in _SHOWN_APART and pair[1] not in ("", None)],
            "differences": differences,
            "stages": timeline.stages_of(row),
            "spans": timeline.spans([*reversed(earlier), *later]),
            "is_cut": max(len(earlier), len(later)) > LONGEST_TRACE // 2,
        }
        title = f"{plain(row.target) or row.get_kind_display()} #{row.pk}"
        return self.show(request, "console/record.html", title, **context)


def _is_diff(value: object) -> bool:
    """Checks the shape, since a record that was tampered with must still be shown."""
    return isinstance(value, dict) and all(
        isinstance(one, dict) and {"from", "to"} <= set(one) for one in value.values()
    )
