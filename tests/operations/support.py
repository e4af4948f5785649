import json
from types import SimpleNamespace

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import declared

SECRET = "s3cret-of-the-backend"


def scrape(url, **headers):
    response = httpx.get(f"{url}/metrics", headers=headers, trust_env=False, verify=False)
    assert response.status_code == 200, response.text
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def total(samples, name, **labels):
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def run_together(install, *commands):
    """In one process, since starting one takes longer than most commands."""
    lists = [list(map(str, command)) for command in commands]
    script = f"from django.core.management import call_command\nfor each in {lists}: call_command(*each)"
    return install.run("shell", "--no-imports", "--command", script)


def stock(install, upstream, **agent):
    """Two reads, a write that needs approval, an agent and the administrator root. Returns their credentials."""
    manifest = {
        "namespaces": [{"name": "crm"}],
        "systems": [{"name": "backend", "namespace": "crm", "url": upstream.url}],
        "reachpoints": [
            declared(),
            declared("weather.get", description="The weather forecast for a city."),
            declared("thing.make", "POST", "/make", {"n": "integer"}, approval={"required": 1}),
        ],
        "roles": [{"name": "all", "grants": [{"target": "*", "actions": ["read", "write"]}]}],
        "agents": [{"name": "bot", "roles": ["all"], "namespaces": ["crm"], **agent}],
    }
    (file := install.folder / "manifest.json").write_text(json.dumps(manifest))
    lines = ("key create --agent bot", "user create root --role administrator", "key create --user root")
    *_, key, password, root_key = run_together(install, ["apply", file], *map(str.split, lines)).splitlines()
    return SimpleNamespace(key=key, password=password, root_key=root_key)


def with_stored_secret(gateway, upstream):
    auth = {"type": "bearer", "secret": SECRET}
    gateway.apply(systems=[{"name": "backend", "namespace": "crm", "url": upstream.url, "auth": auth}])
