"""How each step of a flow stands. It is stored before every write and at every pause."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from apps.core import codec
from apps.core.codec import Document
from apps.core.envelope import Envelope
from apps.core.errors import Code

Path = list[str | int]


@dataclass
class Standing:
    state: Literal["not_run", "started", "waiting", "succeeded", "skipped", "failed", "unknown"] = "not_run"
    call_id: str = ""
    writes: bool = False
    is_idempotent: bool = False
    started_at: float = 0
    tries: int = 0
    data: Any = None
    notices: list[str] = field(default_factory=list)
    error_code: str = ""
    error_message: str = ""
    has_unread_rows: bool = False
    partly_done: bool = False  # It is itself a flow, which failed half-way.

    @property
    def is_under_way(self) -> bool:
        return self.state in ("started", "waiting")

    @property
    def took_effect(self) -> bool | None:
        """None if nobody knows."""
        # An idempotent write that got no answer is only `failed`, since repeating it is safe.
        may_have = self.state == "unknown" or (self.is_idempotent and self.error_code == Code.UNAVAILABLE)
        if self.writes and may_have:
            return None
        return self.partly_done or (self.writes and self.state == "succeeded")

    def fail(self, code: Code, message: str) -> None:
        self.state = "unknown" if code == Code.OUTCOME_UNKNOWN else "failed"
        self.error_code, self.error_message = code.value, message

    def take(self, envelope: Envelope) -> None:
        self.call_id, self.partly_done = envelope["call_id"], bool(envelope.get("partly_done"))
        self.error_code, self.error_message = envelope.get("error_code", ""), envelope.get("error_message", "")
        if envelope["ok"]:
            self.state, self.data, self.notices = "succeeded", envelope["data"], envelope.get("notices", [])
            self.has_unread_rows = any(cut.get("more") for cut in envelope.get("truncated", ()))
        elif envelope["status"] == "pending" or self.error_code == Code.IN_PROGRESS:
            self.state, self.call_id = "waiting", envelope.get("first_call_id") or self.call_id
        else:
            self.fail(Code[self.error_code], self.error_message)


def account(standings: dict[str, Standing]) -> Document:
    """What a flow's failure says of its steps."""
    steps = [
        {"name": name, "status": standing.state, "took_effect": standing.took_effect}
        | {key: value for key in ("call_id", "error_code") if (value := getattr(standing, key))}
        for name, standing in standings.items()
    ]
    return {"steps": steps} | ({"partly_done": True} if any(step["took_effect"] for step in steps) else Document())


def last_account(progress: Any, *, may_have_gone_on: bool = False) -> Document:
    """For a call that can no longer be followed. Empty unless it is a flow."""
    if not (isinstance(progress, dict) and progress.keys() == {"steps", "decimals"}):
        return {}
    standings = from_document(progress)
    for standing in standings.values():
        if may_have_gone_on and standing.state == "not_run":
            standing.state, standing.writes = "started", True
        if standing.is_under_way:
            standing.fail(Code.OUTCOME_UNKNOWN, "")
    return account(standings)


def as_document(standings: dict[str, Standing]) -> Document:
    """JSON writes a decimal as text, so their places are kept too: a rule must not change its mind after a pause."""
    steps = {name: dict(vars(standing)) for name, standing in standings.items()}
    return {"steps": steps, "decimals": list(_decimals(steps, []))}


def from_document(document: Document) -> dict[str, Standing]:
    for *parents, last in document["decimals"]:
        holder = document["steps"]
        for key in parents:
            holder = holder[key]
        holder[last] = codec.decimal(holder[last])
    return {name: Standing(**fields) for name, fields in document["steps"].items()}


def _decimals(value: Any, path: Path) -> Iterator[Path]:
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, Decimal):
            yield [*path, key]
        elif isinstance(child, dict | list):
            yield from _decimals(child, [*path, key])
