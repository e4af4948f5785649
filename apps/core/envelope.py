"""The one shape of every answer."""

import math
from itertools import compress
from operator import is_not
from typing import Any, Literal, TypedDict, Unpack

import msgspec

from apps.core.codec import Document
from apps.core.errors import Code, ReachError, StepReport
from apps.core.next_steps import NextStep

Status = Literal["succeeded", "failed", "refused", "unknown", "pending", "shadowed", "dry_run"]


class Envelope(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """docs/api.md explains the fields. One that has its default is left out of the JSON."""

    ok: bool
    status: Status
    call_id: str
    trace_id: str | None = None
    target: str | None = None
    version: int | None = None

    error_code: Code | None = None
    retryable: bool | None = None
    error_message: str | None = None
    upstream_reason: str | None = None
    next_step: NextStep | None = None
    suggestion: str | None = None
    retry_after_s: int | None = None
    errors: list[Document] | None = None
    candidates: list[Document] | None = None
    did_you_mean: str | None = None
    connect_url: str | None = None
    confirm_url: str | None = None
    first_call_id: str | None = None
    writes_since: list[Document] | None = None
    steps: list[StepReport] | None = None
    partly_done: bool = False

    summary: str | None = None
    summary_by: str | None = None
    data: Any = msgspec.UNSET
    content: list[Any] | None = None
    headers: dict[str, str] | None = None
    partial: bool = False
    next_cursor: str | None = None
    file: Document | None = None
    context: dict[str, str] | None = None
    notices: list[str] | None = None
    truncated: list[Document] | None = None
    detail_url: str | None = None
    unconfirmed: bool = False
    approval_required: bool = False
    replayed: bool = False

    @property
    def http_status(self) -> int:
        return self.error_code.http if self.error_code else 200

    def as_document(self) -> Document:
        values = msgspec.structs.astuple(self)
        return dict(compress(zip(self.__struct_fields__, values, strict=True), map(is_not, values, _DEFAULTS)))


_DEFAULTS = [field.default for field in msgspec.structs.fields(Envelope)]


class About(TypedDict, total=False):
    """What an envelope says of its call, whatever came of it."""

    call_id: str
    trace_id: str
    target: str
    version: int
    context: dict[str, str]
    notices: list[str]
    connect_url: str


def success(summary: str, data: Any = None, status: Status = "succeeded", **about: Unpack[About]) -> Envelope:
    return Envelope(ok=True, status=status, summary=summary, data=data, **about)


def failure(error: ReachError, **about: Unpack[About]) -> Envelope:
    fields: Document = {"status": error.status, **about, **error.details}
    if (wait := fields.get("retry_after_s")) is not None:
        fields["retry_after_s"] = max(1, math.ceil(wait))
    return Envelope(
        ok=False,
        error_code=error.code,
        retryable=error.code.retryable,
        error_message=error.full_message,
        next_step=error.next_step,
        suggestion=error.next_step.wording.format_map(fields) if error.next_step else "",
        **fields,
    )
