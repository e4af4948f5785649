"""Imports real OpenAPI documents into a real gateway, and calls every operation against a loopback mock.

python -m benchmarks.imports OPENAPI_DATA_FOLDER [DOCUMENT... | growth]
"""

import json
import os
import re
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryDirectory

import yaml
from jsonschema import Draft202012Validator

from benchmarks.imports_judge import Judge
from benchmarks.imports_samples import sample
from tests.support.processes import COMMAND, Install
from tests.support.upstream import Upstream
from tests.support.waiting import LoopThread

METHODS = {"get", "put", "post", "delete", "options", "head", "patch", "trace"}
SCHEMA_KEYS = {
    "reach": "params_schema",
    "openai": "parameters",
    "openai_responses": "parameters",
    "anthropic": "input_schema",
    "gemini": "parametersJsonSchema",
}
LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
LEGAL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
MOST_LISTED = 40
GROWTH = (1, 2, 4, 9)


class PlainLoader(yaml.CSafeLoader):
    """Leaves dates as text."""


PlainLoader.add_constructor("tag:yaml.org,2002:timestamp", PlainLoader.construct_yaml_str)


def read(path):
    text = path.read_text()
    return json.loads(text if path.suffix == ".json" else json.dumps(yaml.load(text, PlainLoader)))


@contextmanager
def fresh_install():
    with TemporaryDirectory() as folder, Install.on_sqlite(Path(folder)) as install:
        install.apply(namespaces=[{"name": "apis"}])
        yield install


def timed_import(install, path, url):
    """The report, seconds, processor seconds and peak megabytes of the whole command."""
    arguments = ["import", path, "--namespace", "apis", "--system", "api", "--url", url, "--activate", "--json"]
    began = time.perf_counter()
    with Popen([*COMMAND, *arguments], env=install.environment, stdout=PIPE, stderr=DEVNULL) as process:
        report = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return report, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def discover(agent, form):
    cursor = {}
    while cursor is not None:
        page = agent.get("discover", format=form, limit=1000, **cursor)
        for tool in page["tools"]:
            yield from tool.get("functionDeclarations", [tool.get("function", tool)])
        cursor = page["next"] and {"cursor": page["next"]}


def is_legal(tool, form, checked):
    """By the vendors' published rules. `checked` remembers the schemas that the meta-schema has passed."""
    schema = tool[SCHEMA_KEYS[form]]
    text, meta = json.dumps(schema), Draft202012Validator(Draft202012Validator.META_SCHEMA)
    for part in ({**schema, "$defs": {}}, *schema.get("$defs", {}).values()):
        if (key := json.dumps(part)) not in checked and not meta.is_valid(part):
            return False
        checked.add(key)
    is_whole = set(re.findall(r'"\$ref": "([^"]*)"', text)) <= {f"#/$defs/{name}" for name in schema.get("$defs", ())}
    suits_vendors = (
        LEGAL_NAME.fullmatch(tool["name"])
        and all(map(LEGAL_KEY.fullmatch, schema["properties"]))
        and schema.keys().isdisjoint({"oneOf", "anyOf", "allOf"})
    )
    return bool(is_whole and schema["type"] == "object" and tool["description"] and (form == "reach" or suits_vendors))


def request_faults(agent, approver, mock, judge, operation, schema):
    """For one call with the required parameters, and one with all."""
    least, most = (sample(schema, operation["name"], full=full) for full in (False, True))
    for params, full in [(least, False), (most, True)][least == most :]:
        if params is None:
            yield ["no parameters were found that fit its schema"]
            continue
        mock.requests.clear()
        answer = agent.call(operation["name"], params)
        if answer.code == "APPROVAL_PENDING":
            approver.post(f"approvals/{answer['call_id']}/approve")
            answer = agent.wait(answer)
        if len(mock.requests) == 1:
            yield judge.faults(operation["method"], operation["path"], mock.last, params, full=full)
        else:
            yield [f"not sent: {answer.get('error_message')}"]


def measure(path, mock):
    document = read(path)
    total = sum(method in METHODS for item in document["paths"].values() for method in item)
    with fresh_install() as install:
        report, *_ = timed_import(install, path, mock.url)
        grants = [{"target": "*", "actions": ["read", "write"]}]
        install.apply(
            roles=[{"name": "all", "grants": grants}],
            agents=[{"name": "bot", "roles": ["all"], "namespaces": ["apis"]}],
        )
        install.run("user", "create", "boss", "--role", "administrator")
        keys = [install.run("key", "create", *holder) for holder in (("--agent", "bot"), ("--user", "boss"))]
        agent, approver = map(install.serve("--no-jobs").client, keys)
        checked = set()
        legal = min(sum(is_legal(tool, form, checked) for tool in discover(agent, form)) for form in SCHEMA_KEYS)
        schemas = {tool["name"]: tool["params_schema"] for tool in discover(agent, "reach")}
        judge = Judge(document)
        verdicts = [
            (operation, faults)
            for operation in report["imported"]
            for faults in request_faults(agent, approver, mock, judge, operation, schemas[operation["name"]])
        ]
    true = sum(not faults for _, faults in verdicts)
    imported = len(report["imported"])
    shares = f"{imported} of {total} | {legal} | {true} of {len(verdicts)}"
    print(f"| {path.name} | {shares} |")
    problems = [f"skipped {skipped['operation']}: {skipped['reason']}" for skipped in report["skipped"]]
    return problems + [f"{path.name} {op['operation']}: {faults[0]}" for op, faults in verdicts if faults]


def growth(path, mock):
    """The largest document, with its operations repeated under other paths."""
    document = read(path)
    print("\n| Operations | Seconds | Processor ms each | Peak MB |\n|---|---|---|---|")
    for copies in GROWTH:
        paths = {
            f"/copy{number}{route}": {
                key: {**value, "operationId": f"c{number}{value['operationId']}"} if key in METHODS else value
                for key, value in item.items()
            }
            for number in range(copies)
            for route, item in document["paths"].items()
        }
        with fresh_install() as install:
            (larger := install.folder / "larger.json").write_text(json.dumps({**document, "paths": paths}))
            report, seconds, busy, megabytes = timed_import(install, larger, mock.url)
        count = len(report["imported"])
        print(f"| {count} | {seconds:.1f} | {1000 * busy / count:.2f} | {megabytes:.0f} |")


def main(folder, *wanted):
    folder, mock = Path(folder), Upstream(LoopThread())
    counts = json.loads((folder / "operations.json").read_text())
    print("| Document | Imported | Legal in every format | Requests true to it |\n" + "|---" * 4 + "|")
    problems = [line for name in counts if name in wanted or not wanted for line in measure(folder / name, mock)]
    if "growth" in wanted or not wanted:
        growth(folder / max(counts, key=counts.get), mock)
    print("", *problems[:MOST_LISTED], sep="\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
