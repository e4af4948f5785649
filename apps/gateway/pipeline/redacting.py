"""What of a call may be kept in the ledger, or be given to a model that writes a summary."""

from collections.abc import Iterator
from typing import Any

from apps.core.codec import Document
from apps.core.privacy.marks import MASK, Masked
from apps.core.privacy.redaction import as_sensitive, for_ledger, sensitive_values
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.outcome import Outcome


def redacted(parts: Document, outcome: Outcome) -> Document:
    """`parts` are named as the envelope's fields are."""
    call, fields, body = outcome.call, outcome.call.sensitive, _body(outcome)
    # These are not kept, but a sensitive value in them may recur in what is.
    unrecorded = [call.request.body.params, None if body is parts.get("data") else body]
    unrecorded += _other_results(call, fields, outcome.step_results)
    if fields:
        renamed = outcome.presented.renamed if outcome.presented else ()
        if is_withheld(outcome):
            unrecorded += as_sensitive(parts.get("data"), body if isinstance(body, str) else None)
            parts = _without_reply(parts)
        if briefs := parts.get("context"):
            parts = parts | {"context": briefs | {name: MASK for name in _may_rename(call) if name in briefs}}
        fields = fields.union(filter(None, renamed)) if renamed else fields
    return for_ledger(parts, fields, unrecorded, is_moved=bool(outcome.step_results) or call.request.is_step)


def inherited_values(call: CheckedCall) -> list[str]:
    """The sensitive values of its context and its flow. A call that waits keeps them, to mask its later records."""
    fields = call.sensitive
    return sensitive_values(_other_results(call, fields), fields)


def values_in_result(outcome: Outcome) -> list[str]:
    """
    The sensitive values that its result may hold with no name to find them by. Whatever uses the result needs
    them, as it has neither the reply nor the steps that the result came from.
    """
    call, shown = outcome.call, outcome.presented
    is_reshaped = outcome.reply and not (shown and shown.whole is outcome.reply.body)
    if not (is_reshaped or outcome.step_results):
        return []
    fields = call.sensitive
    # What `mask` covers has not reached the result.
    found = sensitive_values([_body(outcome)], fields.difference(call.point.presenter.settings.mask))
    found += sensitive_values(_other_results(call, fields, outcome.step_results), fields)
    if shown and shown.renamed:
        found += sensitive_values(as_sensitive(shown.whole) if "" in shown.renamed else [shown.whole], shown.renamed)
    return list(dict.fromkeys(found))


def is_withheld(outcome: Outcome) -> bool:
    """Whether something of its point's is sensitive, and the reply has no names to find it by."""
    call, shown, is_text = outcome.call, outcome.presented, outcome.reply and isinstance(outcome.reply.body, str)
    return bool((is_text or call.position.remainder or (shown and "" in shown.renamed)) and call.sensitive)


def _without_reply(parts: Document) -> Document:
    masks = {name: MASK for name in ("data", "upstream_reason") if parts.get(name) is not None}
    if reason := parts.get("upstream_reason"):
        masks["error_message"] = Masked(parts["error_message"].removesuffix(reason) + MASK)
    return parts | masks


def _body(outcome: Outcome) -> Any:
    return outcome.reply.body if outcome.reply and not isinstance(outcome.reply.body, bytes) else None


def _other_results(call: CheckedCall, fields: frozenset[str], of_steps: tuple[Any, ...] = ()) -> list[Any]:
    parent = call.request.parent
    results = [*call.context.values(), *of_steps, *(parent.values if parent else ())]
    if not (results or call.sensitive_values):
        return results
    return [*results, *as_sensitive(*call.sensitive_values, *(_texts(results) if fields else ()))]


def _texts(results: list[Any]) -> Iterator[str]:
    for result in results:
        yield from (item for item in (result if isinstance(result, list) else [result]) if isinstance(item, str))


def _may_rename(call: CheckedCall) -> Iterator[str]:
    """The context reads whose own records alone can tell which of their values are sensitive."""
    for name, entry in call.point.spec.context.items():
        if (point := call.catalogue.points.get(entry.target)) and point.presenter.may_rename:
            yield name
