"""Running small factorisations on one thread.

On CPU, JAX calls SciPy's LAPACK, whose threads meet after every column. On busy cores each meeting
waits for the scheduler, and a factorisation of milliseconds takes seconds.
"""

import functools
import sys
import threading
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

SMALL_PROBLEM = 1024  # rows, up to which more threads gain little
_LAPACK = "scipy.linalg"  # slow to import, so it is left to the first program that needs it
_setting = threading.Lock()


def call_on_one_thread(jitted: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a jitted function. LAPACK has one thread until its result is ready."""
    if _LAPACK not in sys.modules and not jax.config.values["jax_disable_jit"]:
        jitted.lower(*args, **kwargs)  # which loads LAPACK if need be, in time to limit it
    # The setting is the whole process's, so one caller at a time changes and restores it.
    if _LAPACK not in sys.modules or not _setting.acquire(blocking=False):
        return jitted(*args, **kwargs)
    try:
        with _blas().limit(limits=1):
            return jax.block_until_ready(jitted(*args, **kwargs))
    finally:
        _setting.release()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
