"""People, groups and keys in the console."""

import re

from django.contrib.auth.models import Group, User
from django.utils import timezone

from apps.access.accounts import save_group
from apps.access.models import Agent
from apps.access.people import COMMAND_LINE
from apps.audit.models import Record
from apps.catalogue.models import Review
from apps.console.signin import totp
from apps.console.signin.models import Identity
from apps.registry.models import Namespace
from tests.console.signin.support import Browser, code_for
from tests.console.test_lists import names_on
from tests.support.live import PASSWORD, declared

STALE, TWO_STEP = "Someone else changed this", "/admin/two-step/"


def person(name):
    return User.objects.get(username=name)


def test_an_old_form_does_not_switch_a_leaver_on_again(gateway, visit):
    root, zhao = visit("root"), gateway.person("zhao").user
    old = root.open(zhao)
    root.open(zhao).press("role", is_active=[])
    conflict = old.press("email", "zhao@example.com")
    assert STALE in conflict.text
    assert "May sign in and use their keys: Yes → No" in conflict.text
    assert (person("zhao").is_active, person("zhao").email) == (False, "")
    conflict.press("email")
    assert (person("zhao").is_active, person("zhao").email) == (False, "zhao@example.com")


def test_an_old_form_does_not_put_a_leaver_back_in_a_group(visit):
    root, (li, mo, wang) = visit("root"), map(person, ("li", "mo", "wang"))
    save_group(COMMAND_LINE, "finance", [li, mo])
    old = root.open(finance := Group.objects.get(name="finance"))
    save_group(COMMAND_LINE, "finance", [li])
    conflict = old.press("members", [li.pk, mo.pk, wang.pk])
    assert "Members: li, mo → li" in conflict.text
    assert list(finance.user_set.all()) == [li]
    conflict.press("members")
    assert set(finance.user_set.all()) == {li, wang}


def test_losing_the_only_approver_is_warned_of_first_by_every_way(gateway, visit):
    root, nobody = visit("root"), "Nobody is left to approve the calls of"
    save_group(COMMAND_LINE, "finance", [person("sec")])
    gateway.apply(namespaces=[{"name": "books", "approvers": ["finance"]}])
    changes = Record.objects.count()
    assert f"{nobody} books" in root.open(Group.objects.get(name="finance")).press("members", []).text
    assert f"{nobody} books" in root.open(person("sec")).press("groups", []).text
    assert f"{nobody} crm" in root.open(person("wang")).press("role", "end_user").text
    warned = root.open(person("wang")).press("role", is_active=[])
    assert f"{nobody} crm" in warned.text
    assert Record.objects.count() == changes
    assert person("wang").keys.filter(revoked_at=None).exists()
    warned.press("accepted", re.search(r'name="accepted" value="(\w+)"', warned.html)[1])
    assert not person("wang").is_active
    assert f"{nobody} crm" in root.open(Namespace.objects.get(name="crm")).text


def test_losing_one_of_two_approvers_is_warned_of_where_a_point_needs_both(gateway, visit):
    gateway.apply(namespaces=[{"name": "crm", "owners": ["li"], "approvers": ["wang", "sec"]}])
    gateway.point("pay", "POST", approval={"required": 2})
    warned = visit("root").open(person("wang")).press("role", is_active=[])
    assert "A ReachPoint of crm needs more approvers than are left." in warned.text
    assert person("wang").is_active


def test_a_review_whose_author_has_gone_names_that_cause(gateway, visit):
    gateway.apply(gateway.person("li").actor, reachpoints=[declared("pay", "POST")])
    warned = visit("root").open(person("li")).press("role", is_active=[])
    assert "The change to pay that li sent to security can no longer be passed." in warned.text

    def passing():
        return visit("sec").post(f"/admin/inbox/reviews/{Review.objects.get().pk}/", {"verdict": "yes"}).text

    gateway.apply(namespaces=[{"name": "crm", "owners": ["mo"]}])
    assert "Its author, li, has lost the right" in passing()
    User.objects.filter(username="li").update(is_active=False)
    assert "Its author, li, is switched off." in passing()


def test_an_administrator_unlocks_a_person(gateway, visit):
    root, browser = visit("root"), Browser(gateway.url)
    assert "Locked out" not in root.get("/admin/auth/user/").text
    for _ in range(5):
        browser.sign_in("li", "a wrong guess")
    assert browser.sign_in("li").status_code == 429
    assert root.get("/admin/auth/user/").text.count("Locked out") == 1
    root.open(person("li")).press("unlock")
    assert browser.sign_in("li").status_code == 302
    assert Record.objects.get(status="person.unlocked").actor == "root"


def test_no_password_is_made_for_somebody_who_could_not_use_it(visit):
    root = visit("root")
    old = root.open(person("li"))
    Identity.objects.create(user=person("li"), issuer="https://id.example.com", subject="1")
    assert "Make a new password" not in root.open(person("li")).text
    assert "no password works here" in old.press("reset").text
    assert not Record.objects.filter(status="person.password_reset").exists()


def test_a_second_step_is_not_undone_by_an_old_tab_but_by_an_administrator(gateway, visit):
    (browser := Browser(gateway.url)).sign_in("li")
    key = browser.offered_key(TWO_STEP)
    for steps_ahead in (0, 1):  # The same form, in two tabs.
        browser.submit(TWO_STEP, was="off", code=code_for(key, steps_ahead), password=PASSWORD)
    assert totp.is_on(person("li"))
    visit("root").open(person("li")).press("lost_phone")
    assert not totp.is_on(person("li"))
    assert not browser.is_signed_in


def test_an_agents_keys_are_its_own_and_stop_with_their_holder(gateway, visit):
    gateway.agent("bot2")
    root = visit("root")
    [link] = re.findall(r'href="(/admin/access/key/\?[^"]+)"', root.open(Agent.objects.get(name="bot")).html)
    assert names_on(root.get(link)) == [gateway.key[:12]]
    User.objects.filter(username="li").update(is_active=False)  # As single sign-on suspends a person.
    assert "Its holder is switched off" in root.open(person("li").keys.get()).text
    root.post("/admin/controls/", {"command": "off", "section": "agents", "name": "bot"})
    assert "Stopped" in root.get(link).text


def test_an_expired_key_is_not_said_to_work_on_after_a_rotation(visit):
    root, key = visit("root"), person("li").keys
    assert "This one works" in root.open(key.get()).text
    key.update(expires_at=timezone.now())
    assert "This one works" not in root.open(key.get()).text


def test_a_teams_checklist_counts_only_its_own_steps(gateway, upstream, visit):
    def done():
        return visit("mo").get("/admin/").html.count('<li class="done">')

    gateway.apply(roles=[{"name": "all", "grants": [{"target": "thing.*"}]}], reachpoints=[declared()])
    assert done() == 1
    till = {"name": "till", "namespace": "shop", "url": upstream.url}
    gateway.apply(systems=[till], reachpoints=[declared("sale.get", system="till")])
    assert done() == 3
    gateway.apply(roles=[{"name": "sales", "grants": [{"target": "sale.*"}]}])
    assert done() == 4
    gateway.apply(agents=[{"name": "clerk", "roles": ["sales"], "namespaces": ["shop"]}])
    assert done() == 5
