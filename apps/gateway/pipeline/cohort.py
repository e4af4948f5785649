"""
Calls that arrive together take each stage together (cohort scheduling).

The life of a call is more code than a processor's caches and branch predictor hold. One stage of it fits, and so
runs faster when a dozen calls pass through it in a row.
"""

import asyncio

from apps.gateway.call.request import CallRequest
from apps.gateway.services import Services

SMALLEST_COHORT = 12  # With fewer calls in flight, the passes of the loop cost more than they save.
LARGEST_COHORT = 64  # With more, a burst's first calls would wait too long for its last.


async def let_others_catch_up(services: Services, request: CallRequest) -> None:
    """Waits for one pass of the event loop, and never for a call that is not ready."""
    if SMALLEST_COHORT <= services.calls_in_flight <= LARGEST_COHORT:
        await asyncio.sleep(0)
        request.stopwatch.lap("queue")
