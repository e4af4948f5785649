import json
import subprocess
import sys

import pytest

from apps.operations import doctor
from tests.operations.support import scrape, stock, total
from tests.support.waiting import eventually, free_port


def test_each_sick_part_is_named_with_its_remedy(gateway, upstream, settings, monkeypatch):
    monkeypatch.setattr(doctor, "RUNNER_PATIENCE_S", 0.2)
    nowhere = f"127.0.0.1:{free_port()}"
    lacking = {"type": "bearer", "secret": "env:REACH_SECRET_LACKING"}
    gateway.apply(
        systems=[
            {"name": "down", "namespace": "crm", "url": f"http://{nowhere}"},
            {"name": "keyless", "namespace": "crm", "url": upstream.url, "auth": lacking},
        ]
    )
    settings.REACH_JWT_ISSUER = settings.REACH_OIDC_ISSUER = upstream.url
    with monkeypatch.context() as patch:
        patch.setattr(settings, "REACH_REDIS_URL", f"redis://:hunter2@{nowhere}")
        findings = {finding.subject: finding for finding in doctor.examine()}
    sick = {subject for subject, finding in findings.items() if finding.remedy}
    assert sick == {"jobs", "redis", "system down", "system keyless", "agents' tokens", "single sign-on"}
    assert {"store", "model", "system backend"} < findings.keys()
    assert "REACH_SECRET_LACKING" in findings["system keyless"].state
    assert "hunter2" not in repr(findings)


def test_a_store_that_is_away_is_a_finding(install):
    result = install.attempt("doctor", REACH_DATABASE_URL=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/reach")
    assert result.returncode == 1
    assert "FAIL  store" in result.stdout and "REACH_DATABASE_URL" in result.stdout and "ok    model" in result.stdout
    assert "store" in result.stderr and "Traceback" not in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.services
def test_a_real_runner_is_found_ships_the_ledger_and_logs_json(install, upstream):
    siem = {"REACH_SIEM_URL": f"{upstream.url}/siem", "REACH_SIEM_SECRET": "shared"}
    install.environment |= {**siem, "REACH_LOG_FORMAT": "json", "REACH_LOG_LEVEL": "DEBUG"}
    key = stock(install, upstream).key
    server = install.serve()
    call_id = server.client(key).call("thing.get")["call_id"]
    eventually(lambda: any(call_id.encode() in seen.body for seen in upstream.requests), 60)
    assert "ok    jobs" in install.run("doctor")
    assert total(scrape(server.url), "reach_job_success_timestamp_seconds", duty="heartbeat")
    server.stop()
    _banner, *lines = server.output.splitlines()
    assert call_id in [json.loads(line).get("call_id") for line in lines]


@pytest.mark.services
def test_an_install_with_a_model_folder_asks_no_hub(install, upstream, tmp_path):
    save = "import sys, sentence_transformers as s; s.SentenceTransformer(sys.argv[1]).save(sys.argv[2])"
    subprocess.run(
        [sys.executable, "-c", save, "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "model"], check=True
    )
    hub = {name: "" for name in install.environment if name.startswith("HF_")}
    install.environment = {name: value for name, value in install.environment.items() if name not in hub} | {
        "REACH_MODEL": str(tmp_path / "model"),
        "REACH_MODEL_CACHE": str(tmp_path / "cache"),
        "HF_HOME": str(tmp_path / "empty"),
        # Whatever wanted the internet would show here.
        **dict.fromkeys(("HF_ENDPOINT", "https_proxy", "HTTPS_PROXY"), upstream.url),
    }
    key = stock(install, upstream).key
    server = install.serve("--no-jobs")
    eventually(lambda: server.readiness()["router"] != "loading", 200, every=0.5)
    assert server.client(key).tools(query="will it rain tomorrow")[0] == "weather.get"
    assert upstream.requests == []
