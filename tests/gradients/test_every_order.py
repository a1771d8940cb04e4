"""Every differentiable function, under each order of JAX's transformations; and the refusals."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsel
from jaxsel import SelectionError, design, dpp, kernels, matching
from jaxsel._optim import Coverage

pytestmark = pytest.mark.usefixtures("x64")

SIZE, K, STEP = 8, 3, 1e-5
BATCH, MOVES = np.random.default_rng(0).normal(size=(2, 2, 2, SIZE, 3))
POINTS = BATCH[0, 0]
KEY = jax.random.key(0)


def gaussian(x):
    return kernels.Gaussian(x, 1.5)


def spectrum(x):
    found = dpp.decompose(gaussian(x))
    table = dpp.log_elementary_symmetric(found.eigenvalues, 2)
    return found.eigenvalues, found.eigenvectors**2, table[2, -1]


def inclusion(x):
    return dpp.inclusion_probabilities(dpp.prepare(kernels.Linear(x), 2, labeled=[0]))


def other_forms(x):
    marginal = dpp.from_marginal(kernels.Linear(x / 8))
    pairs = dpp.prepare(dpp.from_eigenpairs(jnp.exp(x[0]), np.linalg.qr(POINTS)[0]), 2)
    return [dpp.inclusion_probabilities(process) for process in (marginal, pairs)]


def expectation(x):
    return dpp.expectation(jnp.sum, kernels.Linear(x), 2, KEY, draws=4)


def weighted_log_probs(x):
    """What `expectation` has the gradient of, while the draws stay the same."""
    keys = jax.random.split(KEY, 4)
    draws = jax.vmap(dpp.sample, (None, 0))(dpp.prepare(kernels.Linear(x), 2), keys).indices
    logs = jnp.linalg.slogdet(x[draws] @ x[draws].mT)[1]
    return (draws.sum(axis=1) - draws.sum(axis=1).mean()) @ logs / 3


def smoothed(search, x):
    info = search(gaussian(x), K, key=KEY, labeled=[0], temperature=jnp.exp(x[0, 0])).info
    return info.log_prob, info.gains


def relaxed(selector, x, **options):
    info = selector(gaussian(x), K, labeled=[0, 1], refine=False, tol=1e-12, **options).info
    return info.weights, info.objective


def dcted_state(x):
    """A state in which every field of the problem and of the point depends on x."""
    state = design.dcted_init(POINTS, diversity=jnp.exp(x[0, 2]))
    turned = state.directions + x / 4
    return replace(
        state,
        directions=turned / jnp.linalg.norm(turned, axis=1, keepdims=True),
        weights=jnp.exp(x[:, 0]) / 4,
        scales=jnp.exp(x[:, 1]) / 4,
        sparsity=jnp.exp(x[1, 2]) / 2,
        singular_values=state.singular_values * jnp.exp(x[2] / 4),
    )


def updated(update, x):
    state = update(dcted_state(x))
    return state.directions, state.weights, state.scales, design.dcted_objective(state)


def rpe_parts(x):
    options = {"labeled": [0], "alpha": jax.nn.sigmoid(x[0, 0]), "ridge": jnp.exp(x[0, 1] - 3)}
    start = matching.rpe_init(gaussian(x), K, **options)
    theta = matching.rpe_step(gaussian(x), K, start, **options)
    scores = matching.rpe_scores(gaussian(x), K, theta, **options).scores
    return start, theta, scores, matching.rpe_objective(gaussian(x), K, theta, **options)


def measures(x):
    functions = matching.pearson_divergence, matching.density_ratio, matching.mmd_squared
    return [function(x[:5], x[5:]) for function in functions], design.max_sparsity(x)


TABLE = {
    "decompose, log_elementary_symmetric": spectrum,
    "inclusion_probabilities": inclusion,
    "from_marginal, from_eigenpairs": other_forms,
    "log_prob": lambda x: dpp.log_prob(gaussian(x), [2, 5], labeled=[0]),
    "expectation": expectation,
    "straight_through": lambda x: dpp.straight_through(kernels.Linear(x), 2, KEY, labeled=[0]),
    "maximize": lambda x: smoothed(partial(jaxsel.maximize, Coverage(x[:, 0] ** 2, x[:, 1])), x),
    "facility_location": lambda x: smoothed(
        partial(jaxsel.facility_location, importance=x[:, 0] ** 2), x
    ),
    "cted": partial(relaxed, jaxsel.cted),
    "dcted_fixed": partial(relaxed, jaxsel.dcted_fixed, diversity=0.3),
    "rpe": partial(relaxed, jaxsel.rpe, alpha=0.4, ridge=0.01),
    "mmd": partial(relaxed, jaxsel.mmd),
    # A round calls the three updates, so this row has all four.
    "dcted_init, dcted_step, dcted_objective": partial(updated, design.dcted_step),
    "rpe_init, rpe_step, rpe_scores, rpe_objective": rpe_parts,
    "divergences, max_sparsity": measures,
    "take": lambda x: jaxsel.k_center(x, K).take(x),
}
# The value of an estimator is a step function. Its gradient is that of this function.
SMOOTH = {"expectation": weighted_log_probs, "straight_through": inclusion}
# These are solved to a tolerance, and differences magnify the error.
SOLVED = {"cted", "dcted_fixed", "rpe", "mmd"}


def as_loss(function):
    """One number, to which every output adds. It is traced once for all its uses."""

    @jax.jit
    def loss(x):
        leaves = jax.tree.leaves(function(x))
        return sum(leaf.ravel() @ np.cos(np.arange(leaf.size)) for leaf in leaves)

    return loss


@pytest.mark.parametrize("name", TABLE)
def test_each_order_matches_finite_differences(name):
    """`vmap` and `scan` go around `grad` in one program, and inside it in the other."""
    loss = as_loss(TABLE[name])

    @jax.jit
    def grad_inside(batch):
        return jax.lax.map(jax.vmap(jax.value_and_grad(loss)), batch)

    @jax.jit
    @jax.grad
    def grad_outside(batch):
        return jax.lax.map(jax.vmap(loss), batch).sum()

    def values(batch):
        if name in SMOOTH:
            return np.array([[smooth(x) for x in row] for row in batch])
        return grad_inside(batch)[0]

    smooth = as_loss(SMOOTH.get(name))
    step, rtol = (10 * STEP, 2e-3) if name in SOLVED else (STEP, 1e-5)
    expected = (values(BATCH + step * MOVES) - values(BATCH - step * MOVES)) / (2 * step)
    assert np.abs(expected).min() > 1e-3
    for gradients in grad_inside(BATCH)[1], grad_outside(BATCH):
        np.testing.assert_allclose(np.sum(gradients * MOVES, axis=(2, 3)), expected, rtol)


def test_grad_of_vmap_needs_no_jit():
    def first(x):
        return dpp.inclusion_probabilities(dpp.prepare(gaussian(x), K))[0]

    slopes = jax.grad(lambda batch: jax.vmap(first)(batch).sum())(BATCH[0])
    difference = (first(POINTS + STEP * MOVES[0, 0]) - first(POINTS - STEP * MOVES[0, 0])) / 2
    assert np.vdot(slopes[0], STEP * MOVES[0, 0]) == pytest.approx(float(difference), rel=1e-5)


def second_derivative(function):
    return lambda x: jax.grad(lambda x: function(x).sum())(x)


REFUSED = {
    "exact=True": lambda x: jaxsel.cted(x, K, rank=2).info.weights,
    "approximate": lambda x: jaxsel.mmd(jnp.tile(x, (70, 1)), K, rank=4).info.weights,
    "only in diversity": lambda x: design.dcted_init(x).weights,
    "has no gradient": lambda x: jaxsel.dcted(x, K).info.weights,
    "first derivatives": second_derivative(lambda x: dpp.log_prob(x, [0, 1])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_no_gradient_is_refused_in_each_order(message):
    loss = as_loss(REFUSED[message])
    for derivative, point in [
        (jax.grad(loss), POINTS),
        (jax.grad(lambda batch: jax.vmap(loss)(batch).sum()), BATCH[0]),
        (jax.jacfwd(loss), POINTS),
    ]:
        with pytest.raises(SelectionError, match=message):
            jax.jit(derivative).lower(point)


def test_a_plain_hessian_is_refused():
    with pytest.raises(SelectionError, match="first derivatives"):
        jax.hessian(lambda width: dpp.log_prob(kernels.Gaussian(POINTS, width), [0, 1]))(1.0)


def test_a_refused_value_can_serve_as_a_constant():
    def loss(x):
        return jax.lax.stop_gradient(jaxsel.facility_location(x, K).info.gains[0]) * x.sum()

    gain = jaxsel.facility_location(POINTS, K).info.gains[0]
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(POINTS), gain)
