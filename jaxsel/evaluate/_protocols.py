"""What happens in one cell of an experiment: one split, and one value of each hyperparameter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.status import Status
from ._bound_selector import BoundSelector
from ._failures import usable
from ._models import Compiled, Model
from ._programs import compiled_once
from ._task import Trial

_MEMBERS = 5  # of a committee
_FITS = 2**31  # folded into a cell's key for its models' keys; no round has this number


class Outcome(NamedTuple):
    """A cell's picks. Each field has the budgets along its first axis."""

    chosen: jax.Array  # the labelled rows of the pool, padded with the pool's size
    status: jax.Array
    # If the guide is scored too, its predictions for the test rows, at every budget but the last.
    predictions: jax.Array | None = None


Play = Callable[[BoundSelector, Trial, jax.Array], Outcome]  # the last argument is the cell's key


def fit_key(key: jax.Array, budget: jax.Array) -> jax.Array:
    """A model's key. It is the same for every selector, which keeps their scores paired."""
    return jax.random.fold_in(jax.random.fold_in(key, np.uint32(_FITS)), budget)


@dataclass(frozen=True)
class OneShot:
    budgets: tuple[int, ...]
    prefixes: bool

    @property
    def most_labeled(self) -> int:
        return self.budgets[-1]

    def prepare(self, selector: BoundSelector) -> Play:
        return self._play

    def _play(self, selector: BoundSelector, trial: Trial, key: jax.Array) -> Outcome:
        size, most = trial.pool_size, self.most_labeled
        asked = [most if self.prefixes else k for k in self.budgets]
        calls = {k: selector.pick(k, key, jnp.zeros(size, bool)) for k in dict.fromkeys(asked)}
        chosen = [
            jnp.pad(calls[call][0][:k], (0, most - k), constant_values=size)
            for k, call in zip(self.budgets, asked, strict=True)
        ]
        return Outcome(jnp.stack(chosen), jnp.stack([calls[k][1] for k in asked]))


class _Advice(NamedTuple):
    """What the guide makes of the rows labelled so far."""

    embedding: jax.Array | None  # of the pool
    hints: dict[str, jax.Array]  # the selector's keywords for predictions
    status: jax.Array
    predictions: jax.Array | None  # for the test rows


@dataclass(frozen=True)
class Rounds:
    budgets: tuple[int, ...]
    start: int
    by_class: bool  # whether the start has one row of each class
    guide: Compiled
    guide_is_scored: bool  # if so, one fit serves to score a round and to guide the next

    @property
    def most_labeled(self) -> int:
        return self.start + self.budgets[-1]

    def prepare(self, selector: BoundSelector) -> Play:
        advise: Callable[..., _Advice] = partial(self._advise, selector.wants)
        return partial(self._play, compiled_once(advise) if selector.plain else advise)

    def _play(
        self, advise: Callable[..., _Advice], selector: BoundSelector, trial: Trial, key: jax.Array
    ) -> Outcome:
        size, k = trial.pool_size, self.budgets[0]

        def advance(before: Outcome, number: jax.Array) -> tuple[Outcome, Outcome]:
            keys = jax.random.split(jax.random.fold_in(key, number))
            labeled = jnp.zeros(size, bool).at[before.chosen].set(True, mode="drop")
            advice = advise(trial, before.chosen, fit_key(key, number * k), keys[0])
            guided = selector
            if advice.embedding is not None:
                data = np.array(advice.embedding) if selector.plain else advice.embedding
                guided = replace(selector, data=data)
            batch, latest = guided.pick(k, keys[1], labeled, labeled=labeled, **advice.hints)
            chosen = jax.lax.dynamic_update_slice(before.chosen, batch, [self.start + number * k])
            status = before.status
            for later in advice.status, latest:  # the first failure stands
                status = jnp.where(usable(status), jnp.maximum(status, later), status)
            return Outcome(chosen, status), Outcome(chosen, status, advice.predictions)

        first = jnp.pad(self._first(trial), (0, self.budgets[-1]), constant_values=size)
        state, numbers = Outcome(first, jnp.int32(Status.OK)), jnp.arange(len(self.budgets))
        if selector.plain:
            rounds = []
            for number in numbers:
                state, latest = advance(state, number)
                rounds.append(latest)
            outcome = jax.tree.map(lambda *parts: jnp.stack(parts), *rounds)
        else:
            outcome = jax.lax.scan(advance, state, numbers)[1]
        # A round's guide was fitted to the labels of the round before.
        return outcome._replace(predictions=jax.tree.map(lambda x: x[1:], outcome.predictions))

    def _advise(
        self,
        wants: dict[str, str],
        trial: Trial,
        chosen: jax.Array,
        key: jax.Array,
        committee_key: jax.Array,
    ) -> _Advice:
        pool, test = slice(trial.pool_size), slice(trial.pool_size, None)
        fitted = self.guide._fitted(trial, chosen, key)

        def member(key: jax.Array) -> jax.Array:
            return self.guide._fitted(trial, chosen, key, bootstrap=True).predict(pool)

        offers = {
            "probabilities": lambda: fitted.predict(pool),
            "committee": lambda: jax.vmap(member)(jax.random.split(committee_key, _MEMBERS)),
        }
        hints = {name: offers[kind]() for name, kind in wants.items()}
        embedding = None if fitted.embed is None else fitted.embed(pool)
        # A network that diverged must not pass for a guide, whether or not the selector notices.
        given = jax.tree.leaves((embedding, hints)) if isinstance(self.guide, Model) else []
        finite = jnp.array([jnp.isfinite(x).all() for x in given], bool).all()
        status = jnp.where(finite, jnp.int32(Status.OK), jnp.int32(Status.NOT_FINITE))
        predictions = fitted.predict(test) if self.guide_is_scored else None
        return _Advice(embedding, hints, status, predictions)

    def _first(self, trial: Trial) -> jax.Array:
        """The rows that are labelled from the start."""
        shuffled = trial.shuffled.astype(jnp.int32)
        if not self.by_class:
            return shuffled[: self.start]
        classes = trial.encoded[shuffled]
        return jnp.where(classes.any(axis=0), shuffled[classes.argmax(axis=0)], len(shuffled))
