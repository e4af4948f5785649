"""Parameters: lenient about types, strict about meaning."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError

from apps.core import codec
from apps.core.codec import Document
from apps.core.errors import bad_params
from apps.core.exact_number import ExactNumber
from apps.core.limits import limits
from apps.core.names import nearest
from apps.core.paths import ABSENT, join_path, map_leaves
from apps.core.schema.shapes import ANY_TYPE, Shape, type_name
from apps.core.schema.validation import compile_schema

MAX_FAULTS = 20
LONGEST_QUOTED = 80
LONGEST_NUMBER = 400  # Characters. Checking a bound takes time with the square of it.
Fault = tuple[str, str]

_EXPECTATIONS = {
    "pattern": "must match {}",
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "exclusiveMaximum": "must be below {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "minProperties": "must have at least {} keys",
    "maxProperties": "must have at most {} keys",
    "uniqueItems": "must not repeat an item",
}
BOUNDS = (*_EXPECTATIONS, "enum", "format", "not", "contains")
_OF_SHAPE = ("required", "additionalProperties", "unevaluatedProperties", "minProperties")
_FORMAT_EXAMPLES = {"date": "2026-03-31", "date-time": "2026-03-31T09:30:00Z", "time": "09:30:00Z", "duration": "P3D"}


class Parameters:
    """A point's `params_schema`, ready to check calls."""

    def __init__(self, schema: Document) -> None:
        self.shape = Shape(schema)
        self._validator = compile_schema(schema)
        self.has_defaults = b'"default"' in codec.encode(schema)

    def clean(self, params: Document) -> Document:
        """The parameters as the system will get them, or INVALID_PARAM with every fault."""
        coercion = _Coercion(fills_defaults=True)
        cleaned, faults = coercion.of_object(params, self.shape), coercion.faults
        if not self._validator.is_valid(cleaned):
            errors = islice(self._validator.iter_errors(cleaned), MAX_FAULTS)
            faults += (fault for error in errors for fault in self._explain(error))
        if faults:
            raise bad_params(list(dict.fromkeys(faults))[:MAX_FAULTS])
        return cleaned

    def check_bounds(self, params: Document) -> None:
        """For parameters that another schema has cleaned: their values must fit, but their shape may differ."""
        errors = self._validator.iter_errors(self.without_defaults(params))
        if broken := list(islice((error for error in errors if not self._is_of_shape(error)), MAX_FAULTS)):
            raise bad_params([fault for error in broken for fault in self._explain(error)])

    def _is_of_shape(self, error: ValidationError) -> bool:
        """Not if a value's being as it is led there, as in "at most 100, or else with a manager's name"."""
        if not {"then", "else"}.isdisjoint(error.evaluation_path):
            return False
        if error.kind.name == "type":  # A value of another type would slip past a bound.
            return all(self._shape_at(error.instance_path).keyword(bound) is ABSENT for bound in BOUNDS)
        if alternatives := error.kind.as_dict().get("context"):
            fitting = [causes for causes in alternatives if not any(_is_own_type(it, error) for it in causes)]
            return bool(fitting) and all(causes and all(map(self._is_of_shape, causes)) for causes in fitting)
        return error.kind.name in _OF_SHAPE

    def without_defaults(self, params: Document) -> Document:
        """What `clean` makes of them, less what it fills in."""
        return _Coercion(fills_defaults=False).of_object(params, self.shape)

    def _explain(self, error: ValidationError) -> Iterator[Fault]:
        place = ""
        for step in error.instance_path:
            place = f"{place}[{step}]" if isinstance(step, int) else join_path(place, step)
        details: Document = error.kind.as_dict()
        if error.kind.name == "required":
            name = details["property"]
            yield join_path(place, name), f"is required{self._about([*error.instance_path, name])}"
        elif "unexpected" in details:
            yield from ((join_path(place, str(name)), "is not allowed here") for name in details["unexpected"])
        else:
            yield place or "params", f"{_expectation(error)}; got {_quoted(error.instance)}"

    def _shape_at(self, path: list[str | int]) -> Shape:
        shape = self.shape
        for step in path:
            shape = shape.items if isinstance(step, int) else shape.of_field(step)
        return shape

    def _about(self, path: list[str | int]) -> str:
        shape = self._shape_at(path)
        facts = [] if shape.types == ANY_TYPE else [_type_list(shape.types)]
        if (options := shape.keyword("enum")) is not ABSENT:
            facts = [_one_of(options)]
        if (description := shape.keyword("description")) is not ABSENT:
            facts.append(description[:120].rstrip(". "))
        return f" ({': '.join(facts)})" if facts else ""


