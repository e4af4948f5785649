"""Which replies are files, and which of those go to the file storage as they arrive."""

from collections.abc import AsyncIterable, Callable, Mapping
from email.message import Message as MimeHeaders
from email.utils import collapse_rfc2231_value

import msgspec
from django.conf import settings
from msgspec.structs import replace

from apps.connectors.base import Reply
from apps.connectors.files import LARGEST_HELD_BYTES, FileKeeper, StoredFile
from apps.connectors.http.client import HttpResponse
from apps.connectors.http.reply import is_textual

DISPOSITION = "Content-Disposition"


class Downloads(msgspec.Struct):
    """For one call. `is_declared` is its endpoint's `download`."""

    keeper: FileKeeper | None
    is_declared: bool

    def most_held(self, head: HttpResponse) -> int | None:
        """The size past which this reply goes to the file storage. None if it never does."""
        is_declared, limit = self._applies_to(head), settings.REACH_MAX_REPLY_BYTES
        if not (self.keeper and head.status < 300 and self.keeper.takes(head.media_type, is_declared=is_declared)):
            return None
        if is_declared or not is_textual(head.media_type):
            return min(LARGEST_HELD_BYTES, int(limit))
        return int(limit) if _is_attachment(head.headers) else None  # While it fits, a text is the agent's to read.

    async def keep(self, head: HttpResponse, content: AsyncIterable[bytes], size: int) -> StoredFile:
        assert self.keeper
        return await self.keeper.keep(content, head.media_type, _filename(head.headers), size)

    def _applies_to(self, head: HttpResponse) -> bool:
        """A page that is not offered as a file is more likely a login page than the download."""
        is_page = head.media_type == "text/html" and DISPOSITION not in head.headers
        return self.is_declared and head.status in (200, 201, 206) and not is_page

    def reply(self, response: HttpResponse, read: Callable[[HttpResponse], Reply]) -> Reply:
        if response.file or self._applies_to(response):
            reply = read(replace(response, content=b""))
            reply.body, reply.file, reply.size = response.content, response.file, len(response.content)
            reply.is_vouched_for = self.is_declared and not is_textual(response.media_type)
        else:
            reply = read(response)
            if isinstance(reply.body, str) and _is_attachment(response.headers):
                reply.attachment = response.content
        if reply.attachment or isinstance(reply.body, bytes):
            reply.filename = _filename(response.headers)
        return reply


def _is_attachment(headers: Mapping[str, str]) -> bool:
    return headers.get(DISPOSITION, "").partition(";")[0].strip().lower() == "attachment"


def _filename(headers: Mapping[str, str]) -> str:
    """`filename*` wins over `filename`, which is for clients that know only ASCII."""
    message = MimeHeaders()
    message[DISPOSITION] = headers.get(DISPOSITION, "")[:2000].encode(errors="ignore").decode()
    try:
        stated = [value for key, value in message.get_params([], DISPOSITION) if key == "filename"]
        return collapse_rfc2231_value(max(stated, key=lambda value: isinstance(value, tuple), default=""))
    except (TypeError, ValueError):
        return ""
