"""`select` on pools whose regions differ in scale, and on tables of categories, by every path."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel._core.inputs import make_pool
from jaxsel._graph import _copies, merge_copies
from tests.graph.pools import CLUSTER, POINTS, SIZE, SIZES, TIGHT, WIDTH, WILD, at_random, awkward

pytestmark = pytest.mark.xdist_group("test_any_k")  # whose programs these share
K, THIRD = 128, np.sort(at_random(SIZE // 3))


def on_graph(pool):
    picked = jaxsel.select(pool, K)
    assert picked.approximate
    return np.asarray(picked.indices)


def exactly(pool):
    picked = jaxsel.select(pool[THIRD], K)
    assert not picked.approximate
    return THIRD[picked.indices]


def in_parts(pool):
    with dask.config.set({"jaxsel.part-rows": len(THIRD)}):
        return np.asarray(jaxsel.select(da.from_array(pool, 1000), K).indices)


IN_MEMORY = pytest.mark.parametrize("choose", [on_graph, exactly])
EVERY_PATH = pytest.mark.parametrize("choose", [on_graph, exactly, in_parts])


def accuracy(pool, picks):
    return np.mean(CLUSTER[picks][cdist(pool, pool[picks]).argmin(axis=1)] == CLUSTER)


@EVERY_PATH
def test_a_tight_half_gets_half_of_the_picks(choose):
    picks = choose(pool := awkward("tight half"))
    assert TIGHT[picks].mean() == pytest.approx(0.5, abs=0.1)
    assert accuracy(pool, picks) > accuracy(pool, at_random(K)) + 0.1


@EVERY_PATH
def test_rows_in_a_wrong_unit_get_no_more_than_about_their_share(choose):
    picks = choose(pool := awkward("wrong unit"))
    # In a part's summary, one wild row has the weight of several.
    assert WILD[picks].mean() <= (4 if choose is in_parts else 2) * WILD.mean()
    assert accuracy(pool, picks) > accuracy(pool, at_random(K)) + 0.1


@IN_MEMORY
def test_the_smaller_rows_get_about_half_of_the_picks(choose):
    picks = choose(pool := awkward("lognormal"))
    assert np.mean(SIZES[picks] < np.median(SIZES)) == pytest.approx(0.5, abs=0.15)
    assert accuracy(pool, picks) > accuracy(pool, at_random(K))


@EVERY_PATH
@pytest.mark.parametrize("share", [0.3, 0.63])  # so that one part is nearly all copies
def test_a_crowd_shares_a_pick_and_a_small_far_cluster_is_found(choose, share, rng):
    pool, crowd = POINTS.copy(), np.flatnonzero(np.arange(SIZE) >= (1 - share) * SIZE)
    pool[crowd] = -30 + 1e-3 * POINTS.std() * rng.normal(size=(len(crowd), WIDTH))
    pool[THIRD[:16]] = 30 + rng.normal(size=(16, WIDTH))
    picks = choose(pool)
    assert np.isin(picks, crowd).sum() == np.isin(picks, THIRD[:16]).sum() == 1


@IN_MEMORY
@pytest.mark.parametrize("name", ["series", "ramp"])
def test_picks_along_a_curve_are_evenly_spaced(choose, name):
    # Random picks leave gaps of five times the mean.
    assert np.diff(np.sort(choose(awkward(name)))).max() < 2 * SIZE / K


@pytest.mark.parametrize("name", ["series", "ramp", "zipf"])
def test_merging_takes_few_searches_and_moves_no_row_far(name, monkeypatch):
    searches, search, pool = [], _copies.search, awkward(name)
    monkeypatch.setattr(_copies, "search", lambda *x: searches.append(1) or search(*x))
    _, left, weights, leaders = merge_copies(pool, make_pool(SIZE, None, None)[0], None)
    assert len(searches) <= 6
    assert SIZE / 8 < left.sum() < 0.7 * SIZE
    np.testing.assert_array_equal(weights, np.bincount(leaders, minlength=SIZE))
    np.testing.assert_array_equal(left, leaders == np.arange(SIZE))
    reach = np.sort(cdist(pool[::16], pool), axis=1)[:, 29]
    assert np.linalg.norm(pool - pool[leaders], axis=1).max() < 0.2 * np.quantile(reach, 0.85)


@IN_MEMORY
def test_values_that_few_rows_have_are_not_left_out(choose, rng):
    """Eight columns are each set in a twelfth of the rows, so a cell's typical row has none."""
    rare = rng.random((SIZE, 8)) < 1 / 12
    picks = choose(np.hstack([rng.normal(size=(SIZE, WIDTH - 8)), rare]).astype("f"))
    assert rare[picks].mean() > 0.6 * rare.mean()
