"""Teaches drf-spectacular what it cannot see."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema


class BearerKey(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "apps.api.protocol.PersonKeyAuthentication"
    name = "key"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        description = "An agent's key for discover, reach and calls; a person's key for the rest."
        return {"type": "http", "scheme": "bearer", "description": description}


class Schema(AutoSchema):
    def get_operation_id(self) -> str:
        """A collection and one of its entries would otherwise share a name."""
        return f"{super().get_operation_id()}{'_one' if self.path.endswith('}') else ''}"
