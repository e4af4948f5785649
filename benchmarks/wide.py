"""Times features at a usual size and at ten times it, while a probe sees whether they stall other calls."""

import argparse
import json
import sqlite3
import statistics
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from agent_reach import ReachClient
from benchmarks import rig

ROW = {"id": 1, "name": "Example Trading Company", "phone": "555 0100", "note": "A line of ordinary text. " * 4}


class Rows(BaseHTTPRequestHandler):
    """/N answers with about N kilobytes of JSON rows."""

    protocol_version, bodies = "HTTP/1.1", {}

    def do_GET(self):
        count = int(self.path.strip("/")) * 1000 // (len(json.dumps(ROW)) + 12)
        if count not in self.bodies:
            self.bodies[count] = json.dumps([{**ROW, "id": n, "phone": f"555 {n:06}"} for n in range(count)]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(self.bodies[count])))
        self.end_headers()
        self.wfile.write(self.bodies[count])

    def log_message(self, *_):
        pass


@contextmanager
def probing(gateway):
    """Yields the times of plain reads that are made one after another meanwhile."""
    times, stopping = [], threading.Event()

    def probe():
        while not stopping.wait(0.005):
            began = time.perf_counter()
            gateway.calls["read"].send()
            times.append(time.perf_counter() - began)

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield times
    finally:
        stopping.set()
        thread.join()


def row(gateway, label, action, times=5):
    with probing(gateway) as others:
        taken = []
        for _ in range(times):
            began = time.perf_counter()
            action()
            taken.append(time.perf_counter() - began)
        time.sleep(0.4)
    print(f"| {label} | {1000 * statistics.median(taken):,.0f} | {1000 * max(others):,.0f} |", flush=True)


def succeeding(call):
    def send():
        reply = call.send()
        assert reply.get("result", {}).get("structuredContent", reply)["ok"], reply
        return reply

    return send


def sdk(gateway):
    return ReachClient(gateway.url, gateway.headers["Authorization"].removeprefix("Bearer "))


def replies_and_schemas(gateway):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Rows)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    size = {"params_schema": {"properties": {"kb": {"type": "integer"}}}, "path": "/{kb}", "timeout_ms": 60_000}
    wide = {n: {f"field{i}": {"type": "integer", "minimum": 0} for i in range(n)} for n in (1000, 10_000)}
    gateway.apply(
        {
            "systems": [{"name": "rows", "namespace": "crm", "url": f"http://127.0.0.1:{server.server_port}"}],
            "reachpoints": [
                rig.point("rows.plain", "Rows.", "rows", **size),
                rig.point(
                    "rows.masked",
                    "Rows.",
                    "rows",
                    **size,
                    response={"fields": ["id", "phone", "note"], "mask": ["phone"]},
                ),
                *(
                    rig.point(
                        f"wide.n{n}",
                        "Many fields.",
                        method="POST",
                        path="/tickets/T-1001",
                        action="read",
                        params_schema={"properties": fields},
                    )
                    for n, fields in wide.items()
                ),
            ],
        }
    )
    for kb in (1000, 10_000):
        plain = gateway.rest({"target": "rows.plain", "params": {"kb": kb}})
        row(gateway, f"{kb // 1000} MB reply, REST", succeeding(plain))
        over_mcp = replace(gateway.calls["mcp"], body=rig.rpc("tools/call", name="rows__plain", arguments={"kb": kb}))
        row(gateway, f"{kb // 1000} MB reply, MCP", succeeding(over_mcp))
        row(
            gateway,
            f"{kb // 1000} MB reply, with `fields` and `mask`",
            succeeding(gateway.rest({"target": "rows.masked", "params": {"kb": kb}})),
        )
        page = gateway.rest(None, plain.send()["detail_url"].removeprefix("/api/v1/"))
        row(gateway, f"{kb // 1000} MB reply, one detail page", succeeding(page))
        with sdk(gateway) as client:
            whole = partial(client.full_data, client.call("rows.plain", {"kb": kb}))
            row(gateway, f"{kb // 1000} MB reply, `full_data` in the SDK", whole, times=1)
    for n, fields in wide.items():
        row(
            gateway,
            f"{n:,} parameters, all converted",
            succeeding(gateway.rest({"target": f"wide.n{n}", "params": dict.fromkeys(fields, "1")})),
        )


def sql_and_flows(gateway):
    path = gateway.home / "rows.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE rows ({', '.join(ROW)})")
        database.executemany("INSERT INTO rows VALUES (:id, :name, :phone, :note)", [ROW] * 10_000)
    step = {"target": "ticket.query", "params": {"ticket_id": "params.ticket_id"}}
    endpoints = {
        **{f"SQL, {n:,} rows": ("db", {"statement": "select * from rows", "max_rows": n}) for n in (1000, 10_000)},
        **{f"Flow of {n} reads": ("flows", {"steps": [{**step, "name": f"s{i}"} for i in range(n)]}) for n in (2, 20)},
    }
    gateway.apply(
        {
            "systems": [
                {"name": "db", "namespace": "crm", "protocol": "sql", "url": f"sqlite:///{path}"},
                {"name": "flows", "namespace": "crm", "protocol": "flow"},
            ],
            "reachpoints": [
                rig.point(f"other.n{number}", label, system, endpoint=endpoint)
                for number, (label, (system, endpoint)) in enumerate(endpoints.items())
            ],
        }
    )
    for number, label in enumerate(endpoints):
        row(gateway, label, succeeding(gateway.rest({"target": f"other.n{number}", "params": rig.TICKET})))


