"""Models that are fitted to the chosen rows inside `jit`: our two small ones, and the caller's.

Each has a method `_fitted(trial, chosen, key)`. A `Trial` holds the rows of one split: first the
pool that is chosen from, and then the test set. `chosen` has a fixed length, and holds the indices
of the labelled rows, padded with the pool's size.
"""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve

from .._core.compilation import top_along_rows
from .._core.inputs import Real, as_count, as_switch, is_sparse
from .._core.numerics import safe_divisor
from .._core.operators import centered_products
from .._core.status import SelectionError
from ._task import Trial

_LEAST_PROBABILITY = 1e-3


class Fitted(NamedTuple):
    """A fitted model, as functions that take a slice of the split's rows, such as its test set."""

    predict: Callable[[slice], jax.Array]  # probabilities (rows, classes), or real values (rows,)
    embed: Callable[[slice], jax.Array] | None = None


@dataclass(frozen=True, kw_only=True)
class Smoother(abc.ABC):
    """A linear smoother: a model whose predictions are S y, for the labelled rows' targets y.

    S depends on the features alone, and each of its rows sums to 1. For classes y is one-hot. For
    regression y is standardised, and so are the predictions.
    """

    regression: bool = False

    def __post_init__(self) -> None:
        as_switch(self.regression, "regression")

    def _fitted(
        self, trial: Trial, chosen: jax.Array, key: jax.Array, bootstrap: bool = False
    ) -> Fitted:
        """The model fitted to the pool's rows `chosen`, in which the pool's size is padding.

        With `bootstrap`, each labelled row gets a random weight, which is drawn with `key`.
        """
        size, everyone = trial.pool_size, jnp.ones(len(trial.targets), bool)
        points, unit = centered_products(trial.rows, None, everyone)
        in_pool = (jnp.arange(len(everyone)) < size).astype(points.dtype)
        variance = safe_divisor(
            in_pool @ points.distances_to_means(in_pool[:, None] / size)[:, 0] / size
        )
        # Rubin's Bayesian bootstrap gives each row an exponential weight. Unlike resampling, it
        # drops no row, so no member of a committee loses a class.
        weights = jax.random.exponential(key, chosen.shape) if bootstrap else 1.0
        weights = jnp.where(chosen < size, weights, 0).astype(points.dtype)
        chosen = jnp.minimum(chosen, size - 1)
        distances = points.distances(chosen) / variance
        smoother = self._smoother(distances, chosen, weights, unit * jnp.sqrt(variance))
        predicted = smoother @ trial.encoded[chosen].astype(points.dtype)
        if self.regression:
            return Fitted(predicted[:, 0].__getitem__)
        # Least squares on one-hot targets estimates the probabilities themselves (Sugiyama 2010),
        # but can fall below 0. So raise them to a floor, and normalise again.
        predicted = jnp.maximum(predicted, _LEAST_PROBABILITY)
        return Fitted((predicted / predicted.sum(axis=1, keepdims=True)).__getitem__)

    @abc.abstractmethod
    def _smoother(
        self, distances: jax.Array, chosen: jax.Array, weights: jax.Array, unit: jax.Array
    ) -> jax.Array:
        """S, shape (rows, m), which takes the m chosen rows' targets to predictions at every row.

        Args:
            distances: ‖x_i − x_j‖² / unit², from every row i to each chosen row j, shape (rows, m).
            chosen: The indices of the chosen rows, shape (m,).
            weights: The weight of each chosen row in the fit, which is 0 for padding, shape (m,).
            unit: The root mean squared distance of the pool's rows from their mean.
        """


