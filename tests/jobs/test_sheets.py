"""A survey's sheet, as it comes back from people, spreadsheets and earlier releases."""

import csv
import io
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import jaxsel
from jaxsel import SelectionError, estimate

# Saved by release b9ca3eb, from generated data. It must be read for ever, so never write it again.
TEXT = Path(__file__).with_name("sheet_version_1.csv").read_text(encoding="utf-8")
SHEET = pd.read_csv(io.StringIO(TEXT))
K, CODES = len(SHEET), {"cat": 0, "dog": 1, "émeu": 2}
FEATURES = np.random.default_rng(0).normal(size=(200, 6))


def fields(found):
    return np.array(jax.tree.leaves(found))


def accuracy(sheet):
    return fields(estimate(sheet, sheet["answer"], predicted=sheet["predicted"]))


def with_cell(sheet, column, cell):
    """The sheet after a trip through a file, with this typed into row 7."""
    text = sheet.assign(**{column: sheet[column].astype(object).mask(sheet.index == 7, cell)})
    return pd.read_csv(io.StringIO(text.to_csv(index=False)))


def numbered(sheet):
    return sheet.assign(answer=sheet.answer.map(CODES), predicted=sheet.predicted.map(CODES))


def test_a_sheet_of_version_1_gives_the_means_that_it_gave():
    called = SHEET.predicted == "cat"
    means = [
        estimate(SHEET, SHEET.answer == SHEET.predicted).mean,
        estimate(SHEET, SHEET.price).mean,
        estimate(SHEET, called & (SHEET.answer == "cat"), over=called).mean,
    ]
    np.testing.assert_allclose(means, [0.85180277, 7.0225186, 0.9148967], rtol=1e-6)


def read_as_text(text):
    header, *rows = csv.reader(io.StringIO(text))
    return dict(zip(header, zip(*rows, strict=True), strict=True))


@pytest.mark.parametrize(
    "read",
    [
        lambda text: pd.read_csv(io.StringIO(text)),
        lambda text: pd.read_csv(io.StringIO(text), dtype_backend="numpy_nullable"),
        lambda text: pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False),
        lambda text: pl.read_csv(text.encode()),
        lambda text: pyarrow.csv.read_csv(pa.BufferReader(text.encode())),
        read_as_text,
    ],
)
def test_empty_rows_and_untidy_headers_change_nothing(read):
    header, *rows = TEXT.splitlines()
    header = header.replace("survey_weight", " Survey_Weight").replace("y_position", "y position")
    table = read("\n".join([header, *rows[:9], ",,,,,,", *rows[:8:-1], *[",,,,,,"] * 2]))
    np.testing.assert_array_equal(accuracy(table), accuracy(SHEET))
    expected = fields(estimate(SHEET, SHEET.price))
    np.testing.assert_array_equal(fields(estimate(table, table["price"])), expected)


@pytest.mark.parametrize("backend", [{}, {"dtype_backend": "numpy_nullable"}])
def test_booleans_stay_booleans_above_empty_rows(backend):
    text = SHEET.assign(right="TRUE").to_csv(index=False) + ",,,,,,,\n"
    table = pd.read_csv(io.StringIO(text), **backend)
    expected = fields(estimate(SHEET, np.ones(K, bool)))
    np.testing.assert_array_equal(fields(estimate(table, table.right)), expected)


def test_answers_match_however_they_are_typed():
    expected = fields(estimate(SHEET, SHEET.answer == SHEET.predicted))
    typed = SHEET.answer.map({"cat": "Cat ", "dog": "\xa0DOG.", "émeu": "E\u0301meu"})
    numbers = numbered(SHEET)
    long_ids = numbers.assign(**{x: numbers[x] + 2**60 for x in ("answer", "predicted")})
    as_text = numbers.assign(answer=numbers.answer.map(" {:.1f}".format))
    for sheet in (SHEET, SHEET.assign(answer=typed), numbers, long_ids, as_text):
        np.testing.assert_array_equal(accuracy(sheet), expected)
    traced = jax.jit(lambda x, y: estimate(SHEET, x, predicted=y))
    with jax.numpy_dtype_promotion("strict"):
        found = traced(numbers.answer.to_numpy(), numbers.predicted.to_numpy(float))
    np.testing.assert_allclose(fields(found), expected, atol=1e-6)
    assert estimate(SHEET, SHEET.answer, predicted=SHEET[["predicted", "answer"]]).mean[1] == 1


