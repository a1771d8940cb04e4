"""Choosing a selector's path. It follows from the sizes, `exact`, `rank` and `target`.

A selector lists its methods in `Paths`, and `route` gives a `Plan`. A *working set* is a weighted
sample of the rows, drawn around some *landmark* rows, on which a method runs in place of the pool.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.compilation import coarse_slots
from .._core.inputs import Count, Switch
from .._core.operators import Kernel
from .._core.status import SelectionError
from .._neighbors import Table
from .._optim import WorkingSet
from ._method import Method, Settings

EXACT, RANK = Switch(), Count(at_least=1)
EXACT_UP_TO = 10_000  # the most rows for which most methods are exact by default

_MOST_WORKING_SET_PICKS = 1024  # beyond this, a working set's memory would grow as k²
# A working set has max(16 × landmarks, 4 k, 512) rows.
_ROWS_PER_LANDMARK, _ROWS_PER_PICK, _FEWEST_ROWS = 16, 4, 512
# The graph runs on a sample if n > max(65,536, 256 k, 4 × labelled rows). It takes a few seconds on
# 65,536. With 256 rows a pick, a cluster a twentieth the size of a pick's share keeps a dozen.
_FEWEST_GRAPH_ROWS, _GRAPH_ROWS_PER_PICK = 2**16, 256
_MOST_LOADED_ENTRIES = 2**26  # a larger table is projected before it is compared with a target


@dataclass(frozen=True)
class Paths:
    """The ways in which a selector can run.

    Attributes:
        dense: The method on the kernel of the whole pool, or of a working set.
        kernel: Makes a kernel from bare features.
        is_quick: Given n and k, whether `dense` on the whole pool is the default.
        rank: The default number of landmarks of a working set.
        truncates: Whether `dense` itself takes `exact` and `rank`, and cuts the kernel to that
            rank. A `rank` alone then asks for no working set.
        graph: The method on a graph of nearest neighbours among projected points.
        needs_metric: Whether `graph` serves only kernels whose similarities fall with distance.
        many: The method on any kernel for over 1,024 picks, which is more than a working set gives.
        many_is_exact: Whether `many` makes the same picks as `dense`, and so replaces it for such k
            even if `exact` is True.
        given_graph: The method on a `kernels.Graph`.
        targeted: The method for a `target`, if `dense` takes none.
        exact_pairs: `targeted` is exact by default if rows × targets is at most this.
    """

    dense: Method
    kernel: Callable[[Any], Kernel]
    is_quick: Callable[[int, int], bool] = lambda size, k: size <= EXACT_UP_TO
    rank: int = 256
    truncates: bool = False
    graph: Method | None = None
    needs_metric: bool = False
    many: Method | None = None
    many_is_exact: bool = False
    given_graph: Method | None = None
    targeted: Method | None = None
    exact_pairs: float = float("inf")


class Sizes(NamedTuple):
    """The sizes that a path is chosen by: n, k, the labelled rows and the target's rows."""

    rows: int
    k: int
    labeled: int  # an upper bound on their number
    targets: int


class Plan(NamedTuple):
    """The path that one call takes.

    Attributes:
        method: The method to run.
        approximate: Whether the result is to be marked as approximate.
        working_set: The size of the sample that the method runs on, or None for all the rows.
        settings: Static keywords that the path gives the method.
        projected: Whether the method gets a kernel on projected points, in place of the data's own.
    """

    method: Method
    approximate: bool = False
    working_set: WorkingSet | None = None
    settings: Settings = ()
    projected: bool = False


def route(
    paths: Paths, source: Kernel | Table, sizes: Sizes, exact: Any, rank: Any, given: set[str]
) -> Plan:
    """The plan for a call, in which the keywords named in `given` have a value."""
    exact, rank = EXACT.read(exact, "exact"), RANK.read(rank, "rank")
    rows, k, labeled, targets = sizes
    if paths.truncates:
        whole = paths.is_quick(rows, k) if exact is None else exact
        plan = Plan(paths.dense, settings=tuple(truncation(rows, exact, rank).items()))
        return plan if whole else _sampled(plan, sizes, max(rank or 0, paths.rank))
    if exact and rank is not None and rank < rows:
        raise SelectionError(f"exact=True needs the full rank, {rows}. Leave out rank={rank}.")
    if exact is None and rank is not None:
        exact = rank >= rows
    many = rank is None and k > _MOST_WORKING_SET_PICKS
    is_table = isinstance(source, Table)

    if targets and paths.targeted:
        whole = exact or rows * targets <= paths.exact_pairs
        settings = (("exact", whole),) * ("exact" in paths.targeted.keywords)
        large = (
            not exact and isinstance(source, Table) and rows * source.width > _MOST_LOADED_ENTRIES
        )
        plan = Plan(paths.targeted, large or not whole, None, settings, large)
        return _sampled(plan, sizes, rank or paths.rank) if exact is False else plan
    if paths.given_graph and getattr(source, "_is_graph", False):
        whole = rows <= EXACT_UP_TO if exact is None else exact
        return Plan(paths.given_graph, not whole, settings=(("exact", whole),))
    if many and paths.many and paths.many_is_exact and given <= paths.many.keywords.keys():
        return Plan(paths.many)
    if paths.is_quick(rows, k) if exact is None else exact:
        return Plan(paths.dense)
    suits = is_table or not paths.needs_metric or getattr(source, "_is_metric", False)
    if paths.graph and suits and (exact is None or many):
        slots = _GRAPH_ROWS_PER_PICK * coarse_slots(k)
        sample = WorkingSet(paths.rank, max(_FEWEST_GRAPH_ROWS, slots, 4 * labeled))
        return Plan(paths.graph, True, sample if paths.rank and sample.rows < rows else None)
    if many and paths.many and not paths.many_is_exact:
        return Plan(paths.many, True)
    return _sampled(Plan(paths.dense), sizes, rank or paths.rank)


def _sampled(plan: Plan, sizes: Sizes, landmarks: int) -> Plan:
    """The plan, on a working set with so many `landmarks`. It is exact if that holds every row."""
    rows = max(_ROWS_PER_LANDMARK * landmarks, _ROWS_PER_PICK * coarse_slots(sizes.k), _FEWEST_ROWS)
    approximate = plan.approximate or rows < sizes.rows + sizes.targets
    return plan._replace(approximate=approximate, working_set=WorkingSet(landmarks, rows))


def grows_with_k(sample: WorkingSet) -> bool:
    """Whether k, and not the rank, has set the size of a working set."""
    return sample.rows > max(_ROWS_PER_LANDMARK * sample.landmarks, _FEWEST_ROWS)


def truncation(size: int, exact: Any, rank: Any) -> dict[str, Any]:
    """The keywords `exact` and `rank`, for a method that cuts its kernel to that rank.

    A rank of at least n becomes `exact=True` here, since the method sees only the padded n.
    """
    exact, rank = EXACT.read(exact, "exact"), RANK.read(rank, "rank")
    whole = rank is not None and rank >= size and exact is not False
    return {"exact": True, "rank": None} if whole else {"exact": exact, "rank": rank}
