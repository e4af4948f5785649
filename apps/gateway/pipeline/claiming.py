"""At most once: the claim that is committed before a write is sent or a call waits for approval."""

import time
from collections.abc import Iterator, Sequence
from copy import copy

import msgspec
from django.conf import settings
from msgspec.structs import replace

from apps.approvals import decisions
from apps.approvals.decisions import Need
from apps.audit.chain import Entry
from apps.audit.turns import Turns
from apps.audit.writer import Batch
from apps.calls import claims, duplicates
from apps.calls.duplicates import DuplicateKey
from apps.calls.models import Call, SavedRequest, State, seal
from apps.conversations.store import Addition
from apps.core import codec, crypto
from apps.core.rules.plain.sentences import limit_words
from apps.core.runtime.threads import offload_if_large, run_db
from apps.gateway.admission import conversation, repeats, rules
from apps.gateway.admission.decision import Decision
from apps.gateway.call.checked import AdmittedCall, CheckedCall
from apps.gateway.call.outcome import Outcome
from apps.gateway.pipeline import recording, redacting, remembering


class Stale(Exception):
    """What the call was admitted on has moved on, so it must be checked again."""


class StaleCatalogue(Stale):
    pass


class StaleConversation(Stale):
    pass


class _Claimant(msgspec.Struct):
    call: AdmittedCall
    key: DuplicateKey
    turns: Turns
    row: Call
    sending: Entry
    released: Addition | None
    waiting: recording.PendingRecord | None  # Made early, since masking it would hold up the ledger's transaction.


async def claim(call: AdmittedCall) -> Outcome | Decision | None:
    """None if it may now be sent. An Outcome, recorded, if it waits for approval. A Decision if it is a repeat."""

    def prepare() -> _Claimant:
        key = repeats.duplicate_key(call)
        waiting = recording.prepare(_pending(call, call.needs)) if call.needs else None
        sending, released = recording.sending_entry(call), remembering.released(call)
        return _Claimant(call, key, _turns_of(call, key), new_row(call, key), sending, released, waiting)

    claimant = await offload_if_large(call.weight, prepare)
    result = await call.services.ledger.together(_claim_all, claimant, claimant.turns)
    call.request.stopwatch.lap("claim")
    if isinstance(result, Stale):
        raise result
    return await repeats.as_repeat_of(result, call, claimant.key) if isinstance(result, Call) else result


def _turns_of(call: AdmittedCall, key: DuplicateKey) -> Turns:
    """It waits for claims of the same key, budget, conversation or fingerprint. Deliberate repeats share the last."""
    own = [*filter(None, (key.key_hash, call.spending and call.spending[0])), *remembering.conversations_of(call)]
    return Turns(own, key.fingerprints) if key.deliberate.every_one else Turns([*own, *key.fingerprints])


def _claim_all(batch: Batch, claimants: list[_Claimant]) -> list[Stale | Call | Outcome | None]:
    results: list[Stale | Call | Outcome | None] = []
    for group in _independent(claimants):
        granted = []
        for claimant, first in zip(group, duplicates.earlier([claimant.key for claimant in group]), strict=True):
            if claimant.call.catalogue.revision != batch.revision:
                results.append(StaleCatalogue())
            elif first and not repeats.asks_again(first, claimant.key):
                results.append(first)
            elif conversation.has_moved(claimant.call):
                results.append(StaleConversation())
            elif needs := _needs_with_budget(claimant.call):
                results.append(_hold_for_approval(claimant, needs, batch))
            else:
                results.append(None)
                granted.append(claimant)
                if claimant.released:
                    claimant.released.add_to(batch)
        claims.insert(*(claimant.row for claimant in granted))
        batch.entries += (claimant.sending for claimant in granted)
    return results


def _independent(claimants: list[_Claimant]) -> Iterator[list[_Claimant]]:
    """Splits claims before each that must be alone at a subject of an earlier one, so that it sees that one's row."""
    group, taken = list[_Claimant](), set[str]()
    for claimant in claimants:
        if not taken.isdisjoint(claimant.turns.alone):
            yield group
            group, taken = [], set()
        group.append(claimant)
        taken.update(*claimant.turns)
    yield group


