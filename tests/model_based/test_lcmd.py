"""LCMD against its definition, computed afresh in float64 at every step."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxsel import constraints, kernels, lcmd


def by_definition(distances, k, labeled):
    """The picks and the sizes of their clusters, from a matrix of squared distances."""
    centers, sizes = list(labeled), []
    for _ in range(k):
        cluster, nearest = distances[centers].argmin(axis=0), distances[centers].min(axis=0)
        totals = np.bincount(cluster, nearest)
        centers.append(np.where(cluster == totals.argmax(), nearest, -1).argmax())
        sizes.append(totals.max())
    return centers[-k:], sizes


@pytest.fixture
def points(rng):
    """Rows of very different lengths, as gradients are."""
    return (rng.normal(size=(200, 20)) * rng.lognormal(size=(200, 1))).astype(np.float32)


@pytest.mark.parametrize("bandwidth", [None, 20.0])
def test_picks_and_gains_follow_the_definition(points, bandwidth):
    data, distances = points, cdist(points, points, "sqeuclidean")
    if bandwidth:
        data = kernels.Gaussian(points, bandwidth)
        distances = 2 - 2 * np.exp(-distances / (2 * bandwidth**2))
    picks, sizes = by_definition(distances, 30, [3, 50, 120])
    selection = lcmd(data, 30, labeled=[3, 50, 120])
    assert selection.indices.tolist() == picks
    np.testing.assert_allclose(selection.info.gains, sizes, rtol=1e-4)


def test_a_cold_start_takes_the_row_farthest_from_the_mean(points):
    first = np.linalg.norm(points - points.mean(axis=0), axis=1).argmax()
    rest, _ = by_definition(cdist(points, points, "sqeuclidean"), 29, [first])
    assert lcmd(points + 50, 30).indices.tolist() == [first, *rest]


def test_a_quota_passes_to_the_next_best_row():
    points = [[0], [3], [3.5], [4], [100], [105]]
    quota = constraints.Quota(["a", "a", "a", "b", "a", "a"], at_most={"b": 0})
    assert lcmd(points, 2, labeled=[0, 4], constraints=quota).indices.tolist() == [2, 5]
