"""Sharing the k picks out among the parts of a pool, each of which is one task's rows.

A row's *mass* is its weight. Near-copies share a *box*, which is a hash of their position.
"""

import numpy as np

_BISECTIONS = 100
_CROWD = 30  # a box with more rows than this is a crowd
_SLIGHT = 1e-9  # a weight that counts only once all others have what they can take


def share_out(
    k: int, parts: list[np.ndarray], mass: np.ndarray, labeled: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    """How many of the k picks each of the `parts` makes. A part is an array of row positions.

    Its picks and its labelled rows together are in proportion to its mass. But however heavy a row
    or a box of copies is, one pick serves it. Copies get picks only once every box has one.
    """
    _, first, crowds = np.unique(boxes, return_index=True, return_inverse=True)
    served = np.bincount(crowds, labeled) > 0
    demand = _capped(np.bincount(crowds, mass), k + served.sum())

    def by_part(values: np.ndarray) -> np.ndarray:
        per_row = np.zeros(len(boxes), values.dtype)
        per_row[first] = values
        return np.array([per_row[part].sum() for part in parts])

    distinct = by_part(~served)
    if k <= distinct.sum():
        return _apportion(k, by_part(demand) + _SLIGHT * distinct, by_part(served), distinct)
    copies = np.array([np.sum(~labeled[part]) for part in parts]) - distinct
    return distinct + _apportion(k - distinct.sum(), copies, np.zeros_like(copies), copies)


def without_crowds(
    k: int, mass: np.ndarray, labeled: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """A mask that keeps the first row of each crowd, and masses in which that stands for them all.

    A part that is nearly all one crowd could not tell it from a pool of a small scale. The result
    is None if there is no crowd, or if k is so large that `share_out` gives picks to copies.
    """
    _, first, crowds, sizes = np.unique(
        boxes, return_index=True, return_inverse=True, return_counts=True
    )
    if sizes.max() <= _CROWD or k > np.sum(np.bincount(crowds, labeled) == 0):
        return None
    rows = np.arange(len(boxes))
    leaders = np.where((sizes[crowds] > _CROWD) & ~labeled, first[crowds], rows)
    return leaders == rows, np.bincount(leaders, mass, len(rows))


def _capped(mass: np.ndarray, total: int) -> np.ndarray:
    """min(c · mass, 1), with the c that makes it add up to `total` if any does."""
    if np.count_nonzero(mass) <= total:
        return (mass > 0).astype(float)
    ascending = np.sort(mass)
    # Entry j is c if the j heaviest are capped. The first that keeps the next under 1 is right.
    scales = (total - np.arange(total)) / np.cumsum(ascending)[::-1][:total]
    return np.minimum(scales[np.argmax(scales * ascending[::-1][:total] <= 1 + _SLIGHT)] * mass, 1)


def _apportion(total: int, weights: np.ndarray, held: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Whole numbers from 0 to `room` that add up to `total`, with counts + `held` ∝ `weights`.

    The factor of proportion is found by bisection, and the counts are rounded to the nearest.
    """

    def counts(level: float) -> np.ndarray:
        return np.floor(level * weights - held + 0.5).clip(0, room).astype(np.int64)

    low, high = 0.0, np.max((held + room + 1)[weights > 0] / weights[weights > 0])
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if counts(middle).sum() < total else (low, middle)
    # The parts that tie for the last picks take them in order.
    tied = counts(high) - counts(low)
    return counts(low) + tied * (np.cumsum(tied) <= total - counts(low).sum())
