"""Query by committee (Seung et al. 1992; https://doi.org/10.1145/130385.130417).

With p_m the probabilities that member m predicts for an item, and H the entropy, the members'
disagreement is H(mean_m p_m) − mean_m H(p_m). That equals their mean KL divergence from their
average. The k candidates with the most disagreement are chosen.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.inputs import Features, Probabilities
from .._core.operators import Kernel
from .._core.results import Selection
from .._optim import GreedyInfo, top_k
from ..extend import Operator, Picks, Pool, selector
from ._uncertainty import entropy


def query_by_committee(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
) -> Selection[GreedyInfo]:
    """Choose the items on which several models disagree most (Seung et al. 1992).

    Disagreement is the members' mean KL divergence from their average, which for one-hot votes is
    the vote entropy. `info.gains` holds it, in nats. Each item is judged alone, so near-copies
    may be chosen together.

    Args:
        data: Features or a kernel. It is checked like any selector's, and otherwise unused.
        k: How many items to choose.
        key: Unused; the result is deterministic.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        probabilities: The members' predictions, shape (members, n, classes). Required.

    >>> import jaxsel
    >>> first, second = [[1, 0], [1, 0], [0.5, 0.5]], [[1, 0], [0, 1], [0.5, 0.5]]
    >>> jaxsel.query_by_committee([[0], [1], [2]], 1, probabilities=[first, second]).indices.item()
    1
    """
    return _query_by_committee(
        data, k, key=key, labeled=labeled, valid=valid, probabilities=probabilities
    )


@selector(
    cost=1, slots=True, reads_kernel=False, probabilities=Probabilities(axes=("members", "n"))
)
def _query_by_committee(
    kernel: Operator, pool: Pool, slots: int, *, probabilities: jax.Array
) -> Picks:
    disagreement = entropy(probabilities.mean(axis=0)) - entropy(probabilities).mean(axis=0)
    indices = top_k(disagreement, pool.candidates, pool.k, slots)
    gains = jnp.maximum(disagreement[indices], 0)
    # Where the members agree, the disagreement is only the rounding error of their entropies, so
    # such a pick is not reported as informative.
    return Picks(indices, GreedyInfo(gains), informative=gains > 8 * jnp.finfo(gains.dtype).eps)
