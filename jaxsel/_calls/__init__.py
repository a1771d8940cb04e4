"""The road from a public call to compiled arithmetic: choosing a path, and the host's work.

A *method* (`_method.py`) is a function of an operator, which is the kernel on the valid rows, and a
pool of masks. For a selector, `_selector.py` runs these steps:

1. `_route.py` chooses a path from the sizes, `exact`, `rank` and `target`.
2. `_request.py` converts, pads and checks the input, and `_target.py` appends a target's rows.
3. `_working_set.py` shrinks it to a sample, if the path has one.
4. `_picks.py` calls the method, and `_informative.py` counts the picks that a tie rule made.

`_compute.py` does the like for a result that is not a selection. Both pad, cut back and place by
way of `_adapter.py`, which a function that has no kernel uses directly.
"""

from ._adapter import Adapter
from ._compute import compute_with, second_input
from ._method import Method
from ._route import EXACT, EXACT_UP_TO, RANK, Paths, truncation
from ._selector import Selector, choose, staged
from ._units import warn_of_large_column
