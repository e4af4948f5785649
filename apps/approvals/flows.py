"""A flow whose outcome is unknown is settled by its steps. One verdict on the whole could repeat one, or skip one."""

from apps.calls.models import UNSETTLED, Call, State
from apps.core.codec import Document
from apps.core.envelope import Envelope, failure
from apps.core.errors import Code, ReachError


def step_ids(flow: Call) -> list[str]:
    return [step["call_id"] for step in flow.envelope.get("steps", ()) if "call_id" in step]


def doubtful_steps(flow: Call) -> dict[str, Call | None]:
    """Each one's own call, if that is still kept. Empty for a call that is no flow."""
    steps = [step for step in flow.envelope.get("steps", ()) if step["status"] == "unknown"]
    calls = Call.objects.in_bulk(step_ids(flow))
    return {step["name"]: calls.get(step.get("call_id")) for step in steps}


def unsettled_steps(flow: Call) -> list[str]:
    return [
        f"{name} ({call.target})" for name, call in doubtful_steps(flow).items() if call and call.state in UNSETTLED
    ]


def outcome(flow: Call, *, done: bool) -> Envelope | None:
    """`done` is a person's word on the steps that have no call of their own. None if nothing took effect."""
    doubtful = doubtful_steps(flow)
    steps = [
        _settled(step, doubtful[step["name"]], done) if step["name"] in doubtful else step
        for step in flow.envelope["steps"]
    ]
    if all(step["status"] in ("succeeded", "skipped") for step in steps):
        summary = "A person confirmed that every step took effect."
        return {"ok": True, "status": "succeeded", **flow.identity, "summary": summary, "data": None}
    if not (effects := [step["name"] for step in steps if step["took_effect"]]):
        return None
    message = f"A person has settled the flow, which did not finish. Took effect: {', '.join(effects)}."
    suggestion = "Do not send it again: that would repeat what took effect. Tell the user what was done."
    error = ReachError(Code.UPSTREAM_REJECTED, message, suggestion, steps=steps, partly_done=True)
    return failure(error, **flow.identity)


def _settled(step: Document, call: Call | None, done: bool) -> Document:
    writes = step["took_effect"] is None
    succeeded = call.state == State.SUCCEEDED if call else done and writes
    kept = {key: value for key, value in step.items() if key != "error_code"}
    took_effect = writes and (succeeded or bool(call and call.partly_done))
    return kept | {"status": "succeeded" if succeeded else "failed", "took_effect": took_effect}
