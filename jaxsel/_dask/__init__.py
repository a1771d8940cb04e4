"""`select`, `deduplicate`, `nearest` and `explain` on Dask collections.

The caller plans with a few numbers for each row, and Dask's tasks call the functions of one
process on a part of the rows each. No task draws from a shared state, so a retry gives the same.
"""

from ._dispatch import takes_dask
