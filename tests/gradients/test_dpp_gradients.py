import jax
import numpy as np
import pytest

from jaxsel import dpp, kernels
from tests.gradients.differences import assert_matches_differences

pytestmark = pytest.mark.usefixtures("x64")

RANDOM = np.random.default_rng(0).normal(size=(8, 4))
POINTS = {
    "generic": RANDOM,
    "duplicate rows": RANDOM[[0, 1, 2, 3, 4, 5, 2, 2]],
    "repeated eigenvalues": np.vstack([np.eye(4), -np.eye(4)]),
}
KERNELS = {
    "Gaussian": kernels.Gaussian,
    "Linear": lambda features, scale: kernels.Linear(scale * features),
}


@pytest.mark.parametrize(
    ("kind", "k", "labeled"),
    [("Gaussian", 3, None), ("Gaussian", None, [1]), ("Linear", 2, [1]), ("Linear", None, None)],
)
def test_probabilities_in_features_bandwidth_and_quality(kind, k, labeled):
    @jax.jit
    def probabilities(features, bandwidth, quality):
        kernel = kernels.with_quality(KERNELS[kind](features, bandwidth), quality)
        process = dpp.prepare(kernel, k, labeled=labeled)
        subset = dpp.log_prob(kernel, [0, 2, 5], fixed_size=k is not None)
        return dpp.inclusion_probabilities(process), subset

    def with_effect(features, bandwidth, quality):
        # A k-DPP ignores its kernel's scale.
        return *probabilities(features, bandwidth, quality), bandwidth

    assert_matches_differences(with_effect, list(POINTS.values()), 1.3, np.ones(8))


def test_gradients_under_vmap_in_float32():
    def first_probability(features):
        return dpp.inclusion_probabilities(dpp.prepare(features, 3))[0]

    stack = np.stack(list(POINTS.values()))
    gradients = jax.jit(jax.vmap(jax.grad(first_probability)))
    np.testing.assert_allclose(gradients(stack.astype(np.float32)), gradients(stack), atol=1e-4)
