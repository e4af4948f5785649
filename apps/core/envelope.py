"""The one shape of every answer."""

import math

from apps.core.codec import Document
from apps.core.errors import Code, ReachError

Envelope = Document


def failure(error: ReachError, **identity: object) -> Envelope:
    """`identity` is what names the call: its id, trace, target and version."""
    code = error.code
    envelope = {
        "ok": False,
        "status": code.status,
        **identity,
        "error_code": code.value,
        "retryable": code.retryable,
        "error_message": error.message,
        "suggestion": error.suggestion,
        **error.extra,
    }
    if (wait := error.extra.get("retry_after_s")) is not None:
        envelope["retry_after_s"] = max(1, math.ceil(wait))
    return envelope


def http_status(envelope: Envelope) -> int:
    return 200 if envelope["ok"] else Code[envelope["error_code"]].http
