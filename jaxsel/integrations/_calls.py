"""Calling a selector on behalf of a scikit-learn style object."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._core.results import Selection
from .._select import select


def indices_from(
    selector: Callable[..., Any] | None,
    features: Any,
    k: int,
    random_state: np.random.RandomState,
    **keywords: Any,
) -> np.ndarray:
    """The rows that `selector` picks, or `select` if it is None, as NumPy integers.

    Its key is drawn from `random_state`. A failed selection raises, and empty slots are left out.
    """
    key = jax.random.key(random_state.randint(2**31 - 1))
    picked = (selector or select)(features, k, key=key, **keywords)
    if isinstance(picked, Selection):
        return np.array(picked.check().indices, int)[np.asarray(picked.filled)]
    return np.array(picked, int)
