"""Weighted batches against their law, and as the control of a k-DPP."""

import jax
import numpy as np
import pytest
import scipy.stats

from jaxsel import SelectionError, Status, dpp, kernels, train

KEY = jax.random.key(0)


def draws(process, steps):
    return np.array(list(train.batches(process, KEY, steps)))


@pytest.mark.parametrize("scale", [1, 1e-30, 5e37])
def test_the_draws_of_a_batch_are_independent_and_in_proportion(scale):
    weights = np.array([0, 1, 5, np.nan, 2, 0, 3]) * scale
    pairs = draws(train.weighted(weights, 2, valid=np.isfinite(weights)), 6000)
    counts = np.bincount(pairs @ [7, 1], minlength=49)
    shares = np.nan_to_num(weights) / np.nansum(weights)
    expected = 6000 * np.outer(shares, shares).ravel()
    assert not counts[expected == 0].any()
    assert scipy.stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_light_items_keep_their_chances_behind_a_heavy_one():
    """A float32 cumulative sum would not move at all over these."""
    weights = np.append(2.0**25, np.ones(2**17))
    drawn = draws(train.weighted(weights, 4096), 32)
    light = drawn[drawn > 0]
    assert len(light) == pytest.approx(drawn.size / 257, rel=0.15)
    assert scipy.stats.chisquare(np.bincount(light % 8)).pvalue > 1e-3


def test_the_control_has_the_risk_of_its_process(rng):
    kernel, losses = kernels.Linear(rng.normal(size=(7, 4))), rng.random(7)
    process = dpp.prepare(kernel, 2)
    control = train.weighted(dpp.inclusion_probabilities(process), 2)
    risk = train.diversified_risk(process, losses).item()
    assert train.diversified_risk(control, losses) == pytest.approx(risk, rel=1e-5)
    corrected = (np.asarray(train.unbiased_weights(control)) * losses)[draws(control, 6000)]
    assert corrected.mean() == pytest.approx(losses.mean(), abs=4 * scipy.stats.sem(corrected.flat))


def test_one_item_fills_a_batch():
    assert draws(train.weighted([2], 3), 1).tolist() == [[0, 0, 0]]


def test_bad_weights_are_refused_or_under_vmap_get_a_status():
    for weights in [1, -1], [0, 0], [1, np.nan], [1, np.inf]:
        with pytest.raises(SelectionError, match="weights must be finite and non-negative"):
            train.weighted(weights, 2)
    with pytest.raises(SelectionError, match=r"shape \(n,\)"):
        train.weighted(np.ones((2, 2)), 2)
    first = jax.vmap(lambda weights: train.batch_at(train.weighted(weights, 2), KEY, 0))
    batches = first(np.array([[0.0, 1.0], [1.0, -1.0]]))
    assert batches.status.tolist() == [Status.OK, Status.INVALID_ARGUMENT]
    assert batches.indices.tolist() == [[1, 1], [2, 2]]
