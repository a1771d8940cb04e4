"""Running small factorisations on one thread.

On CPU, JAX calls SciPy's LAPACK, whose threads meet after every column. On busy cores each meeting
waits for the scheduler, and a factorisation of milliseconds takes seconds.

The number of BLAS threads is a setting of the whole process. If another thread saved it while we
had lowered it, that thread would later restore our value for good. So it is changed only while the
process has no other Python thread, and none can start until the call returns.
"""

import functools
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

SMALL_PROBLEM = 1024  # rows, up to which more threads gain little
_LAPACK = "scipy.linalg"  # slow to import, so it is left to the first program that needs it


def limited_blas(threads: int | None) -> AbstractContextManager[Any]:
    """A context in which BLAS has at most so many threads, if no other thread could notice."""
    return _blas(_LAPACK in sys.modules).limit(limits=threads) if _is_alone() else nullcontext()


def call_on_one_thread(jitted: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a jitted function, under `limited_blas(1)` until its result is ready."""
    if _is_alone() and _LAPACK not in sys.modules and not jax.config.values["jax_disable_jit"]:
        jitted.lower(*args, **kwargs)  # which loads LAPACK if need be, in time to limit it
    if _LAPACK not in sys.modules or not _is_alone():
        return jitted(*args, **kwargs)
    with limited_blas(1):
        return jax.block_until_ready(jitted(*args, **kwargs))


def _is_alone() -> bool:
    """Whether this is the process's only Python thread."""
    return threading.active_count() == 1


@functools.cache
def _blas(with_lapack: bool) -> ThreadpoolController:
    """A controller of the BLAS libraries that are loaded.

    `with_lapack` is only a key of the cache, so that they are sought again once SciPy's is loaded.
    """
    return ThreadpoolController().select(user_api="blas")
