"""The road from a public call to compiled arithmetic: choosing a path, and the host's work."""

from ._compute import compute_with, run_staged
from ._method import Method
from ._route import EXACT, EXACT_UP_TO, RANK, Paths, truncation
from ._selector import Selector, choose, staged
from ._units import warn_of_large_column
