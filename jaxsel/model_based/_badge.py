"""BADGE: batch active learning by diverse gradient embeddings.

The source is Ash et al. 2020 (https://arxiv.org/abs/1906.03671). Let x_i be the input of the
model's last layer for item i, p_i its predicted probabilities, and ŷ_i its likeliest class.

1. Embed item i as g_i = (p_i − e_ŷ) ⊗ x_i, where e_ŷ is one-hot. That is the gradient of the
   cross-entropy by the last layer's weights, if ŷ_i were the label.
2. Draw k items by k-means++ seeding: each with a probability in proportion to its squared distance
   from the nearest g that is picked or labelled already.

The g_i are never formed. Their kernel is the elementwise product of the kernel of the x_i and the
inner products of the p_i − e_ŷ.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from .._core.inputs import Features, Probabilities, keeps_origin
from .._core.numerics import uniforms_at
from .._core.operators import DenseProducts, Kernel, Product
from .._core.results import Selection
from .._optim import GreedyInfo, among, check_gains, distances_to, seed_centers
from ..extend import Operator, Picks, Pool, selector
from ..kernels import Linear, feature_kernel


@keeps_origin
def badge(
    data: Kernel | Features,
    k: int,
    *,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
) -> Selection[GreedyInfo]:
    """Draw items whose gradients are large and unlike, by k-means++ seeding (Ash et al. 2020).

    An item's gradient is g = (p − e_ŷ) ⊗ x, with ŷ its likeliest class. It is never formed, since
    g_i · g_j is the product of two short inner products. Labelled items count as earlier picks;
    with none, the first pick has the longest g. `info.gains` holds each pick's squared distance
    from the nearest earlier one, or for such a first pick, from zero.

    Args:
        data: The inputs of the model's last layer, which get `kernels.Linear(features)`; or a
            kernel other than `Gram`.
        k: How many items to choose.
        key: A JAX key. Required.
        labeled: Items already chosen, as a mask or as indices.
        valid: A mask whose False rows are padding.
        probabilities: The model's predictions, shape (n, classes). Required.

    >>> import jax, jaxsel
    >>> predicted = [[0.6, 0.4], [0.6, 0.4], [0.9, 0.1]]
    >>> key = jax.random.key(0)
    >>> jaxsel.badge([[1], [1], [1]], 2, key=key, probabilities=predicted).indices.tolist()
    [0, 2]
    """
    kernel = feature_kernel(data, Linear, "badge")
    return _badge(kernel, k, key=key, labeled=labeled, valid=valid, probabilities=probabilities)


@selector(cost=1, slots=True, probabilities=Probabilities())
def _badge(
    kernel: Operator, pool: Pool, slots: int, *, key: jax.Array, probabilities: jax.Array
) -> Picks:
    likeliest = probabilities.argmax(axis=1, keepdims=True) == jnp.arange(probabilities.shape[1])
    gradients = Product(kernel, DenseProducts(probabilities - likeliest))
    lengths = gradients.diagonal()
    longest = jnp.arange(kernel.size) == jnp.argmax(among(pool.candidates, lengths))
    quantiles = uniforms_at(key, jnp.arange(slots)[:, None])
    to_labeled, weights = distances_to(gradients, pool.labeled), pool.valid.astype(kernel.dtype)
    indices, gains = seed_centers(gradients, pool, to_labeled, weights, longest, quantiles)
    # With nothing labelled, the first pick has no earlier one to be measured from. Report ‖g‖².
    gains = jnp.where(jnp.isinf(gains), lengths[indices], gains)
    return Picks(indices, GreedyInfo(gains), check_gains(gains), informative=gains > 0)
