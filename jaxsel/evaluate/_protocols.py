"""How the rows are picked in one cell of an experiment: all at once, or in rounds.

A *cell* is one run of a selector: one split, with one value of each hyperparameter. The split comes
as a `Trial`, whose first rows are the *pool* to pick from, and whose other rows are the test set. A
*budget* is a number of picks at which a model will be scored.

`OneShot` and `Rounds` are the two *protocols*. The `prepare` of each returns a function that runs
one cell, and gives an `Outcome`.
"""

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

# How many bootstrapped models make a committee.
_MEMBERS = 5
# Folded into a cell's key to derive the keys for fitting models. The selector's keys are derived
# from the number of the round, which is never this large.
_FITS = 2**31


class Outcome(NamedTuple):
    """A cell's picks. Each field has the budgets along its first axis.

    Attributes:
        chosen: The pool's labelled rows, shape (budgets, most labelled), padded with the pool's
            size.
        status: The `Status` of the picks, shape (budgets,).
        predictions: If the model that guides the selector is scored too, its predictions for the
            test rows at every budget but the last. Otherwise None.
    """

    chosen: jax.Array
    status: jax.Array
    predictions: jax.Array | None = None


Play = Callable[[BoundSelector, Trial, jax.Array], Outcome]  # the last argument is the cell's key


def fit_key(key: jax.Array, budget: jax.Array) -> jax.Array:
    """The key for fitting a model after `budget` picks, from the cell's key.

    It is the same for every selector, which keeps their scores paired.
    """
    return jax.random.fold_in(jax.random.fold_in(key, np.uint32(_FITS)), budget)


@dataclass(frozen=True)
class OneShot:
    """Picking with no labels: one call of the selector for each budget.

    Attributes:
        budgets: The numbers of picks, in ascending order.
        prefixes: Whether to call the selector for the largest budget alone, and to take its first
            picks for the others.
    """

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
    """What a round takes from the guide, the model that is fitted to the rows labelled so far.

    Attributes:
        embedding: The guide's embedding of the pool, if it has `embed`.
        hints: The guide's predictions for the pool, by the selector's keyword that takes them.
        status: NOT_FINITE if a caller's `Model` gave NaN or infinity in those two, and else OK.
        predictions: The guide's predictions for the test rows, if it is scored too.
    """

    embedding: jax.Array | None
    hints: dict[str, jax.Array]
    status: jax.Array
    predictions: jax.Array | None


@dataclass(frozen=True)
class Rounds:
    """Active learning: each round fits a model to the labelled rows, and then picks a batch.

    The rounds are one `lax.scan`. For a selector that cannot be traced they are a Python loop.

    Attributes:
        budgets: The number of picks after each round: k, 2k, and so on, for batches of k.
        start: How many random rows are labelled before the first round.
        by_class: Whether those are one row of each class.
        guide: The model that is fitted in each round, and whose predictions the selector may use.
        guide_is_scored: Whether the guide is also among the models that are scored. One fit then
            serves both to score a round and to guide the next.
    """

    budgets: tuple[int, ...]
    start: int
    by_class: bool
    guide: Compiled
    guide_is_scored: bool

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
        # The guide of round r was fitted to the labels after round r − 1, and so scores that
        # round's budget. The first guide saw only the starting rows, which are no budget.
        return outcome._replace(predictions=jax.tree.map(lambda x: x[1:], outcome.predictions))

    def _advise(
        self,
        wants: dict[str, str],
        trial: Trial,
        chosen: jax.Array,
        key: jax.Array,
        committee_key: jax.Array,
    ) -> _Advice:
        """Fit the guide to the rows `chosen`, and make the predictions that the selector needs.

        `wants` maps each of the selector's keywords for them to "probabilities" or "committee".
        """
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
        """The pool's rows that are labelled before the first round, shape (start,).

        With `by_class`, a class that the pool lacks gets the pool's size, which marks padding.
        """
        shuffled = trial.shuffled.astype(jnp.int32)
        if not self.by_class:
            return shuffled[: self.start]
        classes = trial.encoded[shuffled]
        return jnp.where(classes.any(axis=0), shuffled[classes.argmax(axis=0)], len(shuffled))
