import sys
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse

from jaxsel import SelectionError, Status, train
from jaxsel._core import progress as _progress
from jaxsel.train import _run
from tests.train.toy import KEY, X, Y, mixed, uniform

START = {"slope": np.zeros(3, np.float32), "offset": (0.5,)}
ADAM, STEPS = optax.adam(0.05), 40


def errors(params, batch):
    return (batch[0] @ params["slope"] + params["offset"][0] - batch[1]) ** 2


def fit(process=None, key=KEY, steps=STEPS, **options):
    options = {"loss": errors, "params": START, "data": (X, Y), "optimizer": ADAM} | options
    return train.dm_sgd(process or uniform(), key, steps, **options)


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, expected)


def by_hand(process, key, rate):
    """Plain SGD, in NumPy."""
    inputs, params = np.column_stack([X, np.ones(8)]), np.array([0, 0, 0, 0.5])
    for rows in train.batches(process, key, STEPS):
        params -= rate * 2 * (inputs[rows] @ params - Y[rows]) @ inputs[rows] / 4
    return {"slope": params[:3], "offset": (params[3],)}


def test_it_is_a_plain_optax_loop():
    weights = np.linspace(0, 2, 8)

    @jax.jit
    def step(params, state, batch, weights):
        loss, grad = jax.value_and_grad(lambda p: jnp.mean(weights * errors(p, batch)))(params)
        updates, state = ADAM.update(grad, state, params)
        return optax.apply_updates(params, updates), state, loss

    params, state, losses = START, ADAM.init(START), []
    for rows in train.batches(uniform(), KEY, STEPS):
        params, state, loss = step(params, state, (X[rows], Y[rows]), weights[rows])
        losses.append(loss)
    with jax.transfer_guard("disallow"):
        found = fit(train.uniform(8, 4), weights=weights)
    assert_close((found.params, found.opt_state, found.losses), (params, state, np.array(losses)))
    assert found.status == Status.OK


def test_a_state_whose_type_widens_is_as_in_a_plain_loop():
    optimizer = optax.chain(optax.adam(0.05, mu_dtype="float32"), optax.ema(0.9))
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.bfloat16), START)

    @jax.jit
    def step(params, state, batch):
        grad = jax.grad(lambda p: errors(p, batch).mean())(params)
        updates, state = optimizer.update(grad, state, params)
        return optax.apply_updates(params, updates), state

    expected = start, optimizer.init(start)
    for rows in train.batches(uniform(), KEY, STEPS):
        expected = step(*expected, (X[rows], Y[rows]))
    found = fit(params=start, optimizer=optimizer)
    for a, b in zip(
        *map(jax.tree.leaves, [(found.params, found.opt_state), expected]), strict=True
    ):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(np.float32(a), np.float32(b), rtol=2**-7, atol=1e-6)


def test_a_resumed_run_is_the_whole_run_and_is_not_compiled_again(compilations):
    optimizer = optax.sgd(0.05, momentum=0.5)
    whole, first = fit(optimizer=optimizer), fit(steps=7, optimizer=optimizer)
    state = {"params": first.params, "opt_state": first.opt_state}
    rest = fit(steps=range(7, STEPS), optimizer=optimizer, **state)
    jax.tree.map(np.testing.assert_array_equal, rest.params, whole.params)
    np.testing.assert_array_equal(np.append(first.losses, rest.losses), whole.losses)
    assert sum("_block" in name for name in compilations) == 1


def test_a_sweep_over_seeds_rates_and_weights():
    def run(key, rate, weight):
        return fit(train.diversified(X, 4, labels=Y, weight=weight), key, optimizer=optax.sgd(rate))

    lanes = jax.random.split(KEY, 4), np.float32([0.1, 0.02, 0.05, 0.1]), np.array([0.5, 1, 0.9, 0])
    fits = jax.jit(jax.vmap(run))(*lanes)
    for lane in range(3):
        key, rate, weight = (values[lane] for values in lanes)
        found = jax.tree.map(lambda leaf, lane=lane: np.asarray(leaf)[lane], fits.params)
        assert_close(found, by_hand(mixed(weight), key, rate))
    assert fits.status.tolist() == [Status.OK] * 3 + [Status.RANK_TOO_LOW]
    assert np.isnan(fits.params["slope"][3]).all()
    with pytest.raises(SelectionError, match=r"position \[3\].*rank 3"):
        fits.check()


