"""Regression in rounds: a small network chooses its next labels by its own gradients."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsel
from jaxsel import evaluate
from jaxsel.model_based import gradient_features

from .. import datasets, tables

SETS = "pol", "kin40k", "elevators", "protein"
_POOL, _TEST = 4000, 4000  # the test rows are a set's last
_BATCH, _ROUNDS, _SEEDS = 128, 3, 5
_RANDOM_DRAWS = 4  # for each seed, since every score is measured against these
_WIDTH, _STEPS, _RATE = 64, 300, 0.01
_SQUASH = 5  # standard deviations

Layers = list[tuple[jax.Array, jax.Array]]


def network(layers: Layers, inputs: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        inputs = jax.nn.silu(inputs @ weights + bias)
    return (inputs @ layers[-1][0] + layers[-1][1])[..., 0]


def fit(key: jax.Array, features: jax.Array, targets: jax.Array, mask: jax.Array) -> Layers:
    shapes = (features.shape[1], _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)
    layers = [
        (jax.random.normal(key, shape) / np.sqrt(shape[0]), jnp.zeros(shape[1]))
        for key, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]
    optimizer = optax.adam(optax.linear_schedule(_RATE, 0, _STEPS))

    def loss(layers: Layers) -> jax.Array:
        return jnp.mean((network(layers, features) - targets) ** 2, where=mask)

    def step(state: tuple[Layers, optax.OptState], _: None) -> tuple[Any, None]:
        layers, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(layers), moments)
        return (optax.apply_updates(layers, updates), moments), None

    return jax.lax.scan(step, (layers, optimizer.init(layers)), length=_STEPS)[0][0]


ON_INPUTS = evaluate.Model(fit, network)
ON_GRADIENTS = evaluate.Model(
    fit, network, partial(gradient_features, network, key=jax.random.key(0))
)
METHODS = {
    "`ted` on gradients": (jaxsel.ted, ON_GRADIENTS),
    "`lcmd` on gradients": (jaxsel.lcmd, ON_GRADIENTS),
    "`lcmd` on the inputs": (jaxsel.lcmd, ON_INPUTS),
}


def minus_log_rmse(targets: np.ndarray, predictions: np.ndarray) -> float:
    return -np.log(np.mean((predictions - targets) ** 2)) / 2


def log_errors(
    selector: Callable[..., Any],
    model: evaluate.Model,
    features: np.ndarray,
    targets: np.ndarray,
    draws: int = 1,
) -> np.ndarray:
    """The log RMSE for each seed, averaged over the rounds and over draws of the selector's key."""
    known = len(targets) - _TEST
    test = np.arange(known, len(targets))
    splits = [(np.random.default_rng(s).permutation(known)[:_POOL], test) for s in range(_SEEDS)]
    results = evaluate.active_learning(
        selector,
        features,
        targets,
        start=_BATCH,
        batch_size=_BATCH,
        rounds=_ROUNDS,
        splits=splits,
        grid={"seed": range(draws)},
        model=model,
        guide=model,
        metric=minus_log_rmse,
        memory_gb=1,
    )
    return -results.average("budget").average("seed").scores


def changes(folder: Path, name: str) -> dict[str, np.ndarray]:
    """Each method's log RMSE less that of random labels, for each seed."""
    features, targets = datasets.load(folder, name)
    known = np.arange(len(targets) - _TEST)
    features = _SQUASH * np.tanh(datasets.standardized(features, known) / _SQUASH)
    targets = datasets.standardized(targets[:, None], known)[:, 0]
    random = log_errors(jaxsel.uniform, ON_INPUTS, features, targets, _RANDOM_DRAWS)
    return {x: log_errors(*method, features, targets) - random for x, method in METHODS.items()}


def report(folder: Path) -> None:
    by_set = [changes(folder, name) for name in SETS]

    def row(method: str) -> list[str]:
        found = np.array([each[method] for each in by_set])
        return [method, *(tables.with_error(x, "+") for x in (*found, found.mean(axis=0)))]

    tables.show(["change in log RMSE", *SETS, "mean"], map(row, METHODS))
