"""A point as discovery shows it."""

from apps.core.codec import Document
from apps.gateway.compiled import Point

FORMATS = ["reach"]


def describe(point: Point, format_name: str) -> Document:
    document = point.document
    return {
        "name": point.name,
        "description": document["description"],
        **({"not_for": document["not_for"]} if document.get("not_for") else {}),
        "action": point.action,
        "params_schema": point.params_schema,
        "output_schema": document.get("output_schema"),
        "version": point.version,
    }
