"""Running calls on a CPU's other cores, under the caller's settings of JAX."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import jax

_MOST_THREADS = 8  # beyond that they wait for Python's lock


@contextmanager
def threads() -> Iterator[Callable[..., Callable[[], Any]]]:
    """A way to start calls on other threads, each of which gives a function that awaits its result.

    Calls that still wait at the end are dropped. With one core, each runs when it is awaited.
    """
    wide, device = jax.enable_x64.value, jax.default_device.value

    def run(function: Callable[..., Any], *arguments: Any) -> Any:
        # A thread inherits no setting.
        with jax.enable_x64(wide), jax.default_device(device), jax.transfer_guard("allow"):
            return jax.block_until_ready(function(*arguments))

    if (cores := own_cores()) == 1:
        yield lambda *call: partial(run, *call)
        return
    executor = ThreadPoolExecutor(min(cores, _MOST_THREADS))
    try:
        yield lambda *call: executor.submit(run, *call).result
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def own_cores() -> int:
    """The cores that this process may run on; or in a task of a Dask worker, that task's one."""
    if (distributed := sys.modules.get("distributed")) is not None:
        with suppress(ValueError):  # outside a worker's task
            distributed.get_worker()
            return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
