"""Swaps on all pairs of rows, which raise Σ_i weight_i · agreement(i, the pick nearest to i).

The *agreement* of item i with a pick is how well that pick would serve it. Labelled items count as
picks that never move. A *slot* is a position among the picks, and a pick's *cell* is the items
nearest to it.

Unlike in facility location, an item cannot turn to the pick it agrees with most. A pick near the
border between clusters therefore does harm, as it would to a classifier.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation import peak_along
from .._core.numerics import in_blocks, tree_where
from .._graph import Replacements
from .._optim import absorb, greedy_steps, ties
from ..extend import Pool
from ._constants import LEAST_SWAP_GAIN

_BLOCK = 64  # candidates tried at once, of which the best may be swapped in


class Votes(NamedTuple):
    """For some would-be picks, how near each is to every item, and how well it agrees with it.

    Both arrays have shape (picks, n), or (n,) for the one pick that serves each item. A higher
    `nearness` is nearer.
    """

    nearness: jax.Array
    agreement: jax.Array

    def against(self, rival: "Votes") -> "Votes":
        """The nearer of the two, for each item."""
        return tree_where(self.nearness > rival.nearness, self, rival)


# Gives the `Votes` of the items with these numbers.
VotesOf = Callable[[jax.Array], Votes]


class _Search(NamedTuple):
    picks: jax.Array
    held: Votes  # the picks' votes, shape (slots, n)
    steps: jax.Array
    idle: jax.Array  # steps since the last swap


def improve(votes: VotesOf, weights: jax.Array, pool: Pool, picks: jax.Array) -> jax.Array:
    """Swap in better candidates, a block at a time, for one pass over the pool and k blocks more.

    Like FasterPAM (Schubert and Rousseeuw 2021; https://arxiv.org/abs/2008.05171), it evaluates all
    k slots for a candidate at once, from each item's nearest and second-nearest pick. Each step
    makes the best swap of its block, if that gains anything. A whole pass with no swap ends it
    early.
    """
    k, size, count = pool.k, len(weights), pool.candidates.sum()
    labeled, blocks = _labeled(votes, weights, pool), -(-count // _BLOCK)
    slots, candidates = jnp.arange(len(picks)), jnp.flatnonzero(pool.candidates, size=size)

    def step(state: _Search) -> _Search:
        picks, held, steps, idle = state
        nearest, first, second = _two_nearest(held, labeled)
        # Strided, so that a block spans the pool even if its rows are sorted by class.
        places = steps % blocks + blocks * jnp.arange(min(_BLOCK, size))
        block = candidates[jnp.minimum(places, count - 1)]
        offers = votes(block)
        kept, replaced = offers.against(first).agreement, offers.against(second).agreement
        losses = (kept - replaced) @ jnp.where(nearest[:, None] == slots, weights[:, None], 0)
        table = ((kept - first.agreement) @ weights)[:, None] - losses
        barred = jnp.isin(block, picks)[:, None] | (k <= slots)
        if pool.limits is not None:  # a slot that a budget left empty may be filled too
            barred |= ~pool.limits.swaps(picks, block)
        table = jnp.where(barred, 0, table)
        item, slot = jnp.unravel_index(jnp.argmax(ties(table)), table.shape)
        better = table[item, slot] > LEAST_SWAP_GAIN * weights.max()
        slot, pick = jnp.where(better, slot, len(picks)), block[item].astype(picks.dtype)
        held = jax.tree.map(
            lambda rows, row: rows.at[slot].set(row, mode="drop"), held, votes(pick)
        )
        picks = picks.at[slot].set(pick, mode="drop")
        return _Search(picks, held, steps + 1, jnp.where(better, 0, idle + 1))

    start = _Search(picks, _held(votes, picks, size), jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(
        lambda state: (state.steps < blocks + k) & (state.idle < blocks), step, start
    ).picks


def replacements(votes: VotesOf, weights: jax.Array, pool: Pool, picks: jax.Array) -> Replacements:
    """For every row, the change in the objective if it replaced the pick nearest to it."""
    size, labeled = len(weights), _labeled(votes, weights, pool)
    nearest, first, second = _two_nearest(_held(votes, picks, size), labeled)
    cells = jnp.where(pool.active & (first.nearness > labeled.nearness), nearest, len(picks))

    def changes(rows: jax.Array) -> jax.Array:
        rivals = tree_where(cells[rows, None] == cells, second, first)
        return (votes(rows).against(rivals).agreement - first.agreement) @ weights

    allowed = pool.candidates.at[picks].set(False, mode="drop") & (cells < len(picks))
    if pool.limits is not None:
        allowed &= pool.limits.may_replace(jnp.arange(size), picks[cells])
    return Replacements(cells, jnp.where(allowed, in_blocks(changes, size, 16 * size), -jnp.inf))


def _held(votes: VotesOf, picks: jax.Array, size: int) -> Votes:
    """The picks' votes. An empty slot is near nothing."""
    held = votes(picks)
    return held._replace(nearness=jnp.where(picks[:, None] < size, held.nearness, -jnp.inf))


def _two_nearest(held: Votes, labeled: Votes) -> tuple[jax.Array, Votes, Votes]:
    """For each item: its nearest pick's slot; the vote that serves it; and that without the pick.

    Either vote is the `labeled` one where that is at least as near.
    """
    slots, everyone = (jnp.arange(length) for length in held.nearness.shape)
    nearest, nearness = peak_along(held.nearness, axis=0)
    first = Votes(nearness, held.agreement[nearest, everyone])
    others = jnp.where(slots[:, None] == nearest, -jnp.inf, held.nearness)
    second_nearest, nearness = peak_along(others, axis=0)
    second = Votes(nearness, held.agreement[second_nearest, everyone])
    return nearest, first.against(labeled), second.against(labeled)


def in_order(
    votes: VotesOf, weights: jax.Array, pool: Pool, picks: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The picks in greedy order, and what each adds."""
    offers = votes(picks)
    filled = picks < len(weights)
    order, gains = greedy_steps(
        lambda best: (offers.against(best).agreement - best.agreement) @ weights,
        lambda best, slot: Votes(*(rows[slot] for rows in offers)).against(best),
        _labeled(votes, weights, pool),
        Pool(filled, jnp.zeros_like(filled), filled, filled.sum()),
        len(picks),
    )
    return picks.at[order].get(mode="fill", fill_value=len(weights)), gains


def _labeled(votes: VotesOf, weights: jax.Array, pool: Pool) -> Votes:
    """For each item, the vote of the nearest labelled item; with none, a nearness of −inf."""
    return absorb(
        lambda best, item: votes(item).against(best),
        Votes(jnp.full_like(weights, -jnp.inf), jnp.zeros_like(weights)),
        pool.labeled,
    )
