"""`survey`: its stated probabilities are the true ones, and its spread saves labels."""

import itertools
from collections import Counter
from fractions import Fraction

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import scipy.stats

import jaxsel
from jaxsel._survey import _anchors
from jaxsel._survey._draw import Tickets, allot, draw

N, K, DRAWS = 1000, 50, 4000
KEYS = jax.random.split(jax.random.key(0), DRAWS)
RNG = np.random.default_rng(0)
LABELS = RNG.integers(5, size=N)
FEATURES = (3 * np.eye(6)[LABELS] + 0.6 * RNG.normal(size=(N, 6))).astype(np.float32)
EVERY_ROW = np.ones(N, bool)


def softmax(logits):
    return scipy.special.softmax(logits, axis=1).astype(np.float32)


MODEL = softmax(1.5 * FEATURES[:, :5] + 1.5 * RNG.normal(size=(N, 5)))
RIGHT = MODEL.argmax(axis=1) == LABELS
NO_MODEL = np.full((N, 5), 0.2, np.float32)  # equal chances, from the same program


@jax.jit
def _surveys(features, **keywords):
    return jax.vmap(lambda key: jaxsel.survey(features, K, key=key, **keywords))(KEYS)


def surveys(features, probabilities, valid=EVERY_ROW, importance=EVERY_ROW):
    importance = importance.astype(np.float32)
    return _surveys(features, probabilities=probabilities, valid=valid, importance=importance)


@jax.jit
def estimates(samples, values):
    return jax.vmap(jaxsel.estimate)(samples, values[samples.indices])


def saving(samples, values):
    """A simple random sample's mean squared error over the survey's."""
    error = np.mean((estimates(samples, values).mean - values.mean()) ** 2)
    return values.var(ddof=1) * (1 / K - 1 / N) / error


def assert_frequencies(counts, chances, draws):
    """No count is in a tail that all of them together would reach once in a thousand times."""
    law = scipy.stats.binom(draws, np.asarray(chances, float))
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 5e-4 / len(counts)


@pytest.mark.parametrize("rows", [N, 120, 60, K])
def test_the_stated_probabilities_are_the_true_ones(rows):
    """With few candidates, most rows straddle two strata, and some are sure to be drawn."""
    valid = np.arange(N) >= N - rows
    samples = surveys(FEATURES, MODEL, valid).check()
    picks, inclusion = np.sort(samples.indices), np.asarray(samples.info.inclusion[0])
    assert np.diff(picks).all()
    assert np.array_equal(inclusion > 0, valid)
    assert inclusion.sum() == pytest.approx(K)
    assert rows == K or inclusion.max() > 1.5 * inclusion[valid].min()
    assert_frequencies(np.bincount(picks.ravel(), minlength=N), inclusion, DRAWS)
    np.testing.assert_allclose(samples.info.weight * inclusion[samples.indices], 1, rtol=1e-6)


@pytest.mark.parametrize(
    "importance", [LABELS == 0, 1e30 * (LABELS == 0), np.exp(3 * FEATURES[:, 5])]
)
def test_two_thirds_of_the_picks_follow_the_importance(importance):
    samples = surveys(FEATURES, NO_MODEL, importance=importance).check()
    inclusion = np.asarray(samples.info.inclusion[0])
    shares, free = 1 / (3 * N) + 2 / 3 * importance / importance.sum(), inclusion < 1
    expected = shares[free] * (K - np.sum(~free)) / shares[free].sum()
    np.testing.assert_allclose(inclusion[free], expected, rtol=1e-4)
    assert_frequencies(np.bincount(samples.indices.ravel(), minlength=N), inclusion, DRAWS)


def test_rows_of_no_importance_get_their_picks_in_every_survey():
    """They are scattered over the clusters, so only sorting by importance can ensure it."""
    ignored = np.arange(N) < 100
    samples = surveys(FEATURES, MODEL, importance=~ignored)
    expected = samples.info.inclusion[0, ignored].sum()
    assert np.abs(ignored[samples.indices].sum(axis=1) - expected).max() < 1


def test_an_importance_that_is_equal_on_the_candidates_changes_nothing():
    labeled = np.arange(30) < 5
    draws = [
        jaxsel.survey(FEATURES[:30], 5, key=KEYS[0], labeled=labeled, importance=x).indices.tolist()
        for x in (None, np.full(30, 7), labeled)
    ]
    assert draws[0] == draws[1] == draws[2]
    with pytest.raises(jaxsel.SelectionError, match="importance must be finite and non-negative"):
        jaxsel.survey(FEATURES[:30], 5, key=KEYS[0], importance=np.arange(30) - 1)


def pivotal_law(chances):
    """Every sample of the ordered pivotal method, in which two rows at a time fight a duel."""
    law = Counter()

    def duel(drawn, holder, held, row, probability):
        if probability and row == len(chances):
            law[tuple(sorted(drawn))] += probability
        elif probability and (both := held + chances[row]) < 1:
            duel(drawn, holder, both, row + 1, probability * held / both)
            duel(drawn, row, both, row + 1, probability * chances[row] / both)
        elif probability:
            wins = (1 - chances[row]) / (2 - both)
            duel([*drawn, holder], row, both - 1, row + 1, probability * wins)
            duel([*drawn, row], holder, both - 1, row + 1, probability * (1 - wins))

    duel([], None, Fraction(0), 0, Fraction(1))
    return law


