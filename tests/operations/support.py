from io import StringIO
from types import SimpleNamespace

import httpx
from django.core.management import call_command
from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import crm, declared

SECRET = "s3cret-of-the-backend"


def run(*arguments):
    call_command(*map(str, arguments), stdout=(output := StringIO()))
    return output.getvalue()


def scrape(url, **headers):
    response = httpx.get(f"{url}/metrics", headers=headers, trust_env=False, verify=False)
    assert response.status_code == 200, response.text
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def total(samples, name, **labels):
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def stock(install, upstream, **agent):
    """Two reads, a write that needs approval, an agent and the administrator root. Returns their credentials."""
    manifest = crm(upstream)
    manifest["agents"][0] |= agent
    manifest["reachpoints"] = [
        declared(),
        declared("weather.get", description="The weather forecast for a city."),
        declared("thing.make", "POST", "/make", {"n": "integer"}, approval={"required": 1}),
    ]
    then = ("key create --agent bot", "user create root --role administrator", "key create --user root")
    key, password, root_key = install.apply(*then, **manifest)
    return SimpleNamespace(key=key, password=password, root_key=root_key)


def with_stored_secret(gateway):
    gateway.backend(auth={"type": "bearer", "secret": SECRET})