@dataclass(frozen=True)
class NearestNeighbors(Smoother):
    """Predicts the vote, or the mean, of the nearest labelled rows.

    Attributes:
        neighbors: How many of the nearest rows count.
        regression: Whether targets are numbers, scored by R², or classes, scored by accuracy.
    """

    neighbors: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.neighbors, "neighbors", minimum=1)

    def _smoother(
        self, distances: jax.Array, chosen: jax.Array, weights: jax.Array, unit: jax.Array
    ) -> jax.Array:
        nearness = jnp.where(weights > 0, -distances, -jnp.inf)
        if self.neighbors == 1:  # several times quicker than top_k
            nearest = nearness.argmax(axis=1, keepdims=True)
        else:
            nearest = top_along_rows(nearness, min(self.neighbors, len(chosen)))[1]
        votes = weights * jnp.any(nearest[:, :, None] == jnp.arange(len(chosen)), axis=1)
        return votes / safe_divisor(votes.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class KernelRidge(Smoother):
    """Ridge regression with a Gaussian kernel, about the mean of the labelled targets.

    Classes are fitted as one-hot columns.

    Attributes:
        ridge: What is added to the kernel's diagonal.
        bandwidth: σ in the kernel exp(−‖x − y‖² / (2σ²)). The default is the root mean squared
            distance of the pool's rows from their mean, as for `kernels.Gaussian(pool)`.
        regression: Whether targets are numbers, scored by R², or classes, scored by accuracy.
    """

    ridge: float = 0.1
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        positive = Real(above=0)
        for name in ("ridge", "bandwidth"):
            positive.check(positive.read(getattr(self, name), name), name, jnp.result_type(float))

    def _smoother(
        self, distances: jax.Array, chosen: jax.Array, weights: jax.Array, unit: jax.Array
    ) -> jax.Array:
        """S = 1 μᵀ + K √W (√W K_c √W + ridge I)⁻¹ √W (I − 1 μᵀ).

        K is the kernel from every row to the chosen ones, and K_c that among the chosen ones. W is
        the diagonal matrix of the weights, and μ holds the weights divided by their sum.
        """
        rate = 0.5 if self.bandwidth is None else 0.5 * (unit / self.bandwidth) ** 2
        basis, roots = jnp.exp(-rate * distances), jnp.sqrt(weights)
        identity, mean = (
            jnp.eye(len(chosen), dtype=basis.dtype),
            weights / safe_divisor(weights.sum()),
        )
        system = roots[:, None] * basis[chosen] * roots + self.ridge * identity
        fitted = solve(system, roots[:, None] * (identity - mean), assume_a="pos")
        return mean + basis * roots @ fitted


@dataclass(frozen=True)
class Model:
    """Your own model, as an experiment's `model` or `guide`. JAX must be able to trace it.

    Attributes:
        fit: `fit(key, features, targets, mask)` trains from scratch and returns any parameters. It
            gets the labelled rows, padded to a fixed number with rows whose `mask` is False.
            Classes are int32 positions in `np.unique(targets)`, and real values keep their units.
        predict: `predict(params, features)` gives class probabilities, shape (rows, classes), or
            real values, shape (rows,).
        embed: `embed(params, features)` gives a vector for each row. If the guide has it,
            selectors get those vectors as their data.
        regression: Whether targets are numbers. By default, the shape of the predictions tells.

    >>> import jax, jax.numpy as jnp, jaxsel
    >>> from jaxsel import evaluate
    >>> from sklearn.datasets import load_iris
    >>> def class_means(key, features, targets, mask):
    ...     members = jax.nn.one_hot(targets, 3) * mask[:, None]
    ...     return members.T @ features / members.sum(axis=0)[:, None]
    >>> def predict(means, features):
    ...     return jax.nn.softmax(-jnp.sum((features[:, None] - means) ** 2, axis=2))
    >>> model, (X, y) = evaluate.Model(class_means, predict), load_iris(return_X_y=True)
    >>> options = {"batch_size": 4, "rounds": 2, "model": model, "guide": model}
    >>> evaluate.active_learning(jaxsel.badge, X, y, **options)
    Results(split: 10, budget: 2)
    """

    fit: Callable[[jax.Array, jax.Array, jax.Array, jax.Array], Any]
    predict: Callable[[Any, jax.Array], jax.Array]
    embed: Callable[[Any, jax.Array], jax.Array] | None = None
    _: KW_ONLY
    regression: bool | None = None
    _row_shape: tuple[int, ...] = field(default=(), repr=False)  # as the caller gave the rows

    def __post_init__(self) -> None:
        for name in ("fit", "predict", *["embed"] * (self.embed is not None)):
            if not callable(getattr(self, name)):
                raise SelectionError(f"{name} must be a function, not {getattr(self, name)!r}.")
        if self.regression is not None:
            as_switch(self.regression, "regression")

    def _fitted(
        self, trial: Trial, chosen: jax.Array, key: jax.Array, bootstrap: bool = False
    ) -> Fitted:
        """The model fitted to the pool's rows `chosen`, in which the pool's size is padding.

        With `bootstrap`, the labelled rows are first resampled with replacement.
        """
        rows = trial.rows.todense() if is_sparse(trial.rows) else trial.rows
        rows, mask = rows.reshape(len(rows), *self._row_shape), chosen < trial.pool_size
        # The padding repeats a labelled row, so that the model never sees an unlabelled row's
        # target, even if it ignores the mask.
        chosen = jnp.where(mask, chosen, jnp.minimum(chosen.min(), trial.pool_size - 1))
        if bootstrap:
            key, draw = jax.random.split(key)
            chosen = chosen[jax.random.categorical(draw, jnp.log(mask * 1.0), shape=mask.shape)]
        params, embed = self.fit(key, rows[chosen], trial.targets[chosen], mask), self.embed

        def predictions(part: slice) -> jax.Array:
            predicted = jnp.asarray(self.predict(params, rows[part]))
            return self._checked(predicted, len(rows[part]), classes=trial.encoded.shape[1])

        def embedding(part: slice) -> jax.Array:
            assert embed is not None
            vectors, count = jnp.asarray(embed(params, rows[part])), len(rows[part])
            if vectors.shape[:1] != (count,):
                raise SelectionError(
                    f"embed must give a vector for each of {count} rows, not shape {vectors.shape}."
                )
            return vectors.reshape(count, -1)

        return Fitted(predictions, None if embed is None else embedding)

    def _checked(self, predicted: jax.Array, count: int, classes: int) -> jax.Array:
        """The predictions for `count` rows, if they suit the targets, in at least float32."""
        shape, real = predicted.shape, jnp.issubdtype(predicted.dtype, jnp.floating)
        if self.regression:
            wanted, suits = f"real values of shape ({count},)", shape in ((count,), (count, 1))
        else:
            wanted = f"probabilities of shape ({count}, {classes})"
            suits = len(shape) == 2 and shape[0] == count and shape[1] >= classes
        if not (real and suits):
            raise SelectionError(
                f"predict must give {wanted}, not an array of shape {shape} and type "
                f"{predicted.dtype}. A classifier of two classes gives a column for each."
            )
        predicted = predicted.astype(jnp.promote_types(predicted.dtype, jnp.float32))
        return predicted.ravel() if self.regression else predicted

    def _predicts_numbers(self, labels: int) -> bool:
        """Whether the model predicts one real number a row, rather than class probabilities.

        It is traced, and not run, on as many rows as `labels` says, with integer targets.
        """

        def predicted() -> jax.Array:
            rows = jnp.zeros((labels, *self._row_shape))
            targets, mask = jnp.zeros(labels, jnp.int32), jnp.ones(labels, bool)
            return jnp.asarray(self.predict(self.fit(jax.random.key(0), rows, targets, mask), rows))

        try:
            found = jax.eval_shape(predicted)
        except Exception as error:
            error.add_note(
                "The Model was being traced with integer targets, to see whether it predicts "
                "classes. If it predicts numbers, pass regression=True to evaluate.Model."
            )
            raise
        return found.size == labels and jnp.issubdtype(found.dtype, jnp.floating)


Compiled = Smoother | Model  # the models that run inside the compiled program
