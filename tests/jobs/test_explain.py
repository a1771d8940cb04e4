import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError

POINTS = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
PICKS = np.arange(57, 0, -3)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_explain_matches_direct_distances(transform):
    valid = np.arange(60) % 30 != 1
    padded = np.where(valid[:, None], POINTS, np.nan)
    found = transform(jaxsel.explain)(padded, np.append(PICKS, 60), valid=valid)
    distances = cdist(POINTS[valid], POINTS[PICKS])
    np.testing.assert_array_equal(found.nearest[valid], PICKS[distances.argmin(axis=1)])
    assert found.nearest[~valid].tolist() == [60, 60]
    np.testing.assert_allclose(found.distances[valid], distances.min(axis=1), rtol=1e-4)
    assert found.counts.tolist() == [*np.bincount(distances.argmin(axis=1)), 0]
    curve = np.minimum.accumulate(distances, axis=1).mean(axis=0)
    np.testing.assert_allclose(found.curve, [*curve, curve[-1]], rtol=1e-4)


def test_a_selection_sparse_rows_and_copies():
    picked = jaxsel.k_center(POINTS, 4)
    dense, sparse = (jaxsel.explain(x, picked) for x in (POINTS, scipy.sparse.csr_array(POINTS)))
    assert dense.nearest.tolist() == sparse.nearest.tolist()
    assert jaxsel.explain(POINTS[[0, 0, 0]], [2, 1]).nearest.tolist() == [2, 1, 2]
    for data, picks, keywords, message in [
        (POINTS[:9], picked, {}, "from 60 rows"),
        (POINTS, [], {}, "no picks"),
        (POINTS, [60], {}, "no picks"),
        (POINTS, [61], {}, "out of range"),
        (POINTS, [3], {"valid": np.arange(60) > 5}, "Row 3 is a pick"),
    ]:
        with pytest.raises(SelectionError, match=message):
            jaxsel.explain(data, picks, **keywords)


@pytest.mark.parametrize("sparse", [False, True])
def test_late_picks_that_bring_few_rows_nearer(rng, sparse):
    points = rng.normal(size=(4000, 12)).astype(np.float32)
    points[3000:] = points[rng.integers(2900, size=1000)]  # a late copy must not take a row over
    picks = np.append(np.arange(2900), np.arange(3000, 3200))
    found = jaxsel.explain(scipy.sparse.csr_array(points) if sparse else points, picks)
    distances, others = cdist(points, points[picks]), np.setdiff1d(np.arange(4000), picks)
    np.testing.assert_array_equal(found.nearest[others], picks[distances.argmin(axis=1)][others])
    curve = np.minimum.accumulate(distances, axis=1).mean(axis=0)
    np.testing.assert_allclose(found.curve, curve, rtol=1e-3)
