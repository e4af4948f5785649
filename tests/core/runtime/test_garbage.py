import gc
import sys
import weakref

from apps.core.runtime.processes import FullCollections


class Knot:
    def __init__(self):
        self.itself = self


def test_old_garbage_is_collected_once_the_memory_in_use_has_doubled():
    knot, collections, blocks = Knot(), FullCollections(), sys.getallocatedblocks()
    watched = weakref.ref(knot)
    gc.collect(1)  # It is old now.
    gc.disable()
    try:
        del knot
        for in_use in (3 * blocks, blocks, 2 * blocks):
            collections.consider(in_use)
        assert watched()
        collections.consider(2 * blocks + 1)
        assert not watched()
    finally:
        gc.enable()
