"""Frames of scores: saved by earlier releases, by this one, and elsewhere."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxsel import SelectionError, Status
from jaxsel.evaluate import Results

# Written by `to_frame().to_csv(path, index=False)` of commit b9ca3eb. 158fff3 has the same layout.
SAVED = Path(__file__).parent / "saved" / "frame_v1.csv"


@pytest.fixture
def frame():
    return pd.read_csv(SAVED)


def assert_equal(results, expected):
    assert list(results.axes.items()) == list(expected.axes.items())
    assert results.tuned == expected.tuned
    for name in "scores", "status", "validation_scores":
        found, wanted = getattr(results, name), getattr(expected, name)
        np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), rtol=1e-14)


def test_version_1_opens_whole_and_is_written_as_it_was(frame):
    results = Results.from_frame(frame)
    assert results.axes == {
        "selector": ("ted", "random"),
        "model": ("nearest", "three"),
        "split": (0, 1),
        "ridge": (0.1, -1.0),
        "budget": (3, 6),
    }
    cell = results.at(selector="ted", model="three", split=1, ridge=0.1, budget=3)
    assert cell.scores == pytest.approx(26 / 89)
    assert np.all(results.at(selector="ted", ridge=-1).status == Status.INVALID_ARGUMENT)
    pd.testing.assert_frame_equal(results.to_frame(), frame)
    assert_equal(Results.from_frame(pl.read_csv(SAVED)), results)


def test_any_results_come_back_from_a_file(frame):
    plain = Results.from_frame(frame)
    validated = replace(plain, validation_scores=1 - plain.scores)
    single = plain.at(**{name: labels[0] for name, labels in plain.axes.items()})
    for results in validated, validated.tuned_on_test(), plain.at(budget=[6, 3]), single:
        file = io.StringIO(results.to_frame().to_csv())  # with pandas' row numbers
        assert_equal(Results.from_frame(pd.read_csv(file)), results)


def test_rows_may_be_shuffled_repeated_or_indexed_and_need_no_status(frame):
    expected = Results.from_frame(frame)
    shuffled = pd.concat([frame, frame[:5]]).sample(frac=1, random_state=1).iloc[:, ::-1]
    results = Results.from_frame(shuffled.drop(columns="status").set_index(["budget", "model"]))
    in_order = results.at(**{x: list(expected.axes[x]) for x in ("selector", "model", "ridge")})
    assert_equal(in_order, expected)


def test_an_interrupted_sweep_has_nan_for_the_rest(frame):
    with pytest.warns(UserWarning, match="no row for 3 of 32 cells"):
        results = Results.from_frame(frame[:-3])
    np.testing.assert_array_equal(results.scores.ravel(), [*frame.score[:-3], *[np.nan] * 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.rename(columns={"score": "accuracy"}), "a column 'score'"),
        (lambda x: x[:0], "with rows"),
        (lambda x: x.drop(columns="split"), "Row 4 has the labels of an earlier row"),
        (lambda x: x.assign(seconds=np.arange(32.0)), "'seconds' has only one value"),
        (lambda x: x.assign(ridge=x.ridge.where(x.selector == "ted")), "Row 16 has no ridge"),
        (lambda x: x.assign(status="fine"), "not 'fine'"),
        (lambda x: pd.read_csv(io.StringIO(2 * x.to_csv())), "Row 32 .* header only once"),
    ],
)
def test_refusals(frame, change, message):
    with pytest.raises(SelectionError, match=message):
        Results.from_frame(change(frame))
