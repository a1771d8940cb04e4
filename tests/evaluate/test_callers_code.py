"""Bugs in the caller's code are raised, and its programs are reused only while they are right."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import jaxsel
from jaxsel import evaluate

X, Y = load_wine(return_X_y=True)
POOL = evaluate.random_splits(len(Y), 1)[0][0]
run = partial(evaluate.one_shot, features=X, targets=Y, budgets=[9], splits=2)


@pytest.mark.parametrize(
    ("selector", "error"),
    [
        (lambda data, k, key: undefined(data), NameError),  # noqa: F821
        (lambda data, k, key: undefined(np.asarray(data)), NameError),  # noqa: F821
        (lambda data, k, key: np.asarray(data).argsorted(), AttributeError),
        (lambda data, k, key: jaxsel.ted(data, k, rigde=1), TypeError),
        (lambda data, k, key: np.asarray(data)[:, 99], IndexError),
        (lambda data, k, key: np.asarray(data) @ np.ones(2), ValueError),
    ],
)
def test_a_bug_in_a_selector_is_raised(selector, error):
    with pytest.raises(error):
        run(selector)


def test_a_bug_in_a_rare_branch_is_raised_too():
    def seldom(data, k, key, seldom):
        return undefined if seldom else np.arange(k)  # noqa: F821

    with pytest.raises(NameError):
        run(seldom, grid={"seldom": [0, 1]})


def test_the_error_under_jit_is_not_hidden_by_the_retry_in_numpy():
    with pytest.raises(AttributeError, match=r"since with JAX's it raised .*cannot reshape"):
        run(lambda data, k, key: data.at[0].set(0).reshape(7))


def test_a_bug_in_a_model_is_raised():
    with pytest.raises(ValueError, match="'C' parameter"):
        run(jaxsel.uniform, model=LogisticRegression(C=-1))
    with pytest.raises(NameError):
        run(jaxsel.uniform, model=evaluate.Model(lambda *_: undefined, jnp.dot))  # noqa: F821


def test_a_repeated_experiment_compiles_nothing(no_compilation):
    def experiments(features, seed):
        """Every function is made anew, as when a notebook's cell runs again."""
        model = evaluate.Model(lambda *_: 1.0, lambda _, x: jax.nn.softmax(jax.nn.relu(x[:, :3])))
        selectors = {
            "ours": partial(jaxsel.k_center),
            "jax": lambda data, k, key, labeled: jnp.argsort(1e9 * labeled + data[:, 0])[:k],
            "numpy": lambda data, k, key, labeled: np.flatnonzero(~labeled)[:k],
        }
        options = {"batch_size": 2, "rounds": 2, "splits": 2, "model": model, "guide": model}
        evaluate.active_learning(selectors, features, Y, **options)
        return run(jaxsel.ted, features=features, grid={"ridge": [seed + 1, 0.1]}).scores

    first = experiments(X, 0)
    with no_compilation():
        np.testing.assert_array_equal(experiments(X, 0), first)
        assert np.any(experiments(X[::-1], 1) != first)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["inline", "jitted"])
@pytest.mark.parametrize("values", [[1.0, -1.0], np.eye(13)[:2]], ids=["number", "array"])
def test_a_selector_that_reads_a_changed_variable_is_not_served_from_the_cache(wrap, values):
    def selector(data, k, key):
        return jnp.argsort(wrap(lambda x: (x * variable).sum(axis=1))(data))[:k]

    for variable in values:
        expected = POOL[np.argsort((X[POOL] * variable).sum(axis=1), kind="stable")[:9]]
        assert run(selector).indices[0, 0].tolist() == expected.tolist()


def test_an_array_that_was_changed_in_place_does_not_spoil_the_cache():
    def by(weights):
        return lambda data, k, key: jnp.argsort(data @ weights)[:k]

    weights = np.eye(13, dtype=np.float32)[4]
    kept, expected = weights.copy(), run(by(weights)).indices
    weights *= -1
    assert np.any(run(by(weights)).indices != expected)
    with jax.default_matmul_precision("highest"):  # a new setting makes JAX lower the trace again
        np.testing.assert_array_equal(run(by(kept)).indices, expected)


def test_a_callback_is_not_served_from_the_cache():
    def calling(function):
        shape = jax.ShapeDtypeStruct((9,), np.int32)
        return lambda data, k, key: jax.pure_callback(
            function, shape, data, vmap_method="sequential"
        )

    for first in 0, 5:
        picks = np.arange(first, first + 9, dtype=np.int32)
        results = run(calling(lambda _, picks=picks: picks))
        assert results.indices[0, 0].tolist() == POOL[picks].tolist()
