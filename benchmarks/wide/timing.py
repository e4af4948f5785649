"""Times an action, while another process sees whether it stalls ordinary reads."""

import multiprocessing
import resource
import statistics
import time
from contextlib import contextmanager
from dataclasses import replace

from agent_reach import ReachClient
from benchmarks import rig

HEADER = """\
| Work | Usual size | ms | Tenfold size | ms | Times the CPU | Slowest concurrent read at tenfold, ms |
|---|--:|--:|--:|--:|--:|--:|"""
ENOUGH_S = 0.4
_usual = {}


def _probe(call, pipe):
    """Reads from one message to the next, and then answers with the slowest."""
    while pipe.recv():
        call.send()
        pipe.send("begun")
        slowest = 0
        while not pipe.poll(0.005):
            began = time.perf_counter()
            succeeded(call.send())
            slowest = max(slowest, time.perf_counter() - began)
        pipe.recv()
        pipe.send(slowest)


@contextmanager
def probed(gateway):
    """Serves it, for `row`. In a thread, the probe would wait while this process parses a large answer."""
    with gateway.serving(), gateway.awake():
        gateway.probe, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=_probe, args=(gateway.calls["read"], theirs))
        process.start()
        theirs.close()
        try:
            yield gateway
        finally:
            process.terminate()
            process.join()


def _cpu_seconds(gateway):
    """Without the job runner, which may be indexing the records of an earlier row. /proc would count in 10 ms steps."""
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    worker_clock = ~gateway.pid << 3 | 2  # What clock_getcpuclockid gives on Linux.
    return time.clock_gettime(worker_clock) + commands.ru_utime + commands.ru_stime


def row(gateway, label, size, action, most=25, then=None):
    """The median of the runs that fit ENOUGH_S. The probe also watches `then`, which is not timed."""
    gateway.probe.send("begin")
    gateway.probe.recv()
    taken, cpu = [], _cpu_seconds(gateway)
    while len(taken) < most and (sum(taken) < ENOUGH_S or (len(taken) < 3 and sum(taken) < 3 * ENOUGH_S)):
        began = time.perf_counter()
        action()
        taken.append(time.perf_counter() - began)
    cpu = (_cpu_seconds(gateway) - cpu) / len(taken)
    if then:
        then()
    gateway.probe.send("end")
    report(label, size, statistics.median(taken), cpu, gateway.probe.recv())


def report(label, size, seconds, cpu=0, slowest=None):
    """A label's first report is of the usual size, and its second prints the row."""
    if label not in _usual:
        _usual[label] = size, seconds, cpu
        return
    usual_size, usual_seconds, usual_cpu = _usual.pop(label)
    cells = [label, usual_size, f"{1000 * usual_seconds:,.0f}", size, f"{1000 * seconds:,.0f}"]
    cells += [f"{cpu / usual_cpu:.1f}" if usual_cpu else "", f"{1000 * slowest:,.0f}" if slowest else ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def succeeded(reply):
    envelope = reply.get("result", {}).get("structuredContent", reply)
    assert envelope.get("ok"), str(reply)[:1000]
    return envelope


def succeeding(call):
    return lambda: succeeded(call.send())


def rest(gateway, target, params, **meta):
    return gateway.rest({"target": target, "params": params, "meta": meta})


def mcp(gateway, target, params, **meta):
    named = {"name": target.replace(".", "__"), "_meta": {f"agent-reach/{key}": it for key, it in meta.items()}}
    return replace(gateway.calls["mcp"], body=rig.rpc("tools/call", arguments=params, **named))


def sdk(gateway):
    return ReachClient(gateway.url, gateway.headers["Authorization"].removeprefix("Bearer "))


def each_interface(gateway, label, size, target, params, **meta):
    row(gateway, f"{label}, REST", size, succeeding(rest(gateway, target, params, **meta)))
    row(gateway, f"{label}, MCP", size, succeeding(mcp(gateway, target, params, **meta)))
    with sdk(gateway) as client:

        def call():
            assert (result := client.call(target, params, **meta)), result

        row(gateway, f"{label}, SDK", size, call)
