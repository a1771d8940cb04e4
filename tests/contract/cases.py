"""The selectors under contract. A new selector adds one line to CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsel
from jaxsel import extend, kernels

N, K = 30, 5
# Whole numbers, so that every type holds them exactly.
FEATURES = np.random.default_rng(1).integers(0, 200, size=(N, 6)).astype(np.float32)
PREDICTIONS = np.random.default_rng(2).dirichlet([60, 30, 10], size=(2, 500)).astype(np.float32)

# The traits of a selector, which decide what it is held to.
RANDOM = "needs a key"
SEEDED = "uses a key if given one"
NEEDS_RANK = "refuses k above the rank"
NO_GRAM = "refuses a Gram matrix"
ENTRYWISE = "refuses every kernel that is not made of features"
ORIGIN = "depends on where the origin is"
BLIND = "does not look at the data"
SQUARE = "holds n × n arrays for its default kernel"
DECOMPOSES = "refuses an indefinite kernel"
OWN_COST = "costs what its caller's objective does"
LABELLED = "takes labels, and fits models of a fixed size to them"
NESTED = "gives the same picks in two rounds as in one"
UNBIASED = "gives every row that is valid and not labelled a chance, even an empty one"


@dataclass(frozen=True)
class Case:
    selector: Callable
    default_kernel: Callable
    traits: set = field(default_factory=set)
    sweeps: dict = field(default_factory=dict)  # real-valued keywords, with values to try
    predictions: np.ndarray | None = None

    def __contains__(self, trait):
        return trait in self.traits

    def __call__(self, data, k, **keywords):
        if self.predictions is not None:
            keywords.setdefault("probabilities", self.probabilities(data, keywords.get("valid")))
        if LABELLED in self:
            keywords.setdefault("labels", self.labels(data, keywords.get("valid")))
        return self.selector(data, k, **{"key": jax.random.key(0), **keywords})

    def probabilities(self, data, valid=None):
        """The same predictions for the same valid rows, and NaN for padding."""
        ranks, valid = _valid_ranks(data, valid)
        rows = self.predictions.take(ranks, axis=-2, mode="wrap")
        return np.where(valid[:, None], rows, np.nan)

    def labels(self, data, valid=None):
        """The same classes for the same valid rows."""
        return _valid_ranks(data, valid)[0] // 10 % 3

    def picks(self, data, k, **keywords):
        selection = self(data, k, **keywords)
        assert selection.status.item() == jaxsel.Status.OK
        picks = selection.indices.tolist()
        assert len(set(picks)) == k
        assert all(selection.filled.tolist())
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(selection.info))
        return picks


def _valid_ranks(data, valid):
    """Each row's place among the valid ones, and their mask."""
    size = data.size if isinstance(data, kernels.Kernel) else getattr(data, "shape", [N])[0]
    if not (isinstance(valid, np.ndarray) and valid.shape == (size,)):
        valid = np.ones(size, bool)
    return np.cumsum(valid) - 1, valid


def outcome(selection):
    """The number that sums up a selection."""
    info = selection.info
    if hasattr(info, "inclusion"):
        return info.weight.sum(axis=-1)
    if hasattr(info, "margins"):
        return info.margins.sum(axis=-1)
    return info.objective if hasattr(info, "objective") else info.gains.sum(axis=-1)


class Nearest(extend.Objective):
    """A user's own facility location."""

    def start(self, kernel, pool):
        return jnp.zeros(kernel.size, kernel.dtype)

    def gains(self, kernel, covered):
        return self.gains_of(kernel, covered, jnp.arange(kernel.size))

    def gains_of(self, kernel, covered, items):
        return jnp.maximum(kernel.columns(items).T - covered, 0).sum(axis=1)

    def add(self, kernel, covered, item):
        return jnp.maximum(covered, kernel.column(item))


maximize = partial(jaxsel.maximize, Nearest())
maximize.__name__ = "maximize"

GAUSSIAN = kernels.Gaussian
COSINE = partial(kernels.cosine, center=True)
EUCLIDEAN = partial(kernels.Linear, center=True)

