"""A pool, a model to measure on it, and the quantities to estimate."""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..tasks import Task

_MOST_ROWS = 20_000


class Pool(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    predicted: np.ndarray
    rival: np.ndarray  # the predictions of a model that had half the rows to learn from

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1).astype(float)


def pool_of(task: Task, training_rows: int) -> Pool:
    """A model fitted to random rows, and the others as the pool."""
    rows = np.random.default_rng(0).permutation(len(task.pool))
    training, rows = rows[:training_rows], rows[training_rows:][:_MOST_ROWS]
    features, model, rival = task.pool[rows], task.fit(training), task.fit(training[::2])
    predictions = model.predict_proba(features), model.predict(features), rival.predict(features)
    return Pool(features, task.labels[rows], *predictions)


def quantities(pool: Pool) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each kind, some values from 0 to 1 and the groups to average them in, as columns."""
    right, chance = pool.right, np.random.default_rng(1).random(len(pool.labels))
    classes = np.argsort(-np.bincount(pool.labels))[:5]
    members, called = pool.labels[:, None] == classes, pool.predicted[:, None] == classes
    sure = pool.confidence > np.median(pool.confidence)
    # These change the truth under the same model: first to a few of its own errors, or to errors
    # that it cannot foresee; then to errors where it is surest, or on all that it calls one class.
    means = {
        "accuracy": [right],
        "99% accurate": [right | (chance > 0.01 / (1 - right.mean())), chance > 0.01],
        "confidently wrong": [right & ~(sure & (chance < 0.1)), right & ~called[:, 0]],
        "class shares": members.T,
        "difference of two models": [(1 + right - (pool.rival == pool.labels)) / 2],
    }
    found = {name: (np.transpose(x), np.ones_like(x, bool).T) for name, x in means.items()}
    hits = (members & called)[:, [0, 0]]
    return found | {"precision and recall": (hits, np.c_[called[:, 0], members[:, 0]])}


def useless_models(pool: Pool) -> list[np.ndarray]:
    """Probabilities that know nothing: shuffled, and those of a random, very sure linear model.

    Each is sure of some rows and unsure of others, which is what costs.
    """
    rng = np.random.default_rng(2)
    weights = rng.normal(size=(pool.features.shape[1], pool.probabilities.shape[1]))
    random = scipy.special.softmax(100 * pool.features @ weights, axis=1)
    return [rng.permutation(pool.probabilities), random]
