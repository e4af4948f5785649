"""What came of a call: the agent's answer, and all else that the ledger and the stored call need."""

from collections.abc import Callable
from typing import Any

import msgspec

from apps.bridge.presenter import Presented
from apps.calls.models import Cursor, in_doubt, running
from apps.connectors.base import Pending, Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.core.envelope import Envelope, failure
from apps.core.errors import ReachError
from apps.core.messages import Message
from apps.files.models import File
from apps.gateway.call.checked import CheckedCall


class Outcome(msgspec.Struct, frozen=True):
    call: CheckedCall
    envelope: Envelope
    reply: Reply | None = None
    presented: Presented | None = None
    failure: SystemFailure | None = None
    pending: Pending | None = None
    files: tuple[File, ...] = ()  # Those that its reply gave.
    attempts: int = 0
    failed_attempts: tuple[str, ...] = ()  # Their error codes.
    timed_out: bool = False
    step_results: tuple[Any, ...] = ()  # A flow's. They are not recorded, but their sensitive values may recur.
    save_steps: Callable[[], None] | None = None  # A flow's, to run in the transaction that stores this outcome.
    would_need_approval: bool | None = None  # Of a shadowed write.
    summary_by: str | None = None  # If a model was asked for one.
    remarks: tuple[Message, ...] = ()  # Of a mock trial: what the checks would make of a real call.
    verdict: str = ""  # And the gravest of their verdicts, by its name in lower case.
    caveat: str = ""  # What any summary must add about a list that is not whole.
    cursor: Cursor | None = None  # What `next_cursor` stands for, to be stored with the record.
    masked_intent: str = ""  # Once it is recorded.

    @classmethod
    def refused(cls, call: CheckedCall, error: ReachError) -> "Outcome":
        return cls(call, failure(error, **call.about))

    @classmethod
    def failed(cls, call: CheckedCall, cause: SystemFailure, **more: Any) -> "Outcome":
        # The frames that it passed hold it in turn, and so would keep the call and its reply until a collection.
        cause.__traceback__ = cause.__context__ = cause.__cause__ = None
        is_in_doubt = cause.effect == Effect.UNKNOWN
        error = in_doubt(cause, is_idempotent=call.point.spec.is_idempotent) if is_in_doubt else cause
        return cls(call, failure(error, **call.about), failure=cause, **more)

    @classmethod
    def running(cls, call: CheckedCall, pending: Pending) -> "Outcome":
        return cls(call, failure(running(pending.message), **call.about), pending=pending)

    @property
    def size(self) -> int:
        return self.call.weight + (self.reply.size if self.reply else 0)
