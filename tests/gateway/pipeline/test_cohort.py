import asyncio
from types import SimpleNamespace

import pytest

from apps.gateway.call.request import Caller, Entrance
from apps.gateway.pipeline.cohort import LARGEST_COHORT, SMALLEST_COHORT, let_others_catch_up
from apps.gateway.pipeline.intake import new_request


@pytest.mark.parametrize(
    ("in_flight", "order"),
    [(SMALLEST_COHORT - 1, "aAbB"), (SMALLEST_COHORT, "abAB"), (LARGEST_COHORT, "abAB"), (LARGEST_COHORT + 1, "aAbB")],
)
def test_calls_take_each_stage_together_only_in_a_cohort(in_flight, order):
    stages = []

    async def call(name):
        stages.append(name)
        await let_others_catch_up(
            SimpleNamespace(calls_in_flight=in_flight), new_request(Entrance.NEW, Caller(None), None)
        )
        stages.append(name.upper())

    async def both():
        await asyncio.gather(call("a"), call("b"))

    asyncio.run(both())
    assert "".join(stages) == order
