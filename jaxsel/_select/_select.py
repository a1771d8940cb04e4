"""Prototypes that would label the pool well.

Each row i would take the label of its nearest pick or labelled row j. `select` minimises

    Σ_i importance_i · [min(d_ij / r_i, 2) + 2 (1 − z_i · z_j)]

d is the squared distance in the kernel's feature space. The *reach* r_i is the d within which row i
has 3 / k of the pool's weight, with labelled rows counted in k. Each row thus has its own scale,
and picks follow the weight, however tight or wide a region is. z is a soft cluster (_diffusion.py).

Near-copies count as one row. A *wild* row, far from all others, counts a tenth, and a small, far
group counts for more (_far_groups.py). Greedy coverage gives a start, swaps improve it, and
_balance.py corrects picks that are too typical. _exact.py does that on all pairs of rows, and
_on_graph.py on the pairs within reach.
"""

from typing import Any

import jax

from .._calls import Paths, choose
from .._core.results import Selection
from .._optim import GreedyInfo
from ..kernels import Gaussian
from ._constants import EXACT_ROWS, EXACT_WORK
from ._exact import select_exactly
from ._on_graph import select_on_given_graph, select_on_graph
from ._serving import serve


def select(
    data: Any,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: Any = None,
    valid: Any = None,
    importance: Any = None,
    exact: bool | None = None,
    rank: int | None = None,
    target: Any = None,
    constraints: Any = None,
) -> Selection[GreedyInfo]:
    """Choose k items worth labelling, with no labels and no tuning.

    Each item would take the label of its nearest pick. The picks are those that make it likeliest
    that the two share a label, as judged by their similarity and by whether the graph of nearest
    neighbours puts them in one cluster. Distances count relative to each row's own neighbourhood,
    so a region gets picks by its number of rows and not by its width. Near-copies share one pick.

    A few picks from up to 5,000 rows take the exact path, in O(n²) time and memory. Any other k and
    n take a sparse graph, in time and memory linear in n.

    `info.gains` holds what each pick adds to those before it. The two paths have one objective, but
    count it from different zeros, so their gains cannot be compared: on the exact path the first
    pick serves every row, and on the graph only those nearby. The picks are chosen as a set, so the
    first j are not the answer for k = j. On the exact path they are close to it.

    The picks are typical, so a mean over them is biased. To measure something, use `survey`.

    Args:
        data: Features, which get `kernels.Gaussian(features)`; or a kernel, a `Graph` included.
            Columns should be on comparable scales, so standardise a table first.
        k: How many items to choose.
        key: Optional. It seeds the paths that are not exact.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        importance: A non-negative weight for each item: how much its label matters.
        exact: True demands the exact path. False chooses up to 1,024 picks from a working set, and
            more on the graph.
        rank: Chooses from a working set with this many landmarks, and 16 rows for each.
        target: Rows to serve in place of the pool, with its columns. They are never picked, and
            `importance` then has an entry for each of them.
        constraints: A `constraints.Quota` or `Budget`, or a list of them.

    >>> import jaxsel
    >>> jaxsel.select([[0], [1], [2], [10], [11], [12], [11.5], [10.5]], 2).indices.tolist()
    [4, 1]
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
        target=target,
        importance=importance,
        constraints=constraints,
    )


def _exact_is_quick(size: int, k: int) -> bool:
    """Whether the exact path is the default. It tries k + n / 64 swaps, at n k each."""
    return size <= EXACT_ROWS and size * k * (k + size / 64) <= EXACT_WORK


_PATHS = Paths(
    select_exactly.method,
    Gaussian,
    _exact_is_quick,
    graph=select_on_graph,
    given_graph=select_on_given_graph,
    targeted=serve,
)
