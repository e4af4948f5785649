"""Where a value comes from, chosen from a list. The document holds its CEL."""

from decimal import Decimal
from typing import Any

from django import forms
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from apps.console.forms.rules import controls
from apps.console.forms.rules.controls import CEL, Chosen, chosen_in, picker
from apps.console.forms.rules.vocabulary import Vocabulary
from apps.console.forms.slots import Path, Slot
from apps.core import codec
from apps.core.rules.plain.clauses import Field, cel_of
from apps.core.rules.plain.reading import value_of
from apps.core.rules.plain.sentences import source_words

_PARAMETER, _TEXT, _NUMBER = ":parameter", ":text", ":number"
_USUAL = ("meta.user", "meta.verified_user", "meta.session_id", "agent.name")


class SourceInput(forms.Widget):
    def __init__(self, fields: list[str]) -> None:
        super().__init__()
        self.fields = fields

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Chosen | None:
        return chosen_in(data, name)

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        choice, typed = value or ("", "")
        fields = dict.fromkeys([*self.fields, *[choice] * (choice not in ("", _PARAMETER, _TEXT, _NUMBER, CEL))])
        choices = {"": "—"} | {cel: source_words(cel).translated for cel in fields}
        choices |= {_PARAMETER: _("Another parameter…"), _TEXT: _("A fixed text…"), _NUMBER: _("A fixed number…")}
        choices |= {"true": _("Always yes"), "false": _("Always no")}
        return picker(name, choices, (choice, typed), self.build_attrs(self.attrs, attrs))


def source_slot(path: Path, vocabulary: Vocabulary) -> Slot:
    offered = (it for it in vocabulary.offers.values() if not it.field.measure)
    declared = [it.field.cel for it in offered if it.field.path[0] in ("params", "context")]
    return Slot(path, forms.Field(required=False, widget=SourceInput([*_USUAL, *declared])), _show, _read)


def _show(source: Any) -> Chosen:
    match value := value_of(cel := codec.plain(source)):
        case Field() | bool():
            return cel_of(value), ""
        case str():
            return _TEXT, value
        case Decimal():
            return _NUMBER, cel_of(value)
    return CEL, cel.replace("\r\n", "\n").strip()


def _read(chosen: Chosen) -> str:
    choice, typed = chosen
    if choice == _PARAMETER:
        return controls.read_field(f"params{controls.ANY_FIELD}", typed).cel
    if choice == _TEXT:
        return cel_of(controls.read_text(typed))
    if choice == _NUMBER:
        return cel_of(controls.read_number(typed))
    if choice == CEL and not typed:
        raise forms.ValidationError(_("Enter a value."))
    return typed or choice
