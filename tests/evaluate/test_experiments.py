"""Experiments against plain loops over the selectors, scored by scikit-learn."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from sklearn.datasets import load_diabetes, load_wine
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import linear_kernel
from sklearn.model_selection import ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler, scale

import jaxsel
from jaxsel import SelectionError, Status, evaluate, kernels

RAW, CLASSES = load_wine(return_X_y=True)
WINE = scale(RAW)
SPLITS = evaluate.random_splits(len(WINE), 3)


def shuffled(data, k, *, key, labeled=None):
    """A user's own selector, which returns bare indices."""
    lots = jax.random.uniform(key, (data.shape[0],))
    return jnp.argsort(lots if labeled is None else lots + labeled)[:k]


def rows_of(results):
    """Each split's labelled rows at its last budget, and its test rows."""
    return [(x[-1], test) for x, (_, test) in zip(results.indices, SPLITS.values(), strict=True)]


def test_random_splits_follow_their_seeds():
    splits = evaluate.random_splits(11, [4, 9], pool_share=0.6)
    assert list(splits) == [4, 9]
    assert len(splits[9][0]) == 6
    np.testing.assert_array_equal(np.hstack(splits[9]), np.random.default_rng(9).permutation(11))


def test_a_sweep_equals_a_loop():
    grid = {"ridge": [0.01, 3.0], "bandwidth": [2.0, 5.0]}
    results = evaluate.one_shot(
        jaxsel.ted, RAW, CLASSES, budgets=[8, 3], splits=3, grid=grid, standardize=True
    )
    assert list(results.axes) == ["split", "bandwidth", "ridge", "budget"]
    for split, width, ridge, k in itertools.product(*results.axes.values()):
        pool, test = SPLITS[split]
        points = StandardScaler().fit(RAW[pool]).transform(RAW)
        rows = pool[jaxsel.ted(kernels.Gaussian(points[pool], width), 8, ridge=ridge).indices[:k]]
        expected = KNeighborsClassifier(1).fit(points[rows], CLASSES[rows])
        cell = results.at(split=split, bandwidth=width, ridge=ridge, budget=k)
        assert cell.indices.tolist() == [*rows, *[len(RAW)] * (8 - k)]
        assert cell.scores == pytest.approx(expected.score(points[test], CLASSES[test]))


def test_rounds_equal_a_loop():
    results = evaluate.active_learning(
        jaxsel.k_center, WINE, CLASSES, batch_size=4, rounds=3, splits=3, model=LogisticRegression()
    )
    assert results.axes == {"split": (0, 1, 2), "budget": (4, 8, 12)}
    for split, (pool, test) in SPLITS.items():
        rows = results.indices[split, 0, :3]
        assert CLASSES[rows].tolist() == [0, 1, 2]
        for number in range(3):
            batch = jaxsel.k_center(WINE[pool], 4, labeled=np.isin(pool, rows)).indices
            rows = np.append(rows, pool[batch])
            expected = LogisticRegression().fit(WINE[rows], CLASSES[rows])
            assert results.indices[split, number, : len(rows)].tolist() == rows.tolist()
            assert results.scores[split, number] == expected.score(WINE[test], CLASSES[test])


def test_classifiers_inside_jit_match_scikit_learn():
    models = {
        "ours": evaluate.NearestNeighbors(4),
        "theirs": KNeighborsClassifier(4),
        "ridge": evaluate.KernelRidge(),
    }
    results = evaluate.one_shot(shuffled, WINE, CLASSES, budgets=[5, 9], splits=3, model=models)
    np.testing.assert_allclose(results.scores[0], results.scores[1], rtol=1e-6)
    ridge = results.at(model="ridge")
    for split, (rows, test) in enumerate(rows_of(ridge)):
        hot = np.eye(3)[CLASSES[rows]]
        gamma = 0.5 / WINE[SPLITS[split][0]].var(axis=0).sum()
        fitted = KernelRidge(0.1, kernel="rbf", gamma=gamma).fit(WINE[rows], hot - hot.mean(axis=0))
        votes = (fitted.predict(WINE[test]) + hot.mean(axis=0)).argmax(axis=1)
        assert ridge.scores[split, -1] == pytest.approx(np.mean(votes == CLASSES[test]))


