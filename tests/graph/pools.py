"""One pool for most tests of the graph, so that they share their programs."""

import numpy as np
import scipy.sparse
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.distance import cdist

SIZE, WIDTH, CLUSTERS = 6144, 12, 96
_RNG = np.random.default_rng(0)
# Sorted by cluster, from 8 rows to 128.
_SIZES = np.tile([8, 24, 32, 64, 128, 128], CLUSTERS // 6)
CLUSTER = np.repeat(np.arange(CLUSTERS), _SIZES)
POINTS = (
    4 * _RNG.normal(size=(CLUSTERS, WIDTH))[CLUSTER] + _RNG.normal(size=(SIZE, WIDTH))
).astype("f")
# For the pools of many scales: the rows that are shrunk, those in a wrong unit, and their sizes.
TIGHT, WILD, SIZES = CLUSTER < CLUSTERS // 2, _RNG.random(SIZE) < 0.02, _RNG.lognormal(0, 2, SIZE)


def at_random(k, size=SIZE):
    return np.random.default_rng(1).permutation(size)[:k]


def clusters_hit(picks):
    return len(set(CLUSTER[np.asarray(picks)]))


def squares_to(picks, points=POINTS):
    """Each row's squared distance from the nearest pick."""
    return cdist(points, points[np.asarray(picks)], "sqeuclidean").min(axis=1)


def awkward(name):
    """A pool of the same shape, in which an approximate search could go wrong."""
    rng = np.random.default_rng(2)

    def jittered(rows, noise):
        return (rows + noise * rng.normal(size=rows.shape)).astype("f")

    if name == "periodic":
        return POINTS[np.arange(SIZE).reshape(256, -1).T.ravel()]
    if name == "stacked":
        return jittered(np.tile(POINTS[::6], (6, 1)), 0.1)
    if name == "zipf":
        odds = 1 / np.arange(1, SIZE // 3 + 1)
        return jittered(POINTS[3 * rng.choice(len(odds), SIZE, p=odds / odds.sum())], 1e-4)
    if name == "half one row":
        return np.where(np.arange(SIZE)[:, None] % 2, POINTS[0], POINTS)
    if name == "wide":
        return jittered(POINTS @ rng.normal(size=(WIDTH, 300)), 1)
    if name == "sparse":
        return topics(SIZE, CLUSTERS)[0]
    if name == "tight half":
        return np.where(TIGHT[:, None], np.float32(0.03) * POINTS, POINTS)
    if name == "wrong unit":
        return np.where(WILD[:, None], 1000 * POINTS, POINTS)
    if name == "lognormal":
        rows = SIZES[:, None] * POINTS
        return ((rows - rows.mean(axis=0)) / rows.std(axis=0)).astype("f")
    if name == "series":
        return gaussian_filter1d(rng.normal(size=POINTS.shape), 50, axis=0).astype("f")
    if name == "ramp":
        return np.outer(np.arange(SIZE), np.ones(WIDTH)).astype("f")
    return {"sorted": POINTS}[name]


AWKWARD = ["sorted", "periodic", "stacked", "zipf", "half one row", "wide", "sparse"]
AWKWARD += ["tight half", "series"]


def topics(size, count, words=24, length=8):
    """Documents of unit length in topics that share no word, and each one's topic."""
    rng, topic = np.random.default_rng(3), np.arange(size) % count
    columns = words * topic[:, None] + rng.random((size, words)).argsort(axis=1)[:, :length]
    entries = np.full(columns.size, length**-0.5, "f"), columns.ravel()
    return scipy.sparse.csr_array((*entries, length * np.arange(size + 1))), topic