class _Coercion:
    def __init__(self, *, fills_defaults: bool) -> None:
        self._fills_defaults = fills_defaults
        self.faults: list[Fault] = []

    def _of(self, value: Any, shape: Shape, place: str, depth: int) -> Any:
        value = converted(value, shape.types)
        if depth > limits.REACH_MAX_NESTING:
            self.faults.append((place, f"is nested more than {limits.REACH_MAX_NESTING} levels deep"))
            return None
        if type(value) is ExactNumber and len(value.literal) > LONGEST_NUMBER:
            self.faults.append((place, f"must be a number of at most {LONGEST_NUMBER} characters"))
            return float(value)
        if isinstance(value, dict):
            return self.of_object(value, shape, place, depth)
        if isinstance(value, list):
            return [self._of(item, shape.items, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)]
        return value

    def of_object(self, value: Document, shape: Shape, place: str = "", depth: int = 0) -> Document:
        known = shape.properties
        is_open = shape.allows_more_keys or (bool(place) and not known)
        cleaned = {}
        for key, item in value.items():
            if key in known:
                # Models send null, or "", for an optional field that they have no value for.
                is_blank = item == "" and key not in shape.required and not known[key].takes_empty_text
                if not is_blank and (item is not None or "null" in known[key].types):
                    cleaned[key] = self._of(item, known[key], join_path(place, key), depth + 1)
            elif is_open or key in shape.required:
                cleaned[key] = self._of(item, shape.other_values, join_path(place, key), depth + 1)
            elif len(self.faults) < MAX_FAULTS:
                allowed = f"Allowed: {', '.join(islice(known, 30))}" if known else "This takes no parameters"
                problem = f"is not a parameter.{nearest(key, known)} {allowed}"
                self.faults.append((join_path(place, key[:LONGEST_QUOTED]), problem))
        if self._fills_defaults:
            cleaned |= {name: default for name, default in shape.defaults.items() if name not in cleaned}
        return cleaned


def converted(value: Any, types: frozenset[str]) -> Any:
    """Converts `value` to one of `types` if that keeps its meaning, as "5" to 5. Otherwise returns it as it is."""
    if type_name(value) in types:
        return value
    readings = [value]
    if isinstance(value, str):
        readings.append(codec.decode_or(value.lower() if len(value) <= len("false") else value))
    for reading in readings:
        if isinstance(reading, float) and "integer" in types and "number" not in types and reading.is_integer():
            return int(codec.as_decimal(reading))
        if reading is not None and type_name(reading) in types:
            return reading
        if type_name(reading) in ("integer", "number") and "string" in types:
            return codec.text(reading)
    return [value] if "array" in types and value is not None and value != "" else value


def _is_own_type(cause: ValidationError, error: ValidationError) -> bool:
    return cause.kind.name == "type" and cause.instance_path == error.instance_path


def _expectation(error: ValidationError) -> str:
    name = error.kind.name
    details: Document = error.kind.as_dict()
    if name == "type":
        return f"must be {_type_list(frozenset(details['types']))}"
    if name == "enum":
        return f"must be {_one_of(details['options'])}"
    if name == "format":
        example = _FORMAT_EXAMPLES.get(details["format"])
        return f"must be a valid {details['format']}" + (f", such as {example}" if example else "")
    if name in _EXPECTATIONS:
        return _EXPECTATIONS[name].format(*map(codec.plain, details.values()))
    if [] in details.get("context", ()):
        return "must fit exactly one of its alternatives, but fits several"
    if "context" in details:
        options = (" and ".join(_alternative(each, error) for each in errors[:3]) for errors in details["context"][:5])
        return f"must fit one of these: {'; or '.join(dict.fromkeys(options))}"
    return str(details.get("message") or f"breaks its schema's rule {'/'.join(map(str, error.schema_path))}")


def _alternative(error: ValidationError, parent: ValidationError) -> str:
    if error.kind.name == "required":
        return f"must have {error.kind.as_dict()['property']}"
    return " ".join([*map(str, error.instance_path[len(parent.instance_path) :]), _expectation(error)])


def _type_list(types: frozenset[str]) -> str:
    names = sorted(types - {"integer"} if "number" in types else types)
    return " or ".join(re.sub(r"^a (?=[aeiou])", "an ", f"a {name}") if name != "null" else name for name in names)


def _one_of(options: list[Any]) -> str:
    more = f" and {len(options) - 30} more" if len(options) > 30 else ""
    return f"one of {', '.join(map(codec.text, _as_given(options[:30])))}{more}"


def _as_given(value: Any) -> Any:
    return map_leaves(value, lambda leaf: codec.number(leaf) if isinstance(leaf, Decimal) else leaf)


def _quoted(value: Any) -> str:
    # Whole or not at all: the ledger could not recognise a cut sensitive value.
    text = codec.text(value := _as_given(value))
    return text if len(text) <= LONGEST_QUOTED else f"{_type_list(frozenset({type_name(value)}))} too long to quote"
