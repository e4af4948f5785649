"""The checks of who is calling, and whether they may call this ReachPoint. They go by its newest version."""

from msgspec.structs import replace

from apps.core.errors import Code, ReachError
from apps.core.messages import Message
from apps.core.next_steps import NextStep
from apps.gateway.admission.decision import PASS, Decision, depends, passes, refusal, refuse
from apps.gateway.call.checked import CheckedCall
from apps.gateway.snapshot.compiled import Agent

DEEPEST_NESTING = 8
_ACTIONS = {"read": Message("Read"), "write": Message("Write"), "execute": Message("Execute")}


def credential_holds(call: CheckedCall) -> Decision:
    """The catalogue can move on after authentication: during a slow upload, a flow or a wait for approval."""
    request, caller, catalogue = call.request, call.request.caller, call.catalogue
    if caller.revision == catalogue.revision or not caller.key_prefix:  # A trial has no key.
        return PASS
    if caller.agent.name in catalogue.agents and catalogue.admits(caller.agent.name, caller.key_prefix):
        return PASS
    # Whoever asks after a stored call does so with a valid key, and must not be answered 401.
    code = Code.PERMISSION_DENIED if request.saved or request.parent else Code.UNAUTHENTICATED
    reason = Message("It has no key that is still valid.")
    return refuse(code, "The key that asked for this call was revoked.", NextStep.STOP, reason)


def agent_is_on(call: CheckedCall) -> Decision:
    if call.agent.enabled:
        return PASS
    return refusal(_switched_off(call.agent), Message("A person switched the agent off."))


def require_switched_on(agent: Agent) -> None:
    """For what an agent asks outside a call, such as a discovery or a download."""
    if not agent.enabled:
        raise _switched_off(agent)


def _switched_off(agent: Agent) -> ReachError:
    return ReachError(Code.DISABLED, f"The agent {agent.name} was switched off by a person.", NextStep.STOP)


def is_granted(call: CheckedCall) -> Decision:
    agent, point, request = call.agent, call.point, call.request
    if call.catalogue.grants(agent, point):
        return passes(replace(call, is_granted=True))
    if point.namespace in agent.spec.namespaces:
        reason = Message(
            "None of its roles is granted this name for the action %(action)s, or is named by the ReachPoint.",
            action=[_ACTIONS[point.action]],
        )
    else:
        reason = Message("%(namespace)s is not one of the agent's namespaces.", namespace=point.namespace)
    return refuse(Code.PERMISSION_DENIED, f"{agent.name} may not call {request.body.target}.", NextStep.STOP, reason)


def may_serve_its_parent(call: CheckedCall) -> Decision:
    if not ((parent := call.request.parent) and parent.point):
        return PASS
    point, served = call.point, parent.point
    if not call.catalogue.shares(point.namespace, served.namespace):
        message = Message(
            "The namespace of %(name)s has not agreed to its use by %(user)s.", name=point.name, user=served.name
        )
        return refuse(Code.PERMISSION_DENIED, message)
    if served.action == "read" and point.action != "read":
        return refuse(Code.PERMISSION_DENIED, Message("The read %(name)s cannot make a write.", name=served.name))
    if len(parent.request.lineage) > DEEPEST_NESTING:
        message = Message("Steps and context are nested more than %(most)s deep.", most=str(DEEPEST_NESTING))
        return refuse(Code.DEPTH_EXCEEDED, message)
    return PASS


def names_a_user(call: CheckedCall) -> Decision:
    if not call.agent.spec.requires_user or call.request.user:
        return PASS
    if "meta" in call.unknown:
        return depends(Message("Each of its calls must name an end user."))
    message = f"{call.agent.name} may only act for a user, and the call names none."
    return refuse(Code.PERMISSION_DENIED, message, NextStep.NAME_USER)


def states_the_right_action(call: CheckedCall) -> Decision:
    stated, action = call.request.body.action, call.point.action
    if stated in (None, action):
        return PASS
    message = f"{call.point.name} is a {action}, and the request states {stated}. State {action}, or no action."
    return refuse(Code.BAD_REQUEST, message, NextStep.FIX_CAUSE)
