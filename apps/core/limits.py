"""The settings that every call reads. Django's own object runs Python code at each look-up."""

from typing import Any

from django.conf import settings
from django.core.signals import setting_changed


class _Limits:
    REACH_MAX_CALLS_IN_FLIGHT: int
    REACH_MAX_INTENT_CHARS: int
    REACH_MAX_NESTING: int
    REACH_MAX_REPLY_BYTES: int
    REACH_MAX_REQUEST_BYTES: int
    REACH_MAX_RULE_STEPS: int

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(settings, name))


limits = _Limits()
setting_changed.connect(lambda **_: vars(limits).clear(), weak=False)
