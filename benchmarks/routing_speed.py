"""What an unseen intent costs, beside SentenceTransformer.encode alone on the same model and intents.

python -m benchmarks.routing_speed PUBLIC_DATA_FOLDER
"""

import asyncio
import sys
import time
from itertools import islice
from pathlib import Path
from statistics import median, quantiles

import uvloop

from benchmarks.routing_data import Dataset, load, set_up

set_up()

from django.conf import settings  # noqa: E402

from apps.routing.router import Router  # noqa: E402


def report(label: str, seconds: list[float]) -> None:
    print(f"{label:52} p50 {median(seconds) * 1000:6.2f} ms   p95 {quantiles(seconds, n=20)[-1] * 1000:6.2f} ms")


async def time_router(data: Dataset) -> None:
    router = Router()
    router.start()
    for size, ending in ((30, "?"), (1000, "!"), (len(data.cards), "")):
        cards = dict(islice(data.cards.items(), size))
        allowed, began = frozenset(cards), time.perf_counter()
        router.update(cards)
        await asyncio.to_thread(router.wait_until_ready)
        print(f"{size} points were ready in {time.perf_counter() - began:.1f} s")
        seconds = []
        for row in data.queries:
            unseen, began = row["intent"] + ending, time.perf_counter()  # Past the cache.
            await router.decide(unseen, row["params"], allowed)
            seconds.append(time.perf_counter() - began)
        report(f"Router.decide, {size} points, with parameters", seconds)
    router.stop()


def main(public: Path) -> None:
    data = load("seal", public)
    uvloop.run(time_router(data))
    print(*(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(("VmRSS", "VmHWM"))))

    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)  # As the router has.
    for label, options in (("as it loads", {}), ("float32", {"dtype": torch.float32})):
        model, seconds = SentenceTransformer(settings.REACH_MODEL, device="cpu", model_kwargs=options), []
        for row in data.queries:
            began = time.perf_counter()
            model.encode(row["intent"])
            seconds.append(time.perf_counter() - began)
        report(f"SentenceTransformer.encode, {label}", seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
