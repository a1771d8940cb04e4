"""What it takes to write an objective, a kernel or a selector. The built-in ones use the same."""

from .._constraints import Constraints
from .._core.inputs import PerRow, Pool, Real, Static
from .._core.operators import Operator
from .._core.records import per_pick, per_row, record, static
from .._core.results import Picks
from .._optim import Objective, greedy
from ..kernels import PairwiseKernel
from ._selector import selector

__all__ = [
    "Constraints",
    "Objective",
    "Operator",
    "PairwiseKernel",
    "PerRow",
    "Picks",
    "Pool",
    "Real",
    "Static",
    "greedy",
    "per_pick",
    "per_row",
    "record",
    "selector",
    "static",
]
