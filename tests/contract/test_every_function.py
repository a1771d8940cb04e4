"""What holds for every public function that takes rows, selector or not.

A selector comes from `CASES`. Any other function adds one line to `OTHERS`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse

import jaxsel
from jaxsel import SelectionError, design, dpp, evaluate, kernels, matching, model_based, train
from tests.contract.cases import CASES, FEATURES, K, N

# What is checked, each by one test below.
SHARES, PLACES, NAMES, JITS = "shares programs", "places results", "names a gap", "can be jitted"

# Why a check may not apply: the checks that each kind of function is spared.
SQUARE = {NAMES}  # Its matrix has items for columns, so the row's number names the column too.
OPAQUE = {NAMES}  # Its rows go unread to the caller's own model, which may allow gaps.
UNNAMED = {NAMES}  # It takes one number or label for each row.
TRAINING = {SHARES}  # It serves a loop that is compiled for the training set's one size.
EXPERIMENT = {SHARES, PLACES, JITS}  # It drives compiled sweeps from the host, into NumPy.

KEY, FEW = jax.random.key(0), FEATURES[:9] + 1
SHARES_OF_ONE = FEATURES / FEATURES.sum(axis=1, keepdims=True)
GRAM = np.exp(-np.square(FEATURES[:, None] - FEATURES).sum(axis=2) / 2e4)
CLASSES = np.arange(N, dtype=np.int32) % 3


@dataclass(frozen=True)
class Entry:
    """A public function, and `call(function, rows)`, which uses it on the first rows of `data`."""

    function: Callable
    call: Callable
    spared: set = field(default_factory=set)
    data: np.ndarray = field(default_factory=lambda: FEATURES)
    read: Callable = lambda result: result  # what to compare, where jit may store it otherwise

    def __call__(self, rows):
        return self.call(self.function, rows)

    def first(self, count):
        return self.data[:count, :count] if self.data.shape == (N, N) else self.data[:count]


def ramp(rows):
    return np.linspace(1, 2, rows.shape[0], dtype=np.float32)


def classes(rows):
    return CLASSES[: rows.shape[0]]


def alone(function, rows):
    return function(rows)


def kernel(function, *arguments, before=(), spared=(), data=FEATURES):
    """A kernel computes nothing until it is used, so a cheap function uses it."""

    def call(function, rows):
        others = (x(rows) if callable(x) else x for x in arguments)
        return design.max_sparsity(function(*before, rows, *others))

    return Entry(function, call, set(spared), data)


def at_a_point(function):
    return Entry(function, lambda f, x: f(x, K, ramp(x) / N))


def fit(function, rows):
    options = {"loss": lambda p, b: (b @ p / 200) ** 2, "optimizer": optax.sgd(0.1)}
    return function(uniform(rows), KEY, 2, params=np.ones(6, "f"), data=rows, **options).params


def uniform(rows):
    return train.uniform(rows.shape[0], 3)


def dot(x, y):
    return x @ y


OTHERS = [
    Entry(jaxsel.deduplicate, lambda f, x: f(x, 0.95)),
    Entry(jaxsel.duplicate_groups, lambda f, x: f(x, 0.95)),
    Entry(jaxsel.explain, lambda f, x: f(x, [3, 1])),
    Entry(jaxsel.nearest, lambda f, x: f(x, FEW, at_least=0.9)),
    Entry(jaxsel.nearest, lambda f, x: f(FEW, x, at_least=0.9)),
    Entry(jaxsel.rerank, lambda f, x: f(x, ramp(x), K)),
    Entry(design.dcted_init, alone),
    Entry(design.max_sparsity, alone),
    Entry(dpp.decompose, alone, read=lambda spectrum: spectrum.eigenvalues),
    Entry(dpp.expectation, lambda f, x: f(jnp.sum, x, K, KEY, draws=2)),
    Entry(dpp.from_eigenpairs, lambda f, x: f(ramp(x), x), SQUARE, np.eye(N, dtype=np.float32)),
    Entry(dpp.from_marginal, alone, SQUARE, GRAM / N, lambda x: x.spectrum.eigenvalues),
    Entry(dpp.log_prob, lambda f, x: f(x, [3, 1])),
    Entry(dpp.prepare, lambda f, x: f(x, K), read=lambda x: x.spectrum.eigenvalues),
    Entry(
        dpp.prepare,
        lambda f, x: f(dpp.decompose(x), K, labeled=[1]),
        read=lambda x: x.spectrum.eigenvalues,
    ),
    Entry(dpp.straight_through, lambda f, x: f(x, K, KEY)),
    Entry(
        evaluate.active_learning,
        lambda f, x: f(jaxsel.ted, x, classes(x), batch_size=2, rounds=1),
        EXPERIMENT,
    ),
    Entry(evaluate.one_shot, lambda f, x: f(jaxsel.ted, x, classes(x), budgets=[2]), EXPERIMENT),
    Entry(kernels.Distances, lambda f, x: jaxsel.explain(f(x), [3, 1]), SQUARE, np.sqrt(1 - GRAM)),
    kernel(kernels.Gaussian),
    kernel(kernels.Gram, spared=SQUARE, data=GRAM),
    Entry(kernels.Graph, alone, SQUARE, GRAM, kernels.Graph.matrix),
    kernel(kernels.Linear),
    kernel(kernels.cosine),
    kernel(kernels.from_function, before=[dot]),
    kernel(kernels.low_rank, 3),
    Entry(kernels.neighbors, lambda f, x: f(x, 3), read=kernels.Graph.matrix),
    kernel(kernels.tanimoto, data=FEATURES % 2),
    kernel(kernels.with_labels, classes),
    kernel(kernels.with_quality, ramp),
    Entry(matching.density_ratio, lambda f, x: f(x, FEW)),
    Entry(matching.mmd_squared, lambda f, x: f(x, FEW)),
    Entry(matching.pearson_divergence, lambda f, x: f(FEW, x)),
    Entry(matching.rpe_init, lambda f, x: f(x, K, ridge=0.1)),
    at_a_point(matching.rpe_objective),
    at_a_point(matching.rpe_round),
    at_a_point(matching.rpe_scores),
    at_a_point(matching.rpe_step),
    Entry(matching.rpe_subgradient, lambda f, x: f(x, K, ridge=0.1, steps=3)),
    Entry(model_based.entropy_importance, alone, data=SHARES_OF_ONE),
    Entry(model_based.gradient_features, lambda f, x: f(dot, FEW[0], x, key=KEY, size=4), OPAQUE),
    Entry(model_based.margin_importance, alone, data=SHARES_OF_ONE),
    Entry(
        train.class_shares, lambda f, x: f(uniform(x), x, classes=3), TRAINING | UNNAMED, CLASSES
    ),
    Entry(train.diversified, lambda f, x: f(x, 3), read=train.unbiased_weights),
    Entry(
        train.diversified_risk, lambda f, x: f(uniform(x), x), TRAINING | UNNAMED, FEATURES[:, 0]
    ),
    Entry(train.dm_sgd, fit, TRAINING | OPAQUE),
    Entry(train.dm_svi, lambda f, x: f(uniform(x), KEY, 2, counts=x, topics=2).topics, TRAINING),
    Entry(train.stratified, lambda f, x: f(x, 3, classes=3), TRAINING | UNNAMED, CLASSES),
    Entry(train.weighted, lambda f, x: f(x, 3), TRAINING | UNNAMED, FEATURES[:, 0]),
]
# `test_transforms.py` holds the selectors to more under jit, and would compile them a second time.
SELECTORS = [
    Entry(getattr(case.selector, "func", case.selector), lambda _, x, case=case: case(x, K), {JITS})
    for case in CASES
]
TABLE = SELECTORS + OTHERS

# A function takes no rows if each argument that it requires has one of these names.
NOT_ROWS = {
    *("key", "k", "size", "seeds", "step", "steps"),
    *("state", "process", "eigenvalues", "results"),  # what another function made of the rows
    *("sample", "values"),  # the answers to a survey, which follow its picks
    *("selector", "cls"),
}


def held_to(check):
    """Run a test on each function that is not spared `check`. Its tests share a worker."""
    chosen = [(x, x.function.__name__) for x in TABLE if check not in x.spared]
    group = {x.function: x.function.__name__ for x in SELECTORS}
    return pytest.mark.parametrize(
        "entry",
        [
            pytest.param(x, id=name, marks=pytest.mark.xdist_group(group.get(x.function, "rows")))
            for x, name in chosen
        ],
    )


def public_functions(module):
    """The functions and the kernels' constructors of a module, and of the modules that it has."""
    for thing in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(thing):
            yield from public_functions(thing) if thing is not jaxsel.plot else ()  # no JAX there
        elif not inspect.isclass(thing) or (
            issubclass(thing, kernels.Kernel) and not inspect.isabstract(thing)
        ):
            yield thing


