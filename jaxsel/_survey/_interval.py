"""A weighted mean of the picks, and its confidence interval.

Pick i has a weight w_i, a value y_i, and a denominator x_i, which is 1 for a plain mean. Outside a
group, y_i and x_i are 0. The picks are in the order of their strata.

1. The mean is m = Σ w y / T, with T = Σ w x (Hájek 1971). Each pick adds an error term
   u_i = √(w_i (w_i − 1)) (y_i − m x_i) / T.
2. Neighbouring strata are alike, so the differences between neighbouring u give the variance V of
   m (Wolter 2007, chapter 8), and their second differences give its third cumulant K.
3. If the truth were d further out, the variance would be about V + d K / V. As in Wilson's (1927)
   score interval, each end is at the d that is t such standard deviations. We never let the
   variance shrink: Wilson's does, and so misses 9% of the time at 99% accuracy and 50 labels.
4. The sample may have missed a kind of row altogether. If those rows are a share φ of the pool and
   lie at a bound, they move the mean by φ times its distance from that bound. Each end is at least
   so far out, for the largest φ that a sample could miss.

Here t is Student's critical value for the level, and the bounds are the least and the most
that y / x could be. A *member* is a pick whose y or x is not 0. Independent surveys are pooled by
scaling each one's weights, with scales that sum to 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from .._core.numerics import safe_divisor
from .._core.records import record, static

SIDES = np.array([-1, 1], np.int32)  # towards the lower end, and the upper

# A sample of an unbounded quantity mostly lacks the far tail, and so understates K / V. With this
# factor, 95% intervals hold for a lognormal amount with σ = 2 at 300 labels; with 1, 90% do.
_TAIL_FACTOR = 3
# A pick is among the heaviest if its w − 1 is at least this share of a missed row's.
_HEAVY = 0.9
# A group with fewer picks may have a range of weights to itself by chance (see `_is_aim`).
_LEAST_AIMED = 5
_ROUNDING = 4  # units in the last place, by which ratios may differ and still be equal
# The least variance of a residual y − m x, as a share of a value's. Below it, rounding decides.
_LEAST_RESIDUAL = 1e-6


@record
class Design:
    """The weights of one survey or of several, laid end to end, each in the order of its strata."""

    weight: jax.Array  # shape (k,), where k counts the picks of all the surveys
    level: jax.Array  # the confidence level, such as 0.95
    sizes: tuple[int, ...] = static()  # each survey's number of picks

    def split(self, array: jax.Array) -> list[jax.Array]:
        """Each survey's part of an array, along its first axis."""
        return jnp.split(array, np.cumsum(self.sizes)[:-1])

    @property
    def freedom(self) -> float:
        """V's degrees of freedom: Σ (2 k − 1) / 3. Differences overlap, so each counts 2 / 3."""
        return sum(2 * k - 1 for k in self.sizes) / 3

    def critical(self, freedom: jax.Array | float) -> jax.Array:
        """t², the squared two-sided critical value of Student's t at these degrees of freedom.

        It is the lesser of Wallace's (1959) upper bound, and the exact value for 1 degree.
        """
        wallace = freedom * jnp.expm1(ndtri((1 - self.level) / 2) ** 2 / (freedom - 0.5))
        return jnp.minimum(wallace, jnp.tan(jnp.pi / 2 * self.level) ** 2)

    def missable(self, picks: jax.Array) -> jax.Array:
        """φ: the largest share of the pool that so many random `picks` could plausibly all miss.

        That is Wilson's limit, t² / (t² + picks). For a few picks it is too low, and the mid-p
        limit, 1 − (1 − level)^(1 / picks), takes over.
        """
        wilson = 1 / (1 + picks / self.critical(self.freedom))
        return jnp.maximum(wilson, -jnp.expm1(jnp.log1p(-self.level) / picks))

    def steps(self, terms: jax.Array) -> jax.Array:
        """(u_{i+1} − u_i) √(k / (2 k − 2)) in each survey of k picks. The squares sum to V."""
        parts = zip(self.split(terms), self.sizes, strict=True)
        return jnp.concatenate([jnp.diff(u, axis=0) * (k / (2 * k - 2)) ** 0.5 for u, k in parts])

    def deviation_and_slope(self, terms: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Step 2: the standard error √V, and K / V, from the error terms u, of shape (k,)."""
        unit = safe_divisor(jnp.abs(terms).max())  # so that no cube overflows
        terms = terms / unit
        variance = jnp.sum(self.steps(terms) ** 2)
        # Of three independent terms, a − 2 b + c has −6 times the third cumulant.
        bends = (jnp.diff(jnp.pad(u, 1, "reflect"), 2) for u in self.split(terms))
        cumulant = sum(jnp.sum(x**3) for x in bends) / -6
        return unit * jnp.sqrt(variance), unit * cumulant / safe_divisor(variance)


class Mean(NamedTuple):
    """One quantity's estimate, with what is needed to estimate a function of it.

    Attributes:
        mean: m, or NaN if T is 0, as for a group with no picks.
        ends: Shape (2,). The lower and the upper end of the interval.
        standard_error: √V.
        terms: Shape (k,). The error terms u.
        stretch: Shape (k,). A factor on each u, which makes up for its being measured from m rather
            than from the true mean.
        shifts: Shape (k,). How far the mean would move if a missed share φ were like that pick.
        freedom: The degrees of freedom for t.
        bounded: Shape (2,). Whether the lower and the upper bound are finite.
        constant: Whether y / x is the same for all members.
    """

    mean: jax.Array
    ends: jax.Array
    standard_error: jax.Array
    terms: jax.Array
    stretch: jax.Array
    shifts: jax.Array
    freedom: jax.Array
    bounded: jax.Array
    constant: jax.Array


def mean_of(design: Design, values: jax.Array, over: jax.Array, bounds: jax.Array) -> Mean:
    """Steps 1 to 4, for y = `values` and x = `over`, of shape (k,), and (least, most) `bounds`."""
    members, constant = (over != 0) | (values != 0), is_constant(values, over)
    scales, missed_weight = _scales(design, members, constant)
    # `others` is w − 1: how many rows a pick stands for besides itself.
    weight, others = scales * design.weight, scales * (design.weight - 1)

    total = jnp.sum(weight * over)
    seen = total != 0
    y, x = (part / jnp.where(seen, total, 1) for part in (values, over))
    mean = (jnp.sum(weight * y) / safe_divisor(jnp.sum(weight * x))).clip(*bounds)
    # A row that was sure to be drawn has a weight of 1, and adds nothing to the variance.
    terms, shares = jnp.sqrt(weight * others) * (y - mean * x), weight * x
    # A pick's residual has this share of a value's variance, since the pick pulls m towards itself.
    stretch = jax.lax.rsqrt((1 - 2 * shares + jnp.sum(shares**2)).clip(_LEAST_RESIDUAL))

    # Answers that are all at the bounds have a variance that follows from their mean. Otherwise it
    # is estimated, and only from the picks in the group: Kish's effective number of them, less one.
    binary = jnp.all(~members | (values == bounds[0] * over) | (values == bounds[1] * over))
    effective = jnp.sum(jnp.abs(shares)) ** 2 / safe_divisor(jnp.sum(shares**2))
    freedom = jnp.where(binary, design.freedom, (effective - 1).clip(1, design.freedom))
    pick_share = jnp.sum(weight * others * x**2)  # 1 / k, for a simple sample of a large pool
    bounded = jnp.isfinite(bounds)
    margins = score_margins(design, stretch * terms, freedom, bounded, binary * pick_share)

    # Step 4. `missable` is φ, and `missed` is how far it could move the mean on each side.
    typical = jnp.sum(shares * x)  # a member's x / T, on average
    missable = design.missable(1 / jnp.maximum(missed_weight * typical, pick_share))
    shifts = missable * (y - mean * x) / safe_divisor(typical)
    # Rows hide best among the heaviest picks, which may be further from a bound than m is.
    heavy, limits = members & (others >= _HEAVY * missed_weight), jnp.where(bounded, bounds, 0)
    room = jnp.abs(jnp.sum(heavy * others * (limits[:, None] * x - y), axis=1))
    missed = jnp.maximum(missable * jnp.abs(limits - mean), design.missable(heavy.sum()) * room)
    # With no bound, the missed rows are taken to lie as far out as any that was seen.
    missed = jnp.where(bounded, missed, jnp.max(SIDES[:, None] * shifts, axis=1))
    ends = (mean + SIDES * jnp.maximum(margins, missed)).clip(*bounds)

    # Equal answers say nothing of the scale, and neither does a single one.
    census, single = missed_weight == 0, members.sum() < 2
    unknown = ~census & (constant & ~bounded | single & ~binary)
    ends = jnp.where(unknown | ~seen, bounds, ends)
    error = design.deviation_and_slope(terms)[0]
    error = jnp.where(seen & (census | ~single), error, jnp.nan)
    mean = jnp.where(seen, mean, jnp.nan)
    return Mean(mean, ends, error, terms, stretch, shifts, freedom, bounded, constant)


def is_constant(values: jax.Array, over: jax.Array) -> jax.Array:
    """Whether values / over is the same at every pick at which either is not 0."""
    ratios = values / over  # NaN where both are 0, which the extremes pass over
    least, most = jnp.nanmin(ratios), jnp.nanmax(ratios)
    size = jnp.minimum(jnp.abs(least), jnp.abs(most))
    return ~(most - least > _ROUNDING * jnp.finfo(ratios.dtype).eps * size)


def score_margins(
    design: Design,
    terms: jax.Array,
    freedom: jax.Array,
    bounded: jax.Array,
    curvature: jax.Array | float = 0,
) -> jax.Array:
    """Step 3: on each side, the root d of d² = t² (V + slope · d − curvature · d²).

    The slope is K / V on the side to which the terms are skewed, and 0 on the other. The curvature
    is that of p (1 − p) / k, for a share p.
    """
    deviation, slope = design.deviation_and_slope(terms)
    slopes = (SIDES * slope).clip(0) * jnp.where(bounded, 1, _TAIL_FACTOR)
    critical = design.critical(freedom)
    quadratic, linear = 1 + critical * curvature, critical * slopes / 2
    return (linear + jnp.hypot(linear, jnp.sqrt(quadratic * critical) * deviation)) / quadratic


def _scales(design: Design, members: jax.Array, constant: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each pick's scale, shape (k,); and the scaled w − 1 of a member that every survey missed.

    A survey's variance follows its typical weight, so its scale is in inverse proportion to that.
    Surveys of one design thus count by their sizes, and an aimed one counts most in its aim.
    """
    typical, missed = [], []
    for weight, inside in zip(design.split(design.weight), design.split(members), strict=True):
        # A group's missed members may be anywhere in the pool, unless the survey was aimed at it.
        # Equal answers leave that open: recall looks perfect if only predicted rows were drawn.
        counted = jnp.where(_is_aim(weight, inside) & ~constant, weight * inside, weight)
        typical.append(jnp.sum(counted**2) / counted.sum())
        missed.append(jnp.minimum(_missed_weight(design, weight), counted.max() - 1))
    scales = 1 / jnp.stack(typical)
    scales /= scales.sum()
    surveys = np.repeat(np.arange(len(design.sizes)), design.sizes)
    return scales[surveys], jnp.max(scales * jnp.stack(missed))


def _is_aim(weight: jax.Array, members: jax.Array) -> jax.Array:
    """Whether a group's picks have a range of weights to themselves, as `importance` gives them."""
    least, most = weight.min(where=members, initial=jnp.inf), weight.max(where=members, initial=0)
    return (members.sum() >= _LEAST_AIMED) & jnp.all(members | (weight < least) | (weight > most))


def _missed_weight(design: Design, weight: jax.Array) -> jax.Array:
    """The w − 1 of an even survey of the same size that could miss as many rows as this one.

    Rows hide best where picks are sparse. The j heaviest picks stand for Σ (w − 1) other rows, and
    could miss the share `missable(j)` of them. We take the worst j.
    """
    counts = jnp.arange(1, len(weight) + 1, dtype=weight.dtype)
    rows = jnp.cumsum(jnp.sort(weight, descending=True) - 1) * design.missable(counts)
    return rows.max() / (counts[-1] * design.missable(counts[-1]))
