"""A sweep of RPE over the paper's grid, against a loop of plain calls, and CVXPY."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import evaluate
from tests.matching.reference import Paper, gaussian

from .. import datasets
from .matching import ALPHAS, GRID, RIDGES
from .timing import Row, settle, timed

K, SPLITS = 10, {"heart": 8, "australian": 4}


def rows(folder: Path | None) -> Iterator[Row | str]:
    for name, count in SPLITS.items():
        yield from compare(name, *datasets.load(folder, name), count)


def compare(name: str, features: np.ndarray, labels: np.ndarray, count: int) -> Iterator[Row | str]:
    """Both sides choose and score every cell. Times are per cell, without compilation."""
    splits = evaluate.random_splits(len(labels), count, pool_share=0.6)
    tables = [datasets.standardized(features, pool) for pool, _ in splits.values()]
    mesh = jax.make_mesh((jax.device_count(),), ("cells",))

    def sweep() -> tuple[float, evaluate.Results]:
        options = {"budgets": [K], "splits": splits, "standardize": True, "progress": False}
        grid, clock = {"ridge": RIDGES, "alpha": ALPHAS}, Clock()
        results = evaluate.one_shot(
            jaxsel.rpe, features, labels, grid=grid, mesh=mesh, on_chunk=clock, **options
        )
        return clock.per_cell(mesh.size), results

    def plain(split: int, alpha: float, ridge: float) -> float:
        (pool, test), table = splits[split], tables[split]
        chosen = pool[np.asarray(jaxsel.rpe(table[pool], K, alpha=alpha, ridge=ridge).indices)]
        nearest = cdist(table[test], table[chosen]).argmin(axis=1)
        return np.mean(labels[chosen][nearest] == labels[test])

    def cvxpy(split: int, alpha: float, ridge: float) -> float:
        pool = tables[split][splits[split][0]]
        return Paper(gaussian(pool, pool, np.sqrt(pool.shape[1])), K, 0, alpha, ridge).optimum()

    whole, (ours, results) = timed(sweep)
    if results.status.any():
        raise SystemExit("RPE did not certify its gap in every cell.")
    settle()
    cells = [(split, *setting) for split in splits for setting in GRID]
    for cell in cells[: len(GRID)]:  # so that no setting is left to compile
        plain(*cell)
    loop, looped = timed(lambda: [plain(*cell) for cell in cells])
    work = f"a cell of {count} splits × {len(GRID)} settings of RPE on {name}"
    yield Row(work, "a loop of plain calls", ours, loop / len(cells), 3)
    if name == "heart":
        theirs = np.mean([timed(partial(cvxpy, *arguments))[0] for arguments in cells[::61]])
        yield Row(work, "CVXPY, with K θ as a variable", ours, theirs, 100)
    yield (
        f"\nOn {mesh.size} device(s), the sweep takes {whole:.0f} s with compilation. Its mean "
        f"accuracy is {results.scores.mean():.4f}, and the loop's {np.mean(looped):.4f}.\n"
    )


class Clock:
    """Notes when each chunk ends, so that compilation and the first chunks can be left out."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.cells: list[int] = []

    def __call__(self, chunk: evaluate.Results) -> None:
        self.ends.append(time.perf_counter())
        self.cells.append(chunk.scores.size)

    def per_cell(self, skipped: int) -> float:
        return (self.ends[-1] - self.ends[skipped - 1]) / sum(self.cells[skipped:])
