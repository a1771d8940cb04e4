"""Check precision, measure speed, and compare each job with the CPU, on JAX's default backend.

It needs no network, and beyond jaxsel only scikit-learn and, for the peers, PyTorch.
"""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import dpp, kernels
from jaxsel.constraints import Budget

from . import generated
from . import torch_loops as loops
from .speed.timing import timed
from .tables import show

_DEADLINE = 360  # seconds, after which no more work starts
_COMPARED_ROWS = 20_000
# float32 products err by about 1e-6. With the 10 bits of TF32 they would err by about 1e-3.
_TOLERANCE = 1e-4
# Where one near-tie falls the other way, later picks differ too. They must be about as good.
_TOLERANCE_OF_PICKS = 0.05

Work = tuple[str, Callable[[], Any], Callable[[Any], Any] | None]


def errors() -> Iterator[tuple[str, float]]:
    """Against float64 NumPy, relative to the largest true value."""
    rows = generated.planted(256, 16, 64)[0]
    exact = rows.astype(float)
    squares = cdist(exact, exact, "sqeuclidean")
    gaussian = np.exp(-squares / (2 * exact.var(axis=0).sum()))

    def error(found: Any, true: np.ndarray) -> float:
        return float(np.abs(np.asarray(found) - true).max() / np.abs(true).max())

    yield "Gaussian kernel", error(kernels.Gaussian(rows).matrix(), gaussian)
    nearest = np.where(gaussian >= np.sort(gaussian, axis=1)[:, -9, None], gaussian, 0)
    yield "graph of neighbours", error(kernels.neighbors(rows, 8).matrix(), nearest)
    picked = jaxsel.facility_location(rows, 16)
    covered = np.maximum.accumulate(gaussian[np.asarray(picked.indices)]).sum(axis=1)
    yield "facility_location's gains", error(np.cumsum(picked.info.gains), covered)
    picked = jaxsel.k_center(rows, 16)
    radii = np.minimum.accumulate(squares[np.asarray(picked.indices)]).max(axis=1) ** 0.5
    yield "k_center's radii", error(picked.info.gains[1:], radii[:-1])
    true = np.linalg.slogdet(gaussian[:8, :8])[1] - np.linalg.slogdet(gaussian + np.eye(256))[1]
    found = dpp.log_prob(kernels.Gaussian(rows), np.arange(8), fixed_size=False)
    yield "a DPP's log-probability", error(found, true)


