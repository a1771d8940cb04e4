"""The Tanimoto kernel on fingerprints."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._core.inputs import Features, as_features
from .._core.numerics import safe_divisor
from .._core.operators import Bound, Kernel, Operator, clean, keep_faulty_frame, products, row_sums
from .._core.records import per_row, record
from .._core.status import Status, require


def tanimoto(bits: Features) -> Kernel:
    """|a ∩ b| / |a ∪ b| for two rows' sets of bits: the usual similarity of chemical fingerprints.

    With it, `k_center` gives the MaxMin picks. A fingerprint with no bit set is picked last.

    Args:
        bits: 0s and 1s, dense or sparse, with one row per item.

    >>> from jaxsel import kernels
    >>> kernels.tanimoto([[1, 1, 0], [0, 1, 0]]).matrix().tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    kernel = Tanimoto(as_features(bits))
    keep_faulty_frame(kernel, bits)
    return kernel


class Tanimoto(Kernel):
    features: Features = per_row()

    @property
    def size(self) -> int:
        return self.features.shape[0]

    def _bind(self, valid: jax.Array) -> Bound[Operator]:
        bits, finite = clean(self.features, valid)
        others = row_sums(lambda x: (x != 0) & (x != 1), bits) > 0
        binary = require(
            ~others.any(),
            Status.INVALID_ARGUMENT,
            "tanimoto needs 0s and 1s, but row {0} has other values. Unpack bytes with "
            "numpy.unpackbits, or pass counts > 0.",
            jnp.argmax(others),
        )
        counts = row_sums(jnp.abs, bits)
        return Bound(_Overlaps(products(bits), counts), counts == 0, finite | binary)


@record
class _Overlaps(Operator):
    """The Tanimoto matrix, |a ∩ b| / (|a| + |b| − |a ∩ b|), computed as it is read."""

    shared: Operator  # |a ∩ b|, which is the inner product of two rows
    counts: jax.Array  # |a|, the number of bits set in each row, shape (n,)

    @property
    def size(self) -> int:
        return len(self.counts)

    def diagonal(self) -> jax.Array:
        return jnp.sign(self.counts)

    def columns(self, indices: jax.Array) -> jax.Array:
        shared = self.shared.columns(indices)
        return shared / safe_divisor(self.counts[:, None] + self.counts[indices] - shared)

    def take(self, rows: jax.Array) -> Operator:
        return _Overlaps(self.shared.take(rows), self.counts[rows])
