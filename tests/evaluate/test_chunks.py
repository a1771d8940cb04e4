import jax
import jax.numpy as jnp
import numpy as np

import jaxsel
from jaxsel.evaluate._chunks import _BATCHED_LAPACK


def test_only_sweeps_that_batch_a_factorisation_are_run_in_turn():
    points, ridges = np.tri(8), np.ones(3)

    def batches(cell):
        return _BATCHED_LAPACK.search(jax.jit(jax.vmap(cell)).lower(ridges).as_text())

    assert batches(lambda ridge: jnp.linalg.solve(ridge * points, points))
    assert batches(lambda ridge: jnp.linalg.eigh(ridge * points))
    assert batches(lambda ridge: jnp.linalg.cholesky(ridge * points))
    assert not batches(lambda ridge: jnp.linalg.solve(points, ridge * points))
    assert not batches(lambda ridge: jaxsel.rpe(points, 2, ridge=ridge))
