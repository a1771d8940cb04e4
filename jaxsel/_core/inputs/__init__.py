"""Converting and checking what the caller passes."""

from ._arrays import (
    Features,
    as_array,
    as_count,
    as_features,
    as_key,
    as_matrix,
    as_real,
    as_switch,
    fits_jax,
    on_device,
    refuse_gap,
    sparse_features,
    stack_samples,
)
from ._classes import Classes, as_classes, as_ranks, check_classes, read_classes
from ._containers import as_csr, count_rows_of, is_bcoo, is_jax_sparse, is_scipy, is_sparse, rows_of
from ._frames import RECIPE, is_instance
from ._keywords import (
    Count,
    Importance,
    Keyword,
    Parameters,
    PerRow,
    PoolKeyword,
    Real,
    Rows,
    Static,
    Subset,
    Switch,
)
from ._partitioned import is_dask, lazy_rows, partitions_of
from ._pool import (
    Pool,
    as_indices,
    as_labeled,
    as_valid,
    bound_on_labeled,
    check_count,
    check_indices,
    check_range,
    make_pool,
    refuse_count,
)
from ._probabilities import Probabilities
from ._signatures import asks_for, parameters_of
