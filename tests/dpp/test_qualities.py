"""Qualities that lie far apart, against sums over every subset."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsel
from jaxsel import dpp, kernels
from tests.dpp.laws import KEYS, p_value, sample_many

SIZE, K, GREAT = 30, 3, 5
RNG = np.random.default_rng(0)
POINTS, COSTS = RNG.normal(size=(SIZE, 6)), RNG.normal(size=SIZE)
KERNELS = {
    "dense": (kernels.Gaussian(POINTS, 2), np.exp(-((POINTS[:, None] - POINTS) ** 2).sum(2) / 8)),
    "low rank": (kernels.Linear(POINTS), POINTS @ POINTS.T),
}
ONE_GREAT = [np.where(np.arange(SIZE) == GREAT, ratio, 1.0) for ratio in (3, 3e3, 1e10)]
QUALITIES = [*ONE_GREAT, np.exp(4 * RNG.normal(size=SIZE))]


def law(matrix, quality, labeled=()):
    """Each subset, as a row of a mask, and its probability."""
    subsets = list(itertools.combinations(sorted({*range(SIZE)} - {*labeled}), K))
    rows = np.array([(*subset, *labeled) for subset in subsets])
    weights = np.linalg.det(matrix[rows[..., None], rows[:, None]]) * quality[rows].prod(1) ** 2
    return np.eye(SIZE)[rows[:, :K]].sum(axis=1), weights / weights.sum()


@pytest.mark.parametrize(("name", "labeled"), [("dense", ()), ("low rank", (GREAT, 7))])
def test_probabilities_and_their_gradient(name, labeled):
    kernel, matrix = KERNELS[name]

    def cost(logs):
        weighted = kernels.with_quality(kernel, jnp.exp(logs))
        process = dpp.prepare(weighted, K, labeled=labeled or None)
        mask = dpp.straight_through(process, K, KEYS[0])
        return mask @ COSTS, dpp.inclusion_probabilities(process)

    gradient = jax.jit(jax.grad(cost, has_aux=True))
    for quality in QUALITIES:
        masks, chances = law(matrix, quality, labeled)
        slopes, inclusion = gradient(np.log(quality))
        costs = masks @ COSTS
        assert_allclose(inclusion, chances @ masks, atol=1e-4)
        assert_allclose(slopes, 2 * (chances * (costs - chances @ costs)) @ masks, atol=1e-4)


@pytest.mark.parametrize("quality", ONE_GREAT[1:])
def test_draws_log_prob_and_later_labels(quality):
    base, matrix = KERNELS["dense"]
    kernel, (masks, chances) = kernels.with_quality(base, quality), law(matrix, quality)
    subsets = [tuple(np.flatnonzero(mask).tolist()) for mask in masks]
    process = dpp.prepare(kernel, K)
    draws = sample_many(process, KEYS).check().indices
    assert p_value(draws, dict(zip(subsets, chances, strict=True)), SIZE) > 1e-4
    assert GREAT in jaxsel.kdpp(kernel, K, key=KEYS[0]).indices
    for place in (0, chances.argmax()):
        found = dpp.log_prob(kernel, subsets[place])
        assert found == pytest.approx(np.log(chances[place]), abs=1e-3)
    for labeled in [(GREAT,), (7,)]:
        masks, chances = law(matrix, quality, labeled)
        later = dpp.prepare(process.spectrum, K, labeled=labeled)
        assert_allclose(dpp.inclusion_probabilities(later), chances @ masks, atol=1e-4)


def test_qualities_add_no_rank_and_lower_for_accelerators():
    def rank(quality):
        copies = kernels.Gaussian(POINTS[np.arange(SIZE) % 4])
        return jnp.sum(dpp.decompose(kernels.with_quality(copies, quality)).eigenvalues > 0)

    assert [rank(quality) for quality in QUALITIES] == [4] * len(QUALITIES)
    assert jax.export.export(jax.jit(rank), platforms=["cuda", "tpu"])(QUALITIES[0]).mlir_module()
