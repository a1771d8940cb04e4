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
    naming_gaps,
    on_device,
    refuse_gap,
    sparse_features,
    stack_samples,
)
from ._classes import Classes, as_classes, as_ranks, check_classes, read_classes
from ._containers import (
    as_csr,
    count_rows_of,
    has_vectors,
    is_bcoo,
    is_jax_sparse,
    is_scipy,
    is_sparse,
    read_vectors,
    rows_of,
)
from ._frames import RECIPE, aligned, is_frame_or_column, is_instance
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
from ._lazy_rows import lazy_rows
from ._origin import (
    Digest,
    Origin,
    Reading,
    digest_features,
    digest_index,
    joined,
    keeps_origin,
    origin_of,
    refuse_change,
    with_origin,
)
from ._partitioned import (
    in_memory,
    is_dask,
    partitions_of,
    removing_spills,
    shuffled_partitions,
)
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
from ._probabilities import OptionalProbabilities, Probabilities
from ._signatures import asks_for, parameters_of
from ._vectors import NULL, Vectors, commonest_length
