"""Real-valued targets: the change in log RMSE from random rows, in percent."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import jaxsel

from .. import datasets
from ..tables import listed, show
from ..tasks import Task
from .overlap import TREES

SETS = ["pol", "kin40k", "elevators", "protein"]
SHARES = [0.03, 0.1, 0.3]
_ROWS = 4000
_SAMPLES = 5  # of random rows, and of `prune`'s, since one alone is noisy


def load(folder: Path, name: str) -> Task:
    """4,000 training rows, standardised."""
    features, targets = datasets.load(folder, name)
    is_test = np.load(folder / f"{name}.npz")["is_test"]
    pool = np.random.default_rng(0).permutation(np.flatnonzero(~is_test))[:_ROWS]
    features = datasets.standardized(features, pool).astype(np.float32)
    return Task(features[pool], targets[pool], features[is_test], targets[is_test])


def _log_errors(task: Task, rows: np.ndarray) -> np.ndarray:
    models = HistGradientBoostingRegressor(**TREES), Ridge()
    guesses = [x.fit(task.pool[rows], task.labels[rows]).predict(task.test) for x in models]
    return np.log(np.mean((np.array(guesses) - task.truth) ** 2, axis=1)) / 2


def _change(task: Task, k: int) -> np.ndarray:
    def change(seed: int) -> np.ndarray:
        order = np.random.default_rng(seed).permutation(len(task.pool))
        kept = jaxsel.prune(task.pool[order], k, labels=task.labels[order], regression=True)
        return _log_errors(task, kept.rows(order)) - _log_errors(task, order[:k])

    return 100 * np.mean([change(seed) for seed in range(_SAMPLES)], axis=0)


def compare(sets: dict[str, Task]) -> None:
    changes = np.array([[_change(x, int(s * len(x.pool))) for s in SHARES] for x in sets.values()])
    header = ["trees / ridge", *(f"{share:.0%}" for share in SHARES)]
    show(header, ([name, *map(listed, x)] for name, x in zip(sets, changes, strict=True)))
    print(f"\nThe mean change is {changes.mean():.1f}%, and the worst is {changes.max():.1f}%.")
