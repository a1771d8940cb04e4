"""Pruning where classes overlap or are rare, and with real values. All pools have one shape."""

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import jaxsel
from jaxsel import SelectionError
from jaxsel.constraints import Budget, Quota

N, K = 2000, 600
_rng = np.random.default_rng(0)
X, TEST = _rng.normal(size=(2, N, 8)).astype(np.float32)
COIN, NOISE = _rng.random(N), _rng.normal(size=N)
CHANCE = expit(1.5 * X[:, 0] + X[:, 1] - 1)
OVERLAPPING = (COIN < CHANCE).astype(int)
RARE = {
    "corner": (X[:, 0] > 1) & (X[:, 1] > 1),
    "nowhere the likeliest": expit(X[:, 0] - 3.5) > COIN,
    "a third look ordinary": (X[:, 0] > 2.1) | (COIN < 0.008),
}


def curve(rows):
    return rows[:, 0] + np.sin(2 * rows[:, 1]) + rows[:, 2] * rows[:, 3]


VALUES = curve(X) + 0.5 * NOISE


def picks(labels, k=K, data=X, **keywords):
    selection = jaxsel.prune(data, k, labels=labels, **keywords)
    rows = np.asarray(selection.indices)[np.asarray(selection.filled)]
    assert len(set(rows)) == len(rows)
    return rows


def samples(count=20, k=K):
    return [np.random.default_rng(seed).permutation(N)[:k] for seed in range(count)]


def test_a_model_on_the_picks_scores_as_one_on_every_row():
    def chances(rows):
        return LogisticRegression(C=30).fit(X[rows], OVERLAPPING[rows]).predict_proba(TEST)[:, 1]

    def distance(rows):
        return np.mean((chances(rows) - chances(np.arange(N))) ** 2)

    assert distance(picks(OVERLAPPING)) < min(map(distance, samples()))


def test_the_picks_keep_the_law_of_the_labels_and_favour_doubtful_rows():
    kept = jaxsel.prune(X, K, labels=OVERLAPPING)
    rows = np.asarray(kept.indices)
    for low, high in [(0, 0.2), (0.2, 0.5), (0.5, 1)]:
        band = rows[(low <= CHANCE[rows]) & (CHANCE[rows] < high)]
        assert OVERLAPPING[band].mean() == pytest.approx(CHANCE[band].mean(), abs=0.06)
    doubt = CHANCE * (1 - CHANCE)
    assert doubt[rows].mean() > max(doubt[x].mean() for x in samples())
    assert kept.info.suspect.mean() < 0.005


