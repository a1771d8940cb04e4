"""Arithmetic that must not depend on the device, and threads that keep to the process's cores."""

import threading

import jax
import numpy as np
import pytest

from jaxsel._constraints import times_power_of_two
from jaxsel._neighbors import concurrently


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_two_are_exact_and_use_no_pow(dtype, rng, x64):
    most = np.finfo(dtype).maxexp - 2
    sizes, goals = rng.integers(-most + 1, most, (2, 999), np.int32)
    values = np.ldexp(rng.uniform(-2, -1, 999).astype(dtype), sizes)
    found = jax.jit(times_power_of_two)(values, goals - sizes)
    np.testing.assert_array_equal(found, np.ldexp(values, goals - sizes), strict=True)
    assert "pow" not in str(jax.make_jaxpr(times_power_of_two)(values, goals))


@pytest.mark.parametrize("cores", [1, 2])
def test_threads_follow_the_cores_that_the_process_may_use(cores, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert len(set(concurrently(threading.get_ident, threading.get_ident))) == cores