def approvals(gateway):
    gateway.apply({"reachpoints": [rig.point("ticket.refund", "Refund.", method="POST", approval={})]})
    gateway.command("user", "create", "approver", "--role", "administrator")
    person = {
        **gateway.headers,
        "Authorization": f"Bearer {gateway.command('key', 'create', '--user', 'approver').strip()}",
    }
    keys = iter(range(10**6))

    def ask():
        call = gateway.rest({"target": "ticket.refund", "params": rig.TICKET})
        return replace(call, headers={**call.headers, "Idempotency-Key": f"approval-{next(keys)}"}).send()["call_id"]

    def approve_and_wait():
        call_id = waiting.pop()
        replace(gateway.rest({}, f"approvals/{call_id}/approve"), headers=person).send()
        succeeding(gateway.rest(None, f"calls/{call_id}?wait=10"))()

    for count in (100, 1000):
        waiting = [ask() for _ in range(count)]
        row(gateway, f"Approval to result, {count:,} waiting", approve_and_wait, times=11)


def commands(work, points, rows):
    gateway = rig.Gateway(work)
    gateway.apply(rig.manifest())
    gateway.fill(rows)
    with gateway.serving(), gateway.awake():
        manifest = rig.manifest(points)
        row(gateway, f"`apply` of {points:,} new points", lambda: gateway.apply(manifest), times=1)
        while gateway.router() != "ready":
            time.sleep(0.2)
        row(gateway, f"`export` of {points:,} points", lambda: gateway.command("export"), times=1)
        change = {"reachpoints": [{**manifest["reachpoints"][-1], "description": "Changed."}]}
        row(gateway, f"Publishing one change among {points:,}", lambda: gateway.apply(change), times=1)
        row(
            gateway,
            f"`discover` by query among {points:,}",
            gateway.rest(None, "discover?query=who+owns+the+lease").send,
        )
        with sdk(gateway) as client:
            row(gateway, f"`discover_tools` in the SDK, all {points:,}", client.discover_tools, times=1)
        row(gateway, f"`audit verify` of {rows:,} records", lambda: gateway.command("audit", "verify"), times=1)
        row(
            gateway,
            f"`audit export` of {rows:,} records",
            lambda: gateway.command("audit", "export", stdout=subprocess.DEVNULL),
            times=1,
        )
    with gateway.serving():
        print(
            f"| Start with {points:,} points: serving; routing | "
            f"{1000 * gateway.start_s:,.0f}; {1000 * gateway.ready_s:,.0f} | |"
        )


def overload(gateway):
    """2,000 connections to a backend that takes 200 ms and 512 calls at once."""
    before, run = gateway.rss_mb(), rig.finish_wrk(rig.start_wrk(gateway.calls["slow"], 2000, 10))
    print(
        f"\nOverload: {run['good']:,} answered, {run['bad']:,} refused, {run['socket_errors']} socket errors in 10 s; ",
        end="",
    )
    print(f"p99 {run['p99_ms']:,.0f} ms; {before:.0f} to {gateway.rss_mb():.0f} MB. A refusal: {run['sample'][:200]}")


def soak(gateway, minutes):
    sizes, calls = [], 0
    for _ in range(minutes):
        loads = [rig.start_wrk(gateway.calls[name], 8, 60) for name in ("read", "write", "mcp", "intent")]
        runs = [rig.finish_wrk(process) for process in loads]
        assert not any(run["bad"] or run["socket_errors"] for run in runs), runs
        calls += sum(run["good"] for run in runs)
        sizes.append(f"{gateway.rss_mb():.0f}")
    print(f"\nSoak: {calls:,} calls, none failed. MB after each minute: {', '.join(sizes)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["sizes", "commands", "overload", "soak"])
    parser.add_argument("--work", type=Path, default=Path("/tmp/reach-bench"))
    parser.add_argument("--minutes", type=int, default=10, help="of the soak")
    options = parser.parse_args()
    print("| Work | ms | Slowest other call meanwhile, ms |\n|---|--:|--:|")
    with rig.backends(options.work):
        for points, rows in ((1000, 100_000), (10_000, 1_000_000)) if "commands" in options.parts else ():
            commands(options.work, points, rows)
        gateway = rig.Gateway(options.work)
        gateway.apply(rig.manifest())
        with gateway.serving(), gateway.awake():
            if "soak" in options.parts:
                soak(gateway, options.minutes)
            if "sizes" in options.parts:
                replies_and_schemas(gateway)
                sql_and_flows(gateway)
                approvals(gateway)
            if "overload" in options.parts:
                overload(gateway)


if __name__ == "__main__":
    main()
