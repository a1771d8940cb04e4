"""`rerank` beside pyversity: relevance against redundancy on clinc, and the time of a query."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyversity
from sklearn.preprocessing import normalize

import jaxsel

from .. import datasets, tables, tasks
from ..speed.timing import race

_QUERIES, _CANDIDATES, _K = 200, 200, 10
_DIALS = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1]
_METHODS = {
    "jaxsel.rerank": jaxsel.rerank,
    "pyversity, DPP": partial(pyversity.diversify, strategy="dpp"),
    "pyversity, MMR": partial(pyversity.diversify, strategy="mmr"),
}


def report(folder: Path, figures: Path) -> None:
    task = tasks.load(folder, "clinc", 0)
    curves = _compare(task.pool, task.test[:: len(task.test) // _QUERIES])
    figure, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    for name, curve in curves.items():
        ax.plot(*curve.T, "o-", markersize=3, label=name)
    ax.set(
        xlabel="redundancy: mean cosine between results",
        ylabel="relevance: mean cosine with the query",
    )
    ax.legend(frameon=False)
    figure.savefig(figures / "rerank.png", dpi=110)


def miniature() -> None:
    """The same table, for a few queries among scikit-learn's digits."""
    images = datasets.load(Path(), "digits")[0]
    queries, pool = np.split(images - images.mean(axis=0), [_QUERIES // 10])
    _compare(pool, queries)


def _compare(pool: np.ndarray, queries: np.ndarray) -> dict[str, np.ndarray]:
    """Print each method's curve, and return it."""
    pool = normalize(pool)
    scores = normalize(queries) @ pool.T
    found = np.argsort(-scores, axis=1)[:, :_CANDIDATES]

    def point(method: Callable, diversity: float) -> np.ndarray:
        """The mean cosine of a result with its query, and with the other results."""
        measures = []
        for rows, relevance in zip(found, scores, strict=True):
            shown = rows[
                np.asarray(method(pool[rows], relevance[rows], _K, diversity=diversity).indices)
            ]
            cosines = (pool[shown] @ pool[shown].T)[np.triu_indices(len(shown), 1)]
            measures.append([cosines.mean(), relevance[shown].mean()])
        return np.mean(measures, axis=0)

    curves = {name: np.array([point(x, dial) for dial in _DIALS]) for name, x in _METHODS.items()}
    rows = (
        [dial, *(f"{x[i, 1]:.3f} / {x[i, 0]:.3f}" for x in curves.values())]
        for i, dial in enumerate(_DIALS)
    )
    tables.show(["diversity: relevance / redundancy", *curves], rows)
    return curves


def latency() -> None:
    def row(size: int) -> list[object]:
        rng = np.random.default_rng(0)
        query = rng.standard_normal((size, 384), np.float32), rng.random(size, np.float32), _K
        times = race(
            *(partial(lambda x: np.asarray(x(*query).indices), x) for x in _METHODS.values())
        )
        return [size, *(f"{1e3 * seconds:.2f}" for seconds in times)]

    tables.show(["ms for candidates", *_METHODS], map(row, [200, 2000]))
