import gc
import sys
import weakref

import pytest

from apps.core.runtime.processes import FullCollections


class Knot:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(("growth", "looks"), [(1, [1]), (2, range(4, 10))])
def test_old_garbage_is_collected_however_little_but_later_during_a_large_job(growth, looks):
    knot, collections, blocks = Knot(), FullCollections(), sys.getallocatedblocks()
    watched = weakref.ref(knot)
    gc.collect(1)  # It is old now.
    gc.disable()
    try:
        del knot
        assert next(look for look in range(1, 20) if collections.consider(growth * blocks) or not watched()) in looks
    finally:
        gc.enable()