def test_the_bar_shows_on_long_runs_even_under_vmap(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "PATIENCE", 1e6)
    fit(progress=True)
    monkeypatch.setattr(_progress, "PATIENCE", 0)
    fit(progress=False)
    assert not capsys.readouterr().err
    sweep = jax.vmap(lambda rate: fit(optimizer=optax.sgd(rate), progress=True).params)
    slopes = sweep(np.float32([0.1]))
    assert "DM-SGD: 100%" in capsys.readouterr().err
    assert_close(slopes["slope"][0], by_hand(uniform(), KEY, 0.1)["slope"])


def test_tqdm_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert fit().status == Status.OK
    with pytest.raises(ImportError, match=r"jaxsel\[progress\]"):
        fit(progress=True)


def test_optimizers_that_need_more_than_a_gradient():
    target, search = X @ [1, 2, 3] + 4, optax.scale_by_backtracking_linesearch(9)
    solution = {"slope": np.array([1, 2, 3]), "offset": (4,)}
    found = fit(steps=300, data=(X, target), optimizer=optax.chain(optax.sgd(1.0), search))
    assert_close(found.params, solution)
    both, lookahead = optax.LookaheadParams(START, START), optax.lookahead(optax.sgd(0.2), 2, 0.8)
    assert_close(
        fit(steps=600, data=(X, target), params=both, optimizer=lookahead).params.slow, solution
    )


def test_a_loss_that_holds_arrays_and_gets_a_new_key_at_each_step():
    @dataclass
    class Noise:
        scale: np.ndarray

        def __call__(self, params, batch, key):
            return self.scale * jax.random.uniform(key)

    losses = np.asarray(fit(loss=Noise(np.float32(2)), has_key=True).losses)
    assert len(set(losses)) == STEPS
    assert losses.mean() == pytest.approx(1, abs=0.4)


def test_convolutions_stay_out_of_compiled_loops(monkeypatch):
    def convolved(params, batch):
        sums = jax.vmap(lambda row: jnp.convolve(row, params["slope"][::-1], "valid"))(batch[0])
        return (sums[:, 0] + params["offset"][0] - batch[1]) ** 2

    expected, calls, block = fit(), [], _run._block
    monkeypatch.setattr(_run, "_block", lambda *args: calls.append(1) or block(*args))
    found = fit(loss=convolved)
    assert_close((found.params, found.losses), (expected.params, expected.losses))
    assert len(calls) == STEPS or jax.default_backend() != "cpu"


@pytest.mark.parametrize(
    "data",
    [
        (X.tolist(), Y.tolist()),
        (list(X), list(Y)),
        (pd.DataFrame(X, range(8, 0, -1)).astype(object), pd.Series(Y, range(8, 0, -1))),
        [scipy.sparse.csc_array(X), Y.astype(np.uint8)],
    ],
    ids=["lists", "lists of rows", "pandas", "sparse and uint8"],
)
def test_containers(data):
    assert_close(fit(data=data).params, fit().params)


def test_nan_is_traced_to_its_step_unless_it_is_padding():
    data = np.where(np.arange(8)[:, None] == 6, np.nan, X), Y
    step = next(
        t for t, rows in enumerate(train.batches(uniform(), KEY, 99)) if t > 4 and 6 in rows
    )
    with pytest.raises(SelectionError, match=f"NaN by step {step}\\."):
        fit(steps=range(5, 45), data=data)
    assert fit(train.uniform(8, 4, valid=np.arange(8) != 6), data=data).status == Status.OK


