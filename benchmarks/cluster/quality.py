"""What classifiers learn from picks made in parts, from a pool that is sorted by class."""

from pathlib import Path

import dask
import dask.array as da
import jax
import numpy as np

import jaxsel

from .. import generated, tasks
from ..scale.budgets import BUDGETS, accuracies
from ..tables import show

PARTS = 8


def _whole(pool: np.ndarray, k: int, seed: int) -> np.ndarray:
    return np.asarray(jaxsel.select(pool, k, key=jax.random.key(seed)).indices)


def _in_parts(pool: np.ndarray, k: int, seed: int) -> np.ndarray:
    """These pools fit one task, so they are cut only if tasks are made smaller."""
    rows = -(-len(pool) // PARTS)
    with dask.config.set({"jaxsel.part-rows": rows}):
        return _whole(da.from_array(pool, (rows, -1)), k, seed)


def _random(pool: np.ndarray, k: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(pool))[:k]


def _load(folder: Path | None, name: str) -> tasks.Task:
    if folder is None:
        features, labels = generated.planted(3000, 40, 16)
        task = tasks.Task(features[:2048], labels[:2048], features[2048:], labels[2048:])
    else:
        task = tasks.load(folder, name)
    order = np.argsort(task.labels, kind="stable")
    return task._replace(pool=task.pool[order], labels=task.labels[order])


def compare(folder: Path | None, names: list[str], seeds: int) -> None:
    budgets = {"generated": [64]} if folder is None else {name: BUDGETS[name] for name in names}
    gaps: dict[int, list[float]] = {}

    def row(name: str, place: int, k: int) -> list[str]:
        task = _load(folder, name)
        found = [accuracies(task, method, k, seeds) for method in (_random, _whole, _in_parts)]
        gaps.setdefault(place, []).append(np.mean(found[2] - found[1]))
        return [name, f"{k:,}", *(f"{linear:.1f} / {nearest:.1f}" for linear, nearest in found)]

    header = ["set", "k", "random, logistic / 1-NN", "one process", f"{PARTS} parts"]
    show(header, (row(name, *k) for name in budgets for k in enumerate(budgets[name])))
    means = ", ".join(f"{np.mean(gap):+.2f}" for gap in gaps.values())
    print(f"\nParts less one process, in points on average, from the smallest k up: {means}.")
