"""The gateway beside its peers: each figure is the median of rounds in which they take turns on one core."""

import argparse
import json
import statistics
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import rig

PEERS = ("toolbox", "fastmcp", "contextforge", "litellm")
# Label: server, call, connections. No connections means the time to list all tools.
# A machine's speed drifts within a round, so rows that are compared with each other stand close together.
RUNS = {
    "Toolbox, SQL": ("toolbox", "sql", 32),
    "SQL read": ("sqlite", "sql", 32),
    "MCP tools/call": ("sqlite", "mcp", 32),
    "REST read, PostgreSQL": ("postgres", "read", 32),
    "Toolbox": ("toolbox", "mcp", 32),
    "Read with rules, fields and mask": ("sqlite", "guarded", 32),
    "REST read, SQLite": ("sqlite", "read", 32),
    "Large installation": ("large", "read", 32),
    "Write with a key, SQLite": ("sqlite", "write", 32),
    "FastMCP": ("fastmcp", "mcp", 32),
    "Write with a key, PostgreSQL": ("postgres", "write", 32),
    "ContextForge": ("contextforge", "mcp", 32),
    "LiteLLM": ("litellm", "mcp", 32),
    "Unseen intent, 1,000 tools": ("thousand", "intent", 32),
    "FastMCP, 200 ms backend": ("fastmcp slow", "mcp", 256),
    "200 ms backend": ("sqlite", "slow", 256),
    "FastMCP, one connection": ("fastmcp", "mcp", 1),
    "One connection": ("sqlite", "read", 1),
    "FastMCP, list 1,000": ("fastmcp thousand", "mcp list", 0),
    "List 1,000, REST": ("thousand", "list", 0),
    "List 1,000, MCP": ("thousand", "mcp list", 0),
}
# Label, what it is compared with, and the ratio below which the run fails as a regression.
COMPARISONS = [
    *((label, "Toolbox", 0.5) for label in ("REST read, SQLite", "REST read, PostgreSQL", "MCP tools/call")),
    ("SQL read", "Toolbox, SQL", 0.25),
    ("Read with rules, fields and mask", "REST read, SQLite", 0.65),
    *((f"REST read, {store}", "FastMCP", 2) for store in ("SQLite", "PostgreSQL")),
    *(
        (f"REST read, {store}", other, 10)
        for store in ("SQLite", "PostgreSQL")
        for other in ("ContextForge", "LiteLLM")
    ),
    ("MCP tools/call", "FastMCP", 1.5),
    *((f"Write with a key, {store}", "FastMCP", 1) for store in ("SQLite", "PostgreSQL")),
    ("Unseen intent, 1,000 tools", "ContextForge", 2),
    ("200 ms backend", "FastMCP, 200 ms backend", 2.5),
    ("One connection", "FastMCP, one connection", 1),
    *((f"List 1,000, {way}", "FastMCP, list 1,000", 1) for way in ("REST", "MCP")),
    ("Large installation", "REST read, SQLite", 0.9),
]


def start(work, name):
    if name.startswith(PEERS):
        peer, _, variant = name.partition(" ")
        # KEEPALIVE=0 is FastMCP's fastest pool setting at 256 connections.
        options = {"slow": {"backend": rig.SLOW, "KEEPALIVE": 0}, "thousand": {"tools": 1000}}.get(variant, {})
        return rig.peer(work, peer, **options)
    gateway = rig.Gateway(work, postgres=name == "postgres")
    gateway.apply(rig.manifest(*{"thousand": [1000], "large": [10_000, 1000, 200]}.get(name, [])))
    if name == "large":
        gateway.fill(1_000_000)
    return gateway.serving()


def time_listing(call):
    """Milliseconds to the last page, the client's JSON parsing included."""
    times = []
    for _ in range(11):
        began, page, count = time.perf_counter(), call, 0
        while page:
            reply = page.send()
            result = reply.get("result", reply)
            count, cursor = count + len(result["tools"]), result.get("nextCursor")
            page = cursor and replace(call, body=rig.rpc("tools/list", cursor=cursor))
        times.append(1000 * (time.perf_counter() - began))
        assert count >= 1000, count
    return {"p50_ms": statistics.median(times[1:])}


