"""The checks that count calls: rate limits and the loop guard."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from apps.core import crypto
from apps.core.errors import Code
from apps.core.messages import Message
from apps.core.next_steps import NextStep
from apps.core.specs import parse_rate
from apps.gateway.admission.decision import PASS, Decision, passes, refuse
from apps.gateway.call.checked import CheckedCall
from apps.gateway.call.request import Entrance
from apps.registry.specs import PointLimits
from apps.resilience.counters import CountersAway, Window
from apps.resilience.slots import counters_away

MOST_IDENTICAL_READS = 5
LOOP_WINDOW_S = 60
SESSION_S = 86_400
UNLIMITED = 2**31
_REPEATED = Entrance.RETRY | Entrance.POLL
_ONLY_ASKED = Entrance.DRY_RUN | Entrance.EXPLAIN
_rate = lru_cache(maxsize=1024)(parse_rate)


def is_within_limits(call: CheckedCall) -> Decision | Awaitable[Decision]:
    """All limits are taken at once, so that a refused call uses up none."""
    if call.is_counted:
        return PASS
    rates, per_session = _rates(call), _session_limit(call)
    return _take(call, rates, per_session) if rates or per_session else PASS


async def _take(call: CheckedCall, rates: dict[str, Window], per_session: int | None) -> Decision:
    session = [Window(f"session:{_session_key(call)}", per_session, SESSION_S)] if per_session else []
    try:
        usages = await call.services.counters.take([*rates.values(), *session], consume=_consumes(call))
    except CountersAway:
        raise counters_away() from None
    if session and usages[-1].wait_s:
        message = f"{call.point.name} may be called {per_session} times a session."
        return await _loop_detected(call, message, _session_key(call))
    if full := [(usage.wait_s, limit) for limit, usage in zip(rates, usages, strict=False) if usage.wait_s]:
        wait_s, limit = max(full)
        message, reason = f"The limit of {limit} is used up.", Message("A rate limit is used up.")
        return refuse(Code.RATE_LIMITED, message, NextStep.RETRY, reason, retry_after_s=wait_s)
    return PASS


async def count_follow_up(call: CheckedCall) -> None:
    """Counts a request that cannot be held back, such as a redirect, even past the system's rate."""
    system = call.point.system.spec
    if rate := system.limits.rate:
        with suppress(CountersAway):
            await call.services.counters.take([_window(rate, f"system:{system.name}")._replace(limit=UNLIMITED)])


def is_no_loop(call: CheckedCall) -> Decision | Awaitable[Decision]:
    if call.earlier and call.is_counted:
        return _told_of(call, call.earlier.repeats)
    return _count_repeat(call) if _is_watched_for_loops(call) else PASS


async def _count_repeat(call: CheckedCall) -> Decision:
    windows = [Window(f"repeats:{_repeat_key(call)}", MOST_IDENTICAL_READS, LOOP_WINDOW_S)]
    try:
        [usage] = await call.services.counters.take(windows, consume=_consumes(call))
    except CountersAway:  # It protects the agent, not a system, so counting per worker will do.
        [usage] = await call.services.local_counters.take(windows, consume=_consumes(call))
    if usage.wait_s:
        message = f"You have made this same call {usage.count} times in a minute."
        return await _loop_detected(call, message, _repeat_key(call))
    return _told_of(call, usage.count)


def _told_of(call: CheckedCall, repeats: int) -> Decision:
    notice = f"You have made this same call {repeats + 1} times in this session. Use the result that you have."
    return passes(replace(call, repeats=repeats, notices=(*call.notices, notice))) if repeats else PASS


async def remember_summary(call: CheckedCall, summary: str) -> None:
    """For the LOOP_DETECTED that a later call of the session may get."""
    lives = {_repeat_key(call): LOOP_WINDOW_S} if _is_watched_for_loops(call) else {}
    if _session_limit(call):
        lives[_session_key(call)] = SESSION_S
    with suppress(CountersAway):
        for key, seconds in lives.items():
            await call.services.counters.remember(_summary_key(call, key), crypto.seal(summary.encode(), key), seconds)


async def _loop_detected(call: CheckedCall, message: str, key: str) -> Decision:
    sealed = None
    with suppress(CountersAway):
        sealed = await call.services.counters.recall(_summary_key(call, key))
    summary = crypto.unseal(sealed, key).decode() if sealed else None
    return refuse(Code.LOOP_DETECTED, message, NextStep.USE_LAST_RESULT, summary=summary)


def _rates(call: CheckedCall) -> dict[str, Window]:
    """By whose limit each is. Calls that name no user share one user's allowance per agent."""
    agent, point, system, own = call.agent.spec, call.point, call.point.system.spec, _point_limits(call)
    if not (agent.limits.rate or agent.limits.per_user or own.rate or own.per_user or system.limits.rate):
        return {}
    of_the_system = (system.limits.rate, "its system", f"system:{system.name}")
    of_the_caller = (
        (agent.limits.rate, "this agent", f"agent:{agent.name}"),
        (agent.limits.per_user, "each user of this agent", f"agent:{agent.name}:"),
        (own.rate, point.name, f"point:{point.name}"),
        (own.per_user, f"each user of {point.name}", f"point:{point.name}:"),
    )
    stated = (*of_the_caller, of_the_system) if _is_asked_now(call) else (of_the_system,)
    # A key that ends in a colon is counted for each user.
    user = call.request.user or [agent.name]
    windows = {
        f"{rate} for {whose}": _window(rate, key + (crypto.fingerprint(user) if key.endswith(":") else ""))
        for rate, whose, key in stated
        if rate and not (key.endswith(":") and "meta" in call.unknown)  # Nobody can say whose allowance that is.
    }
    if system.limits.rate and Entrance.POLL in call.request.entrance:  # One long job must not shut out every call.
        of_polls = _window(system.limits.rate, f"polls:{system.name}")
        windows["its system's polls"] = of_polls._replace(limit=max(1, of_polls.limit // 2))
    return windows


def _window(rate: str, key: str) -> Window:
    limit, seconds = _rate(rate)
    return Window(f"rate:{seconds}:{key}", limit, seconds)


def _point_limits(call: CheckedCall) -> PointLimits:
    """The newest version's, so that asking for an older one lifts none."""
    return (call.point if call.request.trial else call.newest).spec.limits


def _session_limit(call: CheckedCall) -> int | None:
    return _point_limits(call).per_session if call.request.session_id and _is_asked_now(call) else None


def _is_asked_now(call: CheckedCall) -> bool:
    """A retry, a poll, a stored call and context that is read again for one use only their system's allowance."""
    request = call.request
    while Entrance.CONTEXT in request.entrance and request.parent:
        request = request.parent.request
    return not (request.saved or request.entrance & _REPEATED)


def _consumes(call: CheckedCall) -> bool:
    return not call.request.entrance & _ONLY_ASKED


def _is_watched_for_loops(call: CheckedCall) -> bool:
    return bool(call.request.session_id) and call.point.action == "read" and call.request.parent is None


def _session_key(call: CheckedCall) -> str:
    return crypto.fingerprint(call.agent.name, call.request.user, call.request.session_id, call.point.name)


def _repeat_key(call: CheckedCall) -> str:
    return crypto.fingerprint(call.fingerprint, call.request.session_id, call.request.body.meta.cursor or "")


def _summary_key(call: CheckedCall, key: str) -> str:
    """Apart for each master key, which may be retired, and for verified users, whose results are theirs alone."""
    return f"summary:{crypto.current_key().id}:{bool(call.request.caller.user):d}:{key}"
