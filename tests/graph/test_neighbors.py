"""The search for neighbours, and `kernels.Graph`."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._neighbors import nearest_neighbors
from tests.graph.pools import POINTS, SIZE


def test_cells_find_the_neighbours_among_other_rows():
    queries, listed = POINTS[::-1] + 0.1, np.arange(SIZE) % 8 > 0
    asking = np.arange(SIZE) >= 10
    found = nearest_neighbors(jax.device_put(queries), jax.device_put(POINTS), 30, asking, listed)
    assert np.all(found.indices[:10] == SIZE)
    assert listed[found.indices[10:]].all()
    _, places = NearestNeighbors(n_neighbors=5).fit(POINTS[listed]).kneighbors(queries[10:])
    true = np.flatnonzero(listed)[places]
    assert np.mean(found.indices[10:, 0] == true[:, 0]) > 0.99
    assert np.mean(np.any(found.indices[10:, :, None] == true[:, None], axis=1)) > 0.97
    squares = np.sum((queries[10:, None] - POINTS[found.indices[10:]]) ** 2, axis=2)
    np.testing.assert_allclose(found.distances[10:], squares, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array, kernels.cosine])
def test_neighbors_keeps_the_largest_entries_of_the_kernel(container):
    points = POINTS[::24].astype(float)
    if container is kernels.cosine:
        whole = 1 - cdist(points, points, "cosine")
    else:
        whole = np.exp(-cdist(points, points, "sqeuclidean") / (2 * points.var(axis=0).sum()))
    expected = np.where(whole >= np.sort(whole, axis=1)[:, -6, None], whole, 0)
    np.testing.assert_allclose(
        kernels.neighbors(container(points), 5).matrix(), expected, atol=1e-5
    )


def ragged_graph():
    """Asymmetric, with one full row, an empty row, and half of the diagonal missing."""
    rng = np.random.default_rng(0)
    matrix = rng.random((64, 64)) * (rng.random((64, 64)) < 0.08)
    matrix[3], matrix[5] = rng.random(64), 0
    np.fill_diagonal(matrix, np.arange(64) % 2 == 0)
    return matrix


def with_diagonal(matrix):
    return matrix + np.diag(np.where(matrix.diagonal() > 0, 0, matrix.max(axis=1)))


def test_a_graph_reads_as_its_matrix():
    matrix = ragged_graph()
    graph, full = kernels.Graph(scipy.sparse.csr_matrix(matrix)), with_diagonal(matrix)
    np.testing.assert_allclose(graph.matrix(), full, rtol=1e-6)
    np.testing.assert_allclose(graph.diagonal(), full.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(graph.matmul(np.arange(64)), full @ np.arange(64), rtol=1e-5)


def test_one_long_row_does_not_widen_a_graph():
    star = scipy.sparse.eye_array(20_000, format="lil")
    star[0] = 1
    held = sum(leaf.nbytes for leaf in jax.tree.leaves(kernels.Graph(star)))
    assert held <= 16 * star.nnz


def test_facility_location_on_a_graph_is_the_greedy_method(rng):
    matrix, weights, valid = ragged_graph(), rng.random(64), np.arange(64) != 7
    full = weights[:, None] * with_diagonal(matrix * valid * valid[:, None])
    picks, gains = [2], []
    for _ in range(12):
        offers = np.maximum(full - full[:, picks].max(axis=1, keepdims=True), 0).sum(axis=0)
        picks, gains = [*picks, offers.argmax()], [*gains, offers.max()]
    matrix[7] = matrix[:, 7] = np.nan

    def choose(matrix):
        options = {"labeled": [2], "valid": valid, "importance": weights}
        return jaxsel.facility_location(kernels.Graph(matrix), 12, **options)

    for picked in choose(scipy.sparse.coo_array(matrix)), jax.jit(choose)(BCOO.fromdense(matrix)):
        assert picked.indices.tolist() == picks[1:]
        np.testing.assert_allclose(picked.info.gains, gains, rtol=1e-5)
        assert (picked.status, picked.approximate) == (Status.OK, False)


def test_bad_graphs_are_refused():
    matrix = ragged_graph()
    for name in ("dpp_map", "k_center", "ted", "mmd"):
        with pytest.raises(SelectionError, match="positive semi-definite"):
            getattr(jaxsel, name)(kernels.Graph(matrix), 2)
    with pytest.raises(SelectionError, match=r"square, but has shape \(64, 3\)"):
        kernels.Graph(matrix[:, :3])
    with pytest.raises(SelectionError, match="below the 64 rows"):
        kernels.neighbors(matrix, 64)
    matrix[9, 1] = np.inf
    with pytest.raises(SelectionError, match="Row 9 holds NaN or infinity"):
        jaxsel.facility_location(kernels.Graph(matrix), 2)
