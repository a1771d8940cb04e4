"""Estimates of memory against XLA's own plan, and the ways out that the refusals advise."""

import inspect
import re
from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxsel
from jaxsel import SelectionError, design, dpp, kernels, matching
from tests.contract.cases import LABELLED, OWN_COST, SQUARE, K, cases

LIMIT = "JAXSEL_MEMORY_LIMIT_GB"
KEY = jax.random.key(0)
# Large enough that arrays of n × n outweigh the blocks in which they are computed.
ROWS = jax.ShapeDtypeStruct((12_000, 20), np.float32)
SPARSE = scipy.sparse.random_array((100_000, 30_000), density=1e-5, dtype=np.float32, rng=0)


def planned_gigabytes(function, *arguments):
    plan = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return (plan.temp_size_in_bytes + plan.output_size_in_bytes) / 1e9


def assert_estimated(monkeypatch, function, *arguments):
    """The estimate is at least nine tenths of the plan, and under four times it."""
    monkeypatch.setenv(LIMIT, "1e6")
    planned = planned_gigabytes(function, *arguments)
    monkeypatch.setenv(LIMIT, str(0.9 * planned))
    with pytest.raises(SelectionError, match="needs about") as refusal:
        jax.eval_shape(lambda *arguments: function(*arguments), *arguments)
    assert float(re.search(r"about ([\d.]+) GB", str(refusal.value))[1]) < 4 * planned


@cases(without=[OWN_COST, LABELLED])
def test_a_selector_estimates_what_xla_plans_or_needs_no_estimate(case, monkeypatch):
    exact = {"exact": True} if "exact" in inspect.signature(case.selector).parameters else {}
    call = partial(case, k=K, **exact)
    if SQUARE in case:
        assert_estimated(monkeypatch, call, ROWS)
    else:
        assert planned_gigabytes(call, ROWS) < 20 * ROWS.size * 4 / 1e9


@pytest.mark.parametrize(
    "function",
    [
        lambda x: kernels.Gaussian(x).matrix(),
        lambda x: kernels.low_rank(x, 4000).diagonal(),
        lambda x: dpp.prepare(x, K),
        lambda x: jaxsel.dpp_map(x, 8000).indices,
        lambda x: matching.density_ratio(x[:4000], x[4000:]),
    ],
    ids=["matrix", "low_rank", "prepare", "dpp_map", "density_ratio"],
)
def test_the_other_functions_estimate_what_xla_plans(function, monkeypatch):
    assert_estimated(monkeypatch, function, ROWS)


def test_sparse_features_are_not_made_dense_behind_the_limit(monkeypatch):
    kernel = kernels.Linear(SPARSE)
    prepare = partial(dpp.prepare, k=K)
    for function in (
        prepare,
        partial(jaxsel.kdpp, k=K, key=KEY),
        partial(jaxsel.ted, k=K, exact=True),
    ):
        with pytest.raises(SelectionError, match=r"needs about.*kernels\.low_rank"):
            jax.eval_shape(function, kernel)
        jax.eval_shape(function, kernels.low_rank(kernel, 50))
    assert planned_gigabytes(design.max_sparsity, kernel) < 0.2
    assert_estimated(monkeypatch, prepare, kernel)


def selection(selector, k=K, data=ROWS, **keywords):
    return lambda: jax.eval_shape(lambda x: selector(x, k, key=KEY, **keywords), data)


def traced(function, data=ROWS):
    return lambda: jax.eval_shape(function, data)


WIDE = jax.ShapeDtypeStruct((12_000, 3000), np.float32)
ADVICE = [
    # What is refused in 0.3 GB, the advice, and ways of following it.
    (
        selection(jaxsel.ted, exact=True),
        "exact=False or a low rank=",
        [selection(jaxsel.ted, exact=False), selection(jaxsel.ted, rank=64)],
    ),
    (selection(jaxsel.mmd, rank=512), "lower rank=", [selection(jaxsel.mmd, rank=128)]),
    (
        selection(jaxsel.ted, 2000, exact=False, rank=8),
        "k = 2000 is the cause.*smaller k.*labeled",
        [selection(jaxsel.ted, 1000, exact=False, rank=8, labeled=np.arange(1000))],
    ),
    (
        selection(jaxsel.rpe, 4000, exact=False, rank=8),
        "k = 4000 is the cause.*facility_location",
        [selection(jaxsel.rpe, 400, exact=False, rank=8)],
    ),
    (
        selection(jaxsel.kdpp),
        r"kernels\.Linear, kernels\.low_rank.*exact=False",
        [
            selection(jaxsel.kdpp, exact=False),
            traced(lambda x: dpp.prepare(kernels.Linear(x), K)),
            traced(lambda x: dpp.prepare(kernels.low_rank(x, 50), K)),
        ],
    ),
    (
        selection(jaxsel.dpp_map, 4000),
        r"Lower k.*kernels\.low_rank",
        [
            selection(jaxsel.dpp_map, 2000),
            traced(lambda x: jaxsel.dpp_map(kernels.low_rank(x, 500), 4000)),
        ],
    ),
    (
        traced(
            lambda mask: jaxsel.dpp_map(np.ones((12_000, 2)), K, labeled=mask),
            np.ones(12_000, bool),
        ),
        "labeled as indices",
        [traced(lambda rows: jaxsel.dpp_map(np.ones((12_000, 2)), K, labeled=rows), np.arange(99))],
    ),
    (
        selection(jaxsel.cted, exact=True),
        "exact=False.*refine=False",
        [selection(jaxsel.cted, exact=False), selection(jaxsel.cted, exact=True, refine=False)],
    ),
    (
        selection(jaxsel.cted, data=WIDE, exact=True, refine=False),
        "exact=False or a low rank=",
        [
            selection(jaxsel.cted, data=WIDE, exact=False),
            selection(jaxsel.cted, data=WIDE, rank=64),
        ],
    ),
    (
        traced(lambda x: jaxsel.facility_location(x, K, target=x[:5000], exact=True)),
        "exact=False, or fewer target rows",
        [
            traced(lambda x: jaxsel.facility_location(x, K, target=x[:5000], exact=False)),
            traced(lambda x: jaxsel.facility_location(x, K, target=x[:500], exact=True)),
        ],
    ),
    (
        traced(lambda x: kernels.low_rank(x, 4000).diagonal()),
        "lower rank",
        [traced(lambda x: kernels.low_rank(x, 1000).diagonal())],
    ),
    (
        traced(lambda x: kernels.Gaussian(x).matrix()),
        "columns or matmul",
        [traced(lambda x: (kernels.Gaussian(x).columns([0]), kernels.Gaussian(x).matmul(x)))],
    ),
    (
        traced(lambda x: matching.density_ratio(x[:6000], x[6000:])),
        "Subsample the first",
        [traced(lambda x: matching.density_ratio(x[:1000], x[6000:]))],
    ),
]


@pytest.mark.parametrize(("refused", "advice", "followed"), ADVICE, ids=[x[1] for x in ADVICE])
def test_following_the_advice_works(refused, advice, followed, monkeypatch):
    monkeypatch.setenv(LIMIT, "0.3")
    with pytest.raises(SelectionError, match=f"needs about.*{advice}"):
        refused()
    for call in followed:
        call()
