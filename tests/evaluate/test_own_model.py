"""The caller's own model, metric and validation rows, against loops written by hand."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import f1_score, log_loss, mean_absolute_error
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import scale

import jaxsel
from jaxsel import SelectionError, Status, evaluate

RAW, CLASSES = load_wine(return_X_y=True)
WINE, NAMES = scale(RAW), np.array(["b", "c", "d"])[CLASSES]
MAGNESIUM = RAW[:, 4]  # whole numbers, which could be classes
SPLITS = evaluate.random_splits(len(WINE), 2)
ROUNDS = {"batch_size": 4, "rounds": 3, "splits": 2}


def train(key, features, targets, mask):
    """A network whose start does not depend on the key, so that a loop can repeat it."""
    start = eqx.nn.MLP(13, 3, 8, 1, jnp.tanh, key=jax.random.key(1))
    weights, rest = eqx.partition(start, eqx.is_array)
    optimizer = optax.sgd(0.3, momentum=0.5)

    def loss(weights):
        logits = jax.vmap(eqx.combine(weights, rest))(features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean(where=mask)

    def step(state, _):
        updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    weights = jax.lax.scan(step, (weights, optimizer.init(weights)), length=20)[0][0]
    return eqx.combine(weights, rest)


def probabilities_of(network, features):
    return jax.nn.softmax(jax.vmap(network)(features))


def hidden(network, features):
    return jnp.tanh(jax.vmap(network.layers[0])(features))


def least_squares(key, features, targets, mask):
    return jnp.linalg.solve(features.T * mask @ features + jnp.eye(13), features.T * mask @ targets)


NETWORK = evaluate.Model(train, probabilities_of, hidden)
LINE = evaluate.Model(least_squares, lambda weights, features: features @ weights)


def doubtful_and_large(data, k, *, key, labeled, probabilities):
    merit = (1 - probabilities.max(axis=1)) * (data**2).sum(axis=1)
    return (2 * merit.max() * labeled - merit).argsort()[:k]


def first_rows(data, k, *, key, labeled=None):
    return jnp.argsort(jnp.zeros_like(data[:, 0]) + (0 if labeled is None else labeled))[:k]


def likelihood(targets, probabilities):
    return -log_loss(targets, probabilities, labels=range(3))


def test_rounds_with_a_network_equal_a_loop():
    def in_numpy(data, k, *, key, labeled, probabilities):
        given = {"labeled": labeled, "probabilities": probabilities}
        return doubtful_and_large(np.asarray(data), k, key=key, **given)

    # Only the guide itself is fitted once for both jobs.
    models = {"guide": NETWORK, "twin": evaluate.Model(train, probabilities_of)}
    selectors = {"jax": doubtful_and_large, "numpy": in_numpy}
    results = evaluate.active_learning(
        selectors, WINE, NAMES, model=models, guide=NETWORK, metric=likelihood, **ROUNDS
    )
    fit = eqx.filter_jit(lambda mask: train(None, WINE, CLASSES, mask))
    for split, (pool, test) in SPLITS.items():
        rows = results.indices[0, 0, split, 0, :3]
        network = fit(np.isin(range(len(WINE)), rows))
        for budget in results.axes["budget"]:
            data, predicted = hidden(network, WINE[pool]), probabilities_of(network, WINE[pool])
            given = {"labeled": np.isin(pool, rows), "probabilities": predicted}
            rows = np.append(rows, pool[doubtful_and_large(data, 4, key=None, **given)])
            network = fit(np.isin(range(len(WINE)), rows))
            cells = results.at(split=split, budget=budget)
            assert np.all(cells.indices[..., : len(rows)] == rows)
            expected = likelihood(CLASSES[test], probabilities_of(network, WINE[test]))
            np.testing.assert_allclose(cells.scores, expected, rtol=1e-4)


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
def test_a_model_of_numbers_is_recognised_and_gets_their_units(container):
    def error(targets, predictions):
        return -mean_absolute_error(targets, predictions)

    features = np.column_stack([WINE[:, 1:], np.ones(len(WINE))])
    run = partial(evaluate.one_shot, jaxsel.uniform, targets=MAGNESIUM, budgets=[20, 40], splits=2)
    for metric in None, error:
        ours = run(container(features), model=LINE, metric=metric)
        theirs = run(container(features), model=Ridge(fit_intercept=False, tol=1e-9), metric=metric)
        np.testing.assert_allclose(ours.scores, theirs.scores, rtol=1e-3)


def test_a_model_sees_rows_in_their_shape_and_no_target_but_the_labelled_ones():
    def fit(key, images, targets, mask):
        assert images.shape == (14, 3, 4)
        return jnp.where(mask, targets, 0).sum() + 1000 * targets.max()

    def predict(total, images):
        return jnp.full(len(images), total)

    numbers, model = np.arange(len(WINE)) + 0.5, evaluate.Model(fit, predict)
    options = {"model": model, "guide": model, "metric": lambda _, predictions: predictions[0]}
    images = WINE[:, :12].reshape(-1, 3, 4)
    results = evaluate.active_learning(first_rows, images, numbers, **options, **ROUNDS)
    labelled = np.append(numbers, 0)[results.indices]
    np.testing.assert_array_equal(results.scores, labelled.sum(-1) + 1000 * labelled.max(-1))


def test_selectors_share_a_models_key_and_splits_and_seeds_do_not():
    model = evaluate.Model(lambda key, *_: jax.random.uniform(key), lambda u, x: u + 0 * x[:, 0])
    options = {"budgets": [3], "splits": 2, "grid": {"seed": [0, 1]}, "model": model}
    selectors = {"first": first_rows, "random": jaxsel.uniform}
    scores = evaluate.one_shot(selectors, WINE, WINE[:, 0], **options).scores
    np.testing.assert_array_equal(*scores)
    assert len(np.unique(scores)) == 4


def test_a_committee_of_a_model_with_no_randomness_still_disagrees():
    seen = []

    def spy(data, k, *, key, labeled, committee):
        seen.append(np.asarray(committee))
        return np.flatnonzero(~labeled)[:k]

    options = {"batch_size": 4, "rounds": 1, "splits": 1, "start": 40, "guide": LINE}
    evaluate.active_learning(spy, WINE, WINE[:, 0], **options)
    assert seen[0].shape == (5, 89)
    assert 0.01 < seen[0].std(axis=0).mean() < 0.2


def test_a_model_that_diverges_fails_its_cells():
    broken = evaluate.Model(lambda *_: jnp.nan, lambda x, rows: x * rows[:, :3], jnp.multiply)
    for role, status in ("model", Status.INVALID_ARGUMENT), ("guide", Status.NOT_FINITE):
        with pytest.warns(UserWarning, match="6 of 6 scores are NaN.*must be finite"):
            results = evaluate.active_learning(first_rows, WINE, NAMES, **{role: broken}, **ROUNDS)
        assert np.all(results.status == status)


def test_a_metric_gets_the_same_from_every_kind_of_model():
    def brier(targets, probabilities):
        return -jnp.mean((probabilities - jax.nn.one_hot(targets, 3)) ** 2)

    def accuracy(targets, probabilities):
        return np.mean(probabilities.argmax(axis=1) == targets)

    # Sorted by class, so that the first budget sees one class and the second two.
    order = np.argsort(-CLASSES, kind="stable")
    options = {"budgets": [10, 30, 80], "splits": [(order[::2], order[1::2])]}
    run = partial(evaluate.one_shot, first_rows, WINE, **options)
    models = {"ours": evaluate.NearestNeighbors(3), "theirs": KNeighborsClassifier(3)}
    np.testing.assert_allclose(*run(NAMES, model=models, metric=brier).scores, atol=2e-3)
    models |= {"no probabilities": RidgeClassifier()}
    expected = run(NAMES, model=models).scores
    np.testing.assert_array_equal(run(NAMES, model=models, metric=accuracy).scores, expected)
    models = {"a": evaluate.NearestNeighbors(3, regression=True), "b": KNeighborsRegressor(3)}
    errors = run(MAGNESIUM + 1e9, model=models, metric=mean_absolute_error).scores
    np.testing.assert_allclose(*errors, rtol=1e-4)
    with pytest.raises(ValueError, match=r"take predictions\.argmax"):
        run(NAMES, metric=f1_score)


@pytest.mark.parametrize("model", [evaluate.KernelRidge(regression=True), Ridge()])
def test_validation_rows_are_test_rows_that_the_score_leaves_out(model):
    seen, chunks = [], []

    def mean_row(targets, predictions):
        seen.append(np.floor(targets))
        return targets.mean()

    options = {"budgets": [5], "splits": 1, "metric": mean_row, "on_chunk": chunks.append}
    numbers = np.arange(len(WINE)) + 0.5
    results = evaluate.one_shot(first_rows, WINE, numbers, model=model, validation=0.3, **options)
    test, aside = seen
    assert (len(test), len(aside)) == (62, 27)
    assert sorted([*test, *aside]) == sorted(SPLITS[0][1])
    assert results.scores.item() == pytest.approx(test.mean() + 0.5)
    assert chunks[0].validation_scores.item() == pytest.approx(aside.mean() + 0.5)


def test_tuning_random_picks_inflates_test_scores_unless_it_is_on_validation_rows(rng):
    features, noise = rng.normal(size=(400, 4)), rng.integers(0, 2, 400)
    options = {"budgets": [20], "splits": 20, "grid": {"seed": range(20)}, "validation": 0.5}
    results = evaluate.one_shot(jaxsel.uniform, features, noise, **options)
    assert results.tuned_on_test().mean() > results.scores.mean() + 0.06
    assert results.tuned_on_validation().mean() == pytest.approx(results.scores.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"validation": 1}, r"share in \(0, 1\)"),
        ({"validation": 0.001}, "some but not all of the 89 test rows"),
        ({"metric": "f1"}, "metric must be a function"),
        ({"metric": lambda targets, predictions: targets}, "one number"),
        ({"guide": LogisticRegression()}, "inside the compiled loop"),
        ({"guide": evaluate.KernelRidge(), "model": Ridge()}, "a guide of that kind"),
        ({"guide": LINE, "model": LogisticRegression()}, r"probabilities of shape \(89, 3\)"),
        ({"model": evaluate.Model(least_squares, lambda _, x: x[:, :2])}, r"shape \(89, 3\)"),
        ({"model": evaluate.Model(least_squares, lambda _, x: x.argmax(1))}, "type int32"),
        ({"guide": evaluate.Model(least_squares, LINE.predict, lambda w, _: w)}, "embed must give"),
    ],
)
def test_refusals(changes, message):
    def hinted(data, k, *, key, labeled, probabilities):
        return first_rows(data, k, key=key, labeled=labeled)

    with pytest.raises(SelectionError, match=message):
        evaluate.active_learning(hinted, WINE, CLASSES, **ROUNDS, **changes)
