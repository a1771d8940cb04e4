"""Quotas and budgets."""

import datetime
import itertools
import tracemalloc
from collections import Counter
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._constraints._limits import Groups, Limits
from jaxsel.constraints import Budget, Quota
from tests.contract.cases import FEATURES, maximize

KEY = jax.random.key(0)
SOURCE = np.array(["web"] * 20 + ["chat"] * 7 + ["{mail}"] * 3)
COSTS = np.random.default_rng(0).integers(1, 11, 30)


def rerank(data, k, key, **keywords):
    return jaxsel.rerank(data, -np.arange(len(data)), k, **keywords)


def rows_of(selection):
    assert selection.status == Status.OK
    rows = np.asarray(selection.indices)[np.asarray(selection.filled)]
    assert np.all(np.asarray(selection.filled)[: len(rows)])
    assert len(set(rows)) == len(rows)
    return rows


NAMES = ["select", "facility_location", "k_center", "dpp_map", "ted", "uniform"]


@pytest.mark.parametrize("selector", [*(getattr(jaxsel, x) for x in NAMES), maximize, rerank])
def test_results_satisfy_a_quota_and_a_budget(selector):
    def picks(k, total, at_least, at_most):
        limits = [Quota(SOURCE, at_least=at_least, at_most=at_most), Budget(COSTS, total)]
        return rows_of(selector(FEATURES, k, key=KEY, constraints=limits))

    least = np.sort(COSTS[20:27])[:4].sum() + np.sort(COSTS[27:])[:2].sum()
    for total in (least, least + 3, least + 9, 1000):
        rows = picks(9, total, {"chat": 4, "{mail}": 2}, {"web": 2})
        counts = Counter(SOURCE[rows])
        assert (counts["chat"] >= 4, counts["{mail}"] >= 2, counts["web"] <= 2) == (True,) * 3
        assert COSTS[rows].sum() <= total
    assert len(rows) == 9
    assert Counter(SOURCE[picks(12, 1000, 0, 2)]) == dict.fromkeys(SOURCE, 2)
    assert len(picks(5, 0.5, 0, 9)) == 0
    free = selector(FEATURES, 5, key=KEY).indices.tolist()
    assert picks(5, 1000, 0, 30).tolist() == free


@pytest.mark.parametrize("bandwidth", [0.3, 1.5])
def test_facility_location_nears_the_constrained_optimum(bandwidth):
    masks = np.array(list(itertools.product([False, True], repeat=12)))
    shares, chance = [], []
    for rng in map(np.random.default_rng, range(25)):
        points, costs = rng.normal(size=(12, 6)) * [1, 1, 0, 0, 0, 0], rng.uniform(1, 10, 12)
        groups, weights, total = np.arange(12) % 3, rng.uniform(0.1, 1, 12), rng.uniform(11, 22)
        gram = np.exp(-cdist(points, points, "sqeuclidean") / (2 * bandwidth**2))
        values = (masks[:, :, None] * gram).max(axis=1) @ weights
        counts = masks @ np.eye(3)[groups]
        feasible = (masks @ costs <= total) & (masks.sum(axis=1) <= 5)
        feasible &= (counts.max(axis=1) <= 2) & (counts[:, 0] >= 1)
        limits = [Quota(groups, at_least={0: 1}, at_most=2), Budget(costs, total)]
        picked = jaxsel.facility_location(
            kernels.Gram(gram), 5, importance=weights, constraints=limits
        )
        number = np.sum(2 ** (11 - rows_of(picked)))
        assert feasible[number]
        shares.append(values[number] / values[feasible].max())
        chance.append(rng.choice(values[feasible]) / values[feasible].max())
    assert min(shares) >= 0.9 > min(chance)


