"""How often `estimate`'s 95% intervals hold, and how wide they are, over many surveys."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxsel

N, K, DRAWS, ENOUGH = 4000, 150, 2000, 0.935
RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, N, p=[0.06, 0.74, 0.2])
FEATURES = (1.5 * np.eye(3)[LABELS] + RNG.normal(size=(N, 3))).astype(np.float32)
PREDICTED = np.where(RNG.random(N) < 0.8, LABELS, RNG.permutation(LABELS))
RIGHT, CHANCE, EVERY_ROW = PREDICTED == LABELS, RNG.random(N), np.ones(N, bool)


@jax.jit
def _surveys(keys, importance):
    return jax.vmap(lambda key: jaxsel.survey(FEATURES, K, key=key, importance=importance))(keys)


def surveys(importance=EVERY_ROW, seed=0):
    return _surveys(jax.random.split(jax.random.key(seed), DRAWS), importance.astype(np.float32))


@pytest.fixture(scope="module")
def plain():
    return surveys()


@partial(jax.jit, static_argnames="function")
def estimates(samples, values, within=EVERY_ROW, function=None):
    """From each draw of a list of surveys."""

    def one(samples):
        found, inside = ([sample.take(x) for sample in samples] for x in (values, within))
        return jaxsel.estimate(samples, found, within=inside, function=function)

    return jax.vmap(one)(samples)


def holds(found, truth):
    return np.asarray((found.low <= np.float32(truth)) & (np.float32(truth) <= found.high))


def excess(found, truth):
    """The median width, over that of a normal interval which knows the errors' true size."""
    return np.median(found.high - found.low) / (3.92 * np.sqrt(np.mean((found.mean - truth) ** 2)))


@pytest.mark.parametrize("values", [RIGHT, 600 + 100 * FEATURES[:, 0]])
def test_in_small_groups(plain, values):
    groups = [CHANCE < 0.02, CHANCE > 0.97, FEATURES[:, 1] > 3.3]
    held = [holds(estimates([plain], values, x), values[x].mean()) for x in groups]
    picks = np.array([x[plain.indices].sum(axis=1) for x in groups])
    for count in (0, 1, 2, 3, 5):
        assert np.array(held)[picks == count].mean() > ENOUGH


@pytest.mark.parametrize(
    "values",
    [
        np.where(CHANCE < 0.004, 1, 5),
        100 * (CHANCE < 0.99),
        (CHANCE < 0.02) * RNG.lognormal(5, 1, N),
        RNG.lognormal(0, 2, N),
    ],
    ids=["ratings", "percent", "mostly zero", "lognormal"],
)
def test_for_answers_that_are_skewed_or_nearly_all_equal(plain, values):
    values = values.astype(np.float32)
    assert holds(estimates([plain], values), values.mean()).mean() > ENOUGH


def test_a_symmetric_amount_pays_nothing_for_that(plain):
    values = RNG.normal(size=N).astype(np.float32)
    found = estimates([plain], values)
    assert holds(found, values.mean()).mean() > ENOUGH
    assert excess(found, values.mean()) < 1.12


@pytest.mark.parametrize("ignored", [0.01, 0.1, 0.5, 0.95])
def test_when_the_errors_hide_where_the_importance_is_zero(ignored):
    hidden = ignored > CHANCE
    samples, chance = surveys(~hidden), np.random.default_rng(1).random(N)
    picks = samples.info.inclusion[0, hidden].sum()
    for drawn in (1, 2, 3, 5):  # hidden errors in a survey, on average
        for elsewhere in (0, 0.05):
            wrong = chance < np.where(hidden, drawn / picks, elsewhere)
            assert holds(estimates([samples], wrong), wrong.mean()).mean() > ENOUGH


def test_an_aim_narrows_precision_and_does_not_flatter_recall(plain):
    called, rare = PREDICTED == 0, LABELS == 0
    aimed, truth = surveys(called), RIGHT[called].mean()
    before, after, pooled = (
        estimates(x, RIGHT, called) for x in ([plain], [aimed], [surveys(seed=1), aimed])
    )
    for found in (after, pooled):
        assert holds(found, truth).mean() > ENOUGH
        assert np.mean(found.high - found.low) < np.mean(before.high - before.low) / 3
    # Most of these surveys draw none of the rare rows that the model missed.
    assert holds(estimates([aimed], RIGHT, rare), RIGHT[rare].mean()).mean() > ENOUGH
    sure = surveys(called & rare)
    assert holds(estimates([sure], RIGHT, rare), RIGHT[rare].mean()).mean() > ENOUGH


def test_two_surveys_halve_the_squared_error(plain):
    one, two = (estimates(x, RIGHT) for x in ([plain], [plain, surveys(seed=1)]))
    assert holds(two, RIGHT.mean()).mean() > ENOUGH
    assert excess(two, RIGHT.mean()) < 1.15
    assert two.mean.var() < 0.56 * one.mean.var()


def macro_f1(means):
    hits, true, called = means
    return (2 * hits / (true + called)).mean()


def test_for_macro_f1(plain):
    true, called = (x[:, None] == np.arange(3) for x in (LABELS, PREDICTED))
    counts = np.stack([true & called, true, called], axis=1)
    found, truth = estimates([plain], counts, function=macro_f1), macro_f1(counts.mean(axis=0))
    assert holds(found, truth).mean() > ENOUGH
    assert excess(found, truth) < 1.3


def test_for_percentiles_by_the_guides_recipe(plain):
    values = np.exp(FEATURES[:, 0] + CHANCE)
    picked = np.sort(values[plain.indices[:500]])

    def shares(sample, grid):
        return jaxsel.estimate(sample, sample.take(values)[:, None] <= grid)

    below = jax.jit(partial(jax.lax.map, lambda x: shares(*x)))(
        (jax.tree.map(lambda x: x[:500], plain), picked)
    )
    grid, draws = np.pad(picked, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)), range(500)
    for share in (0.5, 0.9, 0.99):
        low = grid[draws, np.sum(below.high < share, axis=1)]
        high = grid[draws, np.sum(below.low < share, axis=1) + 1]
        truth = np.quantile(values, share)
        assert np.mean((low <= truth) & (truth <= high)) > ENOUGH
        assert np.isfinite(high).all() == (share < 0.99)