def test_no_steps():
    found = fit(steps=0)
    assert_close(found.params, START)
    assert found.losses.shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, Y[:7])}, r"data\[1\] must have a row for each of the process's 8"),
        ({"data": (X, Y[:7].tolist())}, r"data\[1\] .* shape \(7,\)"),
        ({"data": {"y": ["cat"] * 8}}, r"data\['y'\] must hold real numbers"),
        ({"data": (X, Y + 2**40)}, "integers beyond int32"),
        ({"optimizer": optax.adam}, "like optax.sgd"),
        ({"weights": -np.ones(8)}, "non-negative"),
        ({"weights": np.ones(4)}, r"shape \(8,\)"),
        ({"weights": np.ones(8), "loss": lambda *args: errors(*args).mean()}, "per item"),
        ({"progress": "yes"}, "True, False or None"),
    ],
)
def test_misuse_is_named(options, message):
    with pytest.raises(SelectionError, match=message):
        fit(**options)


SGD = optax.sgd(0.05)
ASCENT = optax.chain(optax.contrib.normalize(), optax.sgd(0.01))


@pytest.mark.parametrize(
    ("optimizer", "needs"),
    [
        (optax.contrib.sam(SGD, ASCENT, opaque_mode=True), "grad_fn"),
        (optax.contrib.sophia(0.05), "obj_fn"),
        (
            optax.MultiSteps(optax.chain(SGD, optax.contrib.reduce_on_plateau(patience=1)), 2),
            "value",
        ),
    ],
)
def test_an_optimizer_gets_what_its_own_manual_passes(optimizer, needs):
    @jax.jit
    def step(params, state, batch):
        def risk(params):
            return errors(params, batch).mean()

        offers = {"grad_fn": lambda p, _: jax.grad(risk)(p), "obj_fn": risk, "value": risk(params)}
        grad = jax.grad(risk)(params)
        updates, state = optimizer.update(grad, state, params, **{needs: offers[needs]})
        return optax.apply_updates(params, updates), state

    params = jax.tree.map(np.float32, START)
    state = optimizer.init(params)
    for rows in train.batches(uniform(), KEY, 12):
        params, state = step(params, state, (X[rows], Y[rows]))
    assert_close(fit(steps=12, optimizer=optimizer).params, params)


def test_an_optimizer_that_needs_more_is_refused_by_name():
    private = optax.contrib.dpsgd(0.1, 1.0, 1.0, key=0)
    for optimizer in (private, optax.MultiSteps(private, 2)):
        with pytest.raises(SelectionError, match=r"dpsgd.*each item's gradient"):
            fit(optimizer=optimizer)
    both = optax.chain(optax.contrib.sam(SGD, ASCENT), optax.contrib.reduce_on_plateau())
    with pytest.raises(SelectionError, match=r"needs other arguments.*'value'"):
        fit(optimizer=both)


def test_parameters_that_turn_infinite_are_a_failure():
    options = {"loss": lambda p, _: 1e30 * p[0], "optimizer": optax.sgd(1e30), "steps": 1}
    with pytest.raises(SelectionError, match="infinity or NaN by step 0"):
        fit(params=np.zeros(2, np.float32), **options)
    options["loss"] = lambda p, _: 0 * p[0]
    assert fit(params=np.float32([0, -np.inf]), **options).status == Status.OK


def test_an_equinox_module_is_refused_with_a_recipe_that_works():
    inputs = np.linspace(-1, 1, 16, dtype=np.float32)[:, None]
    model = eqx.nn.MLP(1, 1, 8, 1, key=jax.random.key(0))
    params, rest = eqx.partition(model, eqx.is_inexact_array)

    def fit(params):
        def loss(params, batch):
            return jnp.mean((jax.vmap(eqx.combine(params, rest))(batch) - 2 * batch) ** 2)

        options = {"loss": loss, "params": params, "data": inputs, "optimizer": optax.sgd(0.1)}
        return train.dm_sgd(train.uniform(16, 8), jax.random.key(0), 64, **options)

    with pytest.raises(ValueError, match=r"params\.activation .* eqx\.partition"):
        fit(model)
    losses = fit(params).losses
    assert losses[-1] < 0.05 * losses[0]
