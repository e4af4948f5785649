"""Where the import wizard leads. What it imports is in tests/catalogue/importing/test_wizard.py."""

import json

from django.core.files.uploadedfile import SimpleUploadedFile

from apps.catalogue.models import Review
from apps.console.templatetags.console import page_of

DOCUMENT = {"openapi": "3.0.0", "paths": {"/a": {"get": {"operationId": "list", "summary": "Lists."}}}}


def upload(visitor, document=DOCUMENT, **where):
    file = SimpleUploadedFile("api.json", json.dumps(document).encode())
    return visitor.post("/admin/import/", {"file": file, "namespace": "crm", "system": "Pet-Shop", **where})


def test_a_missing_address_is_asked_for_at_its_field(visit):
    page = upload(visit("li"))
    assert 'id="id_url_error"' in page.html
    assert "--url" not in page.text
    assert "choose the file again" in page.text


def test_it_ends_at_what_was_imported_or_at_its_review(visit, upstream):
    assert "pet_shop.list" in upload(visit("root"), url=upstream.url).press("publish").text
    assert upload(visit("li"), system="other", url=upstream.url).press("publish").url == page_of(Review.objects.get())


def test_with_no_source_the_form_asks_for_a_file(gateway, visit):
    for system in ("backend", "brand_new"):
        page = visit("li").get("/admin/import/").press("namespace", "crm", system=system)
        assert "Choose a file" in page.text
        assert "needs mcp" not in page.text


def test_what_an_import_archives_is_not_said_to_be_imported(visit, upstream):
    root = visit("root")
    upload(root, url=upstream.url).press("publish")
    renamed = DOCUMENT | {"paths": {"/b": {"get": {"operationId": "find", "summary": "Finds."}}}}
    done = upload(root, renamed).press("drafts", point=["pet_shop.list", "pet_shop.find"]).text
    assert "1 operation was imported as a draft." in done
    assert "Archived: pet_shop.list." in done
