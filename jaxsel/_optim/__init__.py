"""Solver loops and rounding that belong to no one method."""

from ._capped_simplex import Relaxed, minimize_on_subsets, subset_shift
from ._cholesky import Cholesky, add_pivot, start_cholesky
from ._coverage import Coverage
from ._exchange import best_exchange
from ._greedy import GreedyInfo, absorb, among, check_gains, greedy_steps, ties, top_k
from ._implicit import solution_shift
from ._lbfgs import minimize_nonnegative
from ._line_search import backtrack
from ._loops import QUICK_LOOP, Loop, UnrolledLoop, quotient
from ._objective import Objective, greedy
from ._seeding import add_center, distances_to, seed_centers
from ._smoothed import smoothed_greedy
from ._subspace import check_decomposed, eigenpairs, leading_eigenpairs, thin_svd
from ._working_set import WorkingSet, draw_working_set
