"""Asks the operator's own OpenAI-compatible model, which REACH_SUMMARY_URL names."""

import re
from collections.abc import Sequence
from itertools import chain, cycle

from django.conf import settings

from apps.connectors.failures import SystemFailure
from apps.connectors.http.client import HttpClient
from apps.connectors.http.request import base_of
from apps.connectors.http.system import OverHttp
from apps.core import codec
from apps.core.codec import Document
from apps.core.paths import dig

MOST_WITH_REASONING = 2000  # A reasoning model counts its thoughts too, and would leave no room for the answer.
_fitting: dict[tuple[str, str], int] = {}


class NoText(Exception):
    """The text says why, for the operator."""


def _limits(most_tokens: int) -> list[Document]:
    """Each is tried if a model refuses the one before, and the one that fits is kept."""
    return [
        {"max_tokens": most_tokens},
        {"max_completion_tokens": MOST_WITH_REASONING, "reasoning_effort": "minimal"},
        {"max_completion_tokens": MOST_WITH_REASONING},
    ]


async def ask(client: HttpClient, instruction: str, turns: Sequence[str], most_tokens: int, deadline: float) -> str:
    """`turns` are the user's and the model's in turn. All but the last are examples."""
    roles = chain(["system"], cycle(["user", "assistant"]))
    messages = [{"role": role, "content": said} for role, said in zip(roles, [instruction, *turns], strict=False)]
    key = {"Authorization": f"Bearer {settings.REACH_SUMMARY_KEY}"} if settings.REACH_SUMMARY_KEY else {}
    url, model = f"{base_of(settings.REACH_SUMMARY_URL)}/chat/completions", settings.REACH_SUMMARY_MODEL
    limits = _limits(most_tokens)
    for index in range(_fitting.get((url, model), 0), len(limits)):
        request = OverHttp.post(url, {"model": model, "messages": messages, **limits[index]}, **key)
        try:
            response = await client.send(request, deadline, may_resend=True)
        except SystemFailure as failure:
            raise NoText(failure.message) from None
        body = codec.decode_or(response.content)
        if response.status != 400 or not any(name in str(dig(body, "error")) for name in limits[index]):
            break
    if response.status != 200:  # Only its code: the message may quote the key or the data.
        code = re.fullmatch(r"[a-z_]{1,40}", str(dig(body, "error.code")))
        raise NoText(f"It answered {response.status}{f' ({code[0]})' if code else ''}.")
    _fitting[url, model] = index
    text = dig(body, "choices.0.message.content")
    if not isinstance(text, str) or dig(body, "choices.0.finish_reason") == "length":
        raise NoText("Its answer has no text, or was cut short.")
    return text
