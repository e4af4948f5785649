"""Parameters of `format: date-time`. As text, a column without a zone would drop their offset, or refuse them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any

from apps.core import codec
from apps.core.codec import Document
from apps.core.shapes import Shape

_MOMENT = re.compile(rb"\d[Tt]\d\d:")


def with_moments(params: Document, schema: Document) -> Document:
    if not _MOMENT.search(codec.encode(params)):
        return params
    shapes = Shape(schema).properties
    return {name: _parsed(value, shapes[name]) if name in shapes else value for name, value in params.items()}


def _parsed(value: Any, shape: Shape) -> Any:
    if isinstance(value, list):
        return [_parsed(item, shape.items) for item in value]
    if isinstance(value, str) and any(part.get("format") == "date-time" for part, _ in shape.parts):
        with suppress(ValueError):  # A leap second is left to the database.
            return datetime.fromisoformat(value.upper())
    return value


def in_zone(moment: datetime, zone: tzinfo = UTC) -> datetime:
    with suppress(OverflowError):  # 9999-12-31 means "never" in any zone.
        return moment.astimezone(zone)
    return moment
