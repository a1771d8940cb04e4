"""Quotas and budgets: as the caller states them, and as a search consults them.

- `_stated.py`: the public `Quota` and `Budget`. `_groups.py` matches a quota's keys to groups.
- `_keyword.py`: checks them against the pool, and turns them into `pool.limits`.
- `_limits.py`: which rows those limits still allow. `_amounts.py` adds costs exactly.
- `_search.py`: greedy passes under the limits. `_feasible.py` repairs a dead end.
"""

from ._amounts import times_power_of_two
from ._feasible import in_float64, nearest_feasible
from ._keyword import Constraints, ConstraintsUpToK
from ._limits import as_mask, ranks_within
from ._search import Pass, constrained, first_allowed
from ._stated import Budget, Quota
