import pytest
from django.contrib import admin
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.access.models import Agent
from apps.audit.models import Record
from apps.console import navigation
from apps.console.templatetags.console import page_of
from apps.registry.models import Namespace, ReachPoint, Secret, System
from tests.support.live import declared
from tests.support.upstream import drop

LISTS = [f"/admin/{model._meta.app_label}/{model._meta.model_name}/" for model in admin.site._registry]
PAGES = [f"/admin/{url.pattern}" for url in navigation.URLS if "<" not in str(url.pattern)]


@pytest.fixture
def hidden(gateway, visit, upstream):
    """Whatever the namespace shop can hold, each thing with `hush` in its name."""
    auth = {"type": "bearer", "secret": "s3cret"}
    gateway.apply(systems=[{"name": "hush", "namespace": "shop", "url": upstream.url, "auth": auth}])
    upstream.on("/lost", drop)
    gateway.point("hush.get", system="hush")
    gateway.point("hush.pay", "POST", system="hush", approval={})
    gateway.point("hush.lost", "POST", "/lost", system="hush")
    gateway.point()
    gateway.apply(gateway.person("mo").actor, reachpoints=[declared("hush.new", "POST", system="hush")])
    agent = gateway.agent("both", namespaces=["crm", "shop"])
    for name in ("hush.get", "hush.pay", "hush.lost", "thing.get"):
        agent.call(name, trace_id="shared")
    for form in ({"deed": "trip", "name": "hush.get"}, {"deed": "off", "section": "systems", "name": "hush"}):
        visit("mo").post("/admin/controls/", form)


def test_an_owner_finds_nothing_of_another_namespace(hidden, visit):
    li, own_call = visit("li"), Record.objects.get(kind="call", target="thing.get")
    urls = [*LISTS, *PAGES, *(f"{url}add/" for url in LISTS), page_of(own_call), "/admin/why/points/?point=hu"]
    urls += [f"{url}?q=hus" for url in LISTS] + ["/admin/audit/record/?trace_id=shared"]
    urls += ["/admin/autocomplete/?app_label=registry&model_name=reachpoint&field_name=system"]
    for url in urls:
        page = li.get(url)
        assert page.status < 500
        assert "hush" not in page.html, url
    for kind in ("csv", "jsonl"):
        exported = li.post("/admin/audit/record/", {"export": kind}).html
        assert ("thing.get" in exported, "hush" in exported) == (True, False)
    assert "Calls 1 " in li.get("/admin/").text
    assert "can see no ReachPoint" in li.get("/admin/why/", agent="both", point="hush.get").text
    for url in ("registry/system/", "registry/secret/", "inbox/", "controls/", "audit/record/", "why/points/"):
        assert "hush" in visit("mo").get(f"/admin/{url}").html


def test_an_owner_cannot_open_or_change_another_namespaces_rows(hidden, visit):
    li, point, system = visit("li"), ReachPoint.objects.get(name="hush.get"), System.objects.get(name="hush")
    urls = [page_of(point, view) for view in ("change", "try", "publish", "versions", "delete")]
    urls += [page_of(system, view) for view in ("change", "test", "delete")]
    rows = (Secret.objects.get(), Namespace.objects.get(name="shop"), Record.objects.filter(namespace="shop").last())
    before = Record.objects.count()
    for url in [*urls, *map(page_of, rows)]:
        assert (li.get(url).status, li.post(url, {"_save": ""}).status) == (404, 404), url
    assert li.post("/admin/controls/", {"deed": "reset", "name": "hush.get"}).status == 404
    assert li.post("/admin/controls/", {"deed": "off", "section": "writes"}).status == 403
    assert li.post("/admin/matrix/revoke/", {"agent": "bot", "role": "all"}).status == 403
    assert li.post("/admin/audit/record/", {"verify": "1"}).status == 403
    assert li.open(Agent.objects.get(name="bot")).status == 403
    assert Record.objects.count() == before


def test_security_sees_everything_but_edits_no_system_and_no_person(hidden, visit):
    sec, system = visit("sec"), System.objects.get(name="hush")
    assert "Only its owners may change this" in sec.open(system).text
    assert sec.post(page_of(system), {"url": "http://127.0.0.1:1"}).status == 403
    assert sec.open(ReachPoint.objects.get(name="hush.get"), "try").status == 403
    assert sec.get("/admin/auth/user/").status == sec.post("/admin/auth/group/add/", {"name": "x"}).status == 403


def test_someone_with_no_rights_has_only_an_inbox_and_their_keys(hidden, visit):
    nobody = visit("nobody")
    opened = {url: page for url in [*LISTS, *PAGES] if (page := nobody.get(url)).status == 200}
    assert {"/admin/", "/admin/inbox/", "/admin/access/key/"} <= set(opened)
    assert [url for url in LISTS if url in opened] == ["/admin/access/key/"]
    assert not any("hush" in page.html or "thing.get" in page.html for page in opened.values())


def test_every_page_needs_a_sign_in(store, client):
    for url in [*LISTS, *PAGES, "/admin/registry/system/1/test/", "/admin/inbox/approvals/1/"]:
        assert client.get(url).url.startswith("/admin/login/"), url


def test_odd_query_strings_are_refused_cleanly(visit):
    root = visit("root")
    root.client.raise_request_exception = False
    odd = ["q=%00", "p=99", "o=9.x", "before=" + "9" * 30, "since=never", "password__startswith=m", "page=-1"]
    for url in ("/admin/auth/user/", "/admin/audit/record/", "/admin/matrix/"):
        assert all(root.get(f"{url}?{query}").status < 500 for query in odd), url
    assert root.get("/admin/auth/user/?password__startswith=m").status == 400
    assert root.get(f"/admin/registry/system/{'9' * 30}/change/").status == 404


def test_query_counts_do_not_grow_with_rows(gateway, visit, upstream):
    upstream.on("/lost", drop)

    def add(numbers):
        for n in numbers:
            gateway.person(f"p{n}")
            auth = {"type": "bearer", "secret": "s3cret"}
            gateway.apply(
                namespaces=[{"name": f"n{n}", "owners": ["li"]}],
                systems=[{"name": f"s{n}", "namespace": f"n{n}", "url": upstream.url, "auth": auth}],
                reachpoints=[
                    declared(f"pay.n{n}", "POST", system=f"s{n}", approval={}),
                    declared(f"lose.n{n}", "POST", "/lost", system=f"s{n}"),
                ],
                roles=[{"name": f"r{n}"}],
                policies=[{"name": f"y{n}", "target": "none"}],
            )
            agent = gateway.agent(f"a{n}", namespaces=[f"n{n}"])
            assert [agent.call(f"{verb}.n{n}").http for verb in ("pay", "lose")] == [202, 504]
            gateway.apply(gateway.person("li").actor, reachpoints=[declared(f"new.n{n}", "POST")])
            visit("root").post("/admin/controls/", {"deed": "trip", "name": f"pay.n{n}"})

    def counts():
        found, own = {}, ["/admin/", "/admin/inbox/", "/admin/controls/", "/admin/matrix/", "/admin/why/"]
        for visitor, urls in (("root", [*LISTS, *own]), ("li", own[:3])):
            client = visit(visitor)
            for url in urls:
                with CaptureQueriesContext(connection) as queries:
                    assert client.get(url).status == 200, url
                found[visitor, url] = len(queries)
        return found

    add([0])
    few = counts()
    add([1, 2])
    assert counts() == few
