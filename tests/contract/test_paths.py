"""The contract on the paths that large pools take, and the keywords that choose among them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxsel
from jaxsel import SelectionError, kernels
from jaxsel._calls import _route
from jaxsel._select import _select
from jaxsel.coverage import _facility_location, _kmeans
from tests.contract.cases import FEATURES


def by_products(data, k, *, key=None, labeled=None, valid=None):
    return jaxsel.facility_location(kernels.Linear(data), k, labeled=labeled, valid=valid)


PATHS = {
    "select on the graph": jaxsel.select,
    "facility_location on the graph": jaxsel.facility_location,
    "facility_location without distances": by_products,
    "kmeans in cells": jaxsel.kmeans,
    "k_center in batches": jaxsel.k_center,
    "ted on a working set": partial(jaxsel.ted, rank=1),
    "select with a target": partial(jaxsel.select, target=FEATURES[:9] / 100),
}


@pytest.mark.filterwarnings("ignore:Only .* picks are informative")
@pytest.mark.parametrize("name", PATHS)
def test_the_contract_holds_on_every_path(name, monkeypatch):
    for module in _select, _facility_location, _kmeans:
        monkeypatch.setattr(module, "_PATHS", replace(module._PATHS, is_quick=lambda n, k: False))
    for constant, value in [
        ("_MOST_WORKING_SET_PICKS", 0),
        ("_FEWEST_ROWS", 0),
        ("_ROWS_PER_PICK", 1),
        ("_MOST_LOADED_ENTRIES", 0),
    ]:
        monkeypatch.setattr(_route, constant, value)
    assert PATHS[name](FEATURES, 5).approximate is (name != "k_center in batches")
    jaxsel.testing.check_selector(PATHS[name])


@pytest.mark.parametrize("selector", [jaxsel.select, jaxsel.facility_location])
def test_exact_and_rank_are_checked_and_obeyed_on_every_path(selector, rng):
    graph = kernels.Graph(np.exp(-cdist(FEATURES, FEATURES) / 100))
    for data, keywords in (FEATURES, {}), (FEATURES, {"target": FEATURES[:3]}), (graph, {}):
        for wrong, message in [
            ({"exact": "banana"}, "exact must be a static True or False"),
            ({"rank": -3}, "rank must be at least 1"),
            ({"exact": True, "rank": 2}, "Leave out rank=2"),
        ]:
            with pytest.raises(SelectionError, match=message):
                selector(data, 4, **keywords, **wrong)
    assert [selector(graph, 4, exact=x).approximate for x in (True, False)] == [False, True]
    pool = rng.normal(size=(600, 6)).astype("f")
    assert selector(pool, 4, target=pool[:3], rank=8).approximate is True


def test_an_error_in_a_padded_run_is_not_swallowed(monkeypatch):
    calls = []

    def failing(*arguments):
        calls.append(arguments)
        raise ValueError("from inside")

    monkeypatch.setattr("jaxsel._calls._selector.pick_compiled", failing)
    with pytest.raises(ValueError, match="from inside"):
        jaxsel.k_center(FEATURES, 3)
    assert len(calls) == 1
