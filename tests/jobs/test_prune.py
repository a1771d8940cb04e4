"""Pruning with labels. Most tests share one shape of pool, and so their programs."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import jaxsel
from jaxsel import SelectionError, Status, kernels
from jaxsel._core.operators import DenseProducts
from jaxsel._neighbors import bind_points, points_of
from jaxsel._prune._blocks import RowList
from jaxsel._prune._examples import examples_of
from jaxsel._prune._growth import _ROWS_PER_PART, _vote_gains
from jaxsel._prune._held_out import held_out
from jaxsel._prune._labels import as_class_labels
from jaxsel._prune._logistic import refitted, untrained
from jaxsel._prune._mistakes import fit_mistakes
from jaxsel._prune._votes import Voting
from jaxsel.constraints import Budget, Quota
from jaxsel.extend import Pool

N, K = 500, 50
_pixels, _digits = load_digits(return_X_y=True)
_order = np.random.default_rng(0).permutation(len(_digits))
X, TEST = np.split((_pixels[_order] / 16).astype(np.float32), [N])
Y, TRUTH = np.split(_digits[_order], [N])
CHANGED = np.arange(N) % 8 == 0
NOISY = np.where(CHANGED, (Y + 1 + np.arange(N) % 9) % 10, Y)


def picks(k=K, labels=Y, data=X, **keywords):
    selection = jaxsel.prune(data, k, labels=labels, **keywords)
    return np.asarray(selection.indices)[np.asarray(selection.filled)]


def accuracy(rows, labels=Y):
    models = KNeighborsClassifier(1), LogisticRegression(max_iter=300)
    return np.mean([x.fit(X[rows], labels[rows]).score(TEST, TRUTH) for x in models])


@pytest.mark.parametrize(("labels", "lead"), [(Y, 0.03), (NOISY, 0.08)], ids=["clean", "noisy"])
def test_the_picks_teach_more_than_the_best_of_ten_stratified_samples(labels, lead, rng):
    def stratified():
        members = (np.flatnonzero(labels == digit) for digit in range(10))
        return np.concatenate([rng.choice(rows, K // 10, replace=False) for rows in members])

    best = max(accuracy(stratified(), labels) for _ in range(10))
    assert accuracy(picks(labels=labels), labels) > best + lead


def test_changed_labels_are_found_worst_first_and_picked_last():
    kept = jaxsel.prune(X, N, labels=NOISY)
    suspect, margins = np.asarray(kept.info.suspect), np.asarray(kept.info.margins)
    assert suspect[CHANGED].mean() > 0.9
    assert suspect[~CHANGED].mean() < 0.02
    assert set(np.argsort(margins)[: suspect.sum()]) == set(np.flatnonzero(suspect))
    assert suspect[kept.indices[-suspect.sum() :]].all()
    np.testing.assert_array_equal(jaxsel.prune(X, 0, labels=NOISY).info.suspect, suspect)


def examples_for(operator, labels):
    everything = np.ones(N, bool)
    pool, labels = Pool(everything, ~everything, everything), as_class_labels(labels, 10)
    return examples_of(operator, pool, labels, np.arange(N, dtype=np.int32), jax.random.key(0))


@pytest.mark.parametrize("narrowing", [1, 2])
def test_held_out_scores_are_those_of_models_refitted_without_the_row(narrowing):
    bandwidth = np.sqrt(X.var(axis=0).sum()) / narrowing
    operator = bind_points(kernels.Gaussian(X, bandwidth), np.ones(N, bool)).operator
    points, examples = points_of(operator)[0], examples_for(operator, NOISY)
    near = np.argsort(np.sum((X[:, None] - X) ** 2, axis=2), axis=1)[:, :11].astype(np.int32)
    found = jax.jit(lambda x: held_out(x, examples, near)(x, examples, np.arange(20)))(points)
    one_hot, votes = np.eye(10)[NOISY], 1 / np.arange(1, 11)
    for row in range(20):
        others = np.delete(np.arange(N), row)
        model = KernelRidge(0.1, kernel="rbf", gamma=0.75 / bandwidth**2)
        fitted = model.fit(X[others], one_hot[others]).predict(X[[row]])[0]
        expected = (2 * fitted + votes @ one_hot[near[row, 1:]] / votes.sum()) / 3
        np.testing.assert_allclose(found[row, :10], expected, atol=0.005)


def test_the_model_of_mistakes_recovers_the_law_that_made_the_labels(rng):
    size, floor, pair = 20_000, 0.02, 0.15
    scores = rng.dirichlet(np.full(4, 0.15), size).astype(np.float32)
    chances = (scores + 0.02) ** 2.5 / np.sum((scores + 0.02) ** 2.5, axis=1, keepdims=True)
    writing = np.full((4, 4), floor)
    writing[0, 1] += pair
    np.fill_diagonal(writing, 0)
    writing += np.diag(1 - writing.sum(axis=1))
    labels = rng.multinomial(1, (chances @ writing) / (chances @ writing).sum(1)[:, None]).argmax(1)
    model = jax.jit(fit_mistakes)(scores, labels, np.ones(size, bool), np.bincount(labels))
    others = ~np.eye(4, dtype=bool)
    np.testing.assert_allclose((model.floor + model.pairs.T)[others], writing[others], atol=0.012)
    assert model.exponent == pytest.approx(2.5, abs=0.3)


def test_the_logistic_model_reaches_the_minimum_of_its_loss():
    @jax.jit
    def fit(points):
        examples = examples_for(DenseProducts(X), Y)
        rows, start = RowList.of(np.arange(N) < 100), untrained(examples)
        model = jax.lax.fori_loop(0, 100, lambda _, x: refitted(x, points, examples, rows), start)
        inputs = jax.numpy.pad(examples.frame(points), ((0, 0), (0, 1)), constant_values=1)
        return inputs, model.chances(inputs)

    inputs, chances = map(np.asarray, fit(X))
    # Scaling the inputs stands for a weaker penalty.
    inputs = np.sqrt(30) * inputs.astype(float)
    expected = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000)
    expected.fit(inputs[:100], Y[:100])
    np.testing.assert_allclose(chances[:, :10], expected.predict_proba(inputs), atol=1e-3)


def test_the_parts_of_a_large_pool_add_up_to_each_picks_gain_in_right_votes(rng):
    size, served = _ROWS_PER_PART + 3000, _ROWS_PER_PART + 2000
    order, codes = rng.permutation(size), rng.integers(3, size=size)
    near = (np.arange(size)[:, None] + [0, 7, 1, 30]) % size
    weights, chosen = rng.random(size, np.float32), rng.random(size) < 0.3
    voting, bids = Voting(RowList(order, served), near, codes, codes), 0 * weights
    found = sum(_vote_gains(part, voting, weights, chosen, bids) for part in range(2))

    def right(picked):
        votes = picked[near] * np.array([1.5, 2, 3, 4]) ** -3
        shares = np.sum(votes * (codes[near] == codes[:, None]), 1) / (votes.sum(1) + 15.0**-3)
        return np.sum((weights * shares)[order[:served]])

    around_the_borders = order[np.r_[_ROWS_PER_PART, served][:, None] + np.arange(-5, 5)].ravel()
    for row in around_the_borders[~chosen[around_the_borders]]:
        expected = right(chosen | (np.arange(size) == row)) - right(chosen)
        assert found[row] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("k", [11, K])
def test_a_class_of_three_scattered_rows_keeps_a_pick_and_is_not_suspect(k):
    labels = np.where(np.arange(N) < 3, 10, Y)
    kept = jaxsel.prune(X, k, labels=labels)
    assert set(kept.rows(labels)) == set(range(11))
    assert not kept.info.suspect[:3].any()


@pytest.mark.parametrize("count", [5, 10, 11, 15])
def test_a_rare_class_is_not_suspect_and_keeps_its_share(count):
    valid = (Y < 9) | (np.cumsum(Y == 9) <= count)
    kept = jaxsel.prune(X, K, labels=Y, valid=valid)
    assert not kept.info.suspect[Y == 9].any()
    most = picks(int(0.9 * valid.sum()), valid=valid)
    assert np.sum(Y[most] == 9) >= 0.9 * count


def test_a_few_gross_errors_in_a_clean_set_are_found_and_corrected():
    wrong = np.array([10, 200, 333])
    labels = Y.copy()
    labels[wrong] = (Y[wrong] + 5) % 10
    info = jaxsel.prune(X, K, labels=10 * labels + 3).info
    assert info.suspect[wrong].all()
    assert info.suspect.sum() <= 6
    assert info.suggested[wrong].tolist() == Y[wrong].tolist()
    assert np.mean(info.suggested == Y) > 0.96


def test_mistakes_between_one_pair_of_classes_are_found():
    wrong = (Y == 3) & (np.cumsum(Y == 3) % 5 == 0)
    suspect = jaxsel.prune(X, K, labels=np.where(wrong, 6, Y)).info.suspect
    assert suspect[wrong].mean() > 0.7
    assert suspect[~wrong].mean() < 0.02


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_copies_do_not_vouch_for_each_other(jitter, rng):
    originals = np.arange(N) % (N // 4)
    data = X[originals] + np.float32(jitter) * rng.normal(size=X.shape).astype(np.float32)
    kept = jaxsel.prune(data, K, labels=NOISY[originals])
    alone = jaxsel.prune(X, K, labels=NOISY, valid=np.arange(N) < N // 4).info.suspect
    assert np.mean(kept.info.suspect == alone[originals]) > 0.97
    assert kept.info.suspect[CHANGED[originals]].mean() > 0.75
    assert CHANGED[originals][kept.indices].mean() <= 0.02


def test_a_copy_whose_label_differs_from_the_others_is_suspect():
    originals, odd = np.arange(N) % (N // 5), np.arange(N) < 30
    suspect = jaxsel.prune(X[originals], K, labels=(Y[originals] + odd) % 10).info.suspect
    assert suspect[odd].mean() > 0.9
    assert suspect[~odd].mean() < 0.02


def test_small_tight_classes_are_not_taken_for_copies(rng):
    people, wrong = np.arange(N) % 50, np.arange(N) < 20
    data = (rng.normal(size=(50, 64))[people] + 0.1 * rng.normal(size=X.shape)).astype(np.float32)
    info = jaxsel.prune(data, K, labels=np.where(wrong, 49 - people, people)).info
    np.testing.assert_array_equal(info.suggested, people)
    np.testing.assert_array_equal(info.suspect, wrong)


def test_the_callers_probabilities_judge_in_place_of_ours(rng):
    """The features say nothing here, so only the probabilities can find the wrong labels."""
    noise, probabilities = rng.normal(size=X.shape).astype(np.float32), 0.9 * np.eye(10)[Y] + 0.01
    kept = jaxsel.prune(noise, K, labels=NOISY, probabilities=probabilities)
    np.testing.assert_array_equal(kept.info.suspect, CHANGED)
    np.testing.assert_array_equal(kept.info.suggested, Y)
    assert not CHANGED[kept.indices].any()
    assert not jaxsel.prune(noise, K, labels=NOISY).info.suspect.any()
    with pytest.raises(SelectionError, match="has 11 columns, but labels has 10 classes"):
        picks(probabilities=np.pad(probabilities, ((0, 0), (0, 1))))


def test_probabilities_need_no_column_for_the_label_of_rows_that_are_left_out():
    labels, probabilities = np.where(CHANGED, -1, Y), 0.9 * np.eye(10)[Y] + 0.01
    for columns in (probabilities, np.pad(probabilities, ((0, 0), (1, 0)))):
        info = jaxsel.prune(X, K, labels=labels, valid=~CHANGED, probabilities=columns).info
        np.testing.assert_array_equal(np.unique(labels)[info.suggested][~CHANGED], Y[~CHANGED])


def test_importance_shifts_the_picks_and_zero_comes_last():
    rows = picks(importance=np.where(Y == 3, 10.0, Y != 5))
    assert np.sum(Y[rows] == 3) > 2 * np.sum(Y[picks()] == 3)
    assert 5 not in Y[rows]
    assert picks(importance=np.full(N, 1e-20)).tolist() == picks().tolist()


def test_a_mark_for_no_label_is_refused_but_signs_are_classes():
    for mark in (-1, -100):
        with pytest.raises(SelectionError, match=f"Row 0 has the label {mark}.*valid=labels != "):
            picks(labels=np.where(CHANGED, mark, Y))
    signs, valid = np.where(CHANGED, 0, 2 * (Y % 2) - 1), ~CHANGED
    assert picks(labels=2 * (Y % 2) - 1).tolist() == picks(labels=Y % 2).tolist()
    assert len(picks(labels=signs, valid=valid)) == K
    with pytest.raises(SelectionError, match="has the label -1"):
        picks(labels=signs)


def test_labels_of_any_type_give_the_same_picks():
    names = np.array([f"{{{digit}}}" for digit in range(10)])[Y]
    forms = names, names.tolist(), pd.Series(names, dtype="category"), Y.astype(float), 7 * Y - 20
    for labels in forms:
        assert picks(labels=labels).tolist() == picks().tolist()


def test_only_valid_rows_need_a_label():
    valid, labels = np.arange(N) != 7, [*Y[:7].astype(str), None, *Y[8:].astype(str)]
    assert picks(labels=labels, valid=valid).tolist() == picks(valid=valid).tolist()
    with pytest.raises(SelectionError, match="label of row 7 is missing"):
        picks(labels=labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Y + 0.25 * CHANGED, "holds 0.25. For real-valued targets, pass regression=True"),
        (np.arange(N), "500 classes in 500 rows"),
        (Y[1:], r"shape \(500,\), not \(499,\)"),
        (np.eye(10)[Y], "1-D"),
        (None, "needs labels="),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(SelectionError, match=message):
        picks(labels=labels)


def test_one_class_is_covered_and_nothing_is_suspect():
    kept = jaxsel.prune(X, 30, labels=["digit"] * N)
    assert not kept.info.suspect.any()
    assert np.bincount(kept.rows(Y), minlength=10).min() >= 1

    def spread(rows):
        return np.sum((X[:, None] - X[rows]) ** 2, axis=2).min(axis=1).mean()

    assert spread(kept.indices) < min(map(spread, np.arange(300).reshape(10, 30)))


def test_copies_are_not_kept_twice():
    assert len(set(picks(80, Y[np.arange(N) % 100], X[np.arange(N) % 100]) % 100)) == 80


def test_new_picks_fill_what_the_kept_rows_lack():
    assert np.mean(Y[picks(20, labeled=np.flatnonzero(Y < 5)[:100])] >= 5) >= 0.8


def test_one_wild_row_does_not_blind_the_models():
    data = X.copy()
    data[1] = 1e4
    assert jaxsel.prune(data, K, labels=NOISY).info.suspect[CHANGED].mean() > 0.9


def test_sparse_features_and_memory_maps_do_as_well(tmp_path):
    np.save(tmp_path / "pool.npy", X.astype(np.float16))
    for data in (np.load(tmp_path / "pool.npy", mmap_mode="r"), scipy.sparse.csr_array(X)):
        assert accuracy(picks(data=data)) > accuracy(picks()) - 0.02


def test_constraints_hold_and_the_picks_stay_good():
    source, costs = np.arange(N) % 5, 1 + np.arange(N) % 7
    quotas = [Quota(NOISY, at_least=4), Quota(source, at_least={0: 25}, at_most={1: 0})]
    rows = picks(labels=NOISY, constraints=[*quotas, Budget(costs, 2 * K)])
    assert np.bincount(NOISY[rows]).min() >= 4
    assert np.sum(source[rows] == 0) >= 25
    assert 1 not in source[rows]
    assert costs[rows].sum() <= 2 * K
    assert CHANGED[rows].mean() < 0.05


def test_traced_labels_need_no_count_of_classes():
    rows, labels = X[:60], np.stack([100 * Y[:60] - 5, NOISY[:60], Y[:60] + 0.5, Y[:60] - 1])
    found = jax.jit(jax.vmap(lambda y: jaxsel.prune(rows, 20, labels=y)))(labels)
    assert found.status.tolist() == 2 * [Status.OK] + 2 * [Status.INVALID_ARGUMENT]
    for lane in range(2):
        assert found.indices[lane].tolist() == picks(20, labels[lane], rows).tolist()


def test_memory_for_a_million_rows_in_a_thousand_classes():
    shapes = jax.ShapeDtypeStruct((10**6, 16), np.float32), jax.ShapeDtypeStruct((10**6,), np.int32)
    call = jax.jit(lambda x, y: jaxsel.prune(x, 10**5, labels=y, classes=1000))
    # A score for each row and class would take 4 GB.
    assert call.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 1e9
    with pytest.raises(SelectionError, match=r"needs about.*Merge classes"):
        jax.eval_shape(lambda x, y: jaxsel.prune(x, 5, labels=y, classes=10**6), *shapes)
