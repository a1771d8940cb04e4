"""Cells that overlap, so that two near-copies on either side of a border still share one.

Rows are scaled to unit length, and the mean of a sample of them is subtracted, since embeddings
often crowd on one side of the sphere. A row is then listed in the p cells whose unit centres have
the largest products with it. As in an inverted file, p is called the number of *probes*.

1. Start about 2 √n centres from rows of the sample, of which no two are copies. A crowd of copies
   thus gets one centre, and is not scattered over many.
2. Move them by a few rounds of spherical k-means.
3. Take rows that had no part in that, and make up a copy of each, exactly at the threshold. It lies
   towards another row of the same cell, since real copies differ in the ways that neighbours do.
4. Choose the least p at which the share `recall` of those pairs have a cell in common. Most real
   copies are nearer than the threshold, and so are parted less often.

With c cells of one size, finding the rows' cells takes n c products, and comparing the rows within
each takes (n p)² / 2c. So both grow as n √n.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ._shards import Shards
from ._tasks import task

MOST_PROBES = 32  # each is a copy of the pool in the shuffle
_CELLS_PER_ROOT, _MOST_CELLS = 2, 2**14
_SAMPLED_PER_CELL, _FEWEST_PER_CELL = 16, 4
_ROUNDS = 3
_MADE_UP_PAIRS = 4096
_PRODUCTS_AT_ONCE = 2**20


class Cells(NamedTuple):
    """c cells for rows of d columns."""

    mean: np.ndarray  # (d,): subtracted from each unit row
    centers: np.ndarray  # (c, d), of unit length
    probes: int  # p, how many cells list each row

    @property
    def saves_work(self) -> bool:
        """Whether a search within these cells is cheaper than one of all pairs.

        Two rows at random share about p² / c cells.
        """
        return self.probes <= MOST_PROBES and self.probes**2 < len(self.centers)


def fit_cells(shards: Shards, rows: np.ndarray, threshold: float, recall: float) -> Cells:
    """Steps 1 to 4, in one task, on a sample of these `rows`."""
    count = min(_CELLS_PER_ROOT * math.isqrt(len(rows)), _MOST_CELLS)
    size = min(_SAMPLED_PER_CELL * count + _MADE_UP_PAIRS, shards.part_rows, len(rows))
    sample = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
    return task(_fit, shards.take(sample), count, threshold, recall).compute()


def cells_of(features: np.ndarray, cells: Cells) -> np.ndarray:
    """Each row's p nearest cells, shape (rows, p). A row of zeros is in none, and gets c."""
    units = _unit(features)
    nearest = _nearest(units - cells.mean, cells.centers, cells.probes)
    nearest[~units.any(axis=1)] = len(cells.centers)
    return nearest


def _fit(sample: np.ndarray, count: int, threshold: float, recall: float) -> Cells:
    """The task that fits up to `count` cells."""
    units = np.random.default_rng(0).permutation(_unit(sample[sample.any(axis=1)]))
    tried, fitted = np.split(units, [min(_MADE_UP_PAIRS, len(units) // 4)])
    if not len(tried):
        return Cells(np.zeros(sample.shape[1], np.float32), units[:0], 1)
    mean, count = fitted.mean(axis=0), min(count, -(-len(fitted) // _FEWEST_PER_CELL))
    centers, points = _unit(_distinct(fitted[:count], threshold) - mean), fitted - mean
    for _ in range(_ROUNDS):
        homes = _nearest(points, centers, 1)[:, 0]
        members = np.ones(len(points), np.float32), (homes, np.arange(len(points)))
        sums = sparse.csr_array(members, shape=(len(centers), len(points))) @ points
        centers = np.where(sums.any(axis=1, keepdims=True), _unit(sums), centers)
    needed = _probes_needed(_distinct(tried, threshold), mean, centers, threshold)
    return Cells(mean, centers, int(np.quantile(needed, recall, method="higher")))


def _probes_needed(
    units: np.ndarray, mean: np.ndarray, centers: np.ndarray, threshold: float
) -> np.ndarray:
    """Step 3: for each row, the least p at which it shares a cell with its made-up copy."""
    most = min(MOST_PROBES, len(centers))
    own = _nearest(units - mean, centers, most)
    order = np.argsort(own[:, 0], kind="stable")
    units, own = units[order], own[order]
    others = np.roll(units, 1, axis=0)
    sideways = _unit(others - units * np.sum(others * units, axis=1, keepdims=True))
    copies = threshold * units + math.sqrt(1 - threshold**2) * sideways
    theirs, ranks = _nearest(copies - mean, centers, most), np.arange(1, most + 1, dtype=np.int8)
    shared = own[:, :, None] == theirs[:, None]
    return np.where(shared, np.maximum.outer(ranks, ranks), most + 1).min(axis=(1, 2))


def _unit(rows: np.ndarray) -> np.ndarray:
    """Rows at unit length, in float32. Each is first divided by its peak, against overflow."""
    rows = rows.astype(np.result_type(rows.dtype, np.float32), copy=False)
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    rows = (rows / np.where(peaks > 0, peaks, 1)).astype(np.float32, copy=False)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1)


def _distinct(units: np.ndarray, threshold: float) -> np.ndarray:
    """The unit rows whose cosine with every earlier one is below the threshold."""
    step = max(_PRODUCTS_AT_ONCE // len(units), 1)
    least = threshold - units.shape[1] * np.finfo(np.float32).eps  # so that equal rows reach 1
    repeats = [
        np.tril(units[start : start + step] @ units[: start + step].T >= least, start - 1).any(1)
        for start in range(0, len(units), step)
    ]
    return units[~np.concatenate(repeats)]


def _nearest(points: np.ndarray, centers: np.ndarray, count: int) -> np.ndarray:
    """The `count` centres with the largest products with each point, the largest first.

    For so few, repeated maxima take a fraction of the time of `argpartition`.
    """
    nearest = np.empty((len(points), count), np.min_scalar_type(_MOST_CELLS))
    step = _PRODUCTS_AT_ONCE // len(centers)
    for start in range(0, len(points), step):
        products = points[start : start + step] @ centers.T
        for rank in range(count):
            nearest[start : start + step, rank] = best = products.argmax(axis=1)
            products[np.arange(len(best)), best] = -np.inf
    return nearest