SOLVER = {SQUARE, DECOMPOSES}
TOL = {"tol": [1e-3, 1e-4]}
WEIGHTS = {"importance": [np.linspace(0, 1, N), np.linspace(2, 1, N)]}
RIDGE = {"ridge": [1e-3, 0.1]}
DESIGN = {"sparsity": [0.3, 2.0], **TOL}
DIVERSE = {**DESIGN, "diversity": [0.0, 0.5]}
MODEL = {"probabilities": PREDICTIONS[:, :N]}
COMMITTEE = {"probabilities": [PREDICTIONS[:, :N], PREDICTIONS[:, -N:]]}

CASES = [
    Case(jaxsel.select, GAUSSIAN, {SQUARE}, WEIGHTS),
    Case(jaxsel.prune, GAUSSIAN, {LABELLED}),
    Case(jaxsel.uniform, GAUSSIAN, {RANDOM, BLIND}),
    Case(jaxsel.kdpp, GAUSSIAN, {RANDOM, NEEDS_RANK, *SOLVER}),
    Case(jaxsel.dpp_map, GAUSSIAN, {NESTED}),
    Case(jaxsel.ted, GAUSSIAN, {SQUARE, NESTED}, RIDGE),
    Case(jaxsel.cted, COSINE, SOLVER, DESIGN),
    Case(jaxsel.dcted_fixed, COSINE, SOLVER, DIVERSE),
    Case(jaxsel.dcted, COSINE, SOLVER, DIVERSE),
    Case(jaxsel.alnr, COSINE, SOLVER, {**DESIGN, "locality": [0.0, 0.5]}),
    Case(jaxsel.arss, COSINE, {SQUARE, NO_GRAM, ENTRYWISE}, {**DESIGN, "power": [0.5, 1.0]}),
    Case(jaxsel.rpe, GAUSSIAN, SOLVER, {"alpha": [0.0, 0.9], **RIDGE, **TOL, **WEIGHTS}),
    Case(jaxsel.mmd, GAUSSIAN, SOLVER, {**TOL, **WEIGHTS}),
    Case(jaxsel.facility_location, GAUSSIAN, {SQUARE, NESTED}, WEIGHTS),
    Case(jaxsel.k_center, EUCLIDEAN, {NESTED}),
    Case(jaxsel.lcmd, EUCLIDEAN, {NESTED}),
    Case(jaxsel.kmeans, EUCLIDEAN, {SEEDED, NO_GRAM}, {**TOL, **WEIGHTS}),
    Case(
        jaxsel.fisher,
        kernels.cosine,
        {SQUARE, NO_GRAM, ORIGIN, NESTED},
        MODEL | RIDGE,
        PREDICTIONS[0],
    ),
    Case(jaxsel.badge, kernels.Linear, {RANDOM, NO_GRAM, ORIGIN}, MODEL, PREDICTIONS[0]),
    Case(maximize, GAUSSIAN, {NESTED, OWN_COST}),
    Case(jaxsel.query_by_committee, GAUSSIAN, {BLIND, NESTED}, COMMITTEE, PREDICTIONS),
    Case(jaxsel.survey, GAUSSIAN, {RANDOM, UNBIASED}, MODEL | WEIGHTS),
]


def cases(*having, without=()):
    """Run a test on only the selectors with all of some traits and none of others."""
    return _on([c for c in CASES if c.traits >= set(having) and not c.traits & set(without)])


def _on(chosen):
    return pytest.mark.parametrize("case", [as_param(case) for case in chosen])


def as_param(case):
    """A selector's tests stay on one worker, where they share compilations."""
    name = case.selector.__name__
    return pytest.param(case, id=name, marks=pytest.mark.xdist_group(name))


# All selectors share the code that reads their arguments, so one stands for them. Each way of
# making a kernel of features reads the data.
once = _on([case for case in CASES if case.selector is jaxsel.ted])
_READERS = jaxsel.ted, jaxsel.cted, jaxsel.k_center, jaxsel.fisher, jaxsel.badge
each_kernel = _on([case for case in CASES if case.selector in _READERS])
