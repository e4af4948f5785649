"""Commands on a large catalogue or ledger. Each size has a gateway of its own."""

import json
import subprocess
import sys
import time
from functools import partial

import yaml

from benchmarks import rig
from benchmarks.wide import console
from benchmarks.wide.calls import key_of
from benchmarks.wide.timing import probed, report, row, sdk


def fresh(work):
    gateway = rig.Gateway(work)
    gateway.apply(rig.manifest())
    return gateway


def _loaded(gateway):
    time.sleep(0.4)
    while gateway.router() != "ready":
        time.sleep(0.2)


def catalogue(work):
    for points in (1000, 10_000):
        size, manifest = f"{points:,} ReachPoints", rig.manifest(points)
        with probed(fresh(work)) as gateway:
            once = partial(row, gateway, size=size, most=1)
            applied = partial(once, then=partial(_loaded, gateway))
            applied("`apply`, with every ReachPoint new", action=partial(gateway.apply, manifest))
            once("`export`", action=partial(gateway.command, "export"))
            changed = {"reachpoints": [{**point, "timeout_ms": 9000} for point in manifest["reachpoints"]]}
            applied("`apply`, with every ReachPoint changed", action=partial(gateway.apply, changed))
            change = {"reachpoints": [{**manifest["reachpoints"][-1], "description": "Changed."}]}
            applied("`apply`, with one change", action=partial(gateway.apply, change))
            row(gateway, "`discover` by query", size, gateway.rest(None, "discover?query=who+owns+the+lease").send)
            with sdk(gateway) as client:
                once("The SDK's `discover_tools`, listing every tool", action=client.discover_tools)
            console.among(gateway, size)
        with gateway.serving():
            report("From start-up to the first call", size, gateway.start_s)
            report("From start-up to the first intent, with embeddings already stored", size, gateway.ready_s)


def ledger(work):
    for records in (100_000, 1_000_000):
        (gateway := fresh(work)).fill(records)
        with probed(gateway):
            for verb in ("verify", "export"):
                command = partial(gateway.command, "audit", verb, stdout=subprocess.DEVNULL)
                row(gateway, f"`audit {verb}`", f"{records:,} records", command, most=1)


def delivery(gateway):
    """The points are drafts, so that the router has nothing to embed meanwhile."""
    environment = gateway.environment | {"REACH_URL": gateway.url, "REACH_API_KEY": key_of(gateway, "pipeline")}
    path = gateway.home / "delivered.yaml"

    def reachctl(*arguments, status=0):
        command = [sys.executable, "-m", "agent_reach.reachctl", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr

    for count in (500, 5000):
        points = rig.manifest(count + 5)["reachpoints"][5:]
        drafts = [point | {"name": f"n{count}.{point['name']}", "status": "draft"} for point in points]
        path.write_text(yaml.dump(json.loads(json.dumps({"reachpoints": drafts})), Dumper=yaml.CSafeDumper))
        once = partial(row, gateway, size=f"{count:,} ReachPoints", most=1)
        once("`reachctl plan`", action=partial(reachctl, "plan", path, status=2))
        once("`reachctl apply`", action=partial(reachctl, "apply", path))
        once("`reachctl export`", action=partial(reachctl, "export"))


def _openapi(count):
    def operation(n):
        fields = {name: {"type": "string"} for name in rig.ASPECTS[n % 15 :][:10]}
        reply = {"description": "It.", "content": {"application/json": {"schema": {"properties": fields}}}}
        named = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
        return {"operationId": f"get{n}", "summary": f"Thing {n}.", "parameters": [named], "responses": {"200": reply}}

    paths = {f"/things{n}/{{id}}": {"get": operation(n)} for n in range(count)}
    return {"openapi": "3.0.0", "info": {"title": "Things", "version": "1"}, "paths": paths}


def _postman(count):
    def request(n):
        body = {"mode": "raw", "raw": json.dumps(dict.fromkeys(rig.ASPECTS[n % 15 :][:10], "text"))}
        return {"method": "POST", "url": f"{rig.INSTANT}/things{n}/:id?verbose=true", "body": body}

    about = {"name": "Things", "schema": "https://schema.getpostman.com/json/collection/v2.1.0/collection.json"}
    return {"info": about, "item": [{"name": f"Make thing {n}", "request": request(n)} for n in range(count)]}


def imports(gateway):
    for name, source in {"OpenAPI": _openapi, "Postman": _postman}.items():
        for count in (200, 2000):
            (path := gateway.home / "source.json").write_text(json.dumps(source(count)))
            where = ("--namespace", "crm", "--system", f"{name.lower()}{count}", "--url", rig.INSTANT)
            for label in (f"`import` from {name}", f"The same `import` from {name} again"):
                row(gateway, label, f"{count:,} operations", partial(gateway.command, "import", path, *where), most=1)
            if source is _openapi:
                path.write_text(path.read_text().replace("Thing ", "Get thing "))
                changing = partial(gateway.command, "import", path, *where)
                row(gateway, "That `import` with every operation changed", f"{count:,} operations", changing, most=1)
