"""Splits of the rows into a pool to choose from and a test set."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.inputs import as_count
from .._core.status import SelectionError

Splits = dict[int, tuple[np.ndarray, np.ndarray]]


def random_splits(size: int, seeds: int | Iterable[int], *, pool_share: float = 0.5) -> Splits:
    """The rows of a pool and of a test set, for each seed.

    Seed s cuts `numpy.random.default_rng(s).permutation(size)` in two.

    Args:
        size: The number of rows.
        seeds: The seeds, or how many to take from 0 upwards.
        pool_share: The share of the rows that go to the pool, rounded down.

    >>> pool, test = random_splits(10, 3, pool_share=0.6)[2]
    >>> len(pool), len(test)
    (6, 4)
    """
    size = as_count(size, "size")
    if not (0 < pool_share < 1 and pool_share * size >= 1):
        raise SelectionError(
            f"pool_share must be in (0, 1) and give the pool one of the {size} rows, "
            f"but is {pool_share}."
        )
    seeds = seeds if isinstance(seeds, Iterable) else range(as_count(seeds, "seeds", minimum=1))
    orders = {as_count(s, "A seed"): np.random.default_rng(s).permutation(size) for s in seeds}
    cut = int(pool_share * size)
    return {seed: (order[:cut], order[cut:]) for seed, order in orders.items()}


def as_splits(splits: Any, size: int) -> Splits:
    """An experiment's `splits` argument, checked, as the pair (pool, test) by each split's number.

    All pools must have one size, and all test sets too, since one compiled program serves them.
    """
    if isinstance(splits, numbers.Number):
        return random_splits(size, as_count(splits, "splits", minimum=1))
    checked: Splits = {}
    for number, pair in splits.items() if isinstance(splits, Mapping) else enumerate(splits):
        parts = [np.asarray(part) for part in pair] if isinstance(pair, Iterable) else []
        if len(parts) != 2 or any(x.ndim != 1 or x.dtype.kind not in "iu" for x in parts):
            raise SelectionError("Each split must be a pair (pool, test) of integer row indices.")
        rows = np.concatenate(parts)
        if rows.min() < 0 or rows.max() >= size or len(np.unique(rows)) < len(rows):
            raise SelectionError(
                f"Split {number} must hold distinct rows from 0 to {size - 1}, none of them in "
                "both its pool and its test set."
            )
        checked[as_count(number, "A split's number")] = parts[0], parts[1]
    sizes = sorted({(len(pool), len(test)) for pool, test in checked.values()})
    if len(sizes) != 1 or 0 in sizes[0]:
        raise SelectionError(
            f"The splits must have pools of one size and test sets of one size, but have {sizes}. "
            "Use random_splits, or scikit-learn's ShuffleSplit."
        )
    return checked
