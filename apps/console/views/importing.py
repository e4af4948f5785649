"""The import wizard: upload, preview, tick, publish."""

from collections import Counter
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from apps.access.people import Actor
from apps.catalogue.importing import sources
from apps.catalogue.importing.comparing import ADDED, CHANGED, REMOVED, UNCHANGED, Item
from apps.catalogue.importing.destination import Destination
from apps.catalogue.importing.importer import Import
from apps.catalogue.importing.mcp import fetch_tools, read_tools
from apps.catalogue.manifest import visible_names
from apps.catalogue.models import Upload
from apps.console.pages import announce, go_to, page, review_url, show
from apps.core import codec
from apps.core.errors import Forbidden, Invalid, ReachError
from apps.core.messages import Message
from apps.core.specs import NAME

TITLE = _("Import")
# In the order in which they are shown, each with its badge's tone.
STATES = {
    CHANGED: (_("Changed"), "warn"),
    REMOVED: (_("Removed"), "bad"),
    ADDED: (_("New"), "good"),
    UNCHANGED: (_("Unchanged"), ""),
}
AUTH_KINDS = {
    "": _("As the source says"),
    "bearer": _("Bearer token"),
    "basic": _("User name and password"),
    "header": _("API key in a header"),
    "query": _("API key in the query"),
    "none": _("No credential"),
}


def _name_field(label: Any, help_text: Any, choices: str) -> forms.RegexField:
    return forms.RegexField(
        NAME,
        max_length=64,
        label=label,
        help_text=help_text,
        widget=forms.TextInput({"list": choices, "autocomplete": "off"}),
        error_messages={"invalid": _("Use letters, digits, dots, dashes and underscores.")},
    )


class UnrepeatedTextarea(forms.Textarea):
    """For a text that may hold a credential, which no page shows."""

    def format_value(self, value: Any) -> None:
        return None


class SourceForm(forms.Form):
    file = forms.FileField(
        label=_("File"),
        required=False,
        max_length=255,
        help_text=_(
            "OpenAPI or a zip of it, a Postman collection, a gRPC descriptor set, a tool declaration or mcp.json."
        ),
        widget=forms.FileInput({"wide": True}),
    )
    location = forms.CharField(
        label=_("Or the document's URL"), required=False, max_length=2000, widget=forms.TextInput({"wide": True})
    )
    command = forms.CharField(
        label=_("Or a curl command"),
        required=False,
        help_text=_("A credential in it is not stored. Give none of the three to ask an MCP or gRPC server itself."),
        widget=UnrepeatedTextarea({"wide": True, "rows": 4, "spellcheck": "false", "autocomplete": "off"}),
    )
    namespace = _name_field(_("Namespace"), _("One that you own. An administrator may name a new one."), "namespaces")
    system = _name_field(_("System"), _("A new name, or the same one again to see what has changed."), "systems")
    url = forms.CharField(
        label=_("Address"),
        required=False,
        max_length=2000,
        help_text=_("For a new system. It replaces the document's whole base URL."),
    )
    auth = forms.ChoiceField(label=_("Kind of credential"), required=False, choices=AUTH_KINDS)
    key_name = forms.CharField(label=_("Name of the key's header or query parameter"), required=False, max_length=200)
    entry = forms.CharField(
        label=_("Entry"),
        required=False,
        max_length=1000,
        help_text=_("Only if there are several: the main file of a zip, or the server in mcp.json."),
    )
    accept_read_only = forms.BooleanField(
        label=_("Take an MCP server's word for which tools only read"),
        required=False,
        help_text=_("A read is retried, and is not checked for duplicates."),
    )

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        if sum(bool(given.get(name)) for name in ("file", "location", "command")) > 1:
            raise forms.ValidationError(_("Give only one of a file, a URL and a curl command."))
        name = given.pop("key_name", "")
        if bool(name) != (given.get("auth") in ("header", "query")):
            self.add_error("key_name", _("An API key needs this name, and no other kind of credential has one."))
        elif name:
            given["auth"] += f":{name}"
        return given


