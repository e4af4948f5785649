"""People and agents sign in through a real OpenID provider, at a real gateway with two workers."""

import hashlib
import json
import os
import subprocess
from base64 import urlsafe_b64encode
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.operations.support import stock
from tests.signin.support import Browser
from tests.support.processes import Install
from tests.support.servers import is_listening
from tests.support.upstream import Upstream
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def site(tmp_path_factory, loop_thread):
    packages = os.environ.get("REACH_TEST_OIDC_PROVIDER") or pytest.skip("see .ci/setup.d/operations.sh")
    folder, port, provider_port = tmp_path_factory.mktemp("sso"), free_port(), free_port()
    url, issuer, people = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{provider_port}", folder / "people.json"
    script = Path(__file__).with_name("provider.mjs")
    provider = subprocess.Popen(["node", script, packages, str(provider_port), url, people])
    upstream = Upstream(loop_thread)
    install = Install(
        folder,
        REACH_PUBLIC_URL=url,
        REACH_JWT_ISSUER=issuer,
        REACH_OIDC_ISSUER=issuer,
        REACH_OIDC_CLIENT_ID="console",
        REACH_OIDC_CLIENT_SECRET="console-secret",
        REACH_OIDC_GROUPS="CN=IT Admins,DC=example=administrator; sec=security;",
    )
    try:
        root_key = stock(install, upstream, jwt_clients=["nightly", "desk"]).root_key
        server = install.serve("--no-jobs", "--workers", 1 + install.can_share, port=port)
        eventually(lambda: is_listening(provider_port))
        yield SimpleNamespace(url=url, issuer=issuer, people=people, root=server.client(root_key), server=server)
    finally:
        provider.kill()
        provider.wait()
        install.close()
        upstream.stop()


def through_provider(site, browser, url, subject, **claims):
    """Signs in and consents there, and returns the address that it sends the browser back to."""
    site.people.write_text(json.dumps({subject: claims}))
    prompts = iter([{"prompt": "login", "login": subject, "password": "any"}, {"prompt": "consent"}])
    while str(url).startswith(site.issuer):
        response = browser.post(url, data=next(prompts)) if "/interaction/" in str(url) else browser.get(url)
        assert response.is_redirect, response.text
        url = response.url.join(response.headers["Location"])
    return url


def arrive(site, subject, **claims):
    browser = Browser(site.url)
    there = browser.submit("/admin/login/sso/", next="/admin/two-step/").headers["Location"]
    return browser, through_provider(site, browser, there, subject, **claims)


def test_a_person_signs_in_with_mapped_rights_and_loses_them(site):
    browser, back = arrive(site, "u1", preferred_username="wang", groups=["CN=IT Admins,DC=example", "sec"])
    assert Browser(site.url).get(back).status_code == 401  # Not the browser that began it.
    assert browser.get(back).headers["Location"] == "/admin/two-step/"
    assert "company account" in browser.get("/admin/two-step/").text
    assert browser.get("/admin/socialaccount/socialapp/").status_code == 404
    assert browser.get(back).status_code == 401
    browser, back = arrive(site, "u1", preferred_username="wang", groups=[])
    assert (browser.get(back).status_code, browser.is_signed_in) == (403, False)
    records = site.root.get("audit", target="wang")["records"][::-1]
    assert [(record["status"], record.get("added"), record.get("removed")) for record in records] == [
        ("person.created", None, None),
        ("person.groups_mapped", ["administrator", "security"], []),
        ("succeeded", None, None),
        ("person.groups_mapped", [], ["administrator", "security"]),
        ("refused", None, None),
    ]


def test_a_local_account_is_not_taken_over(site):
    browser, back = arrive(site, "u2", preferred_username="root", groups=["sec"])
    assert "already belongs" in browser.get(back).text
    assert not browser.is_signed_in


def test_a_wrong_code_fails_cleanly(site):
    browser, back = arrive(site, "u3", preferred_username="zhao", groups=["sec"])
    assert "did not succeed" in browser.get(back.copy_set_param("code", "wrong")).text
    assert not browser.is_signed_in
    assert "Single sign-on failed" in site.server.output
    assert "console-secret" not in site.server.output and "Traceback" not in site.server.output


def test_the_throttle_holds_across_workers(site):
    statuses = [Browser(site.url).sign_in("root", "wrong").status_code for _ in range(9)]
    assert statuses == [200] * 5 + [429] * 4


def test_agents_sign_in_with_the_providers_access_tokens(site):
    browser, verifier = Browser(site.url), "v" * 50
    metadata = browser.get("/.well-known/oauth-protected-resource/mcp").json()
    [issuer], wanted = metadata["authorization_servers"], {"resource": metadata["resource"], "scope": "reach"}
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    desk = {"client_id": "desk", "redirect_uri": f"{site.url}/healthz", **wanted}
    asking = {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256", **desk}
    code = through_provider(site, browser, httpx.URL(f"{issuer}/auth", params=asking), "alice").params["code"]
    for_alice = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier, **desk}
    for_itself = {"grant_type": "client_credentials", **wanted}

    def call(grant, **options):
        token = browser.post(f"{issuer}/token", data=grant, **options).json()["access_token"]
        return site.server.client(token).call("thing.get")

    nightly = {"auth": ("nightly", "nightly-secret")}
    assert call(for_alice)["ok"] and call(for_itself, **nightly)["ok"]
    assert call(for_itself | {"resource": "https://other.example.com"}, **nightly).http == 401
    calls = site.root.get("audit", kind="call")["records"][::-1]
    assert [(record["key"], record.get("user")) for record in calls] == [("jwt:desk", "alice"), ("jwt:nightly", None)]