def test_regressors_inside_jit_match_scikit_learn():
    features, targets = (part[: len(WINE)] for part in load_diabetes(return_X_y=True))
    targets = targets + 1e9
    models = {
        "ours": evaluate.NearestNeighbors(3, regression=True),
        "theirs": KNeighborsRegressor(3),
        "ridge": evaluate.KernelRidge(0.5, 0.2, regression=True),
    }
    results = evaluate.one_shot(shuffled, features, targets, budgets=[30], splits=3, model=models)
    np.testing.assert_allclose(results.scores[0], results.scores[1], atol=1e-5)
    ridge = results.at(model="ridge")
    for split, (rows, test) in enumerate(rows_of(ridge)):
        mean = targets[rows].mean()
        fitted = KernelRidge(0.5, kernel="rbf", gamma=12.5).fit(
            features[rows], targets[rows] - mean
        )
        expected = r2_score(targets[test], fitted.predict(features[test]) + mean)
        assert ridge.scores[split, 0] == pytest.approx(expected, abs=1e-4)


def test_selectors_get_the_predictions_that_they_ask_for():
    seen = []

    def spy(data, k, *, key, labeled, probabilities, committee):
        seen.append((np.asarray(data), labeled, probabilities, committee))
        return np.flatnonzero(~labeled)[:k]

    selectors = {"spy": spy, "fisher": jaxsel.fisher, "committee": jaxsel.query_by_committee}
    results = evaluate.active_learning(selectors, WINE, CLASSES, batch_size=10, rounds=2, splits=1)
    assert not results.status.any()
    _, labeled, probabilities, committee = seen[-1]
    assert labeled.sum() == 13
    assert np.mean(probabilities.argmax(axis=1) == CLASSES[SPLITS[0][0]]) > 0.85
    assert committee.shape == (5, *probabilities.shape)
    np.testing.assert_allclose(committee.sum(axis=2), 1, rtol=1e-5)
    assert 0 < committee.std(axis=0).mean() < 0.1


def test_a_committee_guides_regression():
    def most_doubted(data, k, *, key, labeled, committee):
        return jax.lax.top_k(jnp.where(labeled, -1, committee.var(axis=0)), k)[1]

    results = evaluate.active_learning(
        most_doubted, WINE, WINE[:, 5], batch_size=10, rounds=2, splits=1, model=Ridge()
    )
    assert results.indices.shape == (1, 2, 22)
    assert results.scores[0, -1] > 0.9


def test_a_selector_in_numpy_gives_the_same_as_one_in_jax():
    def in_numpy(data, k, *, key, labeled, column):
        return np.argsort(np.where(labeled, np.inf, data[:, int(column)]), kind="stable")[:k]

    def in_jax(data, k, *, key, labeled, column):
        return jnp.argsort(jnp.where(labeled, jnp.inf, data[:, column.astype(int)]))[:k]

    selectors, grid = {"numpy": in_numpy, "jax": in_jax}, {"column": [0, 6]}
    results = evaluate.active_learning(
        selectors, WINE, CLASSES, batch_size=3, rounds=2, splits=2, grid=grid
    )
    np.testing.assert_array_equal(*results.indices)
    np.testing.assert_allclose(*results.scores)


def test_containers_give_the_same_results(rng):
    features = WINE * (WINE > -0.5)
    run = partial(evaluate.one_shot, jaxsel.k_center, budgets=[6], splits=3)
    expected = run(features, CLASSES)
    index, names = rng.permutation(len(WINE)), np.array(["a", "b", "c"])[CLASSES]
    for results in (
        run(pd.DataFrame(features, index), pd.Series(names, index)),
        run(scipy.sparse.coo_matrix(features), names.tolist()),
        run(BCOO.fromdense(features, nse=features.size), CLASSES.astype(float)),
    ):
        np.testing.assert_array_equal(results.indices, expected.indices)
        np.testing.assert_allclose(results.scores, expected.scores)


