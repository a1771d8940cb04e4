"""The graph against the exact path, on pools with copies, cycles, heavy rows and sparse words."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import pairwise_distances

import jaxsel
from jaxsel import kernels
from jaxsel._core.inputs import make_pool
from jaxsel._graph import SEQUENTIAL, Edges, cover, swap
from jaxsel._neighbors import spread
from tests.graph.pools import AWKWARD, POINTS, SIZE, WIDTH, at_random, awkward, topics

FEW, MANY = 128, 1280
BOTH = pytest.mark.parametrize("selector", [jaxsel.select, jaxsel.facility_location])
pytestmark = pytest.mark.xdist_group("test_any_k")  # whose programs these share


@pytest.fixture(autouse=True)
def _small_pools_take_the_graph(monkeypatch):
    monkeypatch.setattr("jaxsel._calls._route.EXACT_UP_TO", 5000)


def picks_of(selector, data, k, **keywords):
    picked = selector(data, k, **keywords)
    assert picked.approximate is True
    return np.asarray(picked.indices)


BLURRED = pytest.mark.xfail(strict=True, reason="97%: the projection blurs a topic's central rows")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[BLURRED] * (x == "sparse")) for x in AWKWARD]
)
def test_facility_location_reaches_the_exact_objective(name):
    pool = awkward(name)
    variance = np.mean(pairwise_distances(pool, np.asarray(pool.mean(axis=0))[None]) ** 2)

    def objective(picks):
        nearest = pairwise_distances(pool, pool[np.asarray(picks)]).min(axis=1)
        return np.exp(-(nearest**2) / (2 * variance)).sum()

    best = objective(jaxsel.facility_location(pool, FEW, exact=True).indices)
    ours = objective(picks_of(jaxsel.facility_location, pool, FEW))
    assert ours >= 0.99 * best > objective(at_random(FEW))


@BOTH
@pytest.mark.parametrize("copies", [4, 6])
def test_stacked_copies_get_one_pick_each(selector, copies, rng):
    originals = rng.normal(size=(SIZE // copies, WIDTH))
    pool = np.tile(originals, (copies, 1)) + 0.02 * rng.normal(size=(SIZE, WIDTH))
    picks = picks_of(selector, pool.astype("f"), MANY)[: len(originals)]
    assert len(set(picks % len(originals))) == len(picks)


@BOTH
def test_a_long_tail_of_copies_gets_distinct_picks(selector):
    pool = awkward("zipf")
    items = pairwise_distances(pool, POINTS[::3]).argmin(axis=1)
    assert len(set(items)) > 1024 > 2 * len(set(items[at_random(1024)]))
    assert len(set(items[picks_of(selector, pool, MANY)[:1024]])) == 1024


@BOTH
def test_a_row_that_is_half_of_the_pool_is_picked_once(selector):
    picks = picks_of(selector, awkward("half one row"), FEW)
    assert np.sum((picks % 2 == 1) | (picks == 0)) == 1


@BOTH
def test_heavy_rows_are_picked(selector):
    heavy = at_random(50)
    weights = np.where(np.isin(np.arange(SIZE), heavy), 1e6, 1)
    assert set(heavy) <= set(picks_of(selector, POINTS, FEW, importance=weights))


@BOTH
def test_every_topic_of_a_sparse_corpus_is_found(selector):
    words, topic = topics(SIZE, 600)
    for key in None, *jax.random.split(jax.random.key(0), 4):
        assert len(set(topic[picks_of(selector, words, 600, key=key)])) == 600


def test_the_container_changes_no_pick(tmp_path):
    pool = awkward("wide")
    np.save(tmp_path / "pool.npy", pool)
    expected = picks_of(jaxsel.select, pool, FEW).tolist()
    for data in (
        jax.device_put(pool),
        pool.astype(float),
        pd.DataFrame(pool),
        np.load(tmp_path / "pool.npy", mmap_mode="r"),
        kernels.Gaussian(pool),
    ):
        assert picks_of(jaxsel.select, data, FEW).tolist() == expected


def test_neighbours_of_a_memory_map_are_those_in_memory(tmp_path, rng):
    pool = rng.normal(size=(256, 300)).astype("f")
    np.save(tmp_path / "pool.npy", pool)
    found = kernels.neighbors(np.load(tmp_path / "pool.npy", mmap_mode="r"), 5).matrix() > 0
    distances = pairwise_distances(pool)
    np.testing.assert_array_equal(found, distances <= np.sort(distances, axis=1)[:, 5, None])


@pytest.mark.parametrize("selector", [jaxsel.select, jaxsel.mmd])
def test_padding_does_not_change_the_path(selector):
    valid, labeled = np.arange(SIZE) % 128 == 1, [129]
    weights = np.linspace(1, 2, SIZE)
    pool = np.where(valid[:, None], POINTS, np.nan)
    alone = selector(POINTS[valid], 5, labeled=[1], importance=weights[valid])
    padded = selector(pool, 5, labeled=labeled, valid=valid, importance=weights)
    assert padded.approximate is False
    assert padded.indices.tolist() == np.flatnonzero(valid)[alone.indices].tolist()
    if selector is jaxsel.mmd:
        np.testing.assert_array_equal(padded.info.weights[valid], alone.info.weights)
    pool[257] = np.nan
    with pytest.raises(jaxsel.SelectionError, match="Row 257 holds NaN"):
        selector(pool, 5, valid=valid)


def test_the_bandwidth_has_its_meaning():
    """A narrow kernel values only the rows that are very near a pick."""

    def nearest(bandwidth):
        picks = picks_of(jaxsel.select, kernels.Gaussian(POINTS, bandwidth), FEW)
        return pairwise_distances(POINTS, POINTS[picks]).min(axis=1)

    narrow, wide = nearest(1.0), nearest(30.0)
    assert np.exp(-(narrow**2) / 2).sum() > np.exp(-(wide**2) / 2).sum()
    assert np.mean(narrow**2) > np.mean(wide**2)


def test_a_spread_sample_reaches_the_last_rows():
    rows, used = spread(np.arange(4000) < 3970, 1024, 1024)
    assert used.all()
    np.testing.assert_allclose(np.bincount(np.asarray(rows) * 4 // 3970), 256, atol=1)


def test_the_order_of_a_sum_changes_no_pick(rng):
    """On a lattice most gains tie, and another order of the edges would round them otherwise."""
    lattice = np.indices((20, 20)).reshape(2, -1).T
    distances = pairwise_distances(lattice)
    order = np.argsort(distances, axis=1, kind="stable")[:, :21].astype(np.int32)
    worth = np.exp(-np.take_along_axis(distances, order, axis=1) / 3).astype("f")
    pool, even = make_pool(400, None, None, np.int32(64))[0], np.zeros(400, "f")
    lines = rng.permutation(400)
    picks = [cover(Edges(order[x], worth[x]), pool, even, 64, SEQUENTIAL) for x in (..., lines)]
    assert picks[0].tolist() == picks[1].tolist()
    assert len(set(swap(Edges(order, worth), pool, picks[0], 5).tolist())) == 64
