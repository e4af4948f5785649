import runpy
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

from reach_platform import operations_settings
from tests.operations.support import stock
from tests.signin.support import Browser
from tests.support.client import Client
from tests.support.processes import Install
from tests.support.servers import is_listening
from tests.support.waiting import eventually, free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
SSO = {"REACH_OIDC_ISSUER": "https://id.example.com", "REACH_OIDC_CLIENT_ID": "a", "REACH_OIDC_CLIENT_SECRET": "b"}


@pytest.mark.parametrize(
    ("environment", "named"),
    [
        ({"REACH_LOG_FORMAT": "xml"}, "REACH_LOG_FORMAT"),
        ({"REACH_LEDGER_RETENTION_DAYS": "0"}, "REACH_LEDGER_RETENTION_DAYS"),
        ({"REACH_SIEM_URL": "https://siem.example.com"}, "REACH_SIEM_SECRET"),
        ({"REACH_JWT_ISSUER": "http://id.example.com"}, "https://"),
        ({"REACH_JWT_ISSUER": "https://id.example.com"}, "REACH_PUBLIC_URL"),
        (SSO, "REACH_OIDC_GROUPS"),
        ({**SSO, "REACH_OIDC_GROUPS": "admins"}, "must look like"),
    ],
)
def test_a_setting_that_is_unsafe_or_half_done_is_named(monkeypatch, environment, named):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ImproperlyConfigured, match=named):
        runpy.run_path(operations_settings.__file__)


@pytest.fixture
def nginx(tmp_path):
    """Starts it with deploy/nginx.conf, changed only in its ports and paths."""
    started = []

    def start(port, gateway_port):
        subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", tmp_path / "key.pem", "-out", tmp_path / "certificate.pem"]
        subprocess.run(["openssl", "req", "-x509", "-nodes", *subject, *files], check=True, capture_output=True)
        site = (DEPLOY / "nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
        site = site.replace(":8610", f":{gateway_port}")
        for folder in ("/etc/ssl/agent-reach", "/var/log/nginx"):
            site = site.replace(folder, str(tmp_path))
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        frame = "daemon off; master_process off; pid nginx.pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{frame} http {{ access_log off; {scratch}\n{site} }}")
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        started.append(subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
        eventually(lambda: is_listening(port))
        return ssl.create_default_context(cafile=tmp_path / "certificate.pem")

    yield start
    for process in started:
        process.terminate()
        process.wait()


@pytest.mark.services
def test_behind_nginx_with_tls(nginx, upstream, tmp_path, request):
    url = f"https://127.0.0.1:{(port := free_port())}"
    install = Install(tmp_path / "gateway", REACH_PUBLIC_URL=url, REACH_DATABASE_URL="", REACH_REDIS_URL="")
    request.addfinalizer(install.close)
    assert "no issues" in install.run("check", "--deploy", "--fail-level", "WARNING")
    known = stock(install, upstream)
    server = install.serve("--no-jobs")
    trust = nginx(port, server.port)

    browser = Browser(url, address="10.9.9.9", verify=trust)
    signed_in = browser.sign_in("root", known.password)
    assert browser.is_signed_in
    assert all("Secure" in cookie for cookie in signed_in.headers.get_list("Set-Cookie"))
    assert "max-age=31536000" in signed_in.headers["Strict-Transport-Security"]
    assert browser.get("/static/console/console.css").status_code == 200
    assert Browser(server.url).get("/admin/login/").headers["Location"].startswith("https://")

    agent = Client(url, known.key, httpx.Client(verify=trust, trust_env=False))
    upstream.on("/thing", list(range(3000)))
    detail_url = agent.call("thing.get", user="alice")["detail_url"]
    assert detail_url.startswith(url) and agent.get(detail_url)["ok"]
    assert agent.call("thing.get", {"large": "x" * 1_100_000}).code == "TOO_LARGE"
    assert agent.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})["result"]["tools"]
    assert agent.get("/metrics").http == 401
    assert Browser(server.url).get("/metrics").status_code == 200

    ledger = Client(url, known.root_key, agent.http).get("audit", kind="sign_in").response.text
    assert "127.0.0.1" in ledger and "10.9.9.9" not in ledger
    log = (tmp_path / "agent-reach.log").read_text()
    assert "/detail" in log and "alice" not in log
