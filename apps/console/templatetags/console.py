"""How values read on a page."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
from django import template
from django.contrib.admin.templatetags.admin_list import result_headers
from django.contrib.admin.utils import lookup_field
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from apps.access.people import COMMAND_LINE
from apps.audit.models import Record
from apps.catalogue import switches
from apps.catalogue.manifest import SECTIONS
from apps.console.words.errors import ADVICE, MEANINGS
from apps.console.words.terms import state_in_words
from apps.core import codec
from apps.core.errors import Code
from apps.core.files import write_yaml
from apps.core.next_steps import NextStep
from apps.core.privacy.invisible import spelt_out

register = template.Library()


@register.filter
def badge(state: str) -> str:
    label, tone = state_in_words(state)
    return format_html('<span class="badge {}">{}</span>', tone, label)


@register.filter
def plain(value: Any) -> str:
    """Spells out invisible characters, with which a value could read as another to the person who approves it."""
    return spelt_out(codec.plain(value))


@register.filter
def as_json(value: Any) -> str:
    if isinstance(value, bytes):
        return _("%(size)s bytes that are not text") % {"size": len(value)}
    return spelt_out(value if isinstance(value, str) else msgspec.json.format(codec.text(value), indent=2))


@register.filter
def meaning(code: Code) -> str:
    return str(MEANINGS.get(code, ""))


@register.filter
def advice(next_step: NextStep) -> str:
    return str(ADVICE.get(next_step, ""))


@register.filter
def as_yaml(value: Any) -> str:
    if value is None:
        return "—"
    return spelt_out(write_yaml(value).strip()) if isinstance(value, dict | list) else plain(value)


@register.filter
def as_setting(value: Any) -> str:
    """For a comparison, in which YAML's dash before a name would read as "removed"."""
    is_names = isinstance(value, list) and all(isinstance(item, str) and "," not in item for item in value)
    return (plain(", ".join(value)) or "—") if is_names else as_yaml(value)


@register.filter
def moment(value: datetime | float | None) -> str:
    if not value:
        return "—"
    when = value if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)
    return f"{timezone.localtime(when):%Y-%m-%d %H:%M:%S}"


@register.filter
def duration(microseconds: float) -> str:
    return f"{microseconds / 1e6:,.1f} s" if microseconds >= 1e6 else f"{microseconds / 1000:.1f} ms"


@register.filter
def wait(seconds: float | None) -> str:
    if seconds is None:
        return "—"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min {rest} s".removeprefix("0 min ")
    )


@register.filter
def grouped(number: float) -> str:
    return f"{codec.as_decimal(number):,f}"


@register.filter
def page_of(row: Any, view: str = "change") -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_{view}", args=[row.pk])


@register.filter
def section_name(section: str) -> str:
    return str(capfirst(SECTIONS[section].model._meta.verbose_name))


@register.filter
def who(actor: str) -> str:
    return {COMMAND_LINE.name: _("(command line)"), "gateway": _("(the gateway)")}.get(actor, actor)


@register.filter
def holder_name(holder: str) -> str:
    """For the holder of a secret or a notice, such as `systems/helpdesk`."""
    section, _slash, name = holder.partition("/")
    return f"{name} ({section_name(section)})" if section in SECTIONS else holder


@register.inclusion_tag("console/parts/table.html")
def result_table(changelist: Any) -> dict[str, Any]:
    headers = list(result_headers(changelist))

    def cells(row: Any) -> list[tuple[str, Any]]:
        values = (lookup_field(name, row, changelist.model_admin)[2] for name in changelist.list_display)
        return [(str(header["text"]), value) for header, value in zip(headers, values, strict=True)]

    return {"headers": headers, "rows": [(row, cells(row)) for row in changelist.result_list]}


@register.filter
def current_page(changelist: Any) -> Any:
    return changelist.paginator.get_page(changelist.page_num)


@register.simple_tag(takes_context=True)
def last_stop(context: Any, section: str, name: str) -> Record | None:
    """One query serves a whole page."""
    kept = context["request"].__dict__
    if "last_stops" not in kept:
        kept["last_stops"] = switches.last_stops()
    stop: Record | None = kept["last_stops"].get((section, name))
    return stop


@register.simple_tag(takes_context=True)
def page_link(context: Any, name: str, number: int) -> str:
    query = context["request"].GET.dict() | {name: number}
    return f"?{urlencode(query)}"
