"""Kernels as the caller states them, and the operators that methods compute with.

A `Kernel` holds the caller's data as it came, NaN and all. To *bind* it is to check its valid rows
and settle its defaults from them. That gives an `Operator`: a symmetric n × n matrix L, zero in the
padding, which is read by columns or products and need never be formed.
"""

from ._algebra import Product, Scaled, Sum, by_mass
from ._arguments import Companion, as_kernel, bind_compiled, keep_faulty_frame, with_frame
from ._distances import FEW_FEATURES, distance_matrix, pairwise_distances, squared_distances
from ._kernel import Bound, Kernel, bind, fingerprints, name_gap
from ._operator import (
    Operator,
    dense_factor,
    densifies,
    distances_to_means_in_blocks,
    reserve_square,
    standardized,
)
from ._products import DenseProducts, SparseProducts, centered_products, power_of_two, products
from ._radial import Radial
from ._rows import (
    check_finite,
    check_scale,
    clean,
    empty_rows,
    hash_rows,
    map_entries,
    row_peaks,
    row_sums,
    with_remainder,
)
from ._stored import Stored, StoredDistances, check_similarities, check_symmetric, refuse_distances
