"""
The one admission decision: every call passes CHECKS in order, whichever way it comes in.

To add a guard, add an entry. It then applies at every entrance but those that it names as exempt, and
those in AFTERWARDS.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial

from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise
from msgspec.structs import astuple, replace

from apps.audit.writer import LedgerDown
from apps.core.errors import ReachError, unexpected_fault
from apps.core.runtime.logs import log_fault
from apps.gateway.admission import (
    acting_as,
    availability,
    context,
    conversation,
    files,
    flows,
    grounding,
    intents,
    limits,
    paging,
    permission,
    repeats,
    rules,
    targeting,
)
from apps.gateway.admission.decision import PASS, Admission, Decision, refusal
from apps.gateway.call.checked import AdmittedCall, CheckedCall
from apps.gateway.call.request import Entrance, Stopwatch

logger = logging.getLogger(__name__)
NO_ENTRANCE = Entrance(0)
# Admitted once already. Their parameters and bound values are frozen, and approval is behind them.
RESUMED = Entrance.APPROVED | Entrance.PAUSED_FLOW
# Asked before there is a call: they have no parameters.
FORECAST = Entrance.PLANNED_STEP | Entrance.EXPLAIN
# These are not sent, and use up no limit.
UNSENT = FORECAST | Entrance.PAUSED_FLOW | Entrance.MOCK
NEVER_A_REPEAT = RESUMED | UNSENT
# What spares a system. The rate is last, so that a request that is held back uses none of it.
_CONTAINMENT = ("switches", "connector", "health", "circuit", "limits")
# These follow a call that has been made, so they meet only the checks that are named here, in this order.
AFTERWARDS = {
    Entrance.RETRY: ("credential", "agent", "writes", "person", *_CONTAINMENT),
    Entrance.LOCAL_POLL: (),
    # A poll changes nothing, and how a write ended must be known even if its agent is off.
    Entrance.POLL: ("person", *_CONTAINMENT),
    Entrance.POLICY_REPLAY: ("policies",),
}


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    title: StrOrPromise
    decide: Callable[[CheckedCall], Decision | Awaitable[Decision]]  # To raise a ReachError is to refuse.
    exempt: Entrance = NO_ENTRANCE
    yields_to_key: bool = False  # Its refusal gives way to the answer of the call that holds the Idempotency-Key.
    ends_stage: str = ""  # For the ledger's timings.


async def admit(call: CheckedCall) -> Admission:
    """Raises only LedgerDown. A check that fails refuses. An explanation goes on, to give every cause."""
    request, stop, remarks = call.request, None, {}
    for check in checks_at(request.entrance):
        try:
            if (decision := check.decide(call)) is PASS and not check.ends_stage:
                continue
            if not isinstance(decision, Decision):
                decision = await decision
        except ReachError as error:
            decision = refusal(error)
        except LedgerDown:
            raise
        except Exception as error:
            log_fault(logger, f"The check {check.name} of the call {request.id} failed unexpectedly", error)
            decision = refusal(unexpected_fault())
        if decision is not PASS:
            if decision.error and check.yields_to_key and request.key and not request.entrance & NEVER_A_REPEAT:
                decision = await repeats.unless_made_already(call, decision)
            call = decision.call or call
            if decision.verdict is not PASS.verdict:
                remarks[check.name] = decision
            if decision.error or decision.replay:
                stop = stop or decision
                if Entrance.EXPLAIN not in request.entrance or call.found is None:
                    break
        if check.ends_stage:
            request.stopwatch.lap(check.ends_stage)
    return Admission(call if stop else AdmittedCall(*astuple(call)), stop, remarks)


async def admits_again(call: AdmittedCall, entrance: Entrance) -> bool:
    """Whether a call that is under way may make one more request, as the catalogue now stands."""
    catalogue = call.services.watcher.latest
    entrance |= call.request.entrance & Entrance.TRIAL
    request = replace(call.request, entrance=entrance, stopwatch=Stopwatch())
    return not (await admit(CheckedCall.of(call.host, catalogue, request, point=call.point))).stop


CHECKS = (
    Check("credential", _("Key"), permission.credential_holds),
    Check("agent", _("Agent"), permission.agent_is_on),
    Check("target", _("Published"), targeting.find_point, ends_stage="route"),
    Check("grant", _("Grant"), permission.is_granted),
    # A step asks about all the flows above it, so none of those need ask.
    Check("paused_flow", _("Paused flow"), partial(flows.paused_flows_may_go_on, admit), exempt=Entrance.PAUSED_FLOW),
    Check("nesting", _("Nesting"), permission.may_serve_its_parent),
    Check("user", _("End user"), permission.names_a_user, yields_to_key=True),
    Check("action", _("Action"), permission.states_the_right_action, yields_to_key=True),
    # The checks above go by the newest version. Those below go by the one that will be sent.
    Check("version", _("Version"), targeting.choose_version, yields_to_key=True, ends_stage="permit"),
    Check("switches", _("Switches"), availability.is_switched_on, yields_to_key=True),
    # A paused flow's remaining steps may all be reads. Each that writes meets this switch itself.
    Check("writes", _("Writes"), availability.writes_are_on, exempt=Entrance.PAUSED_FLOW, yields_to_key=True),
    Check("intent", _("Intent"), intents.runs_no_write, yields_to_key=True),
    Check(
        "parameters",
        _("Parameters"),
        targeting.clean_parameters,
        exempt=RESUMED | FORECAST,
        yields_to_key=True,
        ends_stage="validate",
    ),
    Check("bounds", _("Bounds"), targeting.is_within_newest_bounds, exempt=FORECAST, yields_to_key=True),
    Check("repeat", _("Repeats"), repeats.is_no_repeat, exempt=NEVER_A_REPEAT),
    Check("person", _("Own account"), acting_as.has_its_users_credential, exempt=Entrance.MOCK),
    Check("loop", _("Loops"), limits.is_no_loop, exempt=NEVER_A_REPEAT),
    Check("limits", _("Limits"), limits.is_within_limits, exempt=UNSENT & ~Entrance.EXPLAIN, ends_stage="limits"),
    Check("conversation", _("Conversation"), conversation.recall),
    Check("grounded", _("Grounded values"), grounding.values_are_grounded, exempt=RESUMED),
    # It adds the gateway's own facts to each handle, which need no grounding.
    Check("files", _("Files"), files.attach_files, exempt=Entrance.PAUSED_FLOW | FORECAST),
    Check("context", _("Context"), partial(context.fetch, admit), exempt=Entrance.MOCK),
    Check("bind", _("Bound values"), rules.bind, exempt=RESUMED | Entrance.PLANNED_STEP),
    Check("connector", _("System"), availability.has_connector),
    Check("page", _("Page"), paging.find_page, exempt=Entrance.PAUSED_FLOW | FORECAST),
    Check("payload", _("Request"), targeting.build_payload, exempt=Entrance.PAUSED_FLOW | FORECAST),
    # Some of a paused flow's steps are done, and the others meet the checks themselves.
    Check("steps", _("Steps"), partial(flows.steps_can_be_called, admit), exempt=Entrance.PAUSED_FLOW),
    Check("policies", _("Policy"), rules.policies_allow),
    Check("approval", _("Approval"), rules.weigh_approval, exempt=RESUMED),
    Check("budget", _("Budget"), rules.weigh_budget, exempt=RESUMED, ends_stage="rules"),
    Check("shadow", _("Shadow"), availability.is_not_shadowed),
    # A trial is how an owner finds out whether a system works again.
    Check("health", _("Health"), availability.is_healthy, exempt=Entrance.TRIAL | Entrance.PAUSED_FLOW),
    Check("circuit", _("Circuit"), availability.circuit_is_closed, exempt=Entrance.TRIAL | Entrance.PAUSED_FLOW),
)


@cache
def checks_at(entrance: Entrance) -> tuple[Check, ...]:
    applying = [check for check in CHECKS if not check.exempt & entrance]
    for past, names in AFTERWARDS.items():
        if past in entrance:
            return tuple(check for name in names for check in applying if check.name == name)
    return tuple(applying)
