"""What the router knows about a ReachPoint, and the texts that it makes of that."""

import re
from dataclasses import dataclass
from typing import Any

from apps.core.schema.validation import subschemas
from apps.routing.lexical import spaced

LONGEST_TEXT = 4000


@dataclass(frozen=True)
class Card:
    name: str
    namespace: str
    action: str
    description: str
    not_for: str
    examples: tuple[str, ...]
    params_schema: dict[str, Any]

    @property
    def headline(self) -> str:
        return f"{spaced(self.name)}: {self.description}"[:LONGEST_TEXT]

    @property
    def outline(self) -> str:
        """The headline, with what each parameter is."""
        properties = self.params_schema.get("properties", {})
        about = "; ".join(_description(schema) or spaced(name) for name, schema in properties.items())
        return f"{self.headline} {about}".strip()[:LONGEST_TEXT]

    @property
    def wording(self) -> str:
        """Every word of the point, for the lexical index."""
        words = [self.headline, *self.examples]
        for schema in subschemas(self.params_schema):
            words += map(spaced, schema.get("properties", ()))
            words += [_description(schema), *(value for value in schema.get("enum", ()) if isinstance(value, str))]
            words += re.findall(r"[A-Z]{2,}", str(schema.get("pattern", "")))  # The TK of ^TK-[0-9]+$.
        return "\n".join(words)[: 5 * LONGEST_TEXT]

    @property
    def texts(self) -> list[str]:
        """All that the main model embeds."""
        return [self.headline, self.outline, *filter(None, [self.not_for])]

    @property
    def english_texts(self) -> list[str]:
        """A coined name misleads the English model, so it also reads the description without the name."""
        return [self.description[:LONGEST_TEXT], self.headline]


def _description(schema: Any) -> str:
    return str(schema.get("description", "")) if isinstance(schema, dict) else ""
