"""The inputs of the builder's rows, and how what is typed into them is read."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.template.loader import render_to_string
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from apps.console.forms.rules.vocabulary import Vocabulary
from apps.core.rules.plain.clauses import MOST_DIGITS, Field, is_plain_number, is_plain_text
from apps.core.rules.plain.reading import field_of
from apps.core.rules.plain.sentences import field_words

Choices = list[tuple[str, Any]]
Chosen = tuple[str, str]  # A value's CEL, and nothing; or a choice that begins with a colon, and what was typed for it.
CEL = ":cel"
ANY_FIELD = ".*"  # After a holder's CEL, for a field whose name is typed.
_NUMBER = re.compile(r"-?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?", re.ASCII)


def select(label: str, choices: Iterable[tuple[str, Any]]) -> forms.Field:
    return forms.ChoiceField(label=label, choices=list(choices), required=False)


def text_input(label: str, **attrs: str) -> forms.Field:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"autocomplete": "off", **attrs}))


def picker(name: str, choices: dict[str, str], chosen: Chosen, attrs: Any) -> SafeString:
    """The choices, then CEL. Its box is a textarea, since an input would join a comment to the line after it."""
    chooser = forms.Select(attrs, [*choices.items(), (CEL, _("Write it in CEL…"))]).render(name, chosen[0])
    return render_to_string("console/parts/source.html", {"name": name, "chooser": chooser, "typed": chosen[1]})


def chosen_in(data: Any, name: str) -> Chosen | None:
    choice, typed = data.get(name), data.get(f"{name}-typed", "").replace("\r\n", "\n").strip()
    return (choice, typed if choice.startswith(":") else "") if choice else None


def field_choices(vocabulary: Vocabulary, chosen: str, *, may_name: bool = False) -> Choices:
    """The chosen field stays on offer, even if no declaration has it."""
    titles = {"params": _("Parameters"), "context": _("Context"), "now": _("Calendar"), "point": _("ReachPoint")}
    titles["steps"] = _("Steps")
    fields = {cel: offer.field for cel, offer in vocabulary.offers.items()}
    if stray := field_of(chosen):
        fields.setdefault(chosen, stray)
    groups: dict[str, Choices] = {titles["params"]: [], titles["context"]: [], titles["steps"]: []}
    for cel, field in fields.items():
        title = _("As a number") if field.measure else titles.get(field.path[0], _("Agent and user"))
        groups.setdefault(title, []).append((cel, field_words(field, vocabulary.timezone).translated))
    for path in vocabulary.open_holders if may_name else ():
        label = _("Another field of %(name)s…") % {"name": path[1]} if path[1:] else _("Another parameter…")
        groups[titles[path[0]]].append((Field(path).cel + ANY_FIELD, label))
    return [("", _("Choose…")), *((title, listed) for title, listed in groups.items() if listed)]


@cache
def offered_zones() -> list[str]:
    areas = ("Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Indian/", "Pacific/")
    return ["UTC", *sorted(name for name in available_timezones() if name.startswith(areas))]


def read_field(cel: str, typed_name: str = "") -> Field:
    if cel.endswith(ANY_FIELD) and (holder := field_of(cel.removesuffix("*") + "any")):
        if not typed_name.strip():
            raise forms.ValidationError(_("Enter the field's name."))
        return Field((*holder.path[:-1], *map(read_text, typed_name.split("."))))
    if not (field := field_of(cel)):
        raise forms.ValidationError(_("Choose a field, or remove the condition."))
    return field


def read_text(typed: str) -> str:
    if not typed.strip():
        raise forms.ValidationError(_("Enter a value."))
    if not is_plain_text(typed.strip()):
        raise forms.ValidationError(_("A value holds a character that cannot be seen. Type it again."))
    return typed.strip()


def read_number(typed: str) -> Decimal:
    """1,000 is a thousand, as sentences write it. 1,5 is refused."""
    text = unicodedata.normalize("NFKC", read_text(typed))
    if not _NUMBER.fullmatch(text):
        raise forms.ValidationError(_("%(value)s is not a number such as 1000 or 19.99.") % {"value": text[:40]})
    if not is_plain_number(number := Decimal(text.replace(",", ""))):
        problem = _("A number has at most %(most)s digits on each side of its point.")
        raise forms.ValidationError(problem % {"most": MOST_DIGITS})
    return number
