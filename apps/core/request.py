"""What an agent asks for, whichever interface it came through."""

import os
import re
import time
from codecs import BOM_UTF8
from typing import Annotated, Any, Literal, get_args

import msgspec

from apps.core import codec
from apps.core.errors import Code, ReachError, in_mib
from apps.core.limits import limits
from apps.core.names import nearest
from apps.core.next_steps import NextStep

CURSOR_ARGUMENT = "_cursor"  # `meta.cursor`, for a model, which can fill in only arguments.
Action = Literal["read", "write", "execute"]
Label = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]


class Meta(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    session_id: Label | None = None
    trace_id: Label | None = None
    user: Label | None = None
    user_input: str | None = None
    version: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)] | None = None
    timeout_ms: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)] | None = None
    dry_run: bool | None = None
    repeat_of: Label | None = None
    hop: Annotated[str, msgspec.Meta(max_length=2000)] | None = None
    traceparent: Label | None = None
    cursor: Label | None = None


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    target: Label | None = None
    intent: str | None = None
    action: Action | None = None
    params: dict[str, Any] | None = None
    meta: Meta = Meta()


def new_id() -> str:
    """32 hex digits that sort by time, so that indexes on them only ever grow at the end."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def read_json(body: bytes, most_bytes: int = 0) -> Any:
    if len(body) > (most_bytes := most_bytes or limits.REACH_MAX_REQUEST_BYTES):
        limit = in_mib(most_bytes)
        raise ReachError(Code.TOO_LARGE, f"The request is larger than the limit of {limit}.", NextStep.MAKE_SMALLER)
    try:
        document = codec.decode(body.removeprefix(BOM_UTF8))
    except codec.TooDeep:
        raise _too_deep() from None
    except ValueError as error:
        cause = " It may hold half of a surrogate pair." if re.search(rb"(?i)\\ud[89a-f]", body) else ""
        raise _bad_request(f"The request is not valid JSON in UTF-8: {error}.{cause}") from None
    if codec.deeper_than(document, limits.REACH_MAX_NESTING, body):
        raise _too_deep()
    return document


def parse_request(body: Any) -> Request:
    """Checks a decoded request body against the request's shape and the stated limits."""
    if not isinstance(body, dict):
        raise _bad_request("The request must be a JSON object.")
    fields = {name: value for name, value in body.items() if value is not None}
    if "payload" in fields:
        if "params" in fields:
            raise _bad_request("payload is another name for params; send one of them.")
        fields["params"] = fields.pop("payload")
    if isinstance(meta := fields.get("meta"), dict):
        ids_as_text = {name: str(meta[name]) for name in ("user", "session_id") if type(meta.get(name)) is int}
        fields["meta"] = meta | ids_as_text
    try:
        request = msgspec.convert(fields, Request, strict=False)
    except msgspec.ValidationError as error:
        raise _bad_request(_explain(str(error))) from None
    if request.intent is not None:
        request = msgspec.structs.replace(request, intent=request.intent.strip() or None)
    if not (request.target or request.intent):
        raise _bad_request("The request needs a target or an intent.")
    check_intent_length(request.intent or "")
    return request


def with_cursor_argument(request: Request) -> Request:
    """Moves `_cursor` from the parameters to `meta`."""
    params = dict(request.params or {})
    try:
        cursor = msgspec.convert(params.pop(CURSOR_ARGUMENT), Label | None)
    except msgspec.ValidationError:
        raise _bad_request(f"{CURSOR_ARGUMENT} must be the next_cursor of the page before.") from None
    meta = msgspec.structs.replace(request.meta, cursor=cursor or request.meta.cursor)
    return msgspec.structs.replace(request, params=params, meta=meta)


def check_intent_length(intent: str) -> None:
    if len(intent) > limits.REACH_MAX_INTENT_CHARS:
        message = f"The intent has {len(intent)} characters; the limit is {limits.REACH_MAX_INTENT_CHARS}."
        raise ReachError(Code.TOO_LARGE, f"{message} Details belong in params.", NextStep.MAKE_SMALLER)


def _explain(problem: str) -> str:
    unknown = re.search(r"unknown field `(.{1,100}?)`", problem)
    known = (Meta if "$.meta" in problem else Request).__struct_fields__
    hint = ""
    if unknown:
        hint = nearest(unknown[1], known) or f" Known: {', '.join(known)}."
    elif problem.endswith("`$.action`"):
        hint = f" It must be one of {', '.join(get_args(Action))}."
    return f"{problem[:300].replace('$.', '')}.{hint}"


def _too_deep() -> ReachError:
    return ReachError(Code.TOO_LARGE, f"The request is nested more than {limits.REACH_MAX_NESTING} levels deep.")


def _bad_request(message: str) -> ReachError:
    return ReachError(Code.BAD_REQUEST, message, NextStep.FIX_REQUEST)
