"""DCTED against the paper's objective on the full n × n matrix Â."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import jaxsel
from jaxsel import design, kernels

FEATURES = np.random.default_rng(0).normal(size=(14, 4)) + 0.7
GRAM = FEATURES @ FEATURES.T
GAMMA, ALPHA = 5.0, 3.0
UPDATES = [design.update_directions, design.update_weights, design.update_scales]


def unpack(state):
    return [
        np.array(x, float) for x in (state.directions @ state.basis.T, state.weights, state.scales)
    ]


def objective(rows, weights, scales, alpha=ALPHA):
    error = FEATURES.T - FEATURES.T @ (scales[:, None] * rows)
    penalty = alpha * weights @ rows @ rows.T @ weights
    return jnp.sum(error**2) + jnp.sum(scales**2 / weights + GAMMA * weights) + penalty


def start(alpha=ALPHA):
    return design.dcted_init(kernels.Linear(FEATURES), sparsity=GAMMA, diversity=alpha)


def repeat(update, state):
    return jax.lax.fori_loop(0, 3000, lambda _, state: update(state), state)


@pytest.fixture
def shaken(x64, rng):
    """A state far from the optimum of every block."""
    weights, scales = rng.uniform(0.05, 0.2, (2, 14))
    return replace(start(), weights=weights, scales=scales)


def test_the_objective_is_the_papers(shaken):
    assert design.dcted_objective(shaken) == pytest.approx(float(objective(*unpack(shaken))))


def test_the_start_is_cteds_solution():
    info = jaxsel.cted(kernels.Linear(FEATURES), 3, sparsity=GAMMA).info
    np.testing.assert_allclose(start().weights, info.weights, atol=1e-4)
    assert design.dcted_objective(start(0.0)) == pytest.approx(float(info.objective), rel=1e-5)


def test_directions_reach_their_exact_solution(shaken):
    rows, b, s = unpack(repeat(design.update_directions, shaken))
    for i in range(14):
        others = np.arange(14) != i
        residual = FEATURES.T - FEATURES.T[:, others] @ (s[:, None] * rows)[others]
        best = s[i] * FEATURES[i] @ residual - ALPHA * b[i] * b[others] @ rows[others]
        np.testing.assert_allclose(rows[i], best / np.linalg.norm(best), atol=1e-6)


def test_weights_reach_their_exact_solution(shaken):
    rows, b, s = unpack(repeat(design.update_weights, shaken))
    crowding = rows @ rows.T @ b - b
    for i in range(14):
        roots = np.roots([2 * ALPHA, GAMMA + 2 * ALPHA * crowding[i], 0, -(s[i] ** 2)])
        assert b[i] == pytest.approx(roots.real.max(), rel=1e-6)


def test_scales_reach_their_exact_solution(shaken):
    flipped = shaken.directions.at[:2].multiply(-1)  # so that the bound s ≥ 0 binds
    rows, b, s = unpack(repeat(design.update_scales, replace(shaken, directions=flipped)))
    root = np.linalg.cholesky(GRAM * (rows @ rows.T) + np.diag(1 / b))
    best, _ = scipy.optimize.nnls(root.T, np.linalg.solve(root, np.diag(rows @ GRAM)))
    assert (best == 0).any()
    np.testing.assert_allclose(s, best, atol=1e-7)


@pytest.mark.parametrize("alpha", [0.1, 3.0, 300.0])
def test_no_update_raises_the_objective(x64, alpha):
    state = start(alpha)
    values = [design.dcted_objective(state)]
    for update in UPDATES * 40:
        state = update(state)
        values.append(design.dcted_objective(state))
    assert np.diff(values).max() <= 1e-12
    assert values[-1] < values[0]
    np.testing.assert_allclose(np.linalg.norm(state.directions, axis=1), 1)


@pytest.mark.parametrize("alpha", [0.3, 3.0, 30.0])
def test_a_converged_run_is_stationary_and_below_its_start(alpha):
    options = {"sparsity": GAMMA, "diversity": alpha, "tol": 5e-4}
    selection = jaxsel.dcted(kernels.Linear(FEATURES), 3, refine=False, **options)
    info = selection.info
    assert selection.status == jaxsel.Status.OK
    assert info.objective < design.dcted_objective(start(alpha))
    assert selection.indices.tolist() == np.argsort(-info.weights)[:3].tolist()

    rows, b, s = unpack(info.state)
    with jax.enable_x64():
        value, gradients = jax.value_and_grad(objective, (0, 1, 2))(rows, b, s, alpha)
        value, (on_rows, on_b, on_s) = float(value), map(np.asarray, gradients)
    on_rows = on_rows - rows * np.sum(on_rows * rows, axis=1, keepdims=True)
    residual = max(
        np.linalg.norm(on_rows, axis=1).max() / (2 * GAMMA * b.max()),
        np.abs(np.minimum(on_b / GAMMA, b / b.max())).max(),
        np.abs(np.minimum(on_s / 2, s / b)).max() / np.sqrt(GAMMA),
    )
    assert info.objective == pytest.approx(value, rel=1e-5)
    assert info.residual == pytest.approx(residual, abs=1e-5)
    assert info.residual <= 5e-4


def test_the_objective_falls_with_every_round():
    def run(tol):
        options = {"sparsity": GAMMA, "diversity": 30.0, "refine": False, "tol": tol}
        return jaxsel.dcted(kernels.Linear(FEATURES), 3, **options).info

    runs = [run(tol) for tol in np.geomspace(1, 3e-3, 30)]
    assert len({int(info.steps) for info in runs}) > 5
    for earlier, later in itertools.pairwise(runs):
        assert later.objective <= earlier.objective * (1 + 1e-6)


@pytest.mark.parametrize("refine", [True, False])
def test_dcted_is_rebuilt_from_public_names(refine):
    def rebuilt(data, k, rounds, **options):
        state = design.dcted_init(data, **options)
        for _ in range(rounds):
            state = design.dcted_step(state)
        return design.dcted_round(state, k, refine=refine)

    # Row 3 is padding, row 5 has no content, and rows 0 and 1 are labelled.
    features = FEATURES * (np.arange(14) != 5)[:, None]
    features[3] = np.nan
    options = {"labeled": [0, 1], "valid": np.arange(14) != 3}
    whole = jaxsel.dcted(features, 11, refine=refine, **options)
    parts = rebuilt(features, 11, int(whole.info.steps), **options)
    again = design.dcted_round(whole.info.state, 11, refine=refine)
    assert whole.indices.tolist() == parts.indices.tolist() == again.indices.tolist()
    assert parts.indices[-1] == 5
    assert parts.info.objective == pytest.approx(float(whole.info.objective), rel=1e-5)
    assert again.info.residual == pytest.approx(float(whole.info.residual), abs=1e-5)


def test_rounding_passes_over_an_empty_document_that_looks_central():
    documents = np.eye(14) + np.eye(14, k=1)
    documents[5] = 0
    state = design.dcted_init(kernels.Gaussian(scipy.sparse.csr_array(documents[:, 1:])))
    assert 5 in np.argsort(-state.weights)[:11]
    assert 5 not in design.dcted_round(state, 11, refine=False).indices


def test_rounding_refuses_what_it_cannot_round():
    state = start()
    with pytest.raises(ValueError, match="k = 15"):
        design.dcted_round(state, 15)
    with pytest.raises(ValueError, match="takes a DctedState"):
        design.dcted_round(None, 3)
    broken = replace(state, weights=state.weights.at[2].set(np.nan))
    with pytest.raises(ValueError, match="holds NaN"):
        design.dcted_round(broken, 3)
    assert not jax.jit(design.dcted_round, static_argnums=1)(broken, 3).filled.any()


def test_the_gradient_stays_right_when_rounds_go_on_past_convergence():
    """In float32, with padding and a copy. By then the line searches see only rounding."""
    features = np.vstack([FEATURES, FEATURES[:1], np.full((1, 4), np.nan)])
    begun = design.dcted_init(kernels.Linear(features), sparsity=GAMMA, valid=np.arange(16) < 15)

    @jax.jit
    @jax.value_and_grad
    def total_weight(alpha):
        state = replace(begun, diversity=alpha)
        return jax.lax.fori_loop(0, 60, lambda _, x: design.dcted_step(x), state).weights.sum()

    for alpha in 0.3, 3.0:
        up, down = (total_weight(alpha * factor)[0] for factor in (1.05, 0.95))
        assert total_weight(alpha)[1] == pytest.approx(float(up - down) / (0.1 * alpha), rel=0.02)


def test_a_scale_that_the_state_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="Rescale"):
        design.dcted_init(kernels.Linear(FEATURES * 1e8))


def test_the_default_rounding_beats_the_top_k_and_chance_on_digits():
    images, digits = load_digits(return_X_y=True)

    def accuracy(selection):
        model = KNeighborsClassifier(1).fit(images[selection.indices], digits[selection.indices])
        return model.score(images[600:], digits[600:])

    pool, keys = images[:600], jax.random.split(jax.random.key(0), 10)
    chance = np.mean([accuracy(jaxsel.uniform(pool, 20, key=key)) for key in keys])
    refined = accuracy(jaxsel.dcted(pool, 20))
    assert refined > chance + 0.1
    assert refined > accuracy(jaxsel.dcted(pool, 20, refine=False))