def test_two_quotas_are_met_wherever_they_can_be():
    subsets, outcomes = np.array(list(itertools.combinations(range(10), 4))), set()
    for rng in map(np.random.default_rng, range(30)):
        first, second = (
            rng.permutation(np.arange(10) % 4),
            rng.choice(4, 10, p=[0.4, 0.4, 0.1, 0.1]),
        )

        def distinct(rows, first=first, second=second):
            return len(set(first[rows])) == len(set(second[rows])) == 4

        limits = [Quota(first, at_least=1), Quota(second, at_most=1)]
        call = partial(jaxsel.k_center, FEATURES[:10], 4, constraints=limits)
        outcomes.add(possible := any(map(distinct, subsets)))
        if possible:
            assert distinct(rows_of(call()))
        else:
            with pytest.raises(SelectionError, match=r"cannot be met|meets all"):
                call()
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (Quota(SOURCE, at_least={"{mail}": 5}), r"group '\{mail\}' has 2 too few"),
        (Quota(SOURCE, at_least={"fax": 1}), "group 'fax' has 1 too few"),
        (Quota(SOURCE, at_least=3), "adds up to 9 picks, but k = 6"),
        (Quota(SOURCE, at_most=1), "room for 3 picks, but k = 6"),
        (Quota(SOURCE, at_least={"chat": 3}, at_most=2), "'chat' is above its at_most, 2"),
        (Quota(SOURCE, at_most={"web": np.nan}), "'web' must be non-negative"),
        (Quota([*SOURCE[:-1], None], at_most=9), "row 29 is missing"),
        (Quota(pd.Series([None] * 30, name="{a}"), at_most=9), r"column '\{a\}'.*row 0.*label.md"),
        (Quota(SOURCE[:9], at_most=9), "each of the 30 rows"),
        (Budget(-COSTS, 9), "costs must be finite and non-negative"),
        (Budget(COSTS, -1), "total must be"),
        ([Quota(SOURCE, at_least=2), Budget(np.ones(30), 4.5)], r"cost 6, which is 1\.5 over"),
        ({"web": 1}, "a Quota, a Budget or a list"),
    ],
)
def test_what_cannot_be_met_is_refused_by_name(limits, message):
    with pytest.raises(SelectionError, match=message):
        jaxsel.k_center(FEATURES, 6, constraints=limits)


THIRDS = np.arange(30) % 3
DAYS = np.datetime64("2024-01-01", "ns") + THIRDS * np.timedelta64(1, "D")
PARIS = pd.Series(DAYS).dt.tz_localize("Europe/Paris")


def test_a_key_finds_its_group():
    for groups, key in [
        (DAYS, DAYS[0]),
        (DAYS, datetime.date(2024, 1, 1)),
        (DAYS.astype("M8[D]").tolist(), pd.Timestamp("2024-01-01")),
        (pd.Series(DAYS + 1), pd.Timestamp(DAYS[0] + 1)),
        (PARIS, PARIS[0]),
        (PARIS, datetime.datetime(2023, 12, 31, 23, tzinfo=datetime.UTC)),
        (DAYS - DAYS[1], datetime.timedelta(-1)),
        (np.float32(THIRDS + 0.1), 0.1),
        (np.float32(THIRDS + 0.1), float(np.float32(0.1))),
        (THIRDS + 0.1, np.float32(0.1)),
        ((THIRDS + 0.1).astype(jax.numpy.bfloat16), 0.1),
        (THIRDS + 2**60, 2**60),
        (THIRDS, 0.0),
    ]:
        rows = rows_of(jaxsel.k_center(FEATURES, 16, constraints=Quota(groups, at_most={key: 0})))
        assert 0 not in THIRDS[rows], key


def test_a_key_of_another_kind_is_refused():
    for groups, key in [(THIRDS, "1"), (SOURCE, 1), (DAYS, "2024-01-01"), (PARIS, DAYS[0])]:
        with pytest.raises(SelectionError, match="Convert the keys"):
            Quota(groups, at_most={key: 0})
    with pytest.raises(SelectionError, match="'1', which is a string"):
        jax.eval_shape(lambda groups: Quota(groups, at_most={"1": 0}), THIRDS)