def test_a_failed_cell_is_reported_in_place():
    selectors = {"ted": jaxsel.ted, "repeats": lambda data, k, key: jnp.zeros(k, int)}
    with pytest.warns(UserWarning, match="6 of 8 scores are NaN, because of INVALID_ARGUMENT"):
        results = evaluate.one_shot(
            selectors, WINE, CLASSES, budgets=[4], splits=2, grid={"ridge": [-1, 1]}
        )
    good, bad = results.at(selector="ted", ridge=1), results.at(selector="ted", ridge=-1)
    assert np.all(good.scores > 0.5)
    assert np.all(good.status == Status.OK)
    assert np.all(np.isnan(bad.scores) & (bad.status == Status.INVALID_ARGUMENT))
    assert np.all(bad.indices == len(WINE))


def test_a_failed_round_or_estimator_spoils_only_what_depends_on_it():
    def tires(data, k, *, key, labeled):
        if np.asarray(labeled).sum() == 7:
            raise ValueError("tired")
        return np.flatnonzero(~labeled)[:k]

    with pytest.warns(UserWarning, match="tired|n_neighbors|3 of 4 scores") as caught:
        results = evaluate.active_learning(
            tires, WINE, CLASSES, batch_size=2, rounds=4, splits=1, model=KNeighborsClassifier(6)
        )
    assert np.isnan(results.scores[0]).tolist() == [True, False, True, True]
    assert any("tired" in str(warning.message) for warning in caught)


def test_chunks_fit_the_budget_compile_once_and_add_up_to_the_whole(caplog):
    traces, chunks = [], []

    def counted(data, k, *, key):
        traces.append(k)
        return shuffled(data, k, key=key)

    run = partial(evaluate.one_shot, counted, WINE, CLASSES, budgets=[5], grid={"seed": range(5)})
    whole = run(splits=3)
    assert len(np.unique(whole.indices.reshape(15, -1), axis=0)) == 15
    with jax.log_compiles():
        parts = run(splits=3, memory_gb=0.003, on_chunk=chunks.append)
    assert len(traces) == 4  # twice for each sweep, to see that it gives one program
    assert caplog.text.count("XLA compilation of jit(on_device)") == 1
    assert [chunk.scores.size for chunk in chunks] == [3, 2] * 3
    pd.testing.assert_frame_equal(
        pd.concat([chunk.to_frame() for chunk in chunks], ignore_index=True), whole.to_frame()
    )
    np.testing.assert_array_equal(parts.indices, whole.indices)
    resumed = run(splits=evaluate.random_splits(len(WINE), [2]))
    np.testing.assert_array_equal(resumed.indices[0], whole.indices[2])


def test_a_greedy_user_of_memory_gets_smaller_chunks_or_a_refusal():
    def hoarder(data, k, *, key):
        noise = jax.random.normal(key, (1000, 1000))
        return jnp.argsort((noise @ noise).sum(axis=0)[: len(data)])[:k]

    chunks, run = [], partial(evaluate.one_shot, hoarder, WINE, CLASSES, budgets=[5], splits=8)
    run(memory_gb=0.03, on_chunk=chunks.append)
    assert 1 < len(chunks) <= 8
    with pytest.raises(SelectionError, match=r"One cell needs .* GB, over memory_gb = 0.001"):
        run(memory_gb=0.001)


