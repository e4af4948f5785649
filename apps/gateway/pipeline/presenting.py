"""From a reply to a successful outcome, by way of the Bridge."""

from urllib.parse import urlencode

from django.conf import settings
from msgspec.structs import replace

from apps.bridge.next_page import Rest
from apps.bridge.presenter import Presented
from apps.connectors.base import BESIDE_THE_DATA, Reply
from apps.connectors.failures import SystemFailure
from apps.connectors.formats.reading import as_declared
from apps.core.envelope import Envelope
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.pipeline import paging


def present(call: CheckedCall, reply: Reply) -> Outcome:
    """Raises SystemFailure when the reply is a failure in disguise."""
    return present_page(call, *with_rest(call, reply))


def with_rest(call: CheckedCall, reply: Reply) -> tuple[Reply, Rest]:
    """The reply in its declared format, and what the system has beyond it. Raises SystemFailure."""
    # Such as an MCP tool's text. A reply over HTTP has been read already.
    if isinstance(reply.body, str) and (declared := call.point.presenter.settings).format in ("xml", "csv"):
        try:
            reply = replace(reply, body=as_declared(reply.body, declared))
        except SystemFailure as failure:
            failure.reply = reply.body
            raise
    return reply, paging.rest_after(call, reply)


def present_page(call: CheckedCall, reply: Reply, rest: Rest) -> Outcome:
    is_part = rest.is_left or bool(call.request.body.meta.cursor)
    try:
        shown = call.point.presenter.present(reply, call.params, call.secrets, is_part=is_part)
    except SystemFailure as failure:
        failure.reply = reply.body
        raise
    return paging.with_cursor(succeeded(call, shown, reply), rest)


def succeeded(call: CheckedCall, shown: Presented, reply: Reply | None = None) -> Outcome:
    point, request = call.point, call.request
    about = (replace(call, notices=(*call.notices, *shown.notices)) if shown.notices else call).about
    data, content = shown.data, None
    if point.system.spec.protocol == "mcp" and isinstance(data, dict) and isinstance(data.get(BESIDE_THE_DATA), list):
        content = (data := dict(data)).pop(BESIDE_THE_DATA)
    envelope = Envelope(
        ok=True,
        status="succeeded",
        summary=shown.summary,
        data=data,
        content=content or None,
        headers=shown.headers or None,
        unconfirmed=bool(reply and reply.receipt) and point.action != "read",
        truncated=shown.truncated if shown.cuts else None,
        detail_url=detail_url(request.id, user=request.user) if shown.cuts or shown.media_type else None,
        **about,
    )
    request.stopwatch.lap("bridge")
    return Outcome(call, envelope, reply, shown)


def detail_url(call_id: str, **query: object) -> str:
    stated = urlencode({name: value for name, value in query.items() if value or name == "path"})
    return f"{settings.REACH_PUBLIC_URL}/api/v1/calls/{call_id}/detail{'?' if stated else ''}{stated}"
