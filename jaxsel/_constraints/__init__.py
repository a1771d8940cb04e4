"""Quotas and budgets: as the caller states them, and as a search consults them."""

from ._amounts import times_power_of_two
from ._feasible import in_float64, nearest_feasible
from ._keyword import Constraints, ConstraintsUpToK
from ._limits import as_mask
from ._search import Pass, constrained, first_allowed
from ._stated import Budget, Quota
