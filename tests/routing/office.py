"""A help desk and a shop, as an owner would describe them."""

import json
from pathlib import Path

from apps.routing.cards import Card

SHOP = Path(__file__).parents[2] / "benchmarks" / "data" / "shop"
TOOLS = [json.loads(line) for line in (SHOP / "tools.jsonl").read_bytes().splitlines()]
QUERIES = [json.loads(line) for line in (SHOP / "dev.jsonl").read_bytes().splitlines()]


def card(name, description, *, action="read", not_for="", examples=(), params_schema=None):
    return Card(name, "crm", action, description, not_for, tuple(examples), params_schema or {"type": "object"})


CARDS = {tool["name"]: card(**tool) for tool in TOOLS}
EVERYTHING = frozenset(CARDS)


def points(*names, system="backend"):
    """Manifest entries; all of them if none is named."""
    return [
        tool
        | {"system": system, "endpoint": {"method": "GET" if tool["action"] == "read" else "POST", "path": "/thing"}}
        for tool in TOOLS
        if not names or tool["name"] in names
    ]