def speeds(runs, label):
    return [run["calls_per_s"] if RUNS[label][2] > 1 else 1 / run["p50_ms"] for run in runs[label]]


def ratios(runs, label, other):
    """Each round is compared with itself, since a shared machine's speed drifts from one round to the next."""
    return [ours / its for ours, its in zip(speeds(runs, label), speeds(runs, other), strict=True)]


def report(figures, runs):
    print("| Work | Calls/s (range) | p50 ms | p99 ms | CPU ms a call |\n|---|--:|--:|--:|--:|")
    for label, run in figures.items():
        rate = f"{run['calls_per_s']:,.0f} ({run['lowest']:,.0f}–{run['highest']:,.0f})" if "calls_per_s" in run else ""
        others = (f"{run[name]:.2f}" if name in run else "" for name in ("p50_ms", "p99_ms", "cpu_ms"))
        print(f"| {label} | {rate} | {' | '.join(others)} |")
    print("\n| Work | Compared with | Times as fast (range) |\n|---|---|--:|")
    regressions = []
    for label, other, threshold in COMPARISONS:
        if label in figures and other in figures:
            ratio = statistics.median(each := ratios(runs, label, other))
            print(f"| {label} | {other} | {ratio:.2f} ({min(each):.2f}–{max(each):.2f}) |")
            if ratio < threshold:
                regressions.append(f'Regression: "{label}" is less than {threshold} times as fast as "{other}".')
    return regressions


def chart(figures):
    rates = {label: run["calls_per_s"] for label, run in figures.items() if RUNS[label][2] == 32}
    rows = []
    for row, (label, rate) in enumerate(sorted(rates.items(), key=lambda item: -item[1])):
        top, width = 40 + 26 * row, 420 * rate / max(rates.values())
        colour = "#9ca3af" if RUNS[label][0] in PEERS else "#2563eb"
        rows += [
            f'<text x="215" y="{top + 14}" text-anchor="end">{label}</text>',
            f'<rect x="225" y="{top}" width="{width:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{232 + width:.0f}" y="{top + 14}">{rate:,.0f}</text>',
        ]
    size = f'width="710" height="{50 + 26 * len(rates)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    title = '<text x="225" y="24" font-weight="bold">Calls a second: one core, 32 connections</text>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', title, *rows, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of labels; default: everything")
    parser.add_argument("--work", type=Path, default=Path("/tmp/reach-bench"), help="holds the peers between runs")
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()
    chosen = {label: run for label, run in RUNS.items() if any(part in label for part in options.only or [""])}
    runs = {label: [] for label in chosen}
    with ExitStack() as stack:
        stack.enter_context(rig.backends(options.work))
        servers = {
            name: stack.enter_context(start(options.work, name))
            for name in dict.fromkeys(run[0] for run in chosen.values())
        }
        for _ in range(options.rounds):
            for label, (name, call, connections) in chosen.items():
                with servers[name].awake() as server:
                    seconds = options.seconds * (3 if connections > 32 else 1)
                    runs[label].append(
                        server.load(call, connections, seconds) if connections else time_listing(server.calls[call])
                    )
    figures = {}
    for label, rounds in runs.items():
        figures[label] = {
            name: statistics.median(run[name] for run in rounds) for name in rounds[0] if name != "sample"
        }
        rates = [run.get("calls_per_s", 0) for run in rounds]
        figures[label] |= {"lowest": min(rates), "highest": max(rates)}
    (options.work / "figures.json").write_text(json.dumps(figures, indent=1))
    if options.chart:
        options.chart.write_text(chart(figures))
    if regressions := report(figures, runs):
        raise SystemExit("\n".join(regressions))


if __name__ == "__main__":
    main()
