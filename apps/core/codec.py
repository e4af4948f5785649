"""JSON in and out. msgspec keeps integers of any size exact and writes decimals as strings."""

from typing import Any

import msgspec

Document = dict[str, Any]

encode = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode


class TooDeep(ValueError):
    pass


def decode(data: bytes | str) -> Any:
    """Raises ValueError for whatever is not JSON that Python can hold."""
    try:
        return _decode(data)
    except RecursionError:
        raise TooDeep("JSON is nested too deeply") from None
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from None


def text(value: Any) -> str:
    return encode(value).decode()


def plain(value: Any) -> str:
    """A value as it reads in a URL or a sentence: strings bare, everything else as JSON."""
    if isinstance(value, str):
        return value
    return text(value) if isinstance(value, dict | list) else text(value).strip('"')


def deeper_than(value: Any, levels: int, encoded: bytes | None = None) -> bool:
    """`encoded` is the value's JSON, if it is at hand: few brackets settle the question without a walk."""
    if encoded is not None and encoded.count(b"[") + encoded.count(b"{") <= levels:
        return False
    layer = [value]
    for _ in range(levels + 1):
        containers = [item for item in layer if isinstance(item, dict | list)]
        if not containers:
            return False
        layer = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
