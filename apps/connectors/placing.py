"""For protocols that send one JSON document: where parameters and bound values go in it."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext as _

from apps.connectors.base import Fault, Invocation
from apps.connectors.templates import PLACEHOLDER, fill, placeholders
from apps.core import codec
from apps.core.codec import Document
from apps.core.names import nearest
from apps.core.paths import ABSENT, dig, with_value, without
from apps.core.schema.shapes import Shape
from apps.registry.specs import PointSpec

_READ_EXACTLY = ("sql", "variables", "params", "request")  # There `Customer` and `customer` are always two names.


def document(call: Invocation[Any], place: str, template: Document | None = None) -> Document:
    """The parameters that nothing else places, then the template, `mapper` and `bind`. The later wins."""
    rest, mapper = call.params, call.point.mapper
    if not (template or mapper or call.bound):
        return dict(rest)
    for name in (*placeholders(template), *mapper):
        rest = without(rest, name)
    filled = fill(template or {}, call.params)
    result = {**rest, **({} if filled is ABSENT else filled)}
    for name, target in mapper.items():
        if (value := dig(call.params, name)) is not ABSENT:
            result = with_value(result, target.removeprefix(f"{place}."), value)
    bound = {target.removeprefix(f"{place}."): value for target, value in call.bound.items()}
    for path in () if place in _READ_EXACTLY else bound:
        result = without_rivals(result, path)
    for path, value in bound.items():
        result = with_value(result, path, value)
    return result


def without_rivals(body: Any, path: str) -> Any:
    """Some servers read `Customer` or `customer[]` as `customer`, so neither may stand beside a bound value."""
    if not isinstance(body, dict) or not path:
        return body
    step, _, rest = path.partition(".")
    kept = {step: without_rivals(body[step], rest)} if rest and step in body else {}
    return unclaimed(body, [step]) | kept


def unclaimed(values: Document, claimed: list[str]) -> Document:
    names = {name.casefold() for name in claimed}
    return {
        key: value for key, value in values.items() if not names & {key.casefold(), key.partition("[")[0].casefold()}
    }


def sentence(template: str, params: Document) -> str:
    """Fills a template for a person or an agent to read. An absent parameter reads as "(not given)"."""

    def words(name: str) -> str:
        return "(not given)" if (value := dig(params, name)) is ABSENT else codec.plain(value)

    return PLACEHOLDER.sub(lambda found: words(found[1]), template)


def placeholder_faults(point: PointSpec, where: str, template: Any) -> Iterator[Fault]:
    known = Shape(point.params_schema).properties
    for name in sorted(set(placeholders(template))):
        if name not in known and name.partition(".")[0] not in known:
            yield where, _("the placeholder {%(name)s} has no parameter.") % {"name": name} + nearest(name, known)


def placing_faults(point: PointSpec, place: str) -> Iterator[Fault]:
    shape = Shape(point.params_schema)
    for name in point.mapper:
        if not ({name, name.partition(".")[0]} & shape.properties.keys() or shape.allows_more_keys):
            yield f"mapper.{name}", _("is not a parameter.") + nearest(name, shape.properties)
    for key in point.bind:
        if not key.startswith(f"{place}."):
            yield f"bind.{key}", _("must begin with %(place)s.") % {"place": place}
