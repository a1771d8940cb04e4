"""The pools and the model that the labelling benchmarks share."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from . import datasets

SETS = ["clinc", "letter", "mnist_pca"]
_MOST_ROWS = {"mnist_pca": 16_000}
_LOSS_WEIGHT = 30  # against the penalty: the same as `C`, which scikit-learn 1.10 deprecates


class Task(NamedTuple):
    pool: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    truth: np.ndarray

    def fit(self, rows: np.ndarray) -> LogisticRegression:
        features, labels = self.pool[rows], self.labels[rows]
        with warnings.catch_warnings(action="ignore"):
            return LogisticRegression().fit(features, labels, sample_weight=_LOSS_WEIGHT)

    def accuracy(self, rows: np.ndarray) -> float:
        return self.fit(rows).score(self.test, self.truth)


def load(folder: Path, name: str, seed: int | None = None, most: int | None = None) -> Task:
    """The training rows, centred and scaled to a root-mean-square length of one.

    A `seed` shuffles them, and cuts them to `most`, or the largest set to the size of the others.
    """
    features, labels = datasets.load(folder, name)
    is_test = np.load(folder / f"{name}.npz")["is_test"]
    pool = np.flatnonzero(~is_test)
    if seed is not None:
        pool = np.random.default_rng(seed).permutation(pool)[: most or _MOST_ROWS.get(name)]
    if name == "debian":
        features = normalize(features)
        features = (
            PCA(128, svd_solver="covariance_eigh").fit(features[~is_test]).transform(features)
        )
    features = datasets.standardized(features, pool) if name == "letter" else features
    features = features - features[pool].mean(axis=0)
    features = (features / np.sqrt(np.sum(features[pool] ** 2) / len(pool))).astype(np.float32)
    return Task(features[pool], labels[pool], features[is_test], labels[is_test])
