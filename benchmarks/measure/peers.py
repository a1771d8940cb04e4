"""Other ways to estimate a share. Their variances are exact, since the whole pool is known."""

import bisect
import itertools

import numpy as np
import scipy.stats
from sklearn.cluster import KMeans


def simple_variance(values: np.ndarray, k: int) -> np.ndarray:
    """Of the mean of a simple random sample, drawn without replacement."""
    return values.var(axis=0, ddof=1) * (1 / k - 1 / len(values))


def simple_width(right: np.ndarray, k: int) -> float:
    """The mean width of Wilson's 95% interval from such a sample, corrected for a finite pool."""
    size, counts = len(right), np.arange(k + 1)
    shares, grain = counts / k, scipy.stats.norm.ppf(0.975) ** 2 * (1 / k - 1 / size)
    widths = 2 * np.sqrt(grain * shares * (1 - shares) + grain**2 / 4) / (1 + grain)
    return scipy.stats.hypergeom.pmf(counts, size, int(right.sum()), k) @ widths


def labels_for_width(shares: np.ndarray, width: float) -> int:
    """The least k at which those intervals are so narrow, on average over some columns."""

    def is_enough(k: int) -> bool:
        return np.mean([simple_width(column, k) for column in shares.T]) <= width

    return 1 + bisect.bisect_left(range(1, len(shares)), True, key=is_enough)


def prediction_powered_variance(right: np.ndarray, confidence: np.ndarray, k: int) -> float:
    """With the confidence as a control variate, at the best coefficient there is."""
    return simple_variance(right, k) * (1 - np.corrcoef(right, confidence)[0, 1] ** 2)


def neyman_variance(right: np.ndarray, confidence: np.ndarray, k: int) -> float:
    """Strata by k-means on the confidence. The best of several counts and floors, in hindsight."""

    def variance(strata: list[np.ndarray], floor: float) -> float:
        shares = np.array([rows.mean() for rows in strata])
        expected = np.array([confidence[rows].mean() for rows in strata])
        wanted = shares * np.sqrt(expected * (1 - expected))
        labels = k * ((1 - floor) * wanted / wanted.sum() + floor * shares)
        return sum(
            share**2 * max(simple_variance(right[rows], count), 0)
            for rows, share, count in zip(strata, shares, labels, strict=True)
            if rows.sum() > 1
        )

    fits = (KMeans(count, random_state=0).fit(confidence[:, None]) for count in (5, 10, 20))
    partitions = [[fit.labels_ == c for c in range(fit.n_clusters)] for fit in fits]
    return min(itertools.starmap(variance, itertools.product(partitions, (0, 0.2))))
