"""Model fields that several apps share."""

from typing import Any

from django.db import models

from apps.core import codec


class DocumentField(models.Field[Any, Any]):
    """JSON kept as text. PostgreSQL's jsonb would reorder keys, and the order of a schema's properties is meant."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return self.to_python(value)

    def to_python(self, value: Any) -> Any:
        return codec.decode(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else codec.text(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.get_prep_value(self.value_from_object(obj))