def takes_rows(function):
    """One that takes a pool is a part of a method, whose rows have been through the adapter."""
    parameters = inspect.signature(function).parameters
    named = [x for x in parameters.values() if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    required = {x.name for x in named if x.default is x.empty}
    return "pool" not in required and not required <= NOT_ROWS


def test_every_function_that_takes_rows_is_in_the_table():
    assert {x.function for x in TABLE} == set(filter(takes_rows, public_functions(jaxsel)))


def test_every_function_with_a_selectors_signature_is_a_case():
    def is_selector(function):
        return {"data", "k", "key", "labeled"} <= inspect.signature(function).parameters.keys()

    assert {x.function for x in SELECTORS} == set(filter(is_selector, public_functions(jaxsel)))


def committed(array):
    return jax.device_put(array, jax.devices()[0])


@held_to(SHARES)
def test_one_more_row_compiles_nothing(entry, no_compilation):
    for container in (np.asarray, committed):
        entry(container(entry.first(N - 1)))
    with no_compilation():
        for container in (np.asarray, committed):
            entry(container(entry.first(N)))


@pytest.mark.parametrize(
    "call",
    [lambda x: jaxsel.nearest(x, x), lambda x: matching.mmd_squared(x, FEW)],
    ids=["nearest", "mmd_squared"],
)
def test_one_more_sparse_row_compiles_nothing_in_a_call_on_two_sets(call, no_compilation):
    call(scipy.sparse.csr_array(FEATURES[: N - 1]))
    with no_compilation():
        call(scipy.sparse.csr_array(FEATURES))


@held_to(PLACES)
def test_results_are_on_the_datas_device(entry):
    """An array is committed to a device only by following the data, so one device shows it.

    `tests/scale/devices.py` makes some of these calls on a second device.
    """
    leaves = jax.tree.leaves_with_path(entry(committed(entry.first(N))))
    public = {
        name: x for path, x in leaves if "._diagnosis" not in (name := jax.tree_util.keystr(path))
    }
    assert public
    assert [name for name, x in public.items() if not getattr(x, "committed", False)] == []


@held_to(NAMES)
def test_the_column_of_a_gap_is_named(entry):
    frame = pd.DataFrame(entry.first(N).copy(), columns=list("abcdef"))
    frame.loc[7, "c"] = np.nan
    with pytest.raises(SelectionError, match=r"Row 7 .*column 'c'"):
        entry(frame)


def test_the_column_of_a_gap_in_a_target_is_named():
    target = pd.DataFrame(FEW, columns=list("abcdef")).assign(c=np.nan)
    with pytest.raises(SelectionError, match=r"Row 0 of target .*column 'c'"):
        jaxsel.ted(FEATURES, K, target=target)


@held_to(JITS)
def test_jit_agrees_with_the_eager_call(entry):
    rows = entry.first(N)
    eager, jitted = (entry.read(call(rows)) for call in (entry, jax.jit(entry.__call__)))
    chex.assert_trees_all_close(*map(jax.tree.leaves, (eager, jitted)), rtol=1e-3, atol=1e-4)
