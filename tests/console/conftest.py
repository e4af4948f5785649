import pytest

from tests.console.visitor import Visitor


@pytest.fixture
def visit(gateway):
    """Signs people in. `li` owns crm, `wang` approves its calls, `mo` owns shop, `sec` is security."""
    roles = {"root": "administrator", "sec": "security"}
    people = {name: gateway.person(name, roles.get(name, "member")) for name in ("root", "sec", "li", "wang", "mo")}
    gateway.apply(
        namespaces=[{"name": "crm", "owners": ["li"], "approvers": ["wang"]}, {"name": "shop", "owners": ["mo"]}]
    )
    return lambda name: Visitor((people.get(name) or gateway.person(name)).user)
