"""The k-DPP as a selector."""

from typing import Any

import jax

from .._calls import Paths, choose
from .._core.inputs import Switch
from .._core.operators import by_mass
from .._core.results import Selection
from ..extend import Operator, Picks, Pool, selector
from ..kernels import Gaussian
from ._process import check_rank, tables_of
from ._sample import draw
from ._spectrum import spectrum_of


def kdpp(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    exact: bool | None = None,
    rank: int | None = None,
) -> Selection[None]:
    """Draw k diverse items exactly, with P(S) ∝ det L_{S ∪ labeled}.

    Every call decomposes the kernel. To draw repeatedly, use `dpp.prepare` and `dpp.sample`.

    Args:
        data: A kernel L of rank at least k, or features, which get `kernels.Gaussian(features)`.
        k: How many items to choose.
        key: A JAX key. Required.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        exact: False draws from a fresh working set, in time and memory linear in n. The law is then
            approximate, so that is never the default.
        rank: The landmarks of the working set, which has 16 rows for each. The default is 128.

    >>> import jax, jaxsel
    >>> points = [[0.0], [0.0], [0.0], [5.0]]
    >>> 3 in jaxsel.kdpp(points, 2, key=jax.random.key(0)).indices
    True
    """
    return choose(
        _PATHS,
        data,
        k,
        key=key,
        labeled=labeled,
        valid=valid,
        exact=exact,
        rank=rank,
        conditioned=labeled is not None,
    )


@selector(cost=3, slots=True, conditioned=Switch())
def _kdpp(kernel: Operator, pool: Pool, k: int, *, key: jax.Array, conditioned: bool) -> Picks:
    # The weights make up for each subset's chance of being in the working set.
    spectrum, diagnosis = spectrum_of(by_mass(kernel, pool), pool, conditioned=conditioned)
    tables = tables_of(spectrum.eigenvalues, spectrum.eigenvectors, k)
    checks = diagnosis | check_rank(pool.k, spectrum.eigenvalues)
    indices, drawing = draw(spectrum._parts[:2], tables, pool.k, k, checks.usable, key)
    return Picks(indices, None, checks | drawing)


_PATHS = Paths(_kdpp.method, Gaussian, lambda size, k: True, rank=128)
