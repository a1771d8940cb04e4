"""`estimate`, on samples given as plain columns, as users save them."""

import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
    nothing = estimate(SHEET, np.zeros(K), over=np.zeros(K))
    np.testing.assert_array_equal(fields(nothing), [np.nan, 0, 1, np.nan])


def test_two_models_that_never_differed_may_differ_either_way():
    found = estimate(SHEET, np.zeros(K), bounds=(-1, 1))
    assert -found.low == found.high > 0.05


def test_the_round_trip_through_a_file_in_another_order():
    features = RNG.normal(size=(64, 6))
    sample = jaxsel.survey(features, K, key=jax.random.key(0), probabilities=[[0.5, 0.5]] * 64)
    expected = fields(estimate(sample, features[sample.indices, 0] > 0))
    sheet = pd.DataFrame({"answer": features[sample.indices, 0] > 0, **sample.info.columns})
    assert list(sheet)[1:] == list(SHEET)
    text = sheet.sample(frac=1, random_state=0).to_csv(index=False)
    frame = pd.read_csv(io.StringIO(text))
    tables = frame.convert_dtypes(), pl.read_csv(text.encode()), pa.table(frame)
    for table in (frame, frame.to_dict("list"), *tables):
        np.testing.assert_allclose(fields(estimate(table, table["answer"])), expected, atol=1e-6)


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