@pytest.mark.parametrize(
    ("sheet", "column", "cell", "message"),
    [
        (numbered(SHEET), "answer", "?", r"numbers.*row 7 has '\?'"),
        (numbered(SHEET), "answer", "1,0", "row 7 has '1,0'.*comma"),
        (numbered(SHEET), "predicted", "cat", "predicted must be.*row 7 has 'cat'"),
        (numbered(SHEET), "answer", None, "missing.* row 7"),
        (SHEET, "answer", None, "missing.* row 7"),
        (SHEET, "answer", "  ", "missing.* row 7"),
        (SHEET, "answer", "??", "missing.* row 7"),
        (SHEET, "predicted", None, "predicted is missing.* row 7"),
        (SHEET, "survey_weight", "18,2", "survey_weight .* row 7 has '18,2'.*comma"),
    ],
)
def test_a_cell_that_is_no_answer_is_refused_by_its_row(sheet, column, cell, message):
    with pytest.raises(SelectionError, match=message):
        accuracy(with_cell(sheet, column, cell))


def test_a_row_is_counted_with_the_empty_rows_above_it():
    sheet = with_cell(SHEET, "price", None).reindex([-1, *range(K)])
    with pytest.raises(SelectionError, match="first in row 8"):
        estimate(sheet, sheet.price)


def test_labels_that_are_probably_mistaken_get_a_warning():
    with pytest.warns(UserWarning, match="No answer, such as 'cats', is among the predictions"):
        accuracy(SHEET.assign(answer=SHEET.answer + "s"))
    with pytest.warns(UserWarning, match="both 'CAT' and 'cat'"):
        accuracy(with_cell(SHEET, "predicted", "CAT"))


def test_a_series_from_before_a_sort_is_refused():
    right, ordered = SHEET.answer == SHEET.predicted, SHEET.sort_values("answer")
    with pytest.raises(SelectionError, match=r"values\.loc\[sample\.index\]"):
        estimate(ordered, right)
    with pytest.raises(SelectionError, match="within has the index labels of values"):
        estimate(SHEET.to_dict("list"), right, within=ordered.price > 7)
    for sheet, values in [(ordered, right.loc[ordered.index]), (SHEET, right.set_axis(SHEET.id))]:
        np.testing.assert_array_equal(fields(estimate(sheet, values)), accuracy(SHEET))


def drawn(seed, features=FEATURES, **keywords):
    """A survey, and its sheet with answers after a trip through a file."""
    sample = jaxsel.survey(features, K, key=jax.random.key(seed), **keywords)
    sheet = pd.DataFrame({"answer": sample.rows(features)[:, 0] > 0, **sample.info.columns})
    return sample, pd.read_csv(io.StringIO(sheet.to_csv(index=False)))


def pooled(*sheets):
    return fields(estimate(sheets, [sheet.answer for sheet in sheets]))


def version_1(sheet):
    return sheet.drop(columns=["survey_id", "survey_pool"])


def test_samples_and_sheets_of_either_version_give_one_estimate():
    (first, one), (second, two) = drawn(0), drawn(1, importance=FEATURES[:, 1] > 1)
    assert list(version_1(one))[1:] == list(SHEET)[2:5]
    expected = fields(estimate([first, second], [one.answer, two.answer]))
    in_one_file = pd.concat([version_1(one), two], ignore_index=True)
    for sheets in [
        (one, two.sample(frac=1, random_state=0)),
        (version_1(two), version_1(one)),
        (in_one_file[:K], in_one_file[K:]),
    ]:
        np.testing.assert_allclose(pooled(*sheets), expected, atol=1e-6)


@pytest.mark.parametrize("saved", [pd.DataFrame, version_1])
def test_the_same_survey_twice_is_refused(saved):
    (_, one), (_, two) = drawn(0), drawn(1)
    with pytest.raises(SelectionError, match="Samples 0 and 2 are the same survey"):
        pooled(saved(one), two, saved(one).sort_values("answer"))
    assert pooled(saved(one).assign(answer=True), saved(two).assign(answer=True))[0] == 1


def test_surveys_of_different_pools_are_refused():
    first, one = drawn(0)
    rest = drawn(1, labeled=first.indices)[1]
    alike = drawn(1, np.random.default_rng(1).normal(size=FEATURES.shape))[1]
    for sheets in [(one, rest), (version_1(one), version_1(rest)), (one, alike)]:
        with pytest.raises(SelectionError, match="different pools"):
            pooled(*sheets)


def test_a_pool_keeps_its_fingerprint():
    """Sheets of later releases are pooled with those of this one, so the number is fixed."""
    features = np.sin(np.arange(1200).reshape(200, 6) ** 2)
    padded = {"features": np.insert(features, 3, np.nan, axis=0), "valid": np.arange(201) != 3}
    samples = drawn(0, features), drawn(1, 1e3 * features[:, ::-1] + 5), drawn(2, **padded)
    assert [int(sample.info.pool) for sample, _ in samples] == [11619084] * 3