def jobs(size: int) -> Iterator[tuple[str, Callable[[], Any], float]]:
    """Each job, as a call that gives its decisions or their quality; and how far that may move."""
    rows, labels = generated.planted(size, size // 50)[:2]
    rng, k = np.random.default_rng(0), size // 50
    copies = np.vstack([rows[: size // 2], 3 * rows[: size // 2]])
    words = sparse.random_array((256, 4096), density=0.1, dtype=np.float32, rng=rng)
    words, scores, costs = sparse.vstack([words, words]), rng.random(size), rng.integers(1, 9, size)

    def spread(picked: jaxsel.Selection) -> float:
        """The mean distance to the nearest pick, by SciPy."""
        return cdist(rows, picked.rows(rows)).min(axis=1).mean()

    def reranked(**keywords: Any) -> jax.Array:
        return jaxsel.rerank(jax.device_put(rows), scores, 32, **keywords).indices

    def surveyed() -> float:
        return spread(jaxsel.survey(rows, k, key=jax.random.key(0)))

    yield "deduplicate", lambda: jaxsel.deduplicate(copies, 1).original, 0
    yield "deduplicate, sparse", lambda: jaxsel.deduplicate(words, 1).original, 0
    yield "duplicate_groups", lambda: jaxsel.duplicate_groups(copies, 1), 0
    yield "nearest", lambda: jaxsel.nearest(copies, rows, at_least=1).indices, 0
    yield "rerank, within a budget", lambda: reranked(constraints=Budget(costs, 100)), 0
    yield "explain", lambda: jaxsel.explain(rows, np.arange(k)).curve, _TOLERANCE
    yield "select", lambda: spread(jaxsel.select(rows, k)), _TOLERANCE_OF_PICKS
    yield "prune", lambda: spread(jaxsel.prune(rows, k, labels=labels % 4)), _TOLERANCE_OF_PICKS
    yield "survey", surveyed, _TOLERANCE_OF_PICKS


def disagreements(size: int) -> Iterator[tuple[str, float, float]]:
    """For each job, the share of its results that are not the CPU's; and the tolerance used."""
    for name, job, tolerance in jobs(size):
        found = np.asarray(job())
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(job())
        yield name, float(np.mean(~np.isclose(found, expected, tolerance, 0))), tolerance


def works(size: int) -> Iterator[Work]:
    """Each piece of work, and its plain loop in PyTorch, if it has one."""
    host = generated.planted(size, size // 50)[0]
    pool, few = jax.device_put(host), min(size // 100, 100)
    small, medium = (jax.device_put(host[: size // share]) for share in (100, 10))

    def peer(function: Callable[..., Any], rows: jax.Array, *arguments: Any) -> Any:
        return partial(loops.prepared, function, host[: len(rows)], *arguments)

    one_pass = jax.jit(lambda rows: (rows * rows).sum())
    yield f"one pass over {size:,} × 128", partial(one_pass, pool), peer(loops.one_pass, pool)
    for k in (size // 10, few):
        yield f"select, {k:,} of {size:,}", partial(jaxsel.select, pool, k), None
    ours, theirs = partial(kernels.neighbors, medium, 16), peer(loops.neighbors, medium, 16)
    yield f"16 neighbours of {len(medium):,}", ours, theirs
    yield f"deduplicate {size:,}", partial(jaxsel.deduplicate, pool, 0.95), None
    for name, rows in ("k_center", pool), ("dpp_map", pool), ("facility_location", small):
        ours = partial(getattr(jaxsel, name), rows, few)
        yield f"{name}, {few} of {len(rows):,}", ours, peer(getattr(loops, name), rows, few)

    process = dpp.prepare(kernels.Linear(medium), 16)
    keys = jax.random.split(jax.random.key(0), few)
    ours = partial(jax.jit(jax.vmap(dpp.sample, (None, 0))), process, keys)
    yield f"{few} k-DPP draws, 16 of {len(medium):,}", ours, peer(loops.draws, medium, 16, few)

    def at_bandwidth(rows: jax.Array, bandwidth: jax.Array) -> jax.Array:
        return jaxsel.facility_location(kernels.Gaussian(rows, bandwidth), few // 2).indices

    rows, bandwidths = small[:2000], np.geomspace(10, 40, 16, dtype=np.float32)
    ours = partial(jax.jit(jax.vmap(at_bandwidth, (None, 0))), rows, bandwidths)
    theirs = peer(loops.sweep, rows, few // 2, bandwidths.tolist())
    yield f"facility_location at 16 bandwidths, {len(rows):,} rows", ours, theirs
    for name in ("ted", "mmd", "rpe", "dcted") if size > 10_000 else ():
        yield f"{name}, {few} of {size:,}", partial(getattr(jaxsel, name), pool, few), None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="at least 2,000")
    size, end = parser.parse_args().size, time.monotonic() + _DEADLINE
    # PyTorch shares the device, so JAX may not claim most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")

    found = dict(errors())
    show(["against float64", "relative error"], ([x, f"{y:.0e}"] for x, y in found.items()))

    def row(work: Work) -> list[str]:
        title, ours, theirs = work
        if time.monotonic() > end:
            return [title, "out of time", "", ""]
        calls = [ours, ours, *[theirs(torch)] * 2] if theirs and torch else [ours, ours]
        seconds = [f"{timed(call)[0]:.4f}" for call in calls]
        return [title, *seconds[:2], seconds[3] if seconds[2:] else ""]

    show(["work", "first call, s", "s", "PyTorch, s"], map(row, works(size)))
    compared = list(disagreements(min(size, _COMPARED_ROWS)))
    show(["against the CPU", "share of results that differ", "relative tolerance"], compared)
    failed = [name for name, error in found.items() if not error < _TOLERANCE]
    if failed := failed + [name for name, share, _ in compared if share]:
        sys.exit(f"Beyond their tolerances: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
