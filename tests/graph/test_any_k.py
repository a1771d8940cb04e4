"""Selectors on the graph of nearest neighbours."""

import time
from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._core.inputs import make_pool
from jaxsel._graph import Edges, swap
from jaxsel._neighbors import _driver
from tests.graph.pools import (
    CLUSTER,
    CLUSTERS,
    POINTS,
    SIZE,
    WIDTH,
    at_random,
    clusters_hit,
    squares_to,
)

FEW, MANY = 128, 1280


def test_few_picks_reach_the_small_clusters():
    picked = jaxsel.select(POINTS, FEW)
    assert picked.approximate is True
    assert clusters_hit(picked.indices) >= 0.83 * CLUSTERS > clusters_hit(at_random(FEW)) + 15


def test_many_picks_cover_the_pool_and_keep_its_proportions():
    picks = np.asarray(jaxsel.select(POINTS, MANY).indices)
    assert len(set(picks)) == MANY
    assert clusters_hit(picks) == CLUSTERS
    assert squares_to(picks).mean() < 0.85 * squares_to(at_random(MANY)).mean()
    large = np.bincount(CLUSTER)[CLUSTER] == 128
    assert large[picks].mean() == pytest.approx(large.mean(), abs=0.1)


def test_every_labelled_row_counts():
    """Half the rows are labelled, and all but 1,280 of the others are copies of those."""
    points, labeled = POINTS.copy(), np.arange(SIZE) % 2 == 1
    copies = 2 * at_random(SIZE // 2 - MANY, SIZE // 2)
    points[copies] = points[copies + 1]
    for k in (FEW, MANY):
        picks = np.asarray(jaxsel.select(points, k, labeled=labeled).indices)
        assert not labeled[picks].any()
        assert not np.isin(picks, copies).any()


def test_distinct_rows_come_before_copies_and_any_k_is_filled():
    points = POINTS[::64][np.arange(SIZE) % 96]
    picks = np.asarray(jaxsel.select(points, FEW).indices)
    assert len(set(picks[:96] % 96)) == 96
    assert len(set(picks)) == FEW
    valid = np.arange(SIZE) < MANY
    assert sorted(jaxsel.select(points, MANY, valid=valid).indices.tolist()) == list(range(MANY))


def test_a_crowd_of_near_copies_gets_few_picks(rng):
    points = POINTS.copy()
    points[:1000] = points[0] + rng.normal(0, 0.01, (1000, WIDTH))
    assert 1 <= np.sum(jaxsel.select(points, MANY).indices < 1000) <= 20


def test_importance_draws_the_picks():
    weights = np.where(CLUSTER < 12, 1, 1e-3)
    assert np.mean(CLUSTER[jaxsel.select(POINTS, FEW, importance=weights).indices] < 12) > 0.9


def test_jit_vmap_and_padding_change_nothing():
    valid = np.arange(SIZE) % 12 > 0
    expected = jaxsel.select(POINTS[valid], FEW, labeled=[0]).indices
    call = partial(jaxsel.select, np.where(valid[:, None], POINTS, np.nan), FEW, labeled=[1])
    swept = jax.jit(jax.vmap(lambda mask: call(valid=mask)))(np.stack([valid, valid | True]))
    assert swept.status.tolist() == [Status.OK, Status.NOT_FINITE]
    assert swept.indices[0].tolist() == np.flatnonzero(valid)[expected].tolist()


def test_sparse_features_and_a_graph_built_once():
    words = scipy.sparse.csr_array(POINTS) @ scipy.sparse.random_array(
        (WIDTH, 400), density=0.01, rng=0
    )
    assert clusters_hit(jaxsel.select(words, FEW).indices) > clusters_hit(at_random(FEW)) + 15
    picks = jaxsel.select(kernels.neighbors(POINTS, 16), MANY).indices
    assert squares_to(picks).mean() < 0.85 * squares_to(at_random(MANY)).mean()


def test_a_memory_map_is_read_in_blocks(tmp_path, rng, monkeypatch):
    wide = (POINTS @ rng.normal(size=(WIDTH, 1000))).astype(np.float16)
    np.save(tmp_path / "pool.npy", wide)
    mapped, lengths, read = (
        np.load(tmp_path / "pool.npy", mmap_mode="r+"),
        [],
        np.memmap.__getitem__,
    )
    monkeypatch.setattr(
        np.memmap, "__getitem__", lambda *x: lengths.append(len(read(*x))) or read(*x)
    )
    picks = jaxsel.select(mapped, FEW).indices
    assert 0 < max(lengths) < SIZE
    assert picks.tolist() == jaxsel.select(wide, FEW).indices.tolist()
    assert clusters_hit(picks) >= 0.83 * CLUSTERS
    mapped[5000, 3] = np.inf
    with pytest.raises(SelectionError, match="Row 5000 holds NaN or infinity"):
        jaxsel.select(mapped, FEW)


def test_facility_location_comes_near_the_exact_objective():
    def objective(picks):
        return np.exp(-squares_to(picks) / (2 * POINTS.var(axis=0).sum())).sum()

    picked = jaxsel.facility_location(POINTS, MANY, exact=False)
    assert picked.info.gains.sum() == pytest.approx(objective(picked.indices), rel=1e-4)
    best, chance = (
        objective(jaxsel.facility_location(POINTS, MANY).indices),
        objective(at_random(MANY)),
    )
    assert objective(picked.indices) - chance > 0.9 * (best - chance)


def test_facility_location_on_a_kernel_without_distances():
    points = POINTS[::3]
    gram = 1 / (1 + cdist(points, points))
    picked = jaxsel.facility_location(kernels.Gram(gram), 1100, exact=False)
    best, ours, chance = (
        gram[:, np.asarray(picks)].max(axis=1).sum()
        for picks in (
            jaxsel.facility_location(kernels.Gram(gram), 1100).indices,
            picked.indices,
            at_random(1100, 2048),
        )
    )
    assert ours - chance > 0.9 * (best - chance)
    assert picked.info.gains.sum() == pytest.approx(ours, rel=1e-4)


def test_k_center_in_batches_is_farthest_first():
    for labeled in [], list(range(0, SIZE, 50)):
        picked = jaxsel.k_center(POINTS, MANY, labeled=labeled)
        chosen = [*labeled, *picked.indices.tolist()]
        nearest = np.minimum.accumulate(cdist(POINTS[chosen], POINTS))[-MANY:-1]
        np.testing.assert_allclose(
            nearest[np.arange(MANY - 1), chosen[1 - MANY :]], nearest.max(axis=1), rtol=1e-4
        )
        np.testing.assert_allclose(picked.info.gains[1:], nearest.max(axis=1), rtol=1e-4)


def test_kmeans_in_cells_is_as_tight_as_scikit_learns(monkeypatch):
    monkeypatch.setattr("jaxsel.coverage._kmeans._MOST_DENSE_ENTRIES", 0)
    picked = jaxsel.kmeans(POINTS, MANY)
    clusters = np.asarray(picked.info.clusters)
    assert clusters[picked.indices].tolist() == list(range(MANY))
    means = np.stack([POINTS[clusters == number].mean(axis=0) for number in range(MANY)])
    inertia = np.sum((POINTS - means[clusters]) ** 2)
    assert picked.info.objective == pytest.approx(inertia, rel=1e-3)
    assert inertia < 1.02 * KMeans(MANY, random_state=0).fit(POINTS).inertia_


def test_swaps_improve_what_the_nearest_picks_are_worth(rng):
    points = rng.random((200, 2))
    order = np.argsort(cdist(points, points), axis=1)[:, :32].astype(np.int32)
    worth = np.take_along_axis(np.exp(-5 * cdist(points, points)), order, axis=1).astype("f")

    def objective(picks):
        held = np.isin(order, picks)
        return np.sum(worth[np.arange(200), held.argmax(axis=1)] * held.any(axis=1))

    # All in one corner, so that only moves across the pool can mend it.
    start, pool = (
        np.argsort(points.sum(axis=1))[:16].astype(np.int32),
        make_pool(200, None, None)[0],
    )
    results = [swap(Edges(order, worth), pool, start, rounds).tolist() for rounds in (0, 20, 60)]
    assert all(len(set(picks)) == 16 for picks in results)
    before, after, later = map(objective, results)
    assert before < max(objective(rng.permutation(200)[:16]) for _ in range(50)) < min(after, later)


def test_a_long_call_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(_driver, "PATIENCE", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    jaxsel.select(POINTS, FEW)
    assert "Neighbours" in capsys.readouterr().err


def test_an_interrupt_ends_the_slices():
    started = []

    def step(number):
        started.append(number)
        if number == 3:
            raise KeyboardInterrupt
        time.sleep(0.01)
        return np.array([number]), np.ones(1)

    with pytest.raises(KeyboardInterrupt):
        _driver.fill_rows(step, 1000, jax.numpy.zeros(1000), title="Slices")
    time.sleep(0.1)
    assert len(started) < 500
