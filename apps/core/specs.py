"""The base of every declaration, and its faults in a person's words."""

import re
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from apps.core.errors import Invalid
from apps.core.names import MAX_NAME_LENGTH, POINT_NAME, nearest

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
TARGET = r"^[a-z0-9_.*]+$"
_PATTERN_WORDS = {
    NAME: "must be letters, digits, dots, dashes and underscores, beginning with a letter or a digit",
    POINT_NAME: "must be lower-case words joined by . and _, such as ticket.query",
    TARGET: "must be a ReachPoint's name, in which * matches anything",
}
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}


def parse_rate(rate: str) -> tuple[int, int]:
    """`120/minute` as (120, 60)."""
    count, _, period = (part.strip() for part in rate.partition("/"))
    if not count.isdecimal() or int(count) < 1 or period not in _PERIODS:
        raise ValueError(f"must be a count above 0 per {', '.join(_PERIODS)}, such as 120/minute")
    return int(count), _PERIODS[period]


def _checked_rate(rate: str) -> str:
    parse_rate(rate)
    return rate


def _number_only(value: Any) -> Any:
    if isinstance(value, bool):  # Pydantic would read `timeout_ms: true` as one millisecond.
        raise ValueError("must be a number, not true or false")
    return value


NUMBER = BeforeValidator(_number_only)
Name = Annotated[str, Field(pattern=NAME, max_length=MAX_NAME_LENGTH)]
PointName = Annotated[str, Field(pattern=POINT_NAME, max_length=MAX_NAME_LENGTH)]
Target = Annotated[str, Field(pattern=TARGET, max_length=2 * MAX_NAME_LENGTH)]
Text = Annotated[str, Field(min_length=1, max_length=20_000)]
Rate = Annotated[str, AfterValidator(_checked_rate)]
Count = Annotated[int, Field(ge=1, le=10**9), NUMBER]
Seconds = Annotated[float, Field(gt=0, le=366 * 86_400), NUMBER]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unstated(cls, document: Any) -> Any:
        """YAML reads `key:` with nothing after it as null."""
        if not isinstance(document, dict) or None not in document.values():
            return document
        return {key: value for key, value in document.items() if value is not None or key not in cls.model_fields}

    def as_document(self) -> dict[str, Any]:
        """What was stated, without the defaults."""
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)


S = TypeVar("S", bound=Spec)


def parse(kind: type[S], document: Any, place: str = "") -> S:
    """Raises Invalid with every fault, each under `place`."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise Invalid(
            (".".join(map(str, filter(lambda step: step != "", (place, *fault["loc"])))), _describe(kind, fault))
            for fault in error.errors(include_url=False)
        ) from None


def _describe(kind: type[Spec], fault: ErrorDetails) -> str:
    # A value is never repeated here: it may be a secret in the wrong place.
    if fault["type"] == "extra_forbidden":
        known = _keys_at(kind, fault["loc"][:-1])
        return f"is not a known key.{nearest(str(fault['loc'][-1]), known) or ' Known: ' + ', '.join(known) + '.'}"
    if fault["type"] == "missing":
        return "is required."
    if fault["type"] in ("model_type", "dict_type"):
        return "must be a mapping of keys to values."
    if fault["type"] == "string_pattern_mismatch" and fault["ctx"]["pattern"] in _PATTERN_WORDS:
        return f"{_PATTERN_WORDS[fault['ctx']['pattern']]}."
    return re.sub(r"^(Input|String|List|Dictionary) should", "must", fault["msg"].removeprefix("Value error, ")) + "."


def _keys_at(kind: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    for step in place:
        if step in kind.model_fields:
            kind = _model_in(kind.model_fields[str(step)].annotation) or kind
    return [field.alias or name for name, field in kind.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
