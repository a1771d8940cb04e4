"""Data that needs no download: clusters, of which some are rare."""

import numpy as np
import scipy.signal
from sklearn.preprocessing import normalize

COMMON, RARE = 40, 10


def labels_for(size: int) -> np.ndarray:
    """Sorted, as data often is. Each rare cluster has one row in 2,000, and they come last."""
    rare = np.repeat(COMMON + np.arange(RARE), size // 2000)
    shares = 1 / np.arange(3, 3 + COMMON)
    common = np.random.default_rng(0).choice(COMMON, size - len(rare), p=shares / shares.sum())
    return np.concatenate([np.sort(common), rare])


def clusters(size: int, width: int = 128) -> tuple[np.ndarray, np.ndarray]:
    """Rows in float32, whose centres are twice as far apart as two rows of one cluster."""
    rng, labels = np.random.default_rng(0), labels_for(size)
    centers = 2 * rng.standard_normal((COMMON + RARE, width), np.float32)
    features = rng.standard_normal((size, width), np.float32)
    for label, rows in enumerate(np.split(features, np.cumsum(np.bincount(labels))[:-1])):
        rows += centers[label]
    return features, labels


def planted(size: int, count: int, width: int = 128) -> tuple[np.ndarray, np.ndarray]:
    """`count` clusters of random sizes, in no order, as far apart as those of `clusters`."""
    rng = np.random.default_rng(0)
    labels = rng.integers(count, size=size)
    centers = 2 * rng.standard_normal((count, width), np.float32)
    features = rng.standard_normal((size, width), np.float32)
    for start in range(0, size, 10_000):
        features[start : start + 10_000] += centers[labels[start : start + 10_000]]
    return features, labels


def frames(size: int, width: int = 128) -> np.ndarray:
    """Unit rows as from a video: each is 0.97 times the last, plus noise."""
    noise = np.random.default_rng(0).standard_normal((size, width))
    return normalize(scipy.signal.lfilter([1], [1, -0.97], noise, axis=0)).astype(np.float32)


def near_copies(size: int, width: int = 64) -> np.ndarray:
    """Unit rows in no order. A quarter are copies of others, at cosines from 0.93 to 1."""
    rng, count = np.random.default_rng(0), size // 4
    rows = rng.standard_normal((size, width), np.float32)
    rows[:count] *= rng.uniform(0, 0.4, (count, 1)).astype(np.float32)
    rows[:count] += rows[rng.integers(count, size, count)]
    return normalize(rng.permutation(rows))
