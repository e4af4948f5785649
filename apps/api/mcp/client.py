"""What one request says of its client: how long it will wait, and in what form it takes a result."""

from collections.abc import Mapping
from typing import NamedTuple

from apps.core.codec import Document
from apps.core.errors import Code, ReachError
from apps.core.paths import dig
from apps.gateway.lookups import LONGEST_WAIT_S

SHORT_WAIT_S = 4  # MCP does not tell a server its client's timeout. OpenAI Agents gives up after five seconds.
LONGEST_CALL_S = 600


class Client(NamedTuple):
    is_search: bool = False
    wait_s: float = SHORT_WAIT_S  # After this long, it is told that its call is pending.
    is_text_only: bool = False
    progress_token: str | int | None = None

    @classmethod
    def of(cls, headers: Mapping[str, str], params: Document, *, is_search: bool) -> "Client":
        token = dig(params.get("_meta"), "progressToken")
        progress_token = token if isinstance(token, str | int) else None
        wait_s = SHORT_WAIT_S if progress_token is None else LONGEST_WAIT_S  # With one, it expects to wait a while.
        if stated := headers.get("x-reach-wait"):
            wait_s = int(stated) if stated.isdecimal() and len(stated) < 10 else 0
            if not 1 <= wait_s <= LONGEST_CALL_S:
                raise ReachError(Code.BAD_REQUEST, f"X-Reach-Wait must be from 1 to {LONGEST_CALL_S} seconds.")
        if (form := headers.get("x-reach-result", "").lower()) not in ("", "text"):
            raise ReachError(Code.BAD_REQUEST, 'X-Reach-Result must be "text", or be left out.')
        return cls(is_search, wait_s, form == "text", progress_token)

    @property
    def poll_s(self) -> float:
        return min(self.wait_s, LONGEST_WAIT_S)
