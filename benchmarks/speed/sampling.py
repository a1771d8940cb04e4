"""k-DPP draws, against DPPy."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from dppy.finite_dpps import FiniteDPP
from sklearn.metrics.pairwise import rbf_kernel

from jaxsel import dpp, kernels

from .timing import Row, race


def low_rank(size: int) -> tuple[Callable[[], kernels.Kernel], dict[str, np.ndarray]]:
    """One kernel for both libraries. Its eigenvalues are near 1, or DPPy would overflow."""
    features = np.random.default_rng(0).normal(size=(size, 128)) / np.sqrt(size)
    return lambda: kernels.Linear(features), {"L_gram_factor": features.T}


def dense(size: int) -> tuple[Callable[[], kernels.Kernel], dict[str, np.ndarray]]:
    matrix = rbf_kernel(np.random.default_rng(0).normal(size=(size, 20)))
    return lambda: kernels.Gram(matrix), {"L": matrix}


@functools.cache
def many_keys() -> list[jax.Array]:
    return list(jax.random.split(jax.random.key(0), 1000))


def ours(kernel: Callable[[], kernels.Kernel], k: int) -> Callable[[], Any]:
    """A function that draws with a new key each time, by a plain call."""
    process = dpp.prepare(kernel(), k)
    keys = itertools.cycle(many_keys())
    return lambda: dpp.sample(process, next(keys))


def theirs(arguments: dict[str, np.ndarray], k: int) -> Callable[[], Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        process = FiniteDPP("likelihood", **arguments)
    return lambda: process.sample_exact_k_dpp(k)


def compare(name: str, kernel: Any, arguments: Any, k: int, target: float) -> Iterator[Row]:
    times = race(ours(kernel, k), theirs(arguments, k))
    yield Row(f"a k-DPP draw, {name}, k = {k}", "DPPy", *times, target)
    times = race(lambda: ours(kernel, k)(), lambda: theirs(arguments, k)())
    yield Row(f"decomposition and first draw, {name}", "DPPy", *times, 1)


def rows() -> Iterator[Row]:
    yield from compare("50,000 × 128", *low_rank(50_000), 64, 500)
    times = race(ours(low_rank(500_000)[0], 64), ours(low_rank(50_000)[0], 64))
    yield Row("a k-DPP draw, 500,000 × 128, k = 64", "jaxsel at 50,000", *times, 0.5)
    yield from compare("dense n = 2,000", *dense(2000), 50, 30)

    kernel, arguments = dense(1000)
    process, keys = dpp.prepare(kernel(), 10), jax.random.split(jax.random.key(0), 128)
    many, peer = jax.jit(jax.vmap(dpp.sample, in_axes=(None, 0))), theirs(arguments, 10)
    times = race(lambda: many(process, keys), lambda: [peer() for _ in range(128)])
    yield Row("128 draws under vmap, dense n = 1,000, k = 10", "DPPy", *times, 50)
