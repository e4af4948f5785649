"""One installation as the manual advises it: nginx with TLS, two workers, a job runner, a SIEM and JSON logs."""

import json
import os
import shutil
import signal
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.operations.support import scrape, stock, total
from tests.signin.support import Browser
from tests.support.client import Client
from tests.support.processes import Install
from tests.support.servers import is_listening
from tests.support.upstream import Upstream
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.services
DEPLOY = Path(__file__).parents[2] / "deploy"


@contextmanager
def nginx(folder, port, gateway_port):
    """With deploy/nginx.conf, changed only in its ports and paths. Gives what trusts its certificate."""
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", folder / "key.pem", "-out", folder / "certificate.pem"]
    quick = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run(["openssl", "req", "-x509", "-nodes", *quick, *subject, *files], check=True, capture_output=True)
    site = (DEPLOY / "nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace(":8610", f":{gateway_port}")
    for path in ("/etc/ssl/agent-reach", "/var/log/nginx"):
        site = site.replace(path, str(folder))
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    frame = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{frame} http {{ access_log off; {scratch}\n{site} }}")
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield ssl.create_default_context(cafile=folder / "certificate.pem")
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def site(tmp_path_factory, loop_thread):
    """Shared, since starting it takes longer than all of its tests."""
    folder, url = tmp_path_factory.mktemp("production"), f"https://127.0.0.1:{(port := free_port())}"
    with ExitStack() as running:
        running.callback((upstream := Upstream(loop_thread)).stop)
        install = Install(
            folder,
            REACH_PUBLIC_URL=url,
            REACH_SIEM_URL=f"{upstream.url}/siem",
            REACH_SIEM_SECRET="shared",
            REACH_LOG_FORMAT="json",
            REACH_LOG_LEVEL="DEBUG",
        )
        running.callback(install.close)
        known, server = stock(install, upstream), install.serve("--workers", 2)
        trust = running.enter_context(nginx(folder, port, server.port))
        yield SimpleNamespace(url=url, trust=trust, install=install, server=server, upstream=upstream, **vars(known))


def test_behind_nginx_with_tls(site):
    assert "no issues" in site.install.run("check", "--deploy", "--fail-level", "WARNING")
    browser = Browser(site.url, address="10.9.9.9", verify=site.trust)
    signed_in = browser.sign_in("root", site.password)
    assert browser.is_signed_in
    assert all("Secure" in cookie for cookie in signed_in.headers.get_list("Set-Cookie"))
    assert "max-age=31536000" in signed_in.headers["Strict-Transport-Security"]
    assert browser.get("/static/console/console.css").status_code == 200
    assert Browser(site.server.url).get("/admin/login/").headers["Location"].startswith("https://")

    agent = Client(site.url, site.key, httpx.Client(verify=site.trust, trust_env=False))
    site.upstream.on("/thing", list(range(3000)))
    detail_url = agent.call("thing.get", user="alice")["detail_url"]
    assert detail_url.startswith(site.url) and agent.get(detail_url)["ok"]
    assert agent.call("thing.get", {"large": "x" * 1_100_000}).code == "TOO_LARGE"
    assert agent.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})["result"]["tools"]
    assert agent.get("/metrics").http == 401
    assert Browser(site.server.url).get("/metrics").status_code == 200

    ledger = Client(site.url, site.root_key, agent.http).get("audit", kind="sign_in").response.text
    assert "127.0.0.1" in ledger and "10.9.9.9" not in ledger
    log = (site.install.folder / "agent-reach.log").read_text()
    assert "/detail" in log and "alice" not in log


def test_the_runner_is_found_ships_the_ledger_and_logs_json(site):
    call_id = site.server.client(site.key).call("thing.get")["call_id"]
    eventually(lambda: any(call_id.encode() in seen.body for seen in site.upstream.requests), 60)
    assert "ok    jobs" in site.install.run("doctor")
    assert total(scrape(site.server.url), "reach_job_success_timestamp_seconds", duty="heartbeat")
    _banner, *lines, _unfinished = site.server.output.split("\n")
    assert call_id in [json.loads(line).get("call_id") for line in lines]


def test_counts_add_up_across_workers_and_outlive_one(site):
    def counted():
        return total(scrape(site.server.url), "reach_calls_total")

    workers = [pid for pid, command in site.server.children().items() if "spawn_main" in command]
    assert len(workers) == 2
    before = counted()
    for paused in workers:  # So that each is certain to answer some.
        os.kill(paused, signal.SIGSTOP)
        try:
            assert all(site.server.client(site.key).call("thing.get")["ok"] for _ in range(10))
        finally:
            os.kill(paused, signal.SIGCONT)
    assert {counted() - before for _ in range(6)} == {20}
    os.kill(workers[0], signal.SIGKILL)
    eventually(site.server.readiness)
    assert counted() - before == 20
