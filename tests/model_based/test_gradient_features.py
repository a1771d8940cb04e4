"""Sketched gradients against the products of whole Jacobians."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from jaxsel import SelectionError
from jaxsel.model_based import gradient_features

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)


def call(model, row):
    return model(row)


def exact_products(model):
    jacobians = jax.vmap(lambda row: eqx.filter_jacrev(call)(model, row))(ROWS)
    flat = np.hstack([leaf.reshape(len(ROWS), -1) for leaf in jax.tree.leaves(jacobians)])
    return flat @ flat.T


@pytest.mark.parametrize("outputs", ["scalar", 3])
def test_products_are_unbiased_and_within_their_variance(outputs):
    # A layer is as wide as the sketch, so buckets by position alone would follow its units.
    model, size, count = eqx.nn.MLP(5, outputs, 32, 2, key=KEY), 32, 600
    sketch = jax.vmap(lambda key: gradient_features(call, model, ROWS, key=key, size=size))
    features = np.asarray(sketch(jax.random.split(KEY, count)))
    assert features.shape == (count, len(ROWS), size)
    exact = exact_products(model)
    lengths = np.sqrt(exact.diagonal())
    errors = (features @ features.swapaxes(1, 2) - exact) / np.outer(lengths, lengths)
    variance = (2 if outputs == "scalar" else 4) / size
    assert np.abs(errors.mean(axis=0)).max() < 4 * np.sqrt(variance / count)
    assert errors.var(axis=0).max() < 1.25 * variance  # 600 draws know a variance to 6%


def test_a_sketch_as_long_as_the_gradient_is_exact():
    model = eqx.nn.MLP(5, "scalar", 8, 2, key=KEY)
    features = gradient_features(call, model, pd.DataFrame(ROWS), key=KEY)
    assert features.shape == (len(ROWS), 512)
    np.testing.assert_allclose(features @ features.T, exact_products(model), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(
        gradient_features(call, model, ROWS[5:], key=KEY), features[5:], 1e-5
    )


def test_any_pytrees_serve_as_parameters_and_inputs():
    def apply(params, row):
        vectors = params["table"][params["order"][row["tokens"]]]
        return {"sum": params["squash"](row["weights"] @ vectors + params["offset"])}

    params = {"table": jnp.zeros(4, jnp.bfloat16), "order": np.arange(4)[::-1], "offset": 0.0}
    inputs = {"tokens": np.array([[0, 1], [1, 1], [2, 3]]), "weights": np.ones((3, 2))}
    features = gradient_features(apply, params | {"squash": jnp.tanh}, inputs, key=KEY, size=8)
    counts = np.array([[1, 1, 0, 0], [0, 2, 0, 0], [0, 0, 1, 1]])
    assert features.dtype == np.float32
    np.testing.assert_allclose(features @ features.T, counts @ counts.T + 1)


def test_a_module_keeps_its_settings():
    class Scaled(eqx.Module):
        weights: jax.Array
        scale: float

        def __call__(self, row):
            return self.scale * self.weights @ row if self.scale > 0 else 0.0

    features = gradient_features(call, Scaled(jnp.ones(5), 2.0), ROWS, key=KEY)
    np.testing.assert_allclose(features @ features.T, 4 * ROWS @ ROWS.T, rtol=1e-4, atol=1e-5)


def test_ten_thousand_rows_through_a_million_parameters_take_little_memory():
    def apply(layers, row):
        return jnp.tanh(jnp.tanh(row @ layers[0]) @ layers[1]) @ layers[2]

    shape = partial(jax.ShapeDtypeStruct, dtype=np.float32)
    layers, rows = [shape((128, 940)), shape((940, 940)), shape((940, 10))], shape((10_000, 128))
    sketch = jax.jit(partial(gradient_features, apply, key=KEY))
    plan = sketch.lower(layers, rows).compile().memory_analysis()
    assert plan.temp_size_in_bytes + plan.output_size_in_bytes < 0.2e9  # the gradients are 400 GB


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": np.ones(5, int)}, "no floating-point array"),
        ({"apply": lambda params, row: jnp.argmax(params * row)}, "real numbers"),
        ({"apply": None}, "a function"),
        ({"inputs": (ROWS, ROWS[1:])}, "one row for each item"),
        ({"inputs": ROWS[:0]}, "one row for each item"),
        ({"inputs": [["a"]]}, "text"),
        ({"inputs": scipy.sparse.csr_array(ROWS)}, "sparse"),
        ({"size": 0}, "at least 1"),
        ({"key": 0}, "one JAX key"),
    ],
)
def test_refusals(changes, message):
    arguments = {"apply": jnp.dot, "params": np.ones(5), "inputs": ROWS, "key": KEY}
    with pytest.raises(SelectionError, match=message):
        gradient_features(**arguments | changes)
