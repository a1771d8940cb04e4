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
    """One split. Indices within it count the pool first, then the test set."""

    pool: Any
    rows: Features
    targets: jax.Array  # each row's class as a position in sorted order, or its real value
    encoded: jax.Array  # (rows, classes), one-hot; or (rows, 1), standardised, for regression
    shuffled: jax.Array  # the pool in random order
    key: jax.Array

    @property
    def pool_size(self) -> int:
        return len(self.shuffled)


class Task:
    """The features, targets and splits, on the host.

    Attributes:
        targets: As the caller gave them.
        numbers: The same for regression, and else each class's position in sorted order.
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
            # One program serves every split, so all get room for the most entries.
            lengths = np.diff(self.features.indptr)
            pools = [lengths[pool].sum() for pool, _ in self.splits.values()]
            self._rooms = int(max(pools)), self.features.nnz

    def rows(self, split: int) -> tuple[Any, np.ndarray]:
        """The features and targets of the pool, then of the test set."""
        order = np.concatenate(self.splits[split])
        features = self.features[order]
        if self._standardize:
            pool = features[: self.pool_size].astype(np.float64)
            spread = np.where(np.ptp(pool, axis=0) > 0, pool.std(axis=0), 1)
            features = ((features - pool.mean(axis=0)) / spread).astype(features.dtype)
        return features, self.targets[order]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The origin and the unit of the standardised targets."""
        return float(self.numbers.mean()), float(self.numbers.std()) or 1.0

    def trial(self, split: int, key: jax.Array) -> Trial:
        rows, numbers = self.rows(split)[0], self.numbers[np.concatenate(self.splits[split])]
        if self.regression:
            # R² depends on neither the origin nor the unit, and float32 does.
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
    if isinstance(features, Kernel):
        raise SelectionError(
            "An experiment needs features, not a kernel. Build the kernel in the selector: "
            "lambda X, k, **rest: selector(kernel(X), k, **rest)."
        )
    Gaussian(features).diagonal()  # names a faulty row by its place in the caller's array
    return as_csr(features) if is_sparse(features) else np.asarray(as_matrix(features, "features"))


def has_fractions(targets: Any) -> bool:
    given = np.asarray(as_array(targets))
    return given.dtype.kind == "f" and bool(np.any(given[np.isfinite(given)] % 1))


def _read_targets(targets: Any, size: int, regression: bool) -> tuple[np.ndarray, np.ndarray]:
    """The targets as given, and as numbers."""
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
