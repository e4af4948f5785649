"""From a system's reply to what the model reads: judge, select, project, mask, trim, summarise."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import jmespath
import msgspec
from django.utils.translation import gettext as _

from apps.bridge import headers, projection, summaries
from apps.bridge.concealment import Concealer
from apps.bridge.selection import Selection
from apps.bridge.trimming import trim
from apps.bridge.verdict import RULE_VARIABLES, Verdict, kind_of
from apps.connectors import failures
from apps.connectors.base import BESIDE_THE_DATA, Fault, Reply
from apps.connectors.failures import SystemFailure
from apps.core import codec, tokens
from apps.core.codec import Document
from apps.core.paths import ABSENT, dig
from apps.core.privacy.known_values import Secrets, Values
from apps.core.privacy.marks import MASK, holds_mask, masked_fields
from apps.core.privacy.masking import Keys
from apps.core.rules import rule_faults
from apps.core.rules.types import ANY, BOOL, Type
from apps.core.runtime.threads import SCANNING_WEIGHT
from apps.core.schema.shapes import Shape
from apps.registry.specs import PointSpec, Response

DEEPEST_REPLY = 100
LONGEST_REASON = 500
EXCERPT_TOKENS = 2000
MOST_CUTS_LISTED = 10
MOST_RENAMED = 64


class Presented(msgspec.Struct):
    data: Any = None
    summary: str = ""
    whole: Any = None  # Within `fields` and `mask`, before trimming.
    cuts: list[Document] = []
    notices: list[str] = []
    media_type: str = ""  # Set when `whole` is bytes.
    renamed: Sequence[str] = ()  # Where `select` has put sensitive values. The name of the whole is empty.
    tokens_in: int = 0
    tokens_out: int = 0
    headers: dict[str, str] = {}

    @property
    def truncated(self) -> list[Document]:
        listed = sorted(self.cuts, key=lambda cut: cut["path"].count("."))[:MOST_CUTS_LISTED]
        more = len(self.cuts) - len(listed)
        return [*listed, {"more_cuts": more}] if more else listed


class Presenter:
    def __init__(self, point: PointSpec, defaults: Response) -> None:
        self._point = point
        self.settings = settings = point.response.over(defaults)
        self._verdict = Verdict(settings, is_write=point.action != "read")
        self._fields = projection.field_tree(settings.fields, point.output_schema)
        self._concealer, self._sensitive = Concealer(settings), Keys(point.sensitive_fields)
        self._mask = self._concealer.keys
        self.weight_per_byte = SCANNING_WEIGHT if settings.redact else 1
        self._select = Selection(settings.select) if settings.select else None
        self.may_rename = self._select is not None and self._select.may_move(self._sensitive)
        declares_structure = point.output_schema is not None and "string" not in Shape(point.output_schema).types
        self.needs_structure = bool(self._select) or self._fields is not None or declares_structure

    def present(self, reply: Reply, params: Document, secrets: Secrets, *, is_part: bool = False) -> Presented:
        """Raises SystemFailure when the reply reports a failure or cannot be read."""
        result, body = Presented(notices=list(reply.notices)), reply.body
        encoded = body if isinstance(body, bytes) else codec.encode(body)
        if not isinstance(body, bytes):
            result.tokens_in = tokens.of_bytes(encoded)
            if codec.deeper_than(body, DEEPEST_REPLY, encoded):
                raise failures.unreadable(f"is nested more than {DEEPEST_REPLY} levels deep")
        self._verdict.judge(reply, params, result.notices)
        gaps: list[str] = []
        data = self._visible(reply, encoded, gaps)
        if reply.doubt and self._point.action != "read":
            has_declared_shape = (self._select or self._fields) and data not in (None, []) and not gaps
            if not (has_declared_shape or self._verdict.demands_a_sign_of_success(reply, params)):
                raise failures.unreadable(f"{reply.doubt}, and is not recognised as the result (perhaps a login page)")
        result.notices += gaps
        if shown := headers.for_agent(reply, self.settings, is_narrowed=bool(self._select or self._fields)):
            result.headers = self._hidden(shown, [shown, body, params], secrets, result.notices)
            if body is None and self.settings.headers is None:  # Where it is, is all that it says of a new thing.
                data = result.headers
        if self._concealer.may_change(encoded, secrets):
            sources = [data, body, params] if self._select else [body, params]
            data = self._hidden(data, sources, secrets, result.notices)
            if "{params." in (self.settings.summary or ""):
                params = self._hidden(params, sources, secrets)
        if self._select and self.may_rename:
            result.renamed = self._renamed(self._select, body)
        result.whole = data
        if isinstance(data, bytes):
            result.media_type = reply.media_type or "application/octet-stream"
            data = {"media_type": result.media_type, "size": reply.file.size if reply.file else len(data)}
        size = result.tokens_in if data is body else tokens.count(data)
        result.data, result.cuts = trim(data, self.settings.max_tokens, self.settings.max_items, size)
        result.tokens_out = tokens.count(result.data) if result.cuts else size
        if reply.is_partial and isinstance(body, list):
            result.notices.append(f"Only the first {len(body)} rows were read, and there are more. Narrow the request.")
            result.cuts = _with_unread_rest(result.cuts, data)
        elif reply.is_partial:  # A flow's result, which holds such rows.
            result.cuts = [*result.cuts, {"path": "", "more": True}]
        result.summary = self._summary(data, params, reply.receipt, result.notices, is_part)
        return result

    def judge(self, reply: Reply, params: Document) -> None:
        """Raises SystemFailure when the reply reports a failure."""
        self._verdict.judge(reply, params, [])

    def explain(self, failure: SystemFailure, params: Document, secrets: Secrets, hosts: Values) -> None:
        """Applies `refused_when`, and adds the system's own reason, without secrets, addresses or masked values."""
        self._verdict.apply_refused_when(failure, params)
        notices: list[str] = []
        try:
            body = self._concealer.hidden(failure.body, [failure.body, params], secrets, notices, is_reason=True)
        except RecursionError:
            return
        reason_in = failures.reason_in_xml if self.settings.format == "xml" else failures.reason_in
        reason = summaries.shortened(" ".join(hosts.hide(reason_in(body)).split()), LONGEST_REASON)
        failure.message = secrets.hide(failure.message)
        if reason:
            failure.details["upstream_reason"] = " ".join([reason, *notices])

    def excerpt(self, reply: Any, params: Document, secrets: Secrets) -> Any:
        """What a person is shown of a reply that left a write's outcome open. None if it cannot be masked."""
        is_opaque = self._mask.are_named_in(reply) if isinstance(reply, str) else not isinstance(reply, dict | list)
        if is_opaque or codec.deeper_than(reply, DEEPEST_REPLY):
            return None
        return trim(self._hidden(reply, [reply, params], secrets), EXCERPT_TOKENS)[0]

    def _hidden(self, value: Any, sources: list[Any], secrets: Secrets, notices: list[str] | None = None) -> Any:
        return self._concealer.hidden(value, sources, secrets, [] if notices is None else notices)

    def _visible(self, reply: Reply, encoded: bytes, notices: list[str]) -> Any:
        data, is_read = reply.body, self._point.action == "read"
        if isinstance(data, str | bytes) and (self.needs_structure or self._mask.are_named_in(data)):
            problem = f"is {kind_of(reply)} where JSON data was expected"
            if isinstance(data, str) and reply.media_type != "text/html":
                problem += " (for XML or CSV, the owner can set response.format)"
            if is_read or reply.media_type == "text/html":
                raise failures.unreadable(problem)
            notices.append(f"The reply {problem}, so it is not shown.")
            return None
        if self._select and (data := self._selected(self._select, data, encoded, notices)) is ABSENT:
            problem = f"has nothing at {self.settings.select}"
            if is_read and reply.body is not None:
                raise failures.unreadable(problem)
            notices.append(f"The reply {problem}.")
            return None
        gaps: set[str] = set()
        shown = projection.project(data, self._fields, gaps)
        if gaps and (lacking := list(islice(projection.missing([data], self._fields), 20))):
            notices.append(f"The reply lacks these declared fields: {', '.join(lacking)}.")
        if isinstance(data, dict) and BESIDE_THE_DATA in data and dig(shown, BESIDE_THE_DATA) is ABSENT:
            notices.append("The reply has blocks beside its data, which this tool's declared fields leave out.")
        return None if shown is ABSENT else shown

    def _selected(self, select: Selection, body: Any, encoded: bytes, notices: list[str]) -> Any:
        is_masked_already = MASK.encode() in encoded and holds_mask(body)  # As a flow's result may be.
        return select.of(body, notices, self._mask if is_masked_already or select.may_move(self._mask) else None)

    def _renamed(self, select: Selection, body: Any) -> list[str]:
        paths = masked_fields(select.of(body, [], self._sensitive))
        renamed = [path for path in paths if not self._sensitive.covers(path)]
        return renamed if len(renamed) <= MOST_RENAMED else [""]

    def _summary(self, data: Any, params: Document, receipt: str, notices: list[str], is_part: bool) -> str:
        caveat = f"{self._point.name} {receipt}." if receipt and self._point.action != "read" else ""
        if self.settings.summary:
            if summary := summaries.from_template(self.settings.summary, data, params, is_part=is_part):
                notices += [caveat] if caveat else []
                return summary
            if not notices and data not in (None, []):
                notices.append("The reply lacks a value that the usual summary needs.")
        return caveat or summaries.by_default(self._point.name, self._point.action, data)


def _with_unread_rest(cuts: list[Document], data: Any) -> list[Document]:
    count = len(data) if isinstance(data, list) else 0
    top = next((cut for cut in cuts if not cut["path"]), {"path": "", "shown": count, "total": count, "unit": "items"})
    return [{**top, "more": True}, *(cut for cut in cuts if cut["path"])]


def response_faults(response: Response, params: Type = ANY) -> Iterator[Fault]:
    yield from headers.header_faults(response)
    if response.select:
        try:
            jmespath.compile(response.select)
        except (jmespath.exceptions.JMESPathError, RecursionError) as error:
            problem = _("is not a JMESPath expression: %(reason)s.")
            yield "response.select", problem % {"reason": str(error).splitlines()[0].rstrip(":")}
    for name, variables in RULE_VARIABLES.items():
        if source := getattr(response, name):
            for problem in rule_faults(source, variables, gives=BOOL, params=params):
                yield f"response.{name}", problem
