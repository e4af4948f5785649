"""SOAP 1.1 and 1.2: a fault is a failure with a reason, and never an outage."""

import re
from typing import Any

from apps.connectors import failures
from apps.connectors.failures import SystemFailure
from apps.connectors.formats.xml_data import TEXT
from apps.core.codec import Document
from apps.core.paths import ABSENT, dig

SOAP_1_2 = "http://www.w3.org/2003/05/soap-envelope"
_ENVELOPE = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:[\w.-]+:)?Envelope[\s>]", re.DOTALL)
# These blame the message. Any other code may have come after the work.
_REFUSALS = ("Client", "Sender", "VersionMismatch", "MustUnderstand", "DataEncodingUnknown")


def may_hold_fault(text: str) -> bool:
    """A quick look that spares other replies the parsing."""
    return _ENVELOPE.match(text) is not None and "Fault" in text


def fault_in(document: Document) -> Document | None:
    """In the shape of a JSON-RPC error, for both versions: `code`, such as Client.NoSuchId, `message` and `data`."""
    if (found := dig(document, "Envelope.Body.Fault")) is ABSENT:
        return None
    fault = found if isinstance(found, dict) else {}
    codes, code = [fault.get("faultcode")], fault.get("Code")
    while isinstance(code, dict):
        codes.append(code.get("Value"))
        code = code.get("Subcode")
    return {
        "code": ".".join(text.rpartition(":")[2] for text in map(_text, codes) if text),
        "message": _text(fault.get("faultstring")) or _text(dig(fault, "Reason.Text")),
        "data": fault.get("detail") or fault.get("Detail") or None,
    }


def failure_of(fault: Document) -> SystemFailure:
    if fault["code"].partition(".")[0] in _REFUSALS:
        return failures.rejected(fault)
    return failures.reported(fault)


def _text(element: Any) -> str:
    """A reason may be given in several languages. The first is taken."""
    first = element[0] if isinstance(element, list) and element else element
    text = first.get(TEXT) if isinstance(first, dict) else first
    return text if isinstance(text, str) else ""
