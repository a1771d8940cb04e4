"""A first batch of labels from tables, most of which have rare classes, against random picks."""

from pathlib import Path

import numpy as np
import scipy.stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin

import jaxsel

from .. import tables, tasks

_SETS, _BUDGETS, _POOL = ["adult", "kdd", "hate", "mammography"], [100, 400], 8000
_DRAWS = 3  # of random picks, for each pool
_MODELS = ["trees", "logistic", "1-NN"]


def accuracies(task: tasks.Task, rows: np.ndarray) -> np.ndarray:
    """Of each model, in percent."""
    features, labels = task.pool[rows], task.labels[rows]
    if len(set(labels)) == 1:
        return np.full(len(_MODELS), 100 * np.mean(task.truth == labels[0]))
    # With the default of 20 rows to a leaf, a tree on 100 rows could not split off a rare value.
    trees = HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=15, min_samples_leaf=5)
    nearest = labels[pairwise_distances_argmin(task.test, features)]
    scores = trees.fit(features, labels).score(task.test, task.truth), task.accuracy(rows)
    return 100 * np.array([*scores, np.mean(nearest == task.truth)])


def _scores(task: tasks.Task, k: int, seed: int) -> np.ndarray:
    """The accuracies of random picks, and what `select` gains over them."""
    rng = np.random.default_rng([seed, k])
    draws = (rng.choice(len(task.pool), k, replace=False) for _ in range(_DRAWS))
    chance = np.mean([accuracies(task, rows) for rows in draws], axis=0)
    picks = np.asarray(jaxsel.select(task.pool, k).indices)
    return np.array([chance, accuracies(task, picks) - chance])


def report(folder: Path, pools: int) -> None:
    gains = []

    def with_errors(gain: np.ndarray) -> list[str]:
        return [f"{x.mean():+.1f} ± {scipy.stats.sem(x):.1f}" for x in gain.T]

    def row(name: str, k: int) -> list[object]:
        found = [_scores(tasks.load(folder, name, x, _POOL), k, x) for x in range(pools)]
        chance, gain = np.swapaxes(found, 0, 1)
        gains.append(gain)
        return [name, k, " / ".join(f"{x:.1f}" for x in chance.mean(axis=0)), *with_errors(gain)]

    header = ["set", "k", "random's accuracy", *_MODELS]
    tables.show(header, (row(name, k) for name in _SETS for k in _BUDGETS))
    print(f"| mean | | | {' | '.join(with_errors(np.mean(gains, axis=0)))} |")
