import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from jaxsel import Status, dpp, k_center, kernels
from jaxsel._core.status import require

ROWS = np.arange(1.0, 9.0).reshape(4, 2)


@pytest.fixture(scope="module")
def draws():
    """Two draws that hold item 2 and an empty slot."""
    process = dpp.prepare(kernels.Gram(np.diag([0, 0, 1e9, 0])), max_size=2)
    return jax.vmap(dpp.sample, (None, 0))(process, jax.random.split(jax.random.key(0)))


@pytest.mark.parametrize(
    "data", [ROWS, ROWS.tolist(), pd.DataFrame(ROWS, [3, 1, 0, 2]), scipy.sparse.coo_array(ROWS)]
)
def test_take_fills_empty_slots(draws, data):
    assert draws.indices.tolist() == [[2, 4]] * 2
    assert draws.take(data).tolist() == [[[5, 6], [0, 0]]] * 2
    assert draws.take(data, fill_value=-1).tolist() == [[[5, 6], [-1, -1]]] * 2


def test_take_works_under_transforms_and_keeps_the_type(draws):
    labels = np.array([7, 8, 9, 10], np.uint8)
    taken = jax.jit(jax.vmap(lambda selection: selection.take(labels)))(draws)
    assert (taken.tolist(), taken.dtype) == ([[9, 0]] * 2, np.uint8)
    assert draws.take(labels > 0).dtype == bool


def test_take_refuses_another_array(draws):
    with pytest.raises(ValueError, match=r"from 4 rows.*has 3"):
        draws.take(ROWS[:3])


def test_a_selection_is_frozen_and_no_tuple(draws):
    assert not isinstance(draws, tuple)
    with pytest.raises(dataclasses.FrozenInstanceError):
        draws.status = 0


def test_rows_leaves_empty_slots_out(draws):
    assert jax.tree.map(lambda leaf: leaf[0], draws).rows(["a", "b", "c", "d"]) == ["c"]
    with pytest.raises(ValueError, match="stack of selections"):
        draws.rows(ROWS)


def test_a_fill_value_changes_no_id(draws):
    ids = np.arange(4, dtype=np.int32) + 2**30 + 1
    np.testing.assert_array_equal(draws.take(ids, np.nan)[0], [2**30 + 3, np.nan])
    assert draws.take(np.arange(4, dtype=np.uint8), -1)[0].tolist() == [2, -1]


def test_many_picks_print_in_a_few_lines():
    picked = k_center(np.arange(600.0).reshape(300, 2), 200)
    text = repr(picked)
    assert text.count("\n") < 10
    assert text.startswith("Selection(indices=")
    assert str(picked.indices[-1]) in text
    assert "approximate=False" in text


def test_a_warning_does_not_hide_a_later_fault():
    def status(converged, feasible):
        warning = require(converged, Status.NOT_CONVERGED, "")
        return (warning | require(feasible, Status.INVALID_ARGUMENT, "")).status

    cases = np.array([[1, 0, 1, 0], [1, 1, 0, 0]], bool)
    expected = [Status.OK, Status.NOT_CONVERGED, Status.INVALID_ARGUMENT, Status.INVALID_ARGUMENT]
    assert jax.vmap(status)(*cases).tolist() == list(map(status, *cases)) == expected
