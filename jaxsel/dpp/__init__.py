"""Determinantal point processes: P(S) ∝ det L_S. Decompose once, draw many times.

L is a positive semi-definite kernel on n items, and L_S is its submatrix on a subset S. Similar
items make the determinant small, so they are seldom drawn together. A k-DPP draws only subsets of
k items, and a DPP of variable size draws any.

>>> import jax, numpy as np
>>> from jaxsel import dpp, kernels
>>> features = np.random.default_rng(0).normal(size=(1000, 16))
>>> process = dpp.prepare(kernels.Linear(features), 8)
>>> keys = jax.random.split(jax.random.key(0), 100)
>>> jax.vmap(dpp.sample, in_axes=(None, 0))(process, keys).indices.shape
(100, 8)
"""

from ._estimators import expectation, straight_through
from ._forms import from_eigenpairs, from_marginal
from ._log_prob import log_prob
from ._polynomials import log_elementary_symmetric
from ._process import Process, inclusion_probabilities, prepare
from ._sample import sample
from ._spectrum import Spectrum, decompose

__all__ = [
    "Process",
    "Spectrum",
    "decompose",
    "expectation",
    "from_eigenpairs",
    "from_marginal",
    "inclusion_probabilities",
    "log_elementary_symmetric",
    "log_prob",
    "prepare",
    "sample",
    "straight_through",
]
