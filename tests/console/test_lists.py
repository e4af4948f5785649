import re

from django.contrib import admin

from apps.registry.models import System
from tests.console.visitor import Forms
from tests.support.live import declared


def names_on(page):
    assert page.status == 200, page.url
    return re.findall(r'<th scope="row"><a href="[^"]+">([^<]+)</a>', page.html)


def test_every_lists_search_form_can_be_sent_as_it_is(visit):
    root = visit("root")
    for model in admin.site._registry:
        url = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        [form] = (form for form in Forms(root.get(url).html).found if "q" in form["names"])
        assert root.get(url, **form["values"]).status == 200, url


def test_filters_and_the_search_narrow_a_list_together(gateway, visit, upstream):
    gateway.apply(
        systems=[{"name": "till", "namespace": "shop", "url": upstream.url}],
        reachpoints=[declared("a.get"), declared("a.put", "PUT"), declared("b.get", system="till", status="draft")],
    )
    root, points = visit("root"), "/admin/registry/reachpoint/"
    assert names_on(root.get(points, action="read")) == ["a.get", "b.get"]
    assert names_on(root.get(points, status="draft")) == ["b.get"]
    assert names_on(root.get(points, system="backend", q="get", action="")) == ["a.get"]
    assert names_on(root.get("/admin/registry/system/", namespace="shop")) == ["till"]
    assert names_on(visit("li").get(points, system="till")) == []
    [link] = re.findall(rf'href="({points}\?[^"]+)"', root.open(System.objects.get(name="till")).html)
    assert names_on(root.get(link)) == ["b.get"]
