"""`select`, `deduplicate`, `nearest` and `explain` on Dask collections.

The calling process holds only a few numbers for each row, and plans the work. Each of Dask's tasks
runs one of the in-memory functions on a part of the rows. No task draws from a shared random state,
so a task that is retried gives the same result.
"""

from ._dispatch import takes_dask
