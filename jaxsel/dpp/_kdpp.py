"""The k-DPP as a selector: one decomposition, and one draw by the algorithm in `_sample.py`."""

from __future__ import annotations

import jax
from numpy.typing import ArrayLike

from .._calls import Paths, choose
from .._core.inputs import Features, Switch, keeps_origin
from .._core.operators import Kernel, by_mass
from .._core.results import Selection
from ..extend import Operator, Picks, Pool, selector
from ..kernels import Gaussian
from ._process import check_rank, tables_of
from ._sample import draw
from ._spectrum import read_kernel, spectrum_of


@keeps_origin
def kdpp(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[None]:
    """Draw k diverse items exactly, with P(S) ∝ det L_{S ∪ labeled}.

    Every call decomposes the kernel. To draw repeatedly, use `dpp.prepare` and `dpp.sample`.

    Args:
        data: A kernel L of rank at least k, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: A JAX key. Required.
        labeled: Items already chosen, as a mask or as indices. Each uses up one of the kernel's
            rank: a linear kernel on d columns allows d picks over all rounds.
        valid: A mask whose False rows are padding.
        exact: False draws from a fresh working set, a weighted sample of the rows, in time and
            memory linear in n. The law is then approximate, so that is never the default.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 128.

    >>> import jax, jaxsel
    >>> points = [[0.0], [0.0], [0.0], [5.0]]
    >>> 3 in jaxsel.kdpp(points, 2, key=jax.random.key(0)).indices
    True
    """
    return choose(
        _PATHS,
        read_kernel(data),
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        conditioned=labeled is not None,
    )


@selector(cost=3, slots=True, conditioned=Switch())
def _kdpp(kernel: Operator, pool: Pool, slots: int, *, key: jax.Array, conditioned: bool) -> Picks:
    # On a working set, a weighted sample of the rows, `by_mass` scales the kernel to √m L √m, where
    # m is how many rows each one stands for. That multiplies det L_S by Π m_i, which makes up for
    # the chance that S is in the sample.
    spectrum, diagnosis = spectrum_of(by_mass(kernel, pool), pool, conditioned=conditioned)
    tables = tables_of(spectrum.eigenvalues, spectrum.eigenvectors, slots)
    checks = diagnosis | check_rank(pool.k, spectrum.eigenvalues)
    indices, drawing = draw(spectrum._parts[:2], tables, pool.k, slots, checks.usable, key)
    return Picks(indices, None, checks | drawing)


_PATHS = Paths(_kdpp.method, Gaussian, lambda size, k: True, rank=128)
