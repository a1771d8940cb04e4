"""Rounds that double the labels, guided by a logistic model, scored by mean test accuracy."""

import heapq
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score, pairwise_distances, pairwise_distances_argmin

import jaxsel
from jaxsel.model_based import margin_importance

from .. import tables, tasks
from ..speed.timing import timed

_SHORTLIST = 10  # k-means clusters this many uncertain rows for each pick (Zhdanov 2019)
_BINS = 15  # of the expected calibration error
_BLOCK = 1000
_KEPT_NEIGHBORS = 100
_SETS = [*tasks.SETS, "debian"]


def _select(task: tasks.Task, labeled: np.ndarray, model: object, k: int, seed: int) -> np.ndarray:
    importance = margin_importance(model.predict_proba(task.pool))
    return jaxsel.select(task.pool, k, labeled=labeled, importance=importance).indices


def _on_kept_graph(task: tasks.Task) -> Callable:
    graph = jaxsel.kernels.neighbors(task.pool, _KEPT_NEIGHBORS)

    def choose(task: tasks.Task, labeled: np.ndarray, model: object, k: int, _: int) -> np.ndarray:
        importance = margin_importance(model.predict_proba(task.pool))
        return jaxsel.select(graph, k, labeled=labeled, importance=importance).indices

    return choose


def _by_margin(task: tasks.Task, labeled: np.ndarray, model: object, k: int, _: int) -> np.ndarray:
    doubt = np.array(margin_importance(model.predict_proba(task.pool)))
    doubt[labeled] = -1
    return np.argsort(-doubt)[: min(k, len(doubt) - len(labeled))]


def _badge(task: tasks.Task, labeled: np.ndarray, model: object, k: int, seed: int) -> np.ndarray:
    options = {"labeled": labeled, "probabilities": model.predict_proba(task.pool)}
    return jaxsel.badge(task.pool, k, key=jax.random.key(seed), **options).indices


def _kmeans(task: tasks.Task, labeled: np.ndarray, model: object, k: int, seed: int) -> np.ndarray:
    rows = _by_margin(task, labeled, model, _SHORTLIST * k, seed)
    centers = KMeans(k, random_state=seed).fit(task.pool[rows]).cluster_centers_
    nearest = rows[np.unique(pairwise_distances_argmin(centers, task.pool[rows]))]
    return np.append(nearest, rows[~np.isin(rows, nearest)])[:k]


def _uherding(
    task: tasks.Task, labeled: np.ndarray, model: object, k: int, seed: int
) -> np.ndarray:
    """Our reading of Bae et al. (2025): greedy coverage, weighted by calibrated margins.

    The kernel is exp(−d² / σ²), with σ the least distance between two labelled rows that differ.
    """
    logits = model.decision_function(task.pool) / _temperature(task, labeled, seed)
    weights = np.asarray(margin_importance(scipy.special.softmax(logits, axis=1)))
    gaps = pairwise_distances(task.pool[labeled])
    rate, squares = 1 / gaps[gaps > 1e-3].min() ** 2, np.sum(task.pool**2, axis=1)

    def similarities(rows: np.ndarray) -> np.ndarray:
        distances = squares[rows, None] + squares - 2 * task.pool[rows] @ task.pool.T
        return np.exp(np.clip(-rate * distances, -80, 0))

    def blocks(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, -(-len(rows) // _BLOCK))

    covered = np.max([similarities(rows).max(axis=0) for rows in blocks(labeled)], axis=0)
    free = np.setdiff1d(np.arange(len(weights)), labeled)
    gains = np.concatenate(
        [np.maximum(similarities(x) - covered, 0) @ weights for x in blocks(free)]
    )
    heap, picks = sorted(zip(-gains, free, strict=True)), []
    while len(picks) < k:
        row = heapq.heappop(heap)[1]
        offer = similarities(np.array([row]))[0]
        gain = np.maximum(offer - covered, 0) @ weights
        if gain >= -heap[0][0]:
            picks.append(row)
            covered = np.maximum(covered, offer)
        else:
            heapq.heappush(heap, (-gain, row))
    return np.array(picks)


def _temperature(task: tasks.Task, labeled: np.ndarray, seed: int) -> float:
    """The one with the least calibration error on a fifth of the labels, held out."""
    held, kept = np.split(np.random.default_rng(seed).permutation(labeled), [len(labeled) // 5])
    model = task.fit(kept)
    logits, right = (
        model.decision_function(task.pool[held]),
        model.predict(task.pool[held]) == task.labels[held],
    )

    def error(temperature: float) -> float:
        confidence = scipy.special.softmax(logits / temperature, axis=1).max(axis=1)
        return np.abs(np.bincount((confidence * _BINS).astype(int), right - confidence)).sum()

    return min(np.logspace(-1, 1, 21), key=error)


def _random(task: tasks.Task, labeled: np.ndarray, model: object, k: int, seed: int) -> np.ndarray:
    free = np.setdiff1d(np.arange(len(task.pool)), labeled)
    return np.random.default_rng([seed, k]).choice(free, k, replace=False)


METHODS = {
    "random": _random,
    "margin": _by_margin,
    "BADGE": _badge,
    "k-means on the least certain": _kmeans,
    "UHerding": _uherding,
    "select with margins": _select,
}


def _budgets(name: str, task: tasks.Task) -> list[int]:
    """The first batch, and then those of the rounds."""
    size = max(50, len(set(task.labels)))
    doubling = [size * 2**round for round in range(4 if name == "clinc" else 5)]
    return [300] * 6 if name == "debian" else [size, *doubling]


def score(method: Callable, task: tasks.Task, start: np.ndarray, ks: list[int], seed: int) -> Any:
    """The mean accuracy and macro-F1 over the rounds."""
    labeled, model, scores = start, task.fit(start), []
    for k in ks:
        labeled = np.append(labeled, method(task, labeled, model, k, seed))
        model = task.fit(labeled)
        predicted = model.predict(task.test)
        macro = f1_score(task.truth, predicted, average="macro")
        scores.append([np.mean(predicted == task.truth), macro])
    return np.mean(scores, axis=0)


def report(folder: Path, seeds: int) -> None:
    names = [*METHODS, "the same, on a kept graph"]
    scores = np.zeros((len(names), len(_SETS), seeds, 2))
    for column, seed in np.ndindex(scores.shape[1:3]):
        task = tasks.load(folder, _SETS[column], seed)
        size, *ks = _budgets(_SETS[column], task)
        shared = np.asarray(jaxsel.select(task.pool, size).indices)
        for row, method in enumerate([*METHODS.values(), _on_kept_graph(task)]):
            start = np.arange(size) if method is _random else shared
            scores[row, column, seed] = score(method, task, start, ks, seed)
        print(_SETS[column], seed, scores[:, column, seed, 0].round(3), flush=True)
    rows = (
        [name, *map(tables.short, [*x[:, 0], x[-1, 1]])]
        for name, x in zip(names, scores.mean(axis=2), strict=True)
    )
    tables.show(["mean accuracy over the rounds", *_SETS, "debian's macro-F1"], rows)


def cost(folder: Path) -> None:
    """The first round on a kept graph, which builds it, and a later one. Neither compiles."""
    task = tasks.load(folder, "debian")
    labeled = np.arange(300)
    arguments = task, labeled, task.fit(labeled), 300, 0
    for _ in range(2):
        building, choose = timed(lambda: _on_kept_graph(task))
        later, anew = (timed(partial(x, *arguments))[0] for x in (choose, _select))
    print(f"\nFirst round {building + later:.2f} s, later {later:.2f} s; on features {anew:.2f} s.")
