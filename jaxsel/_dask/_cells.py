"""Cutting a pool into parts of one size, in which near rows stay together.

1. Fit k-means to a sample. Line up its clusters, the *cells*, as the leaves of their dendrogram, so
   that alike cells are side by side.
2. Give each row a place on that line: its cell's number, plus up to a half either way by how far it
   lies towards the next cell or the one before.
3. Cut the line of all rows evenly, through a cell if need be.

The same pass gives each row a *box*: a hash of where it falls in a fine random grid, which
near-copies mostly share.
"""

from typing import NamedTuple

import dask
import numpy as np
from scipy.cluster import hierarchy, vq

from ._shards import Shards
from ._tasks import task

_MOST_SAMPLED, _SAMPLED_PER_CELL = 2**16, 8
_FEWEST_CELLS, _CELLS_PER_PART, _MOST_CELLS = 256, 8, 4096
_TOLERANCE = 1e-3  # of k-means, in units of the pool's spread
_ROWS_AT_ONCE = 4096
# Rows are near-copies if they share a box of a grid along some random directions. Its side is this
# share of a typical cell's radius, and at least a hundred roundings of the pool's spread.
_DIRECTIONS, _SIDE, _LEAST_SIDE = 12, 0.1, 1e-5


class _Cells(NamedTuple):
    """What places a row on the line and in a box. Rows are first taken as (x − mean) / spread."""

    mean: np.ndarray
    spread: float
    centers: np.ndarray  # in their order along the line
    grid: np.ndarray  # the directions, over the side of a box
    shifts: np.ndarray
    multipliers: np.ndarray  # that hash a box


def cut_into_parts(
    shards: Shards, rows: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """The parts, each as ascending positions in `rows`; and the box of each of those rows."""
    blocks = shards.blocks(rows)
    sample = np.sort(rng.choice(rows, min(_MOST_SAMPLED, shards.part_rows), replace=False))
    count = np.clip(_CELLS_PER_PART * len(blocks), _FEWEST_CELLS, _MOST_CELLS)
    # Computed first, on its own. In one graph, every partition would wait in memory for the cells.
    cells = task(_fit, shards.take(sample), count, rng.integers(2**63)).compute()
    cells = dask.delayed(cells, traverse=False)
    located = dask.compute(*(task(_locate, shards.take(block), cells) for block in blocks))
    places, boxes = map(np.concatenate, zip(*located, strict=True))
    parts = np.array_split(np.argsort(places, kind="stable"), len(blocks))
    return [np.sort(part) for part in parts], boxes


def _fit(sample: np.ndarray, count: int, seed: int) -> _Cells:
    """The task for step 1, with up to `count` cells. It also draws the grid."""
    rng, mean = np.random.default_rng(seed), sample.mean(axis=0, dtype=np.float64)
    spread = np.linalg.norm(sample - mean) / np.sqrt(len(sample)) or 1.0
    points = ((sample - mean) / spread).astype(np.float32)
    count = min(count, -(-len(points) // _SAMPLED_PER_CELL))
    centers = vq.kmeans(points, rng.choice(points, count, replace=False), thresh=_TOLERANCE)[0]
    if len(centers) > 1:
        centers = centers[hierarchy.leaves_list(hierarchy.linkage(centers, "ward"))]
    # The larger radii, since most of the sample may be copies.
    side = max(_SIDE * np.quantile(vq.vq(points, centers)[1], 0.9), _LEAST_SIDE)
    grid = rng.standard_normal((len(mean), _DIRECTIONS)) / side
    multipliers = rng.integers(2**63, size=_DIRECTIONS) | 1
    return _Cells(mean, spread, centers, grid, rng.random(_DIRECTIONS), multipliers)


def _locate(features: np.ndarray, cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place on the line, which is within a half of its cell's number; and its box."""
    centers, places, boxes = cells.centers, [], []
    onward = np.vstack([centers[1:], centers[-1:]]) - np.vstack([centers[:1], centers[:-1]])
    for start in range(0, len(features), _ROWS_AT_ONCE):
        points = (features[start : start + _ROWS_AT_ONCE] - cells.mean) / cells.spread
        own = vq.vq(points.astype(np.float32), centers, check_finite=False)[0]
        along = np.einsum("ij,ij->i", points - centers[own], onward[own])
        places.append(own + np.arctan(along) / np.pi)
        corners = np.floor(points @ cells.grid + cells.shifts).clip(-(2.0**62), 2.0**62)
        boxes.append(corners.astype(np.int64) @ cells.multipliers)
    return np.concatenate(places), np.concatenate(boxes)
