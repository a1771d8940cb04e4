"""`estimate`'s arithmetic and its refusals, on samples given as plain columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import jaxsel
from jaxsel import SelectionError, estimate

K = 40
RNG = np.random.default_rng(0)
# Files that users have saved hold these names, so this table must be read for ever.
SHEET = pd.DataFrame(
    {
        "survey_weight": RNG.uniform(5, 50, K),
        "survey_position": RNG.permutation(K),
        "survey_sample_size": K,
    }
)
EVEN = SHEET.assign(survey_weight=1e6)
RIGHT, OTHER = RNG.random((2, K)) < 0.7


def fields(found):
    return np.array([found.mean, found.low, found.high, found.standard_error])


def test_the_mean_and_its_error_follow_their_formulas():
    rows = SHEET.assign(value=RNG.normal(size=K)).sort_values("survey_position")
    weights, mean = rows.survey_weight, np.average(rows.value, weights=rows.survey_weight)
    terms = np.sqrt(1 - 1 / weights) * weights * (rows.value - mean) / weights.sum()
    found = estimate(rows, rows.value)
    assert found.mean == pytest.approx(mean, abs=1e-6)
    assert found.standard_error**2 == pytest.approx(K * np.mean(np.diff(terms) ** 2) / 2, rel=1e-4)
    assert (
        found.low < mean - 2 * found.standard_error < mean + 2 * found.standard_error < found.high
    )
    scaled = estimate(rows, 1000 - 10 * rows.value)
    np.testing.assert_allclose((1000 - scaled.high) / 10, found.low, atol=1e-3)


@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
def test_with_no_error_seen_the_interval_is_wilsons(level):
    critical = scipy.stats.t.ppf((1 + level) / 2, (2 * K - 1) / 3) ** 2
    all_right, all_wrong = (estimate(EVEN, np.full(K, x), level=level) for x in (True, False))
    np.testing.assert_allclose(fields(all_right), [1, K / (K + critical), 1, 0], atol=1e-3)
    np.testing.assert_allclose(fields(all_wrong), [0, 0, critical / (K + critical), 0], atol=1e-3)


def test_a_census_has_no_doubt():
    found = estimate(SHEET.assign(survey_weight=1), RIGHT)
    np.testing.assert_allclose(fields(found), [RIGHT.mean()] * 3 + [0], atol=1e-6)


def test_further_axes_are_further_quantities():
    values = np.stack([RIGHT, 1.0 * RIGHT - OTHER, RNG.normal(size=K)], axis=1)
    alone = np.transpose([fields(estimate(SHEET, column)) for column in values.T])
    together = estimate(SHEET, np.stack([values, values], axis=1))
    np.testing.assert_allclose(fields(together), np.stack([alone, alone], axis=1), atol=1e-6)


def test_a_ratio_is_a_share_of_its_denominator():
    found = estimate(SHEET, RIGHT & OTHER, over=OTHER)
    assert found.mean == pytest.approx(np.average(RIGHT, weights=SHEET.survey_weight * OTHER))
    np.testing.assert_allclose(
        fields(estimate(SHEET, -2.0 * RIGHT, over=np.full(K, -2))),
        fields(estimate(SHEET, RIGHT)),
        atol=1e-6,
    )
    few = np.arange(K) < 10
    critical = scipy.stats.t.ppf(0.975, (2 * K - 1) / 3) ** 2
    assert estimate(EVEN, few, over=few).low == pytest.approx(10 / (10 + critical), abs=1e-3)


def test_within_gives_the_mean_of_each_group_whatever_is_outside_it():
    groups = np.stack([OTHER, ~OTHER], axis=1)
    found = estimate(SHEET, RIGHT, within=groups)
    means = [np.average(RIGHT, weights=SHEET.survey_weight * x) for x in groups.T]
    np.testing.assert_allclose(found.mean, means, rtol=1e-6)
    as_ratio = fields(estimate(SHEET, RIGHT & OTHER, over=OTHER))
    np.testing.assert_allclose(fields(found)[:, 0], as_ratio, atol=1e-6)
    unanswered = pd.array(np.where(OTHER, RIGHT, None), "boolean")
    np.testing.assert_allclose(fields(estimate(SHEET, unanswered, within=OTHER)), as_ratio)
    pairs = estimate(SHEET, np.stack([RIGHT, ~RIGHT], 1)[:, :, None], within=groups[:, None])
    np.testing.assert_allclose(pairs.mean, [means, 1 - np.array(means)], rtol=1e-5)


def test_a_small_group_gets_students_interval_and_none_below_two_picks():
    spaced = EVEN.survey_position.to_numpy()[:, None] == [5, 10, 15, 20, 25]
    values = spaced @ [1.0, 3, 2, 0, 4]
    for picks in (2, 3, 5):
        found = estimate(EVEN, values, within=spaced[:, :picks].any(axis=1))
        student = scipy.stats.ttest_1samp([1, 3, 2, 0, 4][:picks], 0).confidence_interval()
        assert 1 <= (found.high - found.low) / (student.high - student.low) < 1.2
    one, none = (estimate(EVEN, values, within=x) for x in (spaced[:, 1], np.zeros(K, bool)))
    np.testing.assert_array_equal(fields(one), [3, -np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(fields(none), [np.nan, -np.inf, np.inf, np.nan])
    one = estimate(EVEN, values, within=spaced[:, 1], bounds=(0, 9))
    np.testing.assert_array_equal(fields(one), [3, 0, 9, np.nan])
    none = estimate(EVEN, RIGHT, within=np.zeros(K, bool))
    np.testing.assert_array_equal(fields(none), [np.nan, 0, 1, np.nan])


@pytest.mark.parametrize("answer", [0, 1, 5, 100.0, 0.1, -1])
def test_equal_answers_have_finite_ends_only_at_bounds(answer):
    values = np.full(K, answer)
    np.testing.assert_allclose(fields(estimate(SHEET, values))[:3], [answer, -np.inf, np.inf], 1e-6)
    found = estimate(SHEET, values, bounds=(-2, np.inf))
    assert -2 < found.low < answer
    assert found.high == np.inf
    census = estimate(SHEET.assign(survey_weight=1), values)
    np.testing.assert_allclose(fields(census)[:3], answer, 1e-6)


def test_equal_ratios_say_nothing_of_the_scale_either():
    words = RNG.integers(2, 99, K)
    for errors in (0.3 * words, np.zeros(K, bool)):
        assert estimate(SHEET, errors, over=words).high == np.inf


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_the_interval_scales_with_the_values(unit):
    values = RNG.lognormal(size=K)
    expected = unit * fields(estimate(SHEET, values))
    np.testing.assert_allclose(fields(estimate(SHEET, unit * values)), expected, rtol=1e-4)


def test_a_function_has_the_error_of_its_linear_terms():
    spend, visits = RNG.uniform(1, 2, (2, K))
    ratio = estimate(SHEET, spend, over=visits)
    found = estimate(SHEET, np.c_[spend, visits], function=lambda means: means[0] / means[1])
    np.testing.assert_allclose(fields(found), fields(ratio), rtol=3e-3)
    both = estimate(SHEET, np.c_[spend, visits], function=lambda x: jnp.stack([x, -x]))
    plain = fields(estimate(SHEET, np.c_[spend, visits]))
    np.testing.assert_allclose(fields(both)[:, 0], plain, rtol=1e-5)
    np.testing.assert_allclose(-both.low[1], plain[2], rtol=1e-5)


def test_a_function_allows_for_a_mean_whose_answers_were_all_equal():
    def total(means):
        return means.sum()

    never = np.zeros(K, bool)
    assert estimate(SHEET, never, function=total).high == estimate(SHEET, never).high > 0.05
    assert estimate(SHEET, np.c_[RIGHT, np.zeros(K)], function=total).high == np.inf
    assert estimate(SHEET, np.c_[RIGHT, np.zeros(K)], function=lambda x: x[0]).high < 1
    assert estimate(SHEET, np.c_[RIGHT, OTHER, np.zeros(K)], function=total).high < 2
    undefined = estimate(SHEET, never, function=lambda x: x / x)
    np.testing.assert_array_equal(fields(undefined)[:3], [np.nan, -np.inf, np.inf])


def test_surveys_of_one_design_are_averaged_by_their_sizes():
    sizes, values = (K, 10), [RNG.normal(size=k) for k in (K, 10)]
    sheets = [
        {
            "survey_weight": np.full(k, 1e4 / k),
            "survey_position": np.arange(k),
            "survey_sample_size": np.full(k, k),
        }
        for k in sizes
    ]
    apart = np.array([fields(estimate(*pair)) for pair in zip(sheets, values, strict=True)])
    found = estimate(sheets, values)
    assert found.mean == pytest.approx([0.8, 0.2] @ apart[:, 0], abs=1e-6)
    assert found.standard_error == pytest.approx(np.linalg.norm([0.8, 0.2] * apart[:, 3]), 1e-5)
    np.testing.assert_array_equal(fields(estimate(sheets[:1], values[:1])), apart[0])


def test_the_mean_and_its_ends_have_gradients():
    values = RNG.normal(size=K).astype(np.float32)
    found = jax.jit(jax.jacrev(lambda x: estimate(SHEET, x)))(values)
    np.testing.assert_allclose(found.mean, SHEET.survey_weight / SHEET.survey_weight.sum(), 1e-5)
    # Adding a constant to the values adds it to both ends.
    np.testing.assert_allclose([found.low.sum(), found.high.sum()], 1, rtol=1e-4)


def test_two_models_that_never_differed_may_differ_either_way():
    found = estimate(SHEET, np.zeros(K), bounds=(-1, 1))
    assert -found.low == found.high > 0.05


def spoiled(column, value):
    return SHEET.assign(**{column: SHEET[column].where(SHEET.index != 3, value)})


@pytest.mark.parametrize(
    ("sample", "values", "keywords", "message"),
    [
        (SHEET, RIGHT[1:], {}, r"each of the 40 picks.*\(39,\)\. No honest"),
        (SHEET, [*RIGHT[:-2], None, np.nan], {}, "at 2 of the picks, first in row 38.*No honest"),
        (SHEET, pd.array([None, *RIGHT[1:]], "boolean"), {}, "missing.*row 0"),
        (SHEET, RIGHT, {"over": np.full(K, np.inf)}, "over is missing or infinite"),
        (SHEET, ["yes"] * K, {}, "real numbers"),
        (SHEET[1:], RIGHT[1:], {}, "had 40 picks, but the table has 39 rows. No honest"),
        (SHEET.iloc[[1, *range(1, K)]], RIGHT, {}, "from 0 to 39 once. No honest"),
        (spoiled("survey_position", np.nan), RIGHT, {}, "from 0 to 39 once"),
        (spoiled("survey_weight", np.nan), RIGHT, {}, "Row 3 .* gap"),
        (spoiled("survey_weight", 0.1), RIGHT, {}, "Row 3 .* below 1"),
        (SHEET.drop(columns="survey_position"), RIGHT, {}, "no survey_position. No honest"),
        (np.arange(K), RIGHT, {}, "ndarray has no survey_weight. No honest"),
        (SHEET[:1], RIGHT[:1], {}, "at least 2 picks"),
        (SHEET, np.ones((K, 2)), {"over": np.ones((K, 3))}, "over must have shape"),
        (SHEET, RIGHT, {"level": 95}, r"level must be in \(0, 1\)"),
        (SHEET, 2 * RIGHT, {"bounds": (-1, 1)}, "outside bounds"),
        (SHEET, RIGHT, {"bounds": 1}, "a pair"),
        (SHEET, RIGHT, {"over": OTHER}, "not 0 outside it.*as within"),
        (SHEET, 5.0 * RIGHT, {"over": OTHER.astype(int)}, "not 0 outside it.*as within"),
        (SHEET, RIGHT, {"within": np.arange(K)}, "within must be a mask.*row 2"),
        (SHEET, RIGHT, {"within": [None, *OTHER[1:]]}, "within must be a mask.*row 0"),
        (SHEET, np.ones((K, 2)), {"within": np.ones((K, 3))}, r"within\[:, None, :\]"),
        (SHEET, RIGHT, {"function": "f1"}, "function must be a function"),
        (SHEET, RIGHT, {"function": np.sqrt}, "jax.numpy in place of NumPy"),
        ([], [], {}, "empty list"),
        ([SHEET, EVEN], RIGHT, {}, "list of 2 surveys, so values must be a list"),
        ([SHEET, SHEET], [RIGHT, OTHER], {"within": OTHER}, "so within must be a list"),
        ([SHEET, SHEET], [RIGHT, OTHER[1:]], {}, "In sample 1: values must have an entry"),
        ([SHEET, SHEET], [RIGHT, np.c_[OTHER, OTHER]], {}, "the same quantities"),
    ],
)
def test_refusals(sample, values, keywords, message):
    with pytest.raises(SelectionError, match=message):
        estimate(sample, values, **keywords)


def test_picks_that_were_not_drawn_by_a_survey_are_refused():
    picks = jaxsel.k_center([[0], [1], [9]], 2)
    with pytest.raises(SelectionError, match=r"no inclusion probabilities.*jaxsel\.survey"):
        estimate(picks, [1, 0])


def test_under_vmap_a_missing_answer_spoils_only_its_own_estimate():
    values = np.stack([RIGHT, np.where(OTHER, RIGHT, np.nan)])
    found = fields(jax.jit(jax.vmap(lambda x: estimate(SHEET, x)))(values))
    np.testing.assert_allclose(found[:, 0], fields(estimate(SHEET, RIGHT)), atol=1e-6)
    assert np.isnan(found[:, 1]).all()