@page
def start(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not actor.owns_any:
        raise Forbidden(str(_("Only administrators and the owners of a namespace may import.")))
    is_sent = request.method == "POST"
    form = SourceForm(request.POST, request.FILES) if is_sent else SourceForm(initial=request.GET.dict())
    if form.is_valid():
        try:
            upload = _receive(actor, **form.cleaned_data)
        except Invalid as error:
            for place, problem in error.faults:
                if place in form.fields:
                    form.add_error(place, problem)
                else:
                    form.add_error(None, f"{place}: {problem}" if place else problem)
        except ReachError as error:
            form.add_error(None, error.message)
        else:
            return go_to(request, reverse("import_preview", args=[upload.pk]))
    names = {section: visible_names(actor, section) for section in ("namespaces", "systems")}
    return show(request, "console/importing/start.html", TITLE, {"form": form, "names": names})


def _receive(actor: Actor, file: Any, location: str, command: str, entry: str, **where: Any) -> Upload:
    assert actor.user is not None
    destination = Destination(actor, **where)
    if "@" in destination.url.partition("//")[2].partition("/")[0]:  # It would be stored as it was typed.
        raise Invalid([("", str(_("The address must not hold a password. Attach a secret to the system afterwards.")))])
    found: sources.Source | Destination = destination
    if file:
        sent = sources.Source(file.name, file.read(settings.REACH_MAX_FILE_BYTES + 1))
        found = sources.from_file(sent, destination, entry)
    elif location:
        found = sources.from_url(location, destination, entry)
    elif command:
        found = sources.from_command(command, "curl", destination)
    if isinstance(found, Destination):
        where |= {"url": found.url, "auth": found.auth}
        found = _from_the_server(found, has_source=bool(file or location or command))
    upload = Upload(author=actor.user, destination=where, filename=found.name[-255:], content=found.content)
    _import_of(actor, upload).check([])
    upload.save()
    return upload


def _from_the_server(destination: Destination, *, has_source: bool) -> sources.Source:
    """Only MCP and gRPC servers list their own operations. With any other, the person forgot the file."""
    choose = ("file", str(_("Choose a file, or give the document's URL or a curl command.")))
    row = destination.row
    if not has_source and (row.protocol not in ("mcp", "grpc") if row else not destination.url):
        raise Invalid([choose])
    try:
        return sources.by_reflection(destination) or sources.Source("", codec.encode(fetch_tools(destination)))
    except ReachError as error:
        if has_source or row:
            raise
        asked = _("With no file, the address is asked as an MCP or gRPC server. That failed: %(cause)s")
        raise Invalid([choose, ("", asked % {"cause": error.message})]) from None


def _import_of(actor: Actor, upload: Upload) -> Import:
    destination, content = Destination(actor, **upload.destination), bytes(upload.content)
    if upload.filename:
        return Import(destination, sources.parse_source(sources.Source(upload.filename, content), destination))
    return Import(destination, read_tools(codec.decode(content), destination.system))


@page
def preview(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    upload = Upload.objects.filter(author=actor.user, pk=pk).first()
    if upload is None:
        return show(request, "console/importing/gone.html", TITLE, status=404)
    work = _import_of(actor, upload)
    if request.method == "POST":
        return _finish(request, work, upload)
    report, order = work.check(), list(STATES)
    bypasses = work.bypass_warnings()
    counts = Counter(item.state for item in work.items)
    context = {
        "above": {"title": TITLE, "link": reverse("import")},
        "upload": upload,
        "work": work,
        "system": work.destination.system_for(work.parsed),
        "lacks_secret": work.destination.lacks_secret(work.parsed),
        "auth_hint": work.destination.hint_for(work.parsed),
        "warnings": report.warnings,
        "counts": [(*STATES[state], counts[state]) for state in STATES if counts[state]],
        "rows": [
            _row(item, bypasses.get(item.name)) for item in sorted(work.items, key=lambda it: order.index(it.state))
        ],
    }
    return show(request, "console/importing/preview.html", _("Choose the operations"), context)


def _row(item: Item, bypass: Message | None) -> dict[str, Any]:
    label, tone = STATES[item.state]
    return {
        "item": item,
        "bypass": bypass,
        "label": label,
        "tone": tone,
        "can_tick": item.state != UNCHANGED or not item.is_live,
        "is_ticked": item.state == CHANGED or (item.state == ADDED and not (item.baseline or item.archived or bypass)),
        "is_removed": item.state == REMOVED,
        "parameters": list(item.merged.get("params_schema", {}).get("properties", ())),
    }


def _finish(request: HttpRequest, work: Import, upload: Upload) -> HttpResponse:
    # By name: a browser would change the line breaks in an operation's key.
    ticked, publish = set(request.POST.getlist("point")), "publish" in request.POST
    chosen = {item.operation.key for item in work.items if item.name in ticked}
    if not chosen:
        raise Invalid([("", str(_("Tick at least one operation.")))])
    report = work.run(chosen, publish=publish)
    upload.delete()
    count = sum(item.operation.key in chosen and item.state != REMOVED for item in work.items)
    if report.review:
        announce(request, report)
    elif count and publish:
        messages.success(request, ngettext("%d operation was imported.", "%d operations were imported.", count) % count)
    elif count:
        done = ngettext("%d operation was imported as a draft.", "%d operations were imported as drafts.", count)
        messages.success(request, done % count)
    removed = [item.name for item in work.items if item.operation.key in chosen and item.state == REMOVED]
    if removed and not report.review:
        messages.success(request, _("Archived: %(names)s.") % {"names": ", ".join(removed)})
    for skipped in work.skipped:
        if skipped.operation in chosen:
            messages.warning(request, f"{skipped.operation}: {skipped.reason}")
    points = f"{reverse('admin:registry_reachpoint_changelist')}?system={work.destination.system}"
    return go_to(request, review_url(report) or points)


urlpatterns = [
    path("", admin.site.admin_view(start), name="import"),
    path("<int:pk>/", admin.site.admin_view(preview), name="import_preview"),
]
