"""Freeing programs before the process runs out of memory maps.

A compiled program holds hundreds of them. Linux allows 65,530 by default, and a compilation that
asks for more kills the process.
"""

import gc
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax

_COUNT_INTERVAL = 1.0  # seconds; a count takes milliseconds, and a second adds few maps
_MOST_GROWTH = 2**15  # maps between two purges, which bounds memory where the limit is high
_NEARLY_FULL = 0.75  # of the limit


def count_maps() -> int:
    """How many memory maps this process has now."""
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def map_limit() -> int:
    """The most memory maps that Linux allows a process."""
    return int(Path("/proc/sys/vm/max_map_count").read_text())


@dataclass
class MapGuard:
    """Counts the memory maps now and then, and purges compiled programs when they grow too many."""

    free_ours: Callable[[], None]  # drops jaxsel's own programs
    next_count: float = 0.0  # the time before which the maps are not counted again
    kept: int = 0  # the maps that the last purge could not free

    def make_room(self) -> None:
        """Purge once half of the room that the last purge left is taken."""
        if sys.platform != "linux" or time.monotonic() < self.next_count:
            return
        self.next_count = time.monotonic() + _COUNT_INTERVAL
        try:
            count, limit = count_maps(), map_limit()
        except OSError:  # a sandbox may hide /proc
            return
        if count <= self.kept + min((limit - self.kept) // 2, _MOST_GROWTH):
            return
        self.free_ours()
        gc.collect()
        if count_maps() > _NEARLY_FULL * limit:
            jax.clear_caches()  # the caller's programs too
            gc.collect()
        self.kept = count_maps()