@pytest.mark.parametrize("unit", [1, 2**27])
def test_the_draw_has_the_law_of_the_pivotal_method(unit):
    eighths = [3, 2, 6, 8, 1, 4, 5, 1, 2]
    tickets = Tickets(np.array(eighths, np.int32) * unit, np.int32(8 * unit))
    picks = jax.jit(jax.vmap(draw, (0, None, None)), static_argnums=2)(KEYS, tickets, 4)
    counts, law = (
        Counter(map(tuple, picks.tolist())),
        pivotal_law([Fraction(x, 8) for x in eighths]),
    )
    assert counts.keys() <= law.keys()
    subsets = list(itertools.combinations(range(9), 4))
    assert_frequencies(np.array([counts[x] for x in subsets]), [law[x] for x in subsets], DRAWS)


@pytest.mark.parametrize("k", [1, 1000, 900_000])
def test_a_million_rows_have_exact_tickets(k):
    rates = RNG.uniform(0.2, 5, 10**6).astype(np.float32)
    tickets = jax.jit(allot)(rates, np.int32(k))
    held, total = np.asarray(tickets.held, np.int64), int(tickets.per_stratum)
    assert held.sum() == k * total
    assert 0 < held.min() <= held.max() <= total
    free = held < 0.99 * total
    shares = rates[free] / rates[free].sum(dtype=float)
    np.testing.assert_allclose(held[free], shares * held[free].sum(), rtol=1e-5, atol=2)

    strata = np.arange(min(k, 1000))
    picks = np.asarray(jax.jit(draw, static_argnums=2)(KEYS[0], tickets, 1000))[strata]
    ends = np.cumsum(held)[picks]
    assert np.all((ends > strata * total) & (ends - held[picks] < (strata + 1) * total))


def test_spread_saves_labels_and_useless_features_cost_none():
    assert saving(surveys(FEATURES, NO_MODEL), LABELS == 0) > 8
    noise = RNG.normal(size=FEATURES.shape).astype(np.float32)
    assert saving(surveys(noise, NO_MODEL), LABELS == 0) > 0.9


def test_a_model_saves_labels_and_a_useless_one_costs_few():
    assert saving(surveys(FEATURES, MODEL), RIGHT) > 4
    # Sure of itself on all but one cluster, where it is wrong no more often than elsewhere.
    useless = softmax(np.outer(20 * (LABELS > 0), np.eye(5)[0]))
    assert saving(surveys(FEATURES, useless), RNG.random(N) < 0.7) > 1 / 1.5


def test_the_means_are_unbiased_and_the_intervals_hold():
    samples, chance = surveys(FEATURES, MODEL), RNG.random(N)
    confidently_wrong = RIGHT & ~((MODEL.max(axis=1) > 0.95) & (chance < 0.1))
    for values in (RIGHT, np.arange(N) >= 10, confidently_wrong, LABELS == 0):
        found, truth = estimates(samples, values), np.float32(values.mean())
        assert abs(found.mean.mean() - truth) < 0.1 * found.mean.std()
        assert np.mean((found.low <= truth) & (truth <= found.high)) > 0.945
        assert 0 <= found.low.min() <= found.high.max() <= 1


def test_the_picks_come_in_random_order():
    first = surveys(FEATURES, MODEL).info.position[:, 0]
    assert_frequencies(np.bincount(first, minlength=K), np.full(K, 1 / K), DRAWS)


def test_under_vmap_the_pool_is_arranged_once():
    def sorted_shapes(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "sort":
                yield equation.invars[0].aval.shape
        for inner in jax.extend.core.subjaxprs(jaxpr):
            yield from sorted_shapes(inner)

    shapes = set(sorted_shapes(jax.make_jaxpr(lambda: surveys(FEATURES, MODEL))().jaxpr))
    assert (N,) in shapes
    assert {shape for shape in shapes if DRAWS in shape} == {(DRAWS, K)}


def test_empty_rows_count_and_labelled_ones_do_not():
    text = scipy.sparse.csr_array(FEATURES[:30] * (np.arange(30)[:, None] >= 10))
    sample = jaxsel.survey(text, 5, key=KEYS[0], labeled=np.arange(25, 30))
    np.testing.assert_allclose(sample.info.inclusion, [0.2] * 25 + [0] * 5, rtol=1e-6)


def test_rows_beyond_the_anchors_are_spread_too(monkeypatch):
    monkeypatch.setattr(_anchors, "MOST_ANCHORS", 256)
    for seed in range(5):
        sample = jaxsel.survey(FEATURES, K, key=KEYS[seed])
        assert np.abs(np.bincount(sample.rows(LABELS)) - np.bincount(LABELS) * K / N).max() < 2.5
    np.testing.assert_allclose(sample.info.inclusion, K / N, rtol=1e-6)


def test_a_graph_is_spread_over_its_clusters():
    links = (LABELS[:30, None] == LABELS[:30]).astype(np.float32)
    graph = jaxsel.kernels.Graph(scipy.sparse.csr_array(links))
    for key in KEYS[:10]:
        counts = np.bincount(jaxsel.survey(graph, 15, key=key).rows(LABELS[:30]), minlength=5)
        assert np.abs(counts - np.bincount(LABELS[:30]) / 2).max() <= 1
