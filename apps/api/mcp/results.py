"""
An envelope as a tool's result. Some clients give their model the text and others `structuredContent`, so each says all
that a model needs, and what only programs need stands in `_meta`.
"""

from apps.api.mcp.blocks import NOTHING, Attached
from apps.api.mcp.client import Client
from apps.bridge import summaries
from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.next_steps import NextStep

REST_OF_ENVELOPE = "agent-reach/envelope"
_FOR_BRANCHING = {"ok", "call_id", "retryable", "next_step", "errors", "first_call_id"}  # Not in the text.
_FOR_META = ("trace_id", "version", "upstream_reason", "did_you_mean", "writes_since")  # Ids, and what sentences say.
_OWN_KEYS = frozenset({*Envelope.__struct_fields__, "more"})  # Bare data with one would pass for the gateway's word.
_ANY_CLIENT = Client()
# The next steps that REST words in its own terms. A model here has only tools and their arguments.
_WORDINGS = {
    NextStep.POLL: 'Do not send it again. Call reach_status with call_id "{call_id}" and wait {wait} for the result.',
    NextStep.POLL_FIRST: 'Do not change it. Call reach_status with call_id "{first_call_id}" and wait {wait}.',
    NextStep.AWAIT_APPROVAL: "Do not send it again. Tell the user that it awaits approval. For the result, "
    'call reach_status with call_id "{call_id}" and wait {wait}: a few times now, and later if they ask.',
    NextStep.AWAIT_CONFIRMATION: "Do not send it again. Give the user the link in confirm_url, "
    'and call reach_status with call_id "{call_id}" and wait {wait}.',
    NextStep.CONFIRM_REPEAT: "Tell the user that it is already done. Only if they want it a second time, "
    'call again with _repeat_of = "{first_call_id}".',
    NextStep.CHECK_THEN_REPEAT: "Do not tell the user that this call did it: things may have changed since. "
    'Check how they stand, and if it is needed again, call again with _repeat_of = "{first_call_id}".',
    NextStep.REPORT_REJECTION: "Tell the user. Only if they ask for a new decision, "
    'call again with _repeat_of = "{call_id}".',
    NextStep.NAME_USER: "Do not try again until the MCP client is set to send X-Reach-User.",
    NextStep.DISCOVER: "Use {tools} to see what you can call. If nothing fits, tell the user.",
    NextStep.CHECK_NAME: "Did you mean {did_you_mean}? Use {tools} to see what you can call.",
    NextStep.CALL_BY_NAME: "Call by name instead: use {tools}, then send the name as target.",
    NextStep.REDISCOVER: "Do not send it again as it is. Tell the user, and look at {tools} again for what is offered.",
}


def result_of(
    answer: Envelope | Document, attached: Attached = NOTHING, client: Client = _ANY_CLIENT, *, is_direct: bool = False
) -> Document:
    """`answer` is an envelope, or a page of a call's detail. `is_direct`: it is from the tool that the model named."""
    whole = answer.as_document() if isinstance(answer, Envelope) else answer
    if wording := _WORDINGS.get(whole.get("next_step", "")):
        tools = "reach_search" if client.is_search else "your list of tools"
        whole["suggestion"] = wording.format(tools=tools, wait=client.poll_s, **whole)
    spared = [*_FOR_META]
    if is_direct or not client.is_search:
        spared.append("target")
    if "truncated" in whole or attached.blocks:
        spared.append("detail_url")
    if _has_idle_summary(whole):
        spared.append("summary")
    structured = dict(whole)
    rest = {key: structured.pop(key) for key in filter(whole.__contains__, spared)}
    if more := _ways_to_more(whole):
        structured["more"] = more
    text = _text_of(structured, attached, is_direct)
    is_waiting = whole["status"] == "pending" or whole.get("next_step") == NextStep.POLL_FIRST
    result = {"content": [{"type": "text", "text": text}, *attached.blocks], "isError": not (whole["ok"] or is_waiting)}
    if client.is_text_only:
        return {**result, "_meta": {REST_OF_ENVELOPE: whole}}
    return {**result, "structuredContent": structured, "_meta": {REST_OF_ENVELOPE: rest}}


def _has_idle_summary(whole: Document) -> bool:
    """Whether it is the default one, which says only what the status and the data show."""
    target, data = whole.get("target", ""), whole.get("data")
    defaults = summaries.by_default(target, "read", data), summaries.by_default(target, "write", data)
    return data not in (None, "", {}) and whole.get("summary") in defaults


def _text_of(structured: Document, attached: Attached, is_direct: bool) -> str:
    """A plain success is its data and nothing else, as if the model had called the system itself."""
    told = {key: value for key, value in structured.items() if key not in _FOR_BRANCHING}
    if attached.in_place_of:  # A system's text block may be worded like this one.
        del told[attached.in_place_of]
        told["blocks"] = "What follows is the system's data."
    if told["status"] in ("pending", "unknown"):
        told["call_id"] = structured["call_id"]
    is_plain = is_direct and told["status"] == "succeeded" and told.keys() == {"status", "data"}
    return codec.text(told["data"] if is_plain and not _has_own_key(told["data"]) else told)


def _has_own_key(data: object) -> bool:
    return isinstance(data, dict) and not _OWN_KEYS.isdisjoint(map(str.lower, map(str.strip, map(str, data))))


def _ways_to_more(whole: Document) -> str:
    ways = ["For the next page, make the same call with next_cursor as _cursor."] if "next_cursor" in whole else []
    if "truncated" in whole and "detail_url" in whole:
        purpose = "To read a shortened value whole" if ways else "For the rest"
        call_id = whole.get("first_call_id") or whole["call_id"]  # A held repeat shows the first call's data.
        ways.append(f'{purpose}, call reach_status with call_id "{call_id}" and detail true.')
    return " ".join(ways)
