"""Slots for the pydantic specs of declarations and of connectors, a third party's too."""

from functools import cache

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from apps.console.editing import slots
from apps.console.editing.slots import Slot
from apps.core.shapes import Shape
from apps.core.specs import Spec

# A field that is not here is labelled by its name, and explained by its `description`.
CONNECTOR_WORDS: dict[str, tuple[StrOrPromise, StrOrPromise]] = {
    "endpoint.method": (_("Method"), ""),
    "endpoint.path": (_("Path"), _("After the system's address, with parameters in braces: /tickets/{ticket_id}")),
    "endpoint.headers": (_("Fixed headers"), ""),
    "endpoint.query": (_("Query"), ""),
    "endpoint.body": (_("Body template"), _("Leave it empty to send the parameters as they are.")),
    "endpoint.statement": (_("SQL statement"), _("Parameters follow a colon: where id = :order_id")),
    "endpoint.tool": (_("Tool"), ""),
    "auth.username": (_("User name"), ""),
    "auth.header": (_("Header that carries it"), ""),
    "auth.query": (_("Or the query parameter that carries it"), ""),
}
LONG_TEXTS = ("statement", "query", "question", "message", "document")


@cache
def _shape_of(kind: type[Spec]) -> Shape:
    return Shape(kind.model_json_schema())


class Fields:
    """Picks a spec's values by dotted path."""

    def __init__(self, kind: type[Spec]) -> None:
        self._shape = _shape_of(kind)

    def __call__(self, place: str, label: StrOrPromise, help_text: StrOrPromise = "", **attrs: object) -> Slot:
        path, shape = tuple(place.split(".")), self._shape
        for step in path:
            shape = shape.properties[step]
        return slots.slot_for(path, shape, required=place in self._shape.required).named(label, help_text, **attrs)


def connector_slots(kind: type[Spec], key: str) -> list[Slot]:
    found = []
    for slot in slots.slots_for(_shape_of(kind), (key,)):
        if slot.path[-1] in LONG_TEXTS and slot.read is slots.line(slot.path).read and slot.default is None:
            long = slots.paragraph(slot.path, 3, "code") if key == "endpoint" else slot
            slot = long.named(slot.field.label or "", slot.field.help_text)
        explained = gettext(str(slot.field.help_text)) if slot.field.help_text else ""
        label, help_text = CONNECTOR_WORDS.get(".".join(slot.path), (slot.field.label or "", ""))
        found.append(slot.named(label, help_text or explained))
    return found
