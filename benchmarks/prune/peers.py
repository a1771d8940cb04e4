"""What pruning is compared with."""

import warnings

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import KFold

from ..tasks import Task
from . import models

CUT_OFFS = [0.0, 0.1, 0.2, 0.3, 0.5]  # the shares of the hardest rows that CCS may drop
_STRATA = 50
_FOLDS = 5


def stratified(labels: np.ndarray, rows: np.ndarray, k: int, seed: int = 0) -> np.ndarray:
    """k of `rows` at random, with each class in proportion, and none left out."""
    rows = np.random.default_rng(seed).permutation(rows)
    places = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = np.flatnonzero(labels[rows] == label)
        places[members] = (np.arange(len(members)) + 0.5) / len(members)
        places[members[0]] = 0
    return rows[np.argsort(places, kind="stable")[:k]]


def areas_under_margin(task: Task, steps: int) -> np.ndarray:
    """CCS's measure of ease: each row's margin in probability, summed over a network's training."""
    rows, areas = np.arange(len(task.pool)), np.zeros(len(task.pool))
    for layers in models.checkpoints(task, rows, steps):
        chances = softmax(np.asarray(models.logits(layers, task.pool)), axis=1)
        areas += chances[rows, task.labels]
        chances[rows, task.labels] = 0
        areas -= chances.max(axis=1)
    return areas


def ccs(areas: np.ndarray, k: int, cut_off: float) -> np.ndarray:
    """Drop the hardest rows, then sample evenly over strata of difficulty (Zheng et al. 2023)."""
    rng, rows = np.random.default_rng(0), np.argsort(areas)[int(cut_off * len(areas)) :]
    edges = np.linspace(areas[rows[0]], areas[rows[-1]], _STRATA + 1)[1:-1]
    strata, kept = sorted(np.split(rows, np.searchsorted(areas[rows], edges)), key=len), []
    for done, stratum in enumerate(strata):
        kept.extend(rng.permutation(stratum)[: (k - len(kept)) // (_STRATA - done)])
    return np.array(kept)


def cleanlab_issues(task: Task) -> np.ndarray:
    """cleanlab's default filter, on the logistic model's cross-validated probabilities."""
    from cleanlab.filter import find_label_issues

    chances = np.zeros((len(task.pool), task.labels.max() + 1))
    for seen, held_out in KFold(_FOLDS, shuffle=True, random_state=0).split(task.pool):
        model = task.fit(seen)
        chances[np.ix_(held_out, model.classes_)] = model.predict_proba(task.pool[held_out])
    with warnings.catch_warnings(action="ignore"):
        return find_label_issues(task.labels, chances, n_jobs=1)
