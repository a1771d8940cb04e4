"""Paired t-tests, and Holm's correction for making many."""

import numpy as np


def paired_test(differences: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean along an axis, its standard error, and the two-sided p-value for a mean of 0."""
    from scipy.special import stdtr  # slow to load, and seldom needed

    count, mean = differences.shape[axis], differences.mean(axis)
    error = differences.std(axis, ddof=1) / np.sqrt(count)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(mean == 0, 0, mean / error)  # equal scores in every split give p = 1
    return mean, error, 2 * stdtr(count - 1, -np.abs(t))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted p-values (Holm 1979). NaN stays NaN, and does not count as a test.

    Of m values, the i-th smallest is multiplied by m − i + 1, and none may fall below an earlier
    one. Rejecting those under α then makes any false rejection with probability at most α.
    """
    flat = np.ravel(p)
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]  # NaN sorts last
    adjusted = np.full(flat.shape, np.nan)
    adjusted[order] = np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).reshape(np.shape(p))
