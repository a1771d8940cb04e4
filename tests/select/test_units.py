"""The warning for a column in far larger units than the others."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler, normalize

import jaxsel
from jaxsel import kernels
from jaxsel._calls import warn_of_large_column
from jaxsel._neighbors import as_table

SIZE = 60
PLAIN = np.random.default_rng(0).normal(size=(SIZE, 6))
RAW = PLAIN * [1, 1, 1e4, 1, 1, 1]
FRAME = pd.DataFrame(RAW, columns=["a", "b", "income", "d", "e", "f"])


def warning_for(data, valid=None, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_large_column(data, as_table(data, kernels.Gaussian), valid, **options)
    return "".join(str(x.message) for x in caught)


@pytest.mark.parametrize("name", ["select", "facility_location", "prune"])
def test_selectors_name_the_column(name):
    options = {"labels": PLAIN[:, 0] > 0} if name == "prune" else {}
    with pytest.warns(UserWarning, match="Column 'income' is in far larger units") as caught:
        getattr(jaxsel, name)(FRAME, 4, **options)
    assert [x.filename for x in caught] == [__file__]


def test_any_container_is_read():
    for frame in pl.from_pandas(FRAME), pa.table(FRAME):
        assert "Column 'income' " in warning_for(frame)
    vectors = pd.DataFrame({"embedding": list(RAW)})
    gaps = scipy.sparse.csr_array(RAW * [0, 1, 1, 1, 1, 1])
    for data in RAW, RAW.tolist(), vectors, gaps:
        assert "Column 2 " in warning_for(data)


def test_several_large_columns_padding_and_wide_tables(rng):
    assert "Column 1 " in warning_for(PLAIN * [1e8, 3e8, 1e4, 1, 1, 1])
    valid = np.arange(SIZE) % 3 == 0
    assert "Column 2 " in warning_for(np.where(valid[:, None], RAW, np.nan), valid)
    assert not warning_for(np.where(valid[:, None], PLAIN, RAW), valid)
    wide = rng.normal(size=(500, 3000))
    wide[:, 7] = 1e4 * rng.lognormal(size=500)
    assert "Column 7 " in warning_for(wide)


def test_an_offset_matters_to_angles_alone():
    times = PLAIN + np.array([0, 1.7e9, 0, 0, 0, 0])
    assert "Column 1 " in warning_for(times, by_angle=True)
    assert not warning_for(times)


@pytest.mark.parametrize("by_angle", [False, True])
def test_well_scaled_data_and_kernels_are_left_alone(rng, by_angle):
    pixels, sentinel = load_digits().data, PLAIN.copy()
    sentinel[3, 1] = 1e9
    for data in (
        pixels,
        scipy.sparse.csr_array(pixels),
        StandardScaler().fit_transform(pixels),  # whose rare pixels reach 40
        normalize(rng.normal(size=(500, 384)) / np.arange(1, 385)),
        sentinel,
        RAW * [0, 0, 1, 0, 0, 0],
        kernels.Gaussian(RAW),
    ):
        assert not warning_for(data, by_angle=by_angle)
