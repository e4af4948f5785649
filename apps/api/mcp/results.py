"""An envelope as a tool's result: whole for the client's program, and in short for its model."""

import re
from base64 import b64encode
from typing import Any

from mcp_types import ContentBlock
from pydantic import TypeAdapter, ValidationError

from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope

LARGEST_MEDIA_BYTES = 2 * 2**20
_SHOWN_MEDIA = re.compile(r"image/(png|jpeg|gif|webp)|audio/.+")  # Any other image fails a vendor's whole request.
_FOR_PROGRAMS = frozenset({"ok", "call_id", "trace_id", "version", "detail_url", "errors", "first_call_id"})
_BLOCKS: TypeAdapter[list[ContentBlock]] = TypeAdapter(list[ContentBlock])
# The pipeline's hints speak of REST. Each pattern, with what it becomes on /mcp and on /mcp/search.
_HINTS = [
    (re.compile(pattern), listing, searching or listing)
    for pattern, listing, searching in (
        (r"Poll calls/(\w+)", r'Wait: call reach_status with call_id "\1" and wait 20', ""),
        (r"poll calls/(\w+)", r'call reach_status with call_id "\1" and wait 20', ""),
        (r"\bmeta\.repeat_of\b", "_repeat_of", ""),
        (r"without meta\.user\b", "until the MCP client is set to send X-Reach-User", ""),
        (r"\b([Uu]se) discover\b", r"\1 your list of tools", r"\1 reach_search"),
        (r"\bdiscover again\b", "list the tools again", "use reach_search"),
        (r"\bDiscover again\b", "List the tools again", "Use reach_search"),
    )
]


def result_of(envelope: Envelope, blocks: list[Document] | None = None, *, is_search: bool = False) -> Document:
    """`blocks` show the envelope's data, in place of its JSON."""
    if hint := envelope.get("suggestion"):
        for pattern, listing, searching in _HINTS:
            hint = pattern.sub(searching if is_search else listing, hint)
        envelope = {**envelope, "suggestion": hint}
    told = {key: value for key, value in envelope.items() if key not in _FOR_PROGRAMS}
    if not is_search:  # The model has named the tool itself.
        told.pop("target", None)
    if blocks:
        del told["data"]
    if envelope.get("status") in ("pending", "unknown"):
        told["call_id"] = envelope["call_id"]
    if "truncated" in envelope and "detail_url" in envelope:
        told["more"] = f'For the rest, call reach_status with call_id "{envelope["call_id"]}" and detail true.'
    elif "detail_url" in envelope and not blocks:
        told["detail_url"] = envelope["detail_url"]
    content = [{"type": "text", "text": codec.text(told)}, *(blocks or ())]
    return {"content": content, "structuredContent": envelope, "isError": not envelope["ok"]}


def is_media_to_show(envelope: Envelope) -> bool:
    data = envelope.get("data")
    return (
        "detail_url" in envelope
        and "truncated" not in envelope
        and isinstance(data, dict)
        and bool(_SHOWN_MEDIA.fullmatch(str(data.get("media_type"))))
        and data["size"] <= LARGEST_MEDIA_BYTES
    )


def media_block(media_type: str, content: bytes) -> Document:
    return {"type": media_type.partition("/")[0], "data": b64encode(content).decode(), "mimeType": media_type}


def upstream_blocks(data: list[Any]) -> list[Document]:
    """An upstream tool's mixed content, as far as `fields` and `mask` have left it whole."""
    blocks = [_with_text(block) for block in data]
    try:
        _BLOCKS.validate_python(blocks)
    except ValidationError:
        return []
    return blocks if all("type" in block for block in blocks) else []


def _with_text(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    if "resource" in block:
        return {**block, "resource": _with_text(block["resource"])}
    return {**block, "text": codec.plain(block["text"])} if "text" in block else block
