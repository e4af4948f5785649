"""The HTTP connector passes the kit, and the kit fails connectors that break the rules."""

import pytest

from apps.connectors import failures
from apps.connectors.failures import SystemFailure
from apps.connectors.http.connector import HttpConnector
from apps.connectors.testing import HttpKit


class TestHttp(HttpKit):
    connector = HttpConnector
    system = {"auth": {"type": "bearer", "secret": "stored"}}
    point = {
        "endpoint": {"method": "POST", "path": "/things/{id}"},
        "params_schema": {"type": "object", "properties": {"id": {"type": "string"}}},
    }
    params, bad_params = {"id": "7"}, {"id": ".."}
    reply = expected = {"id": 7}


class Retrying(HttpConnector):
    async def execute(self, payload, call):
        await super().execute(payload, call)
        return await super().execute(payload, call)


class Hopeful(HttpConnector):
    def normalize_response(self, raw, call):
        try:
            return super().normalize_response(raw, call)
        except SystemFailure:
            raise failures.unreachable("it failed") from None


class TestTheKitItself:
    point, params, system = TestHttp.point, TestHttp.params, TestHttp.system
    reply = expected = TestHttp.reply
    scenario = HttpKit.scenario

    @pytest.mark.parametrize(
        ("kind", "situation", "complaint"),
        [(Retrying, "write", "got the call 2 times"), (Hopeful, "server_error", "claims Effect.NONE")],
    )
    def test_it_fails_a_connector_that_breaks_a_rule(self, kind, situation, complaint, scenario):
        kit = type("Kit", (HttpKit,), {"connector": kind})()
        with pytest.raises(AssertionError, match=complaint):
            kit.test_situation(situation, scenario)
