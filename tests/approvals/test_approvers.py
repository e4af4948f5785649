"""Whose votes count: those of present approvers, and never the requester's own."""

import pytest
from django.contrib.auth.models import Group, User

from apps.access.people import COMMAND_LINE
from apps.calls.models import Call, State
from apps.catalogue import switches
from apps.console.signin.models import Identity
from tests.console.visitor import Visitor
from tests.support.live import declared
from tests.support.waiting import eventually


@pytest.fixture
def alice(gateway):
    """She approves through the group finance, beside bob and carol."""
    person = gateway.person("alice", email="alice@example.com")
    Group.objects.create(name="finance").user_set.add(person.user)
    for name in ("bob", "carol"):
        gateway.person(name)
    name_approvers(gateway, "finance", "bob", "carol")
    gateway.point("pay", "POST", "/pay", approval={})
    gateway.point("pay.big", "POST", "/pay", approval={"required": 2})
    return person


def name_approvers(gateway, *names):
    gateway.apply(namespaces=[{"name": "crm", "approvers": list(names)}])


def approve(person, pending):
    return person.post(f"approvals/{pending['call_id']}/approve")


def change(person, **columns):
    User.objects.filter(pk=person.user.pk).update(**columns)


def link(person, issuer, subject):
    Identity.objects.create(user=person.user, issuer=issuer.url, subject=subject)


@pytest.mark.parametrize(
    "claims",
    [
        {"sub": "00u1"},
        {"sub": "login-7", "uid": "00u1"},
        {"sub": "x", "email": "Alice@Example.com"},
        {"sub": "x", "preferred_username": "alice"},
        {"sub": "x", "upn": "alice@example.com"},
    ],
)
def test_nobody_approves_what_their_own_token_asked_for(gateway, issuer, alice, claims):
    link(alice, issuer, "00u1")
    pending = issuer.client(**claims).call("pay")
    assert "your behalf" in approve(alice, pending)["error_message"]
    assert approve(gateway.person("bob"), pending).http == 200


def test_the_subject_counts_when_another_claim_names_the_user(issuer, alice, settings):
    settings.REACH_JWT_USER_CLAIM = "employee"
    link(alice, issuer, "00u1")
    assert approve(alice, issuer.client(sub="00u1", employee=7).call("pay")).http == 403


def test_a_person_who_first_signs_in_after_asking_is_known(issuer, alice):
    pending = issuer.client(sub="00u1").call("pay")
    link(alice, issuer, "00u1")
    assert approve(alice, pending).http == 403


@pytest.mark.parametrize(
    "user", [" ALICE ", "\uff41lice", "ali\u200bce", "alice\ufe0f", "alice\u3164", "\U0001d400lice@example.com"]
)
def test_case_and_unicode_forms_are_the_same_name(gateway, alice, user):
    assert approve(alice, gateway.call("pay", user=user)).http == 403


@pytest.mark.parametrize("user", ["alice", "alice@example.com"])
def test_a_new_name_or_address_does_not_make_another_person(gateway, alice, user):
    pending = gateway.call("pay", user=user)
    change(alice, username="alicia", email="alicia@example.com")
    assert approve(alice, pending).http == 403


@pytest.mark.parametrize(("stored", "user"), [("Alice", "aLICE"), ("Ａlice", "alice"), ("José", "JOSE\u0301")])
def test_a_requester_is_noted_under_any_spelling(gateway, alice, stored, user):
    change(alice, username=stored)
    pending = gateway.call("pay", user=user)
    change(alice, username="alicia")
    assert approve(alice, pending).http == 403


def test_later_steps_of_a_flow_are_still_the_requesters_own(gateway, issuer, alice):
    steps = [{"name": "first", "target": "pay"}, {"name": "ask", "target": "desk.ask"}]
    gateway.apply(
        systems=[{"name": name, "namespace": "crm", "protocol": name} for name in ("flow", "human")],
        reachpoints=[
            declared("desk.ask", system="human", endpoint={"question": "May we?"}),
            declared("both", system="flow", action="write", endpoint={"steps": steps}),
        ],
    )
    issuer.client(sub="x", email="alice@example.com").call("both")
    [step] = alice.get("approvals")["approvals"]
    assert approve(alice, step).http == 403
    change(alice, email="alicia@example.com")
    approve(gateway.person("bob"), step)
    [question] = eventually(lambda: alice.get("questions")["questions"])
    assert alice.post(f"questions/{question['call_id']}/answer", {"answer": "Yes"}).http == 403


def replace_account(gateway, alice):
    alice.user.delete()
    Group.objects.get(name="finance").user_set.add(gateway.person("alice").user)


LEAVES = {
    "namespace": lambda gateway, _: name_approvers(gateway, "bob", "carol"),
    "group": lambda _, alice: alice.user.groups.clear(),
    "switched off": lambda _, alice: change(alice, is_active=False),
    "deleted": lambda _, alice: alice.user.delete(),
    "a new account has the name": replace_account,
}


@pytest.mark.parametrize("how", LEAVES)
def test_the_vote_of_someone_who_has_left_does_not_count(gateway, alice, how):
    pending, bob = gateway.call("pay.big"), gateway.person("bob")
    approve(alice, pending)
    LEAVES[how](gateway, alice)
    assert bob.get("approvals")["approvals"][0]["approved_by"] == []
    assert "0 / 2" in Visitor(bob.user).get("/admin/inbox/").text
    assert approve(bob, pending)["state"] == "awaiting"
    approve(gateway.person("carol"), pending)
    assert gateway.wait(pending)["ok"]


def test_a_renamed_approver_has_one_vote(gateway, alice):
    pending = gateway.call("pay.big")
    approve(alice, pending)
    change(alice, username="alicia")
    assert approve(alice, pending).http == 409
    assert alice.get("approvals")["approvals"][0]["approved_by"] == ["alicia"]


def test_an_approver_who_returns_can_complete_the_quorum(gateway, alice):
    pending = gateway.call("pay.big")
    approve(alice, pending)
    change(alice, is_active=False)
    approve(gateway.person("bob"), pending)
    change(alice, is_active=True)
    approve(alice, pending)
    assert gateway.wait(pending)["ok"]


def test_a_request_that_loses_its_quorum_before_it_is_sent_waits_again(gateway, upstream, alice):
    pending, bob = gateway.call("pay.big"), gateway.person("bob")
    switches.trip_circuit(COMMAND_LINE, "pay.big")
    approve(alice, pending)
    approve(bob, pending)
    alice.user.groups.clear()
    switches.reset_circuit(COMMAND_LINE, "pay.big")
    Call.objects.update(wake_at=0)
    eventually(lambda: Call.objects.get().state not in (State.APPROVED, State.SENDING))
    assert upstream.requests == []
    assert gateway.get(f"calls/{pending['call_id']}").code == "APPROVAL_PENDING"
    assert gateway.records(pending)[-1]["error_code"] == "APPROVAL_PENDING"
    assert bob.get("approvals")["approvals"][0]["approved_by"] == ["bob"]
    approve(gateway.person("carol"), pending)
    assert gateway.wait(pending)["ok"]
    assert len(upstream.requests) == 1
