"""A set function, stated by the gain of each next item."""

import abc
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, dataclass_transform

import jax

from .._core.inputs import Pool
from .._core.operators import Operator
from .._core.records import as_pytree, per_row, static
from .._core.results import Picks
from ._greedy import GreedyInfo, absorb, check_gains, greedy_steps


@dataclass_transform(frozen_default=True, field_specifiers=(field, static, per_row))
class Objective(abc.ABC):
    """What greedy search maximises. A subclass is a frozen dataclass and a pytree.

    Its fields are its parameters, which may be traced. Mark those with an entry for each row with
    `per_row()`, and those that are not numbers with `static()`. A sparse matrix, SciPy's or JAX's,
    reaches the methods as a `BCOO`. The state is any pytree of arrays that keep their shapes, which
    need not follow n.

    Attributes:
        additive: Whether the gains of a set's items sum to its value. Only then does a search under
            constraints weigh gains against costs, and compare several passes.
    """

    additive: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        as_pytree(dataclass(frozen=True, eq=False)(cls))

    @abc.abstractmethod
    def start(self, kernel: Operator, pool: Pool) -> Any:
        """The state of the empty set."""

    @abc.abstractmethod
    def gains(self, kernel: Operator, state: Any) -> jax.Array:
        """What adding each row would gain, shape (n,). Only the candidates' entries are read."""

    @abc.abstractmethod
    def add(self, kernel: Operator, state: Any, item: jax.Array) -> Any:
        """The state once the row numbered `item` is in the set."""

    def gains_of(self, kernel: Operator, state: Any, items: jax.Array) -> jax.Array:
        """The gains of some rows. Define it only if no gain ever rises or is negative.

        The search is then lazy (Minoux 1978): it updates only the gains that could be the best.
        """
        return self.gains(kernel, state)[items]

    def add_labeled(self, kernel: Operator, state: Any, labeled: jax.Array) -> Any:
        """The state once the rows of a mask are in the set. By default they are added in turn."""
        return absorb(partial(self.add, kernel), state, labeled)

    def priority(self, kernel: Operator, pool: Pool) -> jax.Array | None:
        """Among equal gains, the row with the highest priority wins. None means the earliest."""
        return None


def greedy(objective: Objective, kernel: Operator, pool: Pool, k: int) -> Picks:
    """Maximise an objective greedily: add the labelled rows, then the best candidate, in turn.

    `k` is the length of the result, of which the first `pool.k` entries are picks. `info.gains`
    holds what each pick gained.
    """
    state = objective.add_labeled(kernel, objective.start(kernel, pool), pool.labeled)
    lazy = type(objective).gains_of is not Objective.gains_of
    indices, gains = greedy_steps(
        partial(objective.gains, kernel),
        partial(objective.add, kernel),
        state,
        pool,
        k,
        objective.priority(kernel, pool),
        partial(objective.gains_of, kernel) if lazy else None,
        objective.additive,
    )
    return Picks(indices, GreedyInfo(gains), check_gains(gains), informative=gains != 0)