def test_many_bounds_take_linear_memory():
    tracemalloc.start()
    Quota(np.arange(10_000), at_most=dict.fromkeys(range(10_000), 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 10_000


def test_bounds_are_exact_up_to_the_limit_of_int32():
    bounds = {0: 2**24 + 1, 1: 2**40, 2: np.inf}
    assert Quota(THIRDS, at_most=bounds)._upper.tolist() == [2**24 + 1, 2**31 - 1, 2**31 - 1]
    limits = Limits((Groups(THIRDS, np.zeros(3, "i"), np.full(3, 2**26, "i")),), ())
    listed = jax.jit(Limits.shortlist, static_argnums=4)(limits, COSTS, COSTS > 0, 9, 32)
    assert listed.sum() == 9


@pytest.mark.parametrize("scale", [1.5e8, 4e14])
def test_large_whole_costs_add_up_exactly(scale, rng):
    for selector in (jaxsel.k_center, jaxsel.uniform, rerank):
        call = partial(selector, FEATURES, 9, key=KEY)
        free = rows_of(call())
        for costs in (rng.uniform(0.9, 1.1, (8, 30)) * scale).astype(np.int64):
            total = costs[free].sum()
            assert rows_of(call(constraints=Budget(costs, total))).tolist() == free.tolist()
            assert costs[rows_of(call(constraints=Budget(costs, total - 1)))].sum() < total


def test_traced_whole_costs_add_up_exactly(rng):
    costs = rng.integers(1e8, 2e8, 30, np.int32)
    call = jax.jit(lambda *args: jaxsel.k_center(FEATURES, 9, constraints=Budget(*args)))
    free = rows_of(jaxsel.k_center(FEATURES, 9))
    assert rows_of(call(costs, costs[free].sum())).tolist() == free.tolist()
    assert costs[rows_of(call(costs, costs[free].sum() - 1))].sum() < costs[free].sum()


def planted(rng, groups, size):
    """Groups that the last rows cover once each."""
    return np.append(rng.integers(groups, size=size - groups), rng.permutation(groups))


def test_the_unit_of_the_costs_changes_nothing():
    for rng in map(np.random.default_rng, range(6)):
        quotas = [Quota(planted(rng, 8, 30), at_least=1) for _ in range(2)]
        found = [
            jaxsel.k_center(FEATURES, 8, constraints=[*quotas, budget]).indices.tolist()
            for budget in (Budget(COSTS * x, COSTS[-8:].sum() * x) for x in (1, 1e-8, 1e15, 1e25))
        ]
        assert found == found[:1] * 4


def test_a_time_out_is_not_called_impossible(monkeypatch):
    for name in ("_SECONDS", "_SECONDS_TO_EXPLAIN"):
        monkeypatch.setattr(f"jaxsel._constraints._feasible.{name}", 0)
    rng = np.random.default_rng(0)
    quotas = [Quota(planted(rng, 16, 60), at_least=1) for _ in range(3)]
    with pytest.raises(SelectionError, match="Time ran out"):
        jaxsel.k_center(rng.normal(size=(60, 6)), 16, constraints=quotas)


def test_a_quota_on_dates_and_a_budget_can_be_exported():
    limits = [Quota(DAYS, at_most=2), Budget(COSTS, 20)]
    call = jax.jit(lambda x: jaxsel.k_center(x, 6, constraints=limits))
    stored = jax.export.deserialize(jax.export.export(call)(FEATURES).serialize())
    rows = rows_of(stored.call(FEATURES))
    assert rows.tolist() == rows_of(jaxsel.k_center(FEATURES, 6, constraints=limits)).tolist()


def test_quotas_count_new_picks_and_ignore_padding():
    quota = Quota([*SOURCE[:27], None, "spam", "spam"], at_least=3)
    picked = jaxsel.k_center(FEATURES, 6, labeled=[20], valid=np.arange(30) < 27, constraints=quota)
    assert Counter(SOURCE[rows_of(picked)]) == {"web": 3, "chat": 3}


def test_traced_bounds_groups_and_totals_equal_plain_calls():
    def call(groups, least, total):
        limits = [Quota(groups, at_least={2: least}, at_most=4), Budget(COSTS / 10, total)]
        return jaxsel.facility_location(FEATURES, 7, constraints=limits)

    groups, leasts, totals = np.arange(30) % 3, np.array([1, 4, 5]), np.array([0.9, 2.5, 3])
    swept = jax.jit(jax.vmap(call, (None, 0, 0)))(groups, leasts, totals)
    assert swept.status.tolist() == [0, 0, Status.INVALID_ARGUMENT]
    assert not swept.filled[2].any()
    for lane in range(2):
        assert (
            swept.indices[lane].tolist()
            == call(groups, leasts[lane], totals[lane]).indices.tolist()
        )


def test_uniform_is_uniform_within_a_quota():
    quota = Quota(SOURCE, at_least=2)
    draws = [
        rows_of(jaxsel.uniform(FEATURES, 6, key=jax.random.key(s), constraints=quota))
        for s in range(600)
    ]
    expected = np.repeat([2 / 20, 2 / 7, 2 / 3], [20, 7, 3])
    np.testing.assert_allclose(np.bincount(np.ravel(draws)) / 600, expected, atol=0.07)


@pytest.mark.parametrize(
    "selector",
    [jaxsel.select, jaxsel.facility_location, partial(jaxsel.ted, rank=8), jaxsel.uniform],
)
def test_large_pools_meet_a_rare_group_and_a_tight_budget(selector, rng):
    size, k = 12_000, 100
    points, costs = rng.normal(size=(size, 8)).astype(np.float32), rng.integers(1, 11, size)
    groups = np.where(np.arange(size) < 25, 3, np.arange(size) % 3)
    limits = [Quota(groups, at_least={3: 20}, at_most={0: 5}), Budget(costs, 200)]
    rows = rows_of(selector(points, k, key=KEY, constraints=limits))
    counts = np.bincount(groups[rows], minlength=4)
    assert (counts[3] >= 20, counts[0] <= 5) == (True, True)
    assert 190 <= costs[rows].sum() <= 200 or (len(rows) == k and costs[rows].sum() <= 200)


def test_a_thinned_pool_keeps_what_the_constraints_need(rng):
    size = 90_000
    points, costs = rng.normal(size=(size, 8)).astype(np.float32), rng.integers(1, 11, size)
    rare = np.arange(size) < 20
    limits = [Quota(rare, at_least={True: 20}), Budget(costs, costs[:20].sum() + 30)]
    rows = rows_of(jaxsel.facility_location(points, 100, constraints=limits))
    assert rare[rows].sum() == 20 < len(rows)
    assert costs[rows].sum() <= costs[:20].sum() + 30


def test_class_balanced_pruning(rng):
    labels = np.repeat(np.arange(4), [2000, 600, 250, 150])
    points = (rng.normal(size=(3000, 8)) + 5 * np.eye(8)[labels]).astype(np.float32)
    quota = Quota(labels, at_most=125)
    rows, chance = (
        rows_of(x(points, 500, key=KEY, constraints=quota)) for x in (jaxsel.select, jaxsel.uniform)
    )
    assert np.bincount(labels[rows]).tolist() == np.bincount(labels[chance]).tolist() == [125] * 4
    assert (
        cdist(points, points[rows]).min(1).mean()
        < 0.96 * cdist(points, points[chance]).min(1).mean()
    )


@pytest.mark.parametrize("even", range(3))
def test_two_budgets_on_many_rows_lose_no_solution(even):
    """Three picks fit both budgets only with the row `even`, which is the dearest in their sum.

    A greedy search that fills that row's group first is at a dead end.
    """
    groups, lopsided = np.arange(6000) % 3, np.arange(6000) % 2
    first, second = 4.0 * lopsided, 4.0 * (1 - lopsided)
    first[even] = second[even] = 2.5
    points = np.random.default_rng(0).normal(size=(6000, 2))

    def choose(total):
        limits = [Quota(groups, at_least=1), Budget(first, total), Budget(second, total)]
        return rows_of(jaxsel.k_center(points, 3, constraints=limits))

    rows = choose(7)
    assert sorted(groups[rows]) == [0, 1, 2]
    assert max(first[rows].sum(), second[rows].sum()) <= 7
    with pytest.raises(SelectionError, match="no selection that meets all"):
        choose(6)
