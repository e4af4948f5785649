"""Embeddings in the store: a text is embedded once, whichever worker meets it first."""

import hashlib
import threading
from collections.abc import Iterable
from datetime import timedelta

import numpy as np
from django.utils import timezone

from apps.routing.arrays import Floats
from apps.routing.encoder import Encoder, Role
from apps.routing.models import Embedding

BATCH = 250  # Each write holds SQLite's only lock for a few milliseconds.
KEPT_UNUSED = timedelta(days=30)


class Stopped(Exception):
    pass


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def embed(encoder: Encoder, texts: Iterable[str], role: Role, stop: threading.Event) -> dict[str, Floats]:
    """Half-precision, fresh or stored, so that every worker scores alike."""
    model, today = encoder.identity(role), timezone.now().date()
    wanted = list(dict.fromkeys(texts))
    vectors: dict[str, Floats] = {}
    for start in range(0, len(wanted), BATCH):
        batch = {digest(text): text for text in wanted[start : start + BATCH]}
        rows = Embedding.objects.filter(model=model, digest__in=batch)
        stored = list(rows.values_list("digest", "vector", "used"))
        if any(used < today for _, _, used in stored):
            rows.update(used=today)
        found = {key: bytes(vector) for key, vector, _ in stored}
        fresh = []
        for key in batch.keys() - found.keys():
            if stop.is_set():
                raise Stopped
            found[key] = encoder.encode(encoder.prompted(batch[key], role)).astype("<f2").tobytes()
            fresh.append(Embedding(digest=key, model=model, vector=found[key], used=today))
        # In order, so that two workers inserting the same rows cannot deadlock.
        Embedding.objects.bulk_create(sorted(fresh, key=lambda row: row.digest), ignore_conflicts=True)
        vectors |= {batch[key]: np.frombuffer(vector, "<f2") for key, vector in found.items()}
    return vectors


def drop_unused() -> None:
    stale = Embedding.objects.filter(used__lt=timezone.now().date() - KEPT_UNUSED)
    if stale.exists():
        stale.delete()
