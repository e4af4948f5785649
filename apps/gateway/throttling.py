"""Rate limits and the loop guard."""

from contextlib import suppress
from functools import lru_cache

from apps.core import crypto
from apps.core.errors import Code, ReachError
from apps.core.specs import parse_rate
from apps.gateway.call import Call
from apps.gateway.recording import LAST_RESULT
from apps.resilience.counters import Counters, CountersAway, Usage, Window
from apps.resilience.slots import counters_away

MOST_IDENTICAL_READS = 5
LOOP_WINDOW_S = 60
SESSION_S = 86_400
SYSTEMS = "its system"
_rate = lru_cache(maxsize=1024)(parse_rate)


def _rates(call: Call) -> dict[str, Window]:
    """By whose limit each is. Calls that name no user share one user's allowance per agent."""
    agent, point, system = call.agent.spec, call.point, call.point.system.spec
    stated = (
        (agent.limits.rate, "this agent", f"agent:{agent.name}"),
        (agent.limits.per_user, "each user of this agent", f"agent:{agent.name}:"),
        (call.limits.rate, point.name, f"point:{point.name}"),
        (call.limits.per_user, f"each user of {point.name}", f"point:{point.name}:"),
        (system.limits.rate, SYSTEMS, f"system:{system.name}"),
    )
    return {
        f"{rate} for {whose}": Window(
            f"rate:{_rate(rate)[1]}:{key}{crypto.fingerprint(call.user or [agent.name]) if key.endswith(':') else ''}",
            *_rate(rate),
        )
        for rate, whose, key in stated
        if rate
    }


def _session_key(call: Call) -> str:
    return crypto.fingerprint(call.agent.name, call.user, call.session_id, call.point.name)


def _repeat_key(call: Call) -> str:
    return crypto.fingerprint(call.fingerprint, call.session_id)


def _summary_key(call: Call, key: str) -> str:
    """Apart for each master key, which may be retired, and for verified users, whose results are theirs alone."""
    return f"summary:{crypto.current_key().id}:{bool(call.caller.user):d}:{key}"


def _is_watched_for_loops(call: Call) -> bool:
    return bool(call.session_id) and call.point.action == "read" and call.parent is None


async def enforce_limits(call: Call) -> None:
    if call.is_counted:
        return
    consume, rates = not call.request.meta.dry_run, _rates(call)
    per_session = call.limits.per_session if call.session_id else None
    if _is_watched_for_loops(call):
        await _guard_against_loops(call, consume)
    windows = [
        *rates.values(),
        *([Window(f"session:{_session_key(call)}", per_session, SESSION_S)] if per_session else []),
    ]
    usages = await _take(call, windows, consume) if windows else []
    if per_session and usages[-1].wait_s:
        raise await _loop_detected(
            call, f"{call.point.name} may be called {per_session} times a session.", _session_key(call)
        )
    _refuse_if_full(rates, usages)
    call.is_counted = True


async def enforce_system_rate(call: Call) -> None:
    """For an approved call: its agent's allowance was used when it asked, but the system is called only now."""
    if rates := {limit: window for limit, window in _rates(call).items() if limit.endswith(SYSTEMS)}:
        _refuse_if_full(rates, await _take(call, list(rates.values()), consume=True))


async def _take(call: Call, windows: list[Window], consume: bool) -> list[Usage]:
    try:
        return await call.services.counters.take(windows, consume=consume)
    except CountersAway:
        raise counters_away() from None


def _refuse_if_full(rates: dict[str, Window], usages: list[Usage]) -> None:
    if full := [(usage.wait_s, limit) for limit, usage in zip(rates, usages, strict=False) if usage.wait_s]:
        wait_s, limit = max(full)
        raise ReachError(
            Code.RATE_LIMITED, f"The limit of {limit} is used up.", "Wait, then try again.", retry_after_s=wait_s
        )


async def _guard_against_loops(call: Call, consume: bool) -> None:
    windows = [Window(f"repeats:{_repeat_key(call)}", MOST_IDENTICAL_READS, LOOP_WINDOW_S)]
    try:
        [usage] = await call.services.counters.take(windows, consume=consume)
    except CountersAway:  # It protects the agent, not a system, so counting per worker will do.
        [usage] = await call.services.local_counters.take(windows, consume=consume)
    if usage.wait_s:
        message = f"You have made this same call {usage.count} times in a minute."
        raise await _loop_detected(call, message, _repeat_key(call))
    if usage.count:
        call.notices.append(
            f"You have made this same call {usage.count + 1} times in this session. Use the result that you have."
        )


async def _loop_detected(call: Call, message: str, key: str) -> ReachError:
    sealed = None
    with suppress(CountersAway):
        sealed = await call.services.counters.recall(_summary_key(call, key))
    summary = crypto.unseal(sealed, key).decode() if sealed else None
    message += f"{LAST_RESULT}{summary}" if summary else ""
    return ReachError(
        Code.LOOP_DETECTED, message, "Stop calling it. Answer the user with what you have.", summary=summary
    )


async def remember_summary(call: Call, summary: str) -> None:
    counters: Counters = call.services.counters
    lives = {_repeat_key(call): LOOP_WINDOW_S} if _is_watched_for_loops(call) else {}
    if call.limits.per_session:
        lives[_session_key(call)] = SESSION_S
    with suppress(CountersAway):
        for key, seconds in lives.items():
            await counters.remember(_summary_key(call, key), crypto.seal(summary.encode(), key), seconds)