@pytest.mark.parametrize("name", RARE)
@pytest.mark.parametrize("k", [K, 9 * N // 10])
def test_a_rare_class_keeps_its_share_and_is_not_suspect(name, k):
    labels = RARE[name]
    kept = jaxsel.prune(X, k, labels=labels)
    assert not kept.info.suspect[labels].any()
    assert labels[kept.indices].sum() >= labels.sum() * k / N


def test_a_table_with_few_distinct_rows_keeps_each_rows_rate():
    table, cells = (X > 0).astype(np.float32) * (np.arange(8) < 3), (X[:, :3] > 0) @ [1, 2, 4]
    rates = np.array([0.05, 0.7, 0.2, 0.9, 0.3, 0, 1, 0.8])
    labels = rates[cells] > COIN
    kept = jaxsel.prune(table, K, labels=labels)
    rows = np.asarray(kept.indices)
    found = np.bincount(cells[rows], labels[rows]) / np.bincount(cells[rows])
    np.testing.assert_allclose(found, np.bincount(cells, labels) / np.bincount(cells), atol=0.07)
    assert np.mean(kept.info.suggested == (rates[cells] > 0.5)) > 0.97


def test_a_tight_half_of_the_pool_gets_its_picks_and_wild_rows_do_not_take_them(rng):
    clusters = np.arange(N) % 20
    data = (3 * rng.normal(size=(20, 8)))[clusters] + 0.7 * X
    data *= np.where(clusters < 10, 0.03, np.where(COIN < 0.04, 1000, 1))[:, None]
    kept = jaxsel.prune(data.astype(np.float32), K, labels=clusters)
    assert 0.3 < np.mean(clusters[kept.indices] < 10) < 0.7
    assert np.mean(abs(data[kept.indices]).max(axis=1) > 100) < 0.08
    assert not kept.info.suspect[clusters < 10].any()


def test_importance_acts_as_a_class_weight():
    rows = picks(OVERLAPPING, importance=np.where(OVERLAPPING, 1.0, 0.4))
    model = LogisticRegression(C=30).fit(X[rows], OVERLAPPING[rows])
    assert model.intercept_[0] == pytest.approx(-1 - np.log(0.4), abs=0.25)


def test_the_sample_makes_up_for_the_rows_that_are_kept_already():
    likely = np.flatnonzero((CHANCE > 0.5) == OVERLAPPING)[:300]
    rows = np.append(likely, picks(OVERLAPPING, labeled=likely))
    unlikely = np.mean(OVERLAPPING[rows] != (CHANCE[rows] > 0.5))
    assert unlikely == pytest.approx(np.minimum(CHANCE, 1 - CHANCE)[rows].mean(), abs=0.03)


@pytest.mark.parametrize("regression", [False, True])
def test_constraints_hold(regression):
    source, costs = np.arange(N) % 5, 1 + np.arange(N) % 7
    limits = [Quota(source, at_least={0: 200}, at_most={1: 0}), Budget(costs, 3 * K)]
    rows = picks(VALUES if regression else OVERLAPPING, regression=regression, constraints=limits)
    assert np.sum(source[rows] == 0) >= 200
    assert 1 not in source[rows]
    assert 0.95 * 3 * K < costs[rows].sum() <= 3 * K


def test_real_values_give_the_line_of_every_row():
    def distance(rows):
        lines = [LinearRegression().fit(X[x], VALUES[x]).predict(TEST) for x in (rows, slice(None))]
        return np.mean((lines[0] - lines[1]) ** 2)

    assert distance(picks(VALUES, regression=True)) < min(map(distance, samples())) / 3


def test_real_values_are_kept_where_they_change_and_teach_trees_more():
    def ridge(rows):
        return 3 * np.maximum(rows[:, 0] - 0.5, 0) * np.sin(2 * rows[:, 1])

    def error(rows):
        trees = HistGradientBoostingRegressor(max_iter=40).fit(X[rows], values[rows])
        return np.mean((trees.predict(TEST) - ridge(TEST)) ** 2)

    values = ridge(X) + 0.1 * NOISE
    ours = [picks(values, regression=True, key=jax.random.key(seed)) for seed in range(4)]
    changing = X[:, 0] > 0.5
    assert min(changing[x].mean() for x in ours) > max(changing[x].mean() for x in samples())
    assert np.mean(list(map(error, ours))) < 0.9 * np.mean(list(map(error, samples(8))))


def test_wild_values_are_suspect_but_a_long_tail_is_not():
    wild = np.arange(N) % 400 == 7
    values = np.where(wild, -9999, VALUES)
    kept = jaxsel.prune(X, K, labels=values, regression=True)
    np.testing.assert_array_equal(kept.info.suspect, wild)
    assert not wild[kept.indices].any()
    assert np.corrcoef(np.unique(values)[kept.info.suggested], curve(X))[0, 1] > 0.85
    for tail in (
        np.exp(2 * NOISE),
        (COIN < 0.02) * np.exp(NOISE),
        1000.0 * (X[:, 0] > 2.7) + NOISE,
    ):
        assert not jaxsel.prune(X, K, labels=tail, regression=True).info.suspect.any()


def test_the_unit_and_the_origin_of_real_values_do_not_matter():
    values = np.round(16 * VALUES)
    expected = picks(values, regression=True).tolist()
    assert picks(2.0**40 + values / 4, regression=True).tolist() == expected
    assert picks(values.astype(int).tolist(), regression=True).tolist() == expected
    assert len(picks(np.ones(N), regression=True)) == K


def test_bad_real_values():
    gap = np.where(np.arange(N) == 5, np.nan, VALUES)
    with pytest.raises(SelectionError, match="label of row 5 is missing"):
        picks(gap, regression=True)
    assert 5 not in picks(gap, regression=True, valid=~np.isnan(gap))
    with pytest.raises(SelectionError, match=r"1-D.*\(2000, 8\)"):
        picks(X, regression=True)
    with pytest.raises(SelectionError, match="not for regression"):
        picks(VALUES, regression=True, classes=3)


@pytest.mark.parametrize("regression", [False, True])
def test_jit_and_vmap_equal_plain_calls(regression):
    size, k = 192, 160
    weights = np.stack([np.ones(size), COIN[:size]]).astype(np.float32)
    if regression:
        arrays, fixed = {"labels": VALUES[:size].astype(np.float32)}, {"regression": True}
    else:
        chances = np.column_stack([1 - CHANCE, CHANCE])[:size]
        arrays, fixed = {"labels": OVERLAPPING[:size], "probabilities": chances}, {"classes": 2}

    def call(importance, arrays):
        return jaxsel.prune(X[:size], k, importance=importance, **arrays, **fixed)

    swept = jax.jit(jax.vmap(call, (0, None)))(weights, arrays).check()
    for lane, importance in enumerate(weights):
        plain = call(importance, arrays)
        assert swept.indices[lane].tolist() == plain.indices.tolist()
        np.testing.assert_allclose(swept.info.margins[lane], plain.info.margins, atol=1e-3)
