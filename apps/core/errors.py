"""The error codes of the envelope, and the exceptions that carry them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Self


class Code(StrEnum):
    http: int
    status: str
    retryable: bool

    def __new__(cls, name: str, http: int = 0, status: str = "refused", retryable: bool = False) -> Self:
        code = str.__new__(cls, name)
        code._value_, code.http, code.status, code.retryable = name, http, status, retryable
        return code

    UNAUTHENTICATED = "UNAUTHENTICATED", 401
    BAD_REQUEST = "BAD_REQUEST", 400
    TOO_LARGE = "TOO_LARGE", 413
    PERMISSION_DENIED = "PERMISSION_DENIED", 403
    POLICY_DENIED = "POLICY_DENIED", 403
    TOOL_NOT_FOUND = "TOOL_NOT_FOUND", 404
    NO_MATCH = "NO_MATCH", 404
    DISABLED = "DISABLED", 403
    VERSION_RETIRED = "VERSION_RETIRED", 410
    AMBIGUOUS_INTENT = "AMBIGUOUS_INTENT", 409
    INVALID_PARAM = "INVALID_PARAM", 422
    RATE_LIMITED = "RATE_LIMITED", 429, "refused", True
    LOOP_DETECTED = "LOOP_DETECTED", 429
    DEPTH_EXCEEDED = "DEPTH_EXCEEDED", 409
    DUPLICATE_CALL = "DUPLICATE_CALL", 409
    IN_PROGRESS = "IN_PROGRESS", 409, "refused", True
    KEY_REUSED = "KEY_REUSED", 422
    CONFLICT = "CONFLICT", 409
    CIRCUIT_OPEN = "CIRCUIT_OPEN", 503, "refused", True
    OVERLOADED = "OVERLOADED", 503, "refused", True
    GATEWAY_UNAVAILABLE = "GATEWAY_UNAVAILABLE", 503, "refused", True
    NOT_FOUND = "NOT_FOUND", 404, "failed"
    UPSTREAM_REJECTED = "UPSTREAM_REJECTED", 422, "failed"
    UPSTREAM_DENIED = "UPSTREAM_DENIED", 502, "failed"
    UNAVAILABLE = "UNAVAILABLE", 503, "failed", True
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN", 504, "unknown"
    APPROVAL_PENDING = "APPROVAL_PENDING", 202, "pending"
    RUNNING = "RUNNING", 202, "pending"
    APPROVAL_REJECTED = "APPROVAL_REJECTED", 403
    APPROVAL_EXPIRED = "APPROVAL_EXPIRED", 410
    SHADOWED = "SHADOWED", 202, "shadowed"


class ReachError(Exception):
    """Ends a call with an error envelope. The text is for a model to act on; `extra` joins the envelope."""

    def __init__(self, code: Code, message: str, suggestion: str = "", **extra: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.suggestion, self.extra = code, message, suggestion, extra


class Invalid(ReachError):
    """A person's input has faults; every one is listed, as (place, what is wrong)."""

    def __init__(self, faults: Iterable[tuple[str, str]]) -> None:
        self.faults = list(faults)
        lines = (f"{place}: {problem}" if place else problem for place, problem in self.faults)
        errors = [{"field": place, "message": problem} for place, problem in self.faults]
        super().__init__(Code.INVALID_PARAM, "\n".join(lines), errors=errors)


class Forbidden(ReachError):
    def __init__(self, message: str) -> None:
        super().__init__(Code.PERMISSION_DENIED, message)


class Conflict(ReachError):
    """Somebody else got there first."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.CONFLICT, message)


def bad_params(faults: list[tuple[str, str]], suggestion: str = "") -> ReachError:
    """INVALID_PARAM from (field, what it must be) pairs."""
    return ReachError(
        Code.INVALID_PARAM,
        " ".join(f"{field} {problem}." for field, problem in faults),
        suggestion or "Correct these parameters and call again; if a value is not known, ask the user for it.",
        errors=[{"field": field, "message": problem} for field, problem in faults],
    )


def in_mib(limit: int) -> str:
    return f"{limit / 2**20:g} MiB"
