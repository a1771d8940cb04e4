"""An experiment's data: checked once, then cut up for each split."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.inputs import (
    Features,
    as_array,
    as_classes,
    as_csr,
    as_features,
    as_matrix,
    as_real,
    as_switch,
    is_sparse,
    on_device,
)
from .._core.operators import Kernel
from .._core.status import SelectionError
from ..kernels import Gaussian
from ._splits import as_splits


class Trial(NamedTuple):
    """One split's data, as arrays for compiled code. Its rows are the pool, and then the test set.

    Attributes:
        pool: The features of the rows that a selector chooses from.
        rows: The features of the pool and of the test set.
        targets: Each row's class as a position in sorted order, or its real value.
        encoded: The targets one-hot, shape (rows, classes); or for regression standardised, shape
            (rows, 1).
        shuffled: A random permutation of the pool's indices, seeded by the split's number.
        key: The split's random key, as the raw array of `jax.random.key_data`.
    """

    pool: Any
    rows: Features
    targets: jax.Array
    encoded: jax.Array
    shuffled: jax.Array
    key: jax.Array

    @property
    def pool_size(self) -> int:
        return len(self.shuffled)


class Task:
    """The features, targets and splits, on the host.

    Attributes:
        features: A NumPy array or a SciPy CSR matrix, shape (n, d).
        targets: As the caller gave them, shape (n,).
        numbers: The targets as numbers: their real values for regression, and else each class's
            position in sorted order.
        splits: By each split's number, the row indices of its pool and of its test set.
    """

    def __init__(
        self, features: Any, targets: Any, splits: Any, standardize: Any, regression: bool
    ) -> None:
        self.features = _on_host(features)
        self.size, self.regression = self.features.shape[0], regression
        self.targets, self.numbers = _read_targets(targets, self.size, regression)
        self.splits = as_splits(splits, self.size)
        self.pool_size = len(next(iter(self.splits.values()))[0])
        self._standardize = as_switch(standardize, "standardize")
        self._rooms: tuple[int | None, ...] = None, None
        if is_sparse(self.features):
            if standardize:
                raise SelectionError("standardize=True needs dense features. Pass X.toarray().")
            # One compiled program serves every split, so each sparse matrix is padded to the most
            # stored entries that any split needs: one count for pools, and one for all rows.
            lengths = np.diff(self.features.indptr)
            pools = [lengths[pool].sum() for pool, _ in self.splits.values()]
            self._rooms = int(max(pools)), self.features.nnz

    def rows(self, split: int) -> tuple[Any, np.ndarray]:
        """One split's features and targets: the rows of its pool, and then those of its test set.

        With `standardize`, each column is centred and scaled by the pool's mean and deviation.
        """
        order = np.concatenate(self.splits[split])
        features = self.features[order]
        if self._standardize:
            pool = features[: self.pool_size].astype(np.float64)
            spread = np.where(np.ptp(pool, axis=0) > 0, pool.std(axis=0), 1)
            features = ((features - pool.mean(axis=0)) / spread).astype(features.dtype)
        return features, self.targets[order]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The mean and the standard deviation of all targets. A deviation of 0 becomes 1."""
        return float(self.numbers.mean()), float(self.numbers.std()) or 1.0

    def trial(self, split: int, key: jax.Array) -> Trial:
        """The split of this number as a `Trial`, with a key derived from the experiment's `key`."""
        rows, numbers = self.rows(split)[0], self.numbers[np.concatenate(self.splits[split])]
        if self.regression:
            # Standardising leaves R² as it is, and keeps the digits that float32 would lose on
            # targets with a large mean.
            origin, unit = self.scale
            encoded = ((numbers - origin) / unit)[:, None].astype(np.float32)
        else:
            encoded = numbers[:, None] == np.arange(self.numbers.max() + 1)
        return Trial(
            as_features(rows[: self.pool_size], self._rooms[0]),
            as_features(rows, self._rooms[1]),
            on_device(numbers),
            on_device(encoded),
            jnp.asarray(np.random.default_rng([split, 1]).permutation(self.pool_size)),
            jax.random.key_data(jax.random.fold_in(key, split)),
        )


def _on_host(features: Any) -> Any:
    """The features, checked, as a NumPy array or a SciPy CSR matrix."""
    if isinstance(features, Kernel):
        raise SelectionError(
            "An experiment needs features, not a kernel. Build the kernel in the selector: "
            "lambda X, k, **rest: selector(kernel(X), k, **rest)."
        )
    # This is called only for its checks. Made before the rows are split, they name a faulty row by
    # its place in the caller's array.
    Gaussian(features).diagonal()
    return as_csr(features) if is_sparse(features) else np.asarray(as_matrix(features, "features"))


def has_fractions(targets: Any) -> bool:
    """Whether any finite target is not a whole number, so that the targets cannot be classes."""
    given = np.asarray(as_array(targets))
    return given.dtype.kind == "f" and bool(np.any(given[np.isfinite(given)] % 1))


def _read_targets(targets: Any, size: int, regression: bool) -> tuple[np.ndarray, np.ndarray]:
    """The targets as given, and as numbers: real values, or each class's sorted position."""
    given = np.asarray(as_array(targets))
    if given.shape != (size,):
        raise SelectionError(f"targets must have shape ({size},), not {given.shape}.")
    if regression:
        given = as_real(given, "targets")
        known = np.isfinite(given)
    else:
        if has_fractions(given):
            raise SelectionError(
                "The targets have fractions, so they are not classes. Pass a model for "
                "regression, such as evaluate.KernelRidge(regression=True)."
            )
        codes = np.asarray(as_classes(targets, None)[0])
        known = codes >= 0
    if not known.all():
        raise SelectionError(f"The target of row {known.argmin()} is missing. Leave that row out.")
    return given, given if regression else codes
