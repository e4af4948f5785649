"""
Times features at a usual size and at ten times it, while a probe sees whether they stall other calls.

    python -m benchmarks.wide [PART ...]

"Times the CPU" compares the sizes by the CPU time of the worker and of commands. A busy machine distorts that less.
"""

import argparse
from pathlib import Path

from benchmarks import rig
from benchmarks.wide import calls, commands, console, replies
from benchmarks.wide.timing import HEADER, probed

ON_THEIR_OWN = {"catalogue": commands.catalogue, "ledger": commands.ledger}
ON_ONE_GATEWAY = {
    "replies": replies.replies,
    "formats": replies.formats,
    "redact": replies.redact,
    "paging": replies.paging,
    "sql": replies.sql,
    "grpc": replies.grpc_replies,
    "parameters": calls.parameters,
    "rules": calls.rules,
    "conversations": calls.conversations,
    "flows": calls.flows,
    "files": calls.files,
    "people": calls.people,
    "approvals": calls.approvals,
    "console": console.console,
    "delivery": commands.delivery,
    "imports": commands.imports,
}
TABLE = [*ON_THEIR_OWN, *ON_ONE_GATEWAY]
LOADS = ["overload", "soak"]
USUAL = [name for name in TABLE if name != "ledger"]  # Filling a ledger takes a minute by itself.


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", default=USUAL, help=f"of {', '.join(USUAL)}; and only if named, ledger, overload and soak"
    )
    parser.add_argument("--work", type=Path, default=Path("/tmp/reach-bench"))
    parser.add_argument("--minutes", type=int, default=10, help="of the soak")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*TABLE, *LOADS}:
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    print(HEADER)
    with rig.backends(options.work):
        if parts := [part for name, part in ON_ONE_GATEWAY.items() if name in options.parts]:
            with probed(commands.fresh(options.work)) as gateway:
                for part in parts:
                    part(gateway)
        for name, part in ON_THEIR_OWN.items():
            if name in options.parts:
                part(options.work)
        if set(LOADS) & set(options.parts):
            gateway = commands.fresh(options.work)
            with gateway.serving(), gateway.awake():
                if "soak" in options.parts:
                    soak(gateway, options.minutes)
                if "overload" in options.parts:
                    overload(gateway)


if __name__ == "__main__":
    main()
