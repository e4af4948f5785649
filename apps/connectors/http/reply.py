"""Reads an HTTP response as data, text or bytes."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from apps.connectors import failures
from apps.connectors.base import Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.connectors.formats import soap
from apps.connectors.formats.reading import as_declared, read_json
from apps.connectors.formats.text import decode
from apps.connectors.formats.xml_data import read_xml
from apps.connectors.http.client import HttpResponse
from apps.core.codec import Document
from apps.registry.specs import Response

_TEXTUAL = re.compile(r"^$|^text/|[/+](json|xml|yaml)$|/(x-)?(ndjson|jsonl|yaml|csv|javascript|www-form-urlencoded)$")
_PAGES = ("text/html", "application/xhtml+xml")
_RECEIPTS = {
    202: "was accepted, and is not known to be finished",
    207: "was answered in parts, which may have failed",
    304: "was answered with Not Modified",
}
_NOT_MODIFIED = "The system answered 304, Not Modified: nothing has changed, so it sent no data."
_FIXED_BY_PROTOCOL = Response()  # For MCP, A2A and hosted functions, whose messages no setting describes.


def read_reply(response: HttpResponse, declared: Response = _FIXED_BY_PROTOCOL) -> Reply:
    """Raises SystemFailure for an error status, a SOAP fault, or a body that cannot be read."""
    try:
        return _read(response, declared)
    except SystemFailure as failure:
        if failure.effect == Effect.UNKNOWN and failure.reply is None:
            with suppress(SystemFailure):
                failure.reply = _text(response, declared)
        raise


def _read(response: HttpResponse, declared: Response) -> Reply:
    if response.status >= 400:
        failure = _error(response, declared)
        failure.headers = Reply(None, headers=response.headers).open_headers
        raise failure
    if response.status >= 300 and response.status != 304:
        raise failures.unreadable(f"has the status {response.status}")
    reply = Reply(_body(response, declared), response.status, response.media_type, len(response.content))
    reply.headers = response.headers
    reply.receipt = _RECEIPTS.get(response.status, "")
    if response.status == 304:
        reply.notices.append(_NOT_MODIFIED)
    if response.is_indirect:
        reply.is_indirect, reply.doubt = True, "is a redirect (303)"
    elif response.media_type in _PAGES and isinstance(reply.body, str) and "<" in reply.body:
        reply.doubt = "is an HTML page"  # Many servers put that label on a bare "ok" too.
    return reply


@lru_cache(maxsize=256)
def is_textual(media_type: str) -> bool:
    return bool(_TEXTUAL.search(media_type))


def _body(response: HttpResponse, declared: Response) -> Any:
    if not response.content:
        return None
    if declared.format == "auto" and not is_textual(response.media_type):
        return response.content
    try:
        text = _text(response, declared)
    except SystemFailure:
        if response.media_type or declared.format != "auto" or declared.charset or declared.mask:
            raise
        return response.content  # Nobody has said that it is text.
    if fault := _fault_in(text):
        if response.is_indirect:
            raise failures.unreadable("points to a result that reports a failure", body=fault)
        raise soap.failure_of(fault)
    return _value(text, response.media_type, declared)


def _value(text: str, media_type: str, declared: Response) -> Any:
    is_labelled_json = media_type.endswith(("/json", "+json"))
    if declared.format == "auto" and is_labelled_json:
        return read_json(text) if text.strip() else None
    # JSON under another label is still JSON: as text it would slip past `fields` and `mask`. And a system that
    # speaks XML or CSV may well word its errors in JSON.
    if text.lstrip().startswith(("{", "[")):
        with suppress(SystemFailure):
            return read_json(text)
    return as_declared(text, declared) if text else None


def _error(response: HttpResponse, declared: Response) -> SystemFailure:
    try:
        text = _text(response, declared) if is_textual(response.media_type) else ""
        if (fault := _fault_in(text)) and response.status in (400, 500):  # The statuses that SOAP gives its faults.
            return soap.failure_of(fault)
        body = fault or _account(text, response.media_type, declared)
    except SystemFailure as unreadable:
        failure = failures.from_status(response.status, None, response.retry_after_s)
        failure.message += f" {unreadable.message}"
        return failure
    return failures.from_status(response.status, body, response.retry_after_s)


def _account(text: str, media_type: str, declared: Response) -> Any:
    """An error need not be in the format of the results."""
    if declared.format == "xml":
        with suppress(SystemFailure):
            return as_declared(text, declared)
    if media_type == "text/html":
        return re.sub(r"<[^<>]*>", " ", re.sub(r"(?is)<(script|style)\b.*?(</\1>|\Z)", " ", text[:20_000]))
    return _value(text, media_type, _FIXED_BY_PROTOCOL)


def _fault_in(text: str) -> Document | None:
    return soap.fault_in(read_xml(text)) if soap.may_hold_fault(text) else None


def _text(response: HttpResponse, declared: Response) -> str:
    has_setting = declared is not _FIXED_BY_PROTOCOL
    return decode(response.content, response.media_type, response.charset, declared.charset, has_setting=has_setting)
