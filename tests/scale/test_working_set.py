"""The large-pool path."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._core.inputs import make_pool
from jaxsel._optim import WorkingSet, draw_working_set

NAMES = ["select", "facility_location", "k_center", "dpp_map", "kdpp", "ted", "rpe", "mmd"]
DESIGNS = ["cted", "dcted_fixed", "dcted"]
KEY = jax.random.key(0)

# Sorted by cluster, with the rare one last.
SIZES = [2000, 1500, 1000, 490, 10]
CLUSTER = np.repeat(np.arange(5), SIZES)
POINTS = (np.eye(8)[CLUSTER] + np.random.default_rng(0).normal(0, 0.03, (5000, 8))).astype("f")


@jax.jit
def working_sets(points, labeled, valid, keys):
    pool, _ = make_pool(len(points), labeled, valid)
    operator = kernels.Gaussian(points)._bind(pool.valid).operator
    return jax.vmap(partial(draw_working_set, operator, pool, None, WorkingSet(32, 200)))(keys)


@pytest.mark.parametrize("order", [np.arange(5000), np.arange(5000)[::-1]])
def test_a_working_set_weighs_each_part_of_the_pool_rightly(order):
    points, cluster, labeled = POINTS[order], CLUSTER[order], np.arange(5000) % 500 == 3
    keys = jax.random.split(KEY, 40)
    rows, pools = jax.device_get(working_sets(points, labeled, np.ones(5000, bool), keys))
    assert np.all(np.diff(rows) > 0)
    assert np.all(pools.labeled.sum(axis=1) == 10)
    np.testing.assert_allclose(pools.counts.sum(axis=1), 5000, rtol=1e-5)
    for number, size in enumerate(SIZES):
        mass = np.sum(pools.counts * (cluster[rows] == number), axis=1)
        # So few landmarks now and then miss the rare cluster.
        assert np.mean(np.abs(mass / size - 1) < 0.25) >= (0.95 if size == 10 else 1)
        np.testing.assert_allclose(np.median(mass), size, rtol=0.02)
    # Within a cluster too, early rows weigh as much as late ones.
    early = np.sum(pools.counts * (order[rows] < 1000), axis=1)
    assert early.mean() == pytest.approx(1000, rel=0.06)


def test_many_labelled_rows_all_count_and_leave_room_for_candidates():
    labeled = np.arange(5000) % 2 == 0
    rows, pools = jax.device_get(working_sets(POINTS, labeled, np.ones(5000, bool), KEY[None]))
    # Each candidate is as near to a labelled row as it is in the whole pool.
    distances = cdist(POINTS[rows[pools.candidates]], POINTS)
    nearest = distances[:, labeled].min(axis=1)
    np.testing.assert_allclose(distances[:, rows[pools.labeled]].min(axis=1), nearest, rtol=1e-3)
    mass = np.bincount(CLUSTER[rows[0]], (pools.counts * pools.labeled)[0])
    np.testing.assert_allclose(mass[:4], np.array(SIZES[:4]) / 2, rtol=0.2)
    assert pools.labeled.sum() == pools.candidates.sum() == 100
    assert np.sum(pools.counts * pools.labeled) == pytest.approx(2500)


@pytest.mark.parametrize("name", NAMES + DESIGNS)
def test_picks_address_the_whole_pool_and_heed_its_masks(name):
    """Half the rows are padding, and the largest cluster is labelled."""
    padded = np.full((10_000, 8), np.nan, np.float32)
    padded[1::2], labeled = POINTS, np.array([11, 501])
    options = {"exact": False} if name in DESIGNS else {"rank": 32}
    valid = np.arange(10_000) % 2 == 1
    picked = getattr(jaxsel, name)(padded, 6, key=KEY, labeled=labeled, valid=valid, **options)
    assert picked.approximate is True
    assert picked.status == Status.OK
    assert len(set(picked.indices.tolist()) - set(labeled)) == 6
    assert valid[picked.indices].all()
    # The others weigh a cluster by its size, so they pass over the rare one on any path.
    wanted = {1, 2, 3, 4} if name in NAMES[:4] else {1, 2, 3}
    assert len(wanted - set(CLUSTER[picked.indices // 2])) <= (name == "kdpp")  # a random draw
    if hasattr(picked.info, "weights"):
        assert picked.info.weights.shape == valid.shape
        assert picked.info.weights[valid].any()
        assert not picked.info.weights[~valid].any()


@pytest.mark.parametrize("name", NAMES + DESIGNS)
def test_a_million_rows_need_no_square_array(name, monkeypatch):
    monkeypatch.setenv("JAXSEL_MEMORY_LIMIT_GB", "2")
    call = partial(getattr(jaxsel, name), k=100, key=KEY, exact=False if name == "kdpp" else None)
    shapes = jax.eval_shape(call, jax.ShapeDtypeStruct((10**6, 128), np.float32))
    assert shapes.approximate == (name not in ("k_center", "dpp_map"))


def test_objectives_are_those_of_the_whole_pool():
    points, keywords = POINTS[::4], {"labeled": [0], "importance": np.linspace(1, 3, 1250)}
    for selector, ridge in ((jaxsel.facility_location, {}), (jaxsel.rpe, {"ridge": 0.1})):
        exact, rough = (selector(points, 4, rank=r, **keywords, **ridge).info for r in (None, 32))
        total = (lambda x: x.objective) if ridge else (lambda x: x.gains.sum())
        assert total(rough) == pytest.approx(float(total(exact)), rel=0.03)


def test_padding_jit_vmap_and_sparse_features_change_nothing():
    call = partial(jaxsel.facility_location, k=4, rank=32)
    points = POINTS * (np.abs(POINTS) > 0.03)
    expected = call(points).indices.tolist()
    exact = sorted(CLUSTER[call(points, rank=None).indices])
    assert sorted(CLUSTER[expected]) == exact
    assert sorted(CLUSTER[call(scipy.sparse.csr_array(points)).indices]) == exact
    padded = np.vstack([np.full((3, 8), np.nan, np.float32), points])
    masks = np.stack([np.arange(5003) >= 3, np.ones(5003, bool)])
    swept = jax.jit(jax.vmap(lambda valid: call(padded, valid=valid)))(masks)
    assert swept.indices.tolist() == [[index + 3 for index in expected], [5003] * 4]
    assert swept.status.tolist() == [Status.OK, Status.NOT_FINITE]


def test_a_few_important_rows_are_found():
    importance = np.isin(np.arange(5000), [77, 2600, 4100])
    picked = jaxsel.facility_location(POINTS, 4, importance=importance, rank=32)
    assert set(picked.indices.tolist()) > {77, 2600, 4100}


def test_long_sparse_rows_fit_a_working_set(rng):
    lengths = np.where(np.arange(200) < 10, 1.0, 0.02)[:, None]
    features = (rng.normal(size=(200, 300)) * (rng.random((200, 300)) < lengths)).astype("f")
    operator = kernels.Linear(scipy.sparse.csr_array(features))._bind(np.ones(200, bool))[0]
    among = jax.jit(lambda rows: operator.take(rows).matrix())
    for rows in (np.arange(10), np.arange(50, 60)):
        np.testing.assert_allclose(among(rows), features[rows] @ features[rows].T, atol=1e-3)


def test_every_kernel_gives_its_own_submatrix():
    points, rows = POINTS[::500], jnp.array([1, 4, 9])
    for kernel in (
        kernels.Gram(points @ points.T),
        kernels.with_quality(points, np.linspace(1, 2, 10)),
        kernels.with_labels(points, CLUSTER[::500]),
        kernels.from_function(lambda x, y: (1 + x @ y) ** 2, points),
    ):
        part = jax.jit(lambda k: k._bind(jnp.ones(10, bool))[0].take(rows).matrix())(kernel)
        np.testing.assert_allclose(part, kernel.matrix()[rows][:, rows], atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_contradictory_settings_are_refused(name):
    assert {"exact", "rank"} <= set(inspect.signature(getattr(jaxsel, name)).parameters)
    with pytest.raises(SelectionError, match="Leave out rank=8"):
        getattr(jaxsel, name)(POINTS, 3, key=KEY, exact=True, rank=8)