def _pending(call: AdmittedCall, needs: Sequence[Need]) -> Outcome:
    return Outcome.refused(call, decisions.pending(needs))


def _hold_for_approval(claimant: _Claimant, needs: Sequence[Need], batch: Batch) -> Outcome:
    outcome, waiting = _pending(claimant.call, needs), copy(claimant.row)
    waiting.state, waiting.wake_at = State.AWAITING.value, time.time() + min(need.expires_s for need in needs)
    waiting.sent = None
    waiting.sealed_result = seal(waiting.id, "result", outcome.envelope)
    claims.insert(waiting)
    decisions.open_approval(waiting, needs)
    record = claimant.waiting if needs is claimant.call.needs else None  # A budget may have added a reason.
    (record or recording.prepare(outcome)).add_to(batch)
    return outcome


def _needs_with_budget(call: CheckedCall) -> Sequence[Need]:
    """Queries the store."""
    budget = call.point.spec.budget
    if not (budget and call.spending):
        return call.needs
    key, amount = call.spending
    if codec.total([claims.spent(key, budget.window_s), amount]) <= codec.as_decimal(budget.max):
        return call.needs
    reason = f"It would pass the budget of {limit_words(budget.max, budget.window_s)}."
    return [*call.needs, rules.need_on(call, reason, {"budget": budget.as_document()})]


async def would_need_approval(call: CheckedCall) -> Sequence[Need]:
    return await run_db(lambda: _needs_with_budget(call)) if call.spending else call.needs


def overdue_at(call: CheckedCall) -> float:
    return time.time() + call.timeout_s + float(settings.REACH_UNKNOWN_AFTER_S)


def new_row(call: CheckedCall, key: DuplicateKey) -> Call:
    request, spec, now = call.request, call.point.spec, time.time()
    budget_key, amount = call.spending or ("", 0)
    resource = call.point.system.connector.resource_of(call.payload) if call.is_write else ""
    return claims.unsaved(
        id=request.id,
        state=State.SENDING.value,
        agent=call.agent.name,
        user=key.user,
        user_verified=bool(request.caller.user),
        session_id=key.session_id,
        trace_id=request.hop.trace_id,
        namespace=call.point.namespace,
        target=spec.name,
        version=call.point.version,
        key_hash=key.key_hash,
        fingerprint=key.fingerprint,
        fingerprint_as_sent=key.fingerprint_as_sent,
        bound_digest=key.bound_digest,
        resource=crypto.fingerprint(resource) if resource else "",
        budget_key=budget_key,
        budget_amount=str(amount),
        created=now,
        sent=now if call.is_write else None,
        wake_at=overdue_at(call),
        keep_until=now + max(spec.duplicate_window_s, spec.budget.window_s if spec.budget else 0),
        sealed_request=seal(request.id, "request", _saved(call)),
    )


def _saved(call: CheckedCall) -> SavedRequest:
    request, parent, trial = call.request, call.request.parent, call.request.trial
    return SavedRequest(
        request=replace(request.body, params=None),
        params=call.params,
        bound=call.bound,
        context=call.briefing,
        address=call.point.system.address_digest,
        sensitive=sorted(call.sensitive),
        sensitive_values=tuple(redacting.inherited_values(call)),
        is_idempotent=call.point.spec.is_idempotent,
        key_prefix=request.caller.key_prefix,
        via=request.caller.via,
        aliases=request.caller.aliases,
        acting_as=call.credential.person if call.credential else "",
        hop=request.hop,
        parent=parent.request.id if parent else None,
        flow=parent.point.name if parent and parent.point else None,
        trial={"person": trial.person, "document": trial.document} if trial else None,
        has_key=request.has_key,
        overruled=tuple(denial for need in call.needs for denial in need.overrules),
    )
