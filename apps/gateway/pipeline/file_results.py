"""Makes what a system gives into a file of the calling agent and user."""

from collections.abc import AsyncIterable, AsyncIterator
from functools import partial

from django.conf import settings
from msgspec.structs import replace

from apps.connectors import failures
from apps.connectors.base import Reply
from apps.connectors.failures import Effect, SystemFailure
from apps.core.codec import Document
from apps.core.errors import ReachError
from apps.core.runtime.threads import offload_if_large, run_db
from apps.files import names, store, streams
from apps.files.models import File
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.call.request import Entrance

SHORTEST_SECRET_SOUGHT = 12  # A shorter one may stand in a file by chance.
_MAY_HIDE_A_NAME = (b"\0", b"\\u", b"&#")  # UTF-16, and the escapes of JSON and XML.
_UNCHECKABLE = "is a file that cannot be checked for masked fields"


class ResultFiles:
    """One call's FileKeeper."""

    __slots__ = ("_call", "kept")

    def __init__(self, call: CheckedCall) -> None:
        self._call = call
        self.kept: list[File] = []

    @property
    def _hides_something(self) -> bool:
        response = self._call.point.presenter.settings
        return bool(response.mask or response.redact)

    def takes(self, media_type: str, *, is_declared: bool) -> bool:
        presenter = self._call.point.presenter
        is_data = presenter.needs_structure or (presenter.settings.format != "auto" and not is_declared)
        return not is_data and self.may_pass(media_type)

    def may_pass(self, media_type: str) -> bool:
        return not self._hides_something or _has_no_fields(media_type)

    async def keep(self, content: streams.Content, media_type: str, name: str = "", size: int = 0) -> File:
        call, request = self._call, self._call.request
        media_type = names.media_type_of(media_type, name)
        name = names.plain_name("" if self._hides_something else call.secrets.hide(name), media_type)
        spellings = (call.credential or call.point.system.credential).hidden
        if secrets := [text.encode() for text in spellings if len(text) >= SHORTEST_SECRET_SOUGHT]:
            size = len(content) if isinstance(content, bytes) else size
            content = _without(secrets, streams.in_pieces(content) if isinstance(content, bytes) else content)
        # A step's handle may be in its flow's result, which can be replayed.
        ttl_s = settings.REACH_RESULT_TTL_S if request.is_step or call.is_stored else settings.REACH_DETAIL_TTL_S
        try:
            file = await streams.keep(
                request.owner, content, name, media_type, ttl_s=ttl_s, size=size, target=call.point.name
            )
            if request.is_step:  # Its flow may pause for longer than a result is kept.
                await run_db(partial(store.hold, [file], request.root_id))
        except SystemFailure:
            raise
        except ReachError as error:  # The system has answered, so this must not pass for "nothing was sent".
            message = f"The system's reply could not be kept as a file. {error.message}"
            raise SystemFailure(error.code, message, Effect.UNKNOWN, error.next_step) from None
        self.kept.append(file)
        return file

    async def added_to(self, outcome: Outcome) -> Outcome:
        """Gives a reply that the Bridge has let through its handle. Raises SystemFailure."""
        reply, shown = outcome.reply, outcome.presented
        if reply and shown and Entrance.CONTEXT not in self._call.request.entrance:
            if shown.media_type:
                outcome = await self._as_file(outcome, reply)
            elif reply.attachment and self.takes(reply.media_type, is_declared=False):
                outcome = await self._beside_text(outcome, reply)
        return replace(outcome, files=tuple(self.kept)) if self.kept else outcome

    async def _as_file(self, outcome: Outcome, reply: Reply) -> Outcome:
        if reply.file:
            return _with_data(outcome, reply.file.handle)
        if self.may_pass(reply.media_type) or await offload_if_large(reply.size, partial(self._is_cleared, reply)):
            return await self._in_place_of_bytes(outcome, reply)
        if self._call.point.action == "read":
            raise failures.unreadable(f"{_UNCHECKABLE}; for a binary that holds none, set endpoint.download")
        assert outcome.presented
        unshown = replace(outcome.presented, whole=None, media_type="")
        outcome = replace(outcome, envelope=replace(outcome.envelope, detail_url=None), presented=unshown)
        return _noting(_with_data(outcome, None), f"The reply {_UNCHECKABLE}, so it is not shown.")

    def _is_cleared(self, reply: Reply) -> bool:
        """An owner can vouch for a binary, but not for a text, whatever its label."""
        try:
            reply.body.decode()
        except UnicodeError:
            return reply.is_vouched_for
        if reply.is_vouched_for and b"\0" in reply.body:  # Such as a tar archive.
            return True
        # The Bridge has looked for the masked names, which shows something only if each would be spelt out.
        return not (self._call.point.presenter.settings.redact or any(sign in reply.body for sign in _MAY_HIDE_A_NAME))

    async def _beside_text(self, outcome: Outcome, reply: Reply) -> Outcome:
        try:
            file = await self.keep(reply.attachment, reply.media_type, reply.filename)
        except SystemFailure as failure:
            return _noting(outcome, failure.message)
        return replace(outcome, envelope=replace(outcome.envelope, file=file.handle))

    async def _in_place_of_bytes(self, outcome: Outcome, reply: Reply) -> Outcome:
        try:
            return _with_data(outcome, (await self.keep(reply.body, reply.media_type, reply.filename)).handle)
        except _HoldsSecret:
            raise
        except SystemFailure as failure:  # The answer stands without a handle, since its detail has the bytes.
            return _noting(outcome, failure.message)


class _HoldsSecret(SystemFailure):
    def __init__(self) -> None:
        cause = failures.unreadable("is a file that holds the gateway's own credential, so it is not passed on")
        super().__init__(cause.code, cause.message, cause.effect, cause.next_step)


async def _without(secrets: list[bytes], pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    tail, overlap = b"", max(map(len, secrets))
    async for piece in pieces:
        seam = tail + piece[:overlap]
        if any(secret in piece or secret in seam for secret in secrets):
            raise _HoldsSecret
        tail = (tail + piece[-overlap:])[-overlap:]
        yield piece


def _has_no_fields(media_type: str) -> bool:
    return media_type.startswith(("image/", "audio/", "video/")) and not media_type.endswith("+xml")


def _with_data(outcome: Outcome, data: Document | None) -> Outcome:
    assert outcome.presented
    envelope, shown = replace(outcome.envelope, data=data), replace(outcome.presented, data=data)
    return replace(outcome, envelope=envelope, presented=shown)


def _noting(outcome: Outcome, notice: str) -> Outcome:
    return replace(outcome, envelope=replace(outcome.envelope, notices=[*(outcome.envelope.notices or ()), notice]))