def test_prefixes_and_scikit_learn_splits_and_progress(capsys, monkeypatch):
    monkeypatch.setattr("jaxsel._core.progress.PATIENCE", 0)
    splits = ShuffleSplit(2, test_size=0.3, random_state=0).split(WINE)
    results = evaluate.one_shot(
        shuffled, WINE, CLASSES, budgets=[2, 6], prefixes=True, splits=splits, progress=True
    )
    np.testing.assert_array_equal(results.indices[:, 0, :2], results.indices[:, 1, :2])
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budgets": [90]}, "label 90 rows, but a pool has 89"),
        ({"budgets": []}, "budgets is empty"),
        ({"budgets": [0.1]}, "Python int"),
        ({"grid": {"alpah": [0.1]}}, "alpah, but no selector takes"),
        ({"grid": {"refine": [True, False]}}, "functools.partial"),
        ({"grid": {"k": [1, 2]}}, "cannot be swept"),
        ({"grid": {"seed": [1, 1]}}, "repeats"),
        ({"targets": CLASSES[1:]}, r"shape \(178,\)"),
        ({"targets": WINE[:, 0]}, "regression=True"),
        ({"targets": np.where(np.arange(178) == 7, np.nan, CLASSES)}, "row 7 is missing"),
        ({"features": np.where(np.arange(178)[:, None] == 9, np.nan, WINE)}, "Row 9"),
        ({"features": kernels.Linear(WINE)}, "not a kernel"),
        ({"features": scipy.sparse.csr_array(WINE), "standardize": True}, "dense"),
        ({"splits": [([0, 1, 2, 3], [3, 4])]}, "both its pool and its test set"),
        ({"splits": [([0, 1, 2], [3]), ([0, 1], [2, 3])]}, "one size"),
        ({"splits": [np.arange(9)]}, "pair"),
        ({"model": KNeighborsClassifier}, "an instance"),
        ({"model": {"a": Ridge(), "b": LogisticRegression()}}, "all classifiers or all regressors"),
        ({"selectors": [shuffled]}, "a function or a dict"),
        ({"selectors": lambda data, k, key: data[:k]}, "k = 3 integer indices"),
    ],
)
def test_refusals(changes, message):
    arguments = {"selectors": shuffled, "features": WINE, "targets": CLASSES, "budgets": [3]}
    with pytest.raises(SelectionError, match=message):
        evaluate.one_shot(**arguments | changes)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows, key: rows,
        lambda rows, key: jnp.sort(jnp.asarray(rows)),
        lambda rows, key: jnp.sort(jax.random.permutation(key, rows)),
    ],
)
def test_a_selector_that_draws_from_numpy_draws_for_each_cell(rng, wrap):
    def drawn(data, k, key=None):
        return wrap(rng.choice(len(data), k, replace=False), key)

    splits = [(np.arange(89), np.arange(89, 178))] * 2
    results = evaluate.one_shot(
        drawn, WINE, CLASSES, budgets=[5], splits=splits, grid={"seed": range(3)}
    )
    assert len(np.unique(results.indices.reshape(6, 5), axis=0)) == 6


@pytest.mark.parametrize("error", [RuntimeError, IndexError])
def test_any_error_fails_only_its_cell(error):
    pools = []

    def flaky(data, k, key):
        pools.append(np.asarray(data))
        if len(pools) == 2:
            raise error("no luck")
        return np.arange(k)

    with pytest.warns(UserWarning, match="no luck|1 of 3 scores are NaN") as caught:
        results = evaluate.one_shot(flaky, WINE, CLASSES, budgets=[5], splits=3)
    assert np.isnan(results.scores[:, 0]).tolist() == [False, True, False]
    assert len(caught) == 2
    with pytest.raises(TypeError, match="key"):
        evaluate.one_shot(lambda data, k: np.arange(k), WINE, CLASSES, budgets=[5], splits=1)


def test_a_selector_of_scikit_learn_on_sparse_features():
    def longest(data, k, key):
        return np.argsort(-linear_kernel(data).diagonal())[:k]

    results = evaluate.one_shot(
        longest, scipy.sparse.csr_array(WINE), CLASSES, budgets=[5], splits=1
    )
    pool = SPLITS[0][0]
    assert results.indices[0, 0].tolist() == pool[longest(WINE[pool], 5, None)].tolist()
