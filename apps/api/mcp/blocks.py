"""Pictures, sound and an upstream tool's blocks, as MCP carries them."""

import re
from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from mcp_types import ContentBlock
from pydantic import TypeAdapter, ValidationError

from apps.calls.models import Detail
from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.errors import ReachError
from apps.core.paths import dig
from apps.core.runtime.threads import offload_if_large
from apps.files import streams
from apps.gateway.call.request import Caller
from apps.gateway.gateway import Gateway

LARGEST_MEDIA_BYTES = 2 * 2**20  # In all, for one result.
_SHOWN_MEDIA = re.compile(r"image/(png|jpeg|gif|webp)|audio/.+")  # Any other image fails a vendor's whole request.
_BLOCKS: TypeAdapter[list[ContentBlock]] = TypeAdapter(list[ContentBlock])


class Attached(NamedTuple):
    blocks: list[Document]
    in_place_of: str = ""  # The envelope's key that they show, which the model need not read twice.


NOTHING = Attached([])


class Blocks(msgspec.Struct):
    """For one result."""

    gateway: Gateway
    caller: Caller
    user: str
    session_id: str
    room: int = LARGEST_MEDIA_BYTES

    async def of(self, envelope: Envelope) -> Attached:
        if envelope.content:
            return await self._upstream(envelope.content, "content")
        if isinstance(envelope.data, list) and envelope.data:
            point = self.gateway.services.watcher.latest.points.get(envelope.target or "")
            is_from_a_tool = point and point.system.spec.protocol == "mcp"
            return await self._upstream(envelope.data, "data") if is_from_a_tool else NOTHING
        if envelope.detail_url and not envelope.truncated and self._fits(envelope.data):
            with suppress(ReachError):  # The answer itself stands, with its detail_url.
                found = await self.gateway.lookups.detail(
                    self.caller, envelope.call_id, self.user, session_id=self.session_id
                )
                if isinstance(found, Detail):
                    show = partial(offload_if_large, len(found.sealed))
                    return Attached([await show(lambda: _media(found.media_type, found.content))])
        return NOTHING

    async def _upstream(self, stated: list[Any], key: str) -> Attached:
        """As far as `fields` and `mask` have left them whole. A file is its handle, then its picture or sound."""
        blocks = list(map(_as_sent, stated))
        try:
            _BLOCKS.validate_python(blocks)
        except ValidationError:
            return NOTHING
        if not all("type" in block for block in blocks):
            return NOTHING
        shown = []
        for block, source in zip(blocks, stated, strict=True):
            shown += [block, *await self._file(source.get("file"))]
        return Attached(shown, key)

    async def _file(self, handle: Any) -> list[Document]:
        if isinstance(file_id := dig(handle, "file_id"), str) and self._fits(handle):
            with suppress(ReachError):
                file = await self.gateway.files.readable(self.caller, self.user, file_id)
                if self._fits(file.handle):  # What a block says of its file is the upstream tool's word.
                    self.room -= file.size
                    content = await streams.read_whole(file)
                    return [await offload_if_large(file.size, partial(_media, file.media_type, content))]
        return []

    def _fits(self, about: Any) -> bool:
        is_small = isinstance(size := dig(about, "size"), int) and size <= self.room
        return is_small and bool(_SHOWN_MEDIA.fullmatch(str(dig(about, "media_type"))))


def _media(media_type: str, content: bytes) -> Document:
    return {"type": media_type.partition("/")[0], "data": b64encode(content).decode(), "mimeType": media_type}


def _as_sent(block: Any) -> Any:
    match block:
        case {"type": "image" | "audio" | "resource", "file": dict()}:
            return {"type": "text", "text": codec.text(block)}
        case {"resource": resource}:
            return {**block, "resource": _as_sent(resource)}
        case {"text": text}:
            return {**block, "text": codec.plain(text)}
    return block
