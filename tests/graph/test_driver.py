"""What the driver runs on other threads behaves as it would on the caller's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsel._neighbors import concurrently


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit, jax.vmap])
def test_both_results_come_back_in_the_callers_precision(x64, transform):
    values = np.array([1 + 2.0**-40, 3])
    both = transform(lambda x: concurrently(jnp.negative, jnp.square, x))(values)
    np.testing.assert_array_equal(both, [-values, values**2])


def test_a_failure_on_the_other_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        concurrently(abs, lambda x: 1 / x, 0)
