"""The form of a budget."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from apps.console.forms import slots
from apps.console.forms.durations import duration
from apps.console.forms.rules.controls import CEL, Choices, chosen_in, picker, read_number
from apps.console.forms.rules.live import LiveWidget, VocabularyOf
from apps.console.forms.rules.vocabulary import Vocabulary
from apps.console.forms.slots import Slot
from apps.core import codec
from apps.core.errors import Invalid
from apps.core.rules.plain.reading import field_of
from apps.core.rules.plain.sentences import budget_sentence, field_words
from apps.core.specs import parse
from apps.registry.specs import Budget


class ValuePicker(LiveWidget):
    page_template = "console/rules/picker.html"

    def __init__(self, vocabulary_of: VocabularyOf, choices_in: Callable[[Vocabulary], Choices]) -> None:
        super().__init__(vocabulary_of)
        self.attrs, self.choices_in = {}, choices_in

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        choice, typed = chosen_in(data, name) or ("", "")
        return typed if choice == CEL else choice

    def describe(self, name: str, value: Any) -> dict[str, Any]:
        choices, value = dict(self.choices_in(self.vocabulary_of(self.document))), value or ""
        if field := field_of(value):
            choices.setdefault(value, field_words(field).translated)
        chosen = value if value in choices or not value else CEL
        return {"picker": picker(name, choices, (chosen, value), {"id": f"id_{name}"})}


class BudgetSentence(LiveWidget):
    page_template = "console/rules/budget.html"

    def describe(self, name: str, value: Any) -> dict[str, Any]:
        with suppress(Invalid):
            budget = budget_sentence(parse(Budget, self.document.get("budget")).as_document()).translated
            return {"sentence": _("It needs approval beyond this budget: %(budget)s.") % {"budget": budget}}
        return {"hint": _("Choose what is added up, and enter the limit.")}


def budget_slots(vocabulary_of: VocabularyOf) -> list[Slot]:
    def picked(key: str, choices_in: Callable[[Vocabulary], Choices], default: str | None = None) -> Slot:
        widget = ValuePicker(vocabulary_of, choices_in)
        return Slot(("budget", key), slots.Text(required=False, widget=widget), default=default)

    most = slots.number(("budget", "max")).named(_("Limit"))
    most.read = lambda typed: codec.decode(f"{read_number(typed):f}")
    sentence = forms.Field(label="", required=False, disabled=True, widget=BudgetSentence(vocabulary_of))
    return [
        slots.switch(("budget",)).named(_("Calls beyond a budget need approval"), wide=True).revealing(),
        picked("sum", _amounts).named(_("What is added up")),
        most,
        duration(("budget", "window_s"), Budget.model_fields["window_s"].default).named(_("Within any")),
        picked("per", _spenders, Budget.model_fields["per"].default).named(_("Counted for")),
        Slot(("budget", "sentence"), sentence),
    ]


def _declared(vocabulary: Vocabulary, *kinds: str) -> Choices:
    offers = [(cel, it) for cel, it in vocabulary.offers.items() if it.field.path[0] in ("params", "context")]
    return [(cel, field_words(it.field).translated) for cel, it in offers if it.kind in kinds]


def _amounts(vocabulary: Vocabulary) -> Choices:
    return [("", _("Choose…")), ("1", _("the number of calls")), *_declared(vocabulary, "number", "any")]


def _spenders(vocabulary: Vocabulary) -> Choices:
    usual = [
        ("agent.name", _("each agent")),
        ("meta.user", _("each end user")),
        ("point.name", _("everybody together")),
    ]
    fields = [(cel, label) for cel, label in _declared(vocabulary, "text", "number", "any") if not cel.endswith(")")]
    return [*usual, *((cel, _("each value of %(field)s") % {"field": label}) for cel, label in fields)]
