"""The three models that are trained on the rows kept."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.metrics import pairwise_distances_argmin

from ..tasks import Task

NAMES = ["logistic", "1-NN", "network"]
STEPS = 3000
_HIDDEN, _BATCH, _RATE = 256, 128, 0.01

Layers = list[tuple[jax.Array, jax.Array]]


def logits(layers: Layers, features: jax.Array) -> jax.Array:
    (first, bias), (second, offset) = layers
    return jax.nn.relu(features @ first + bias) @ second + offset


@partial(jax.jit, static_argnames=["classes", "stops"])
def _train(
    features: jax.Array, labels: jax.Array, batches: jax.Array, classes: int, stops: int
) -> Layers:
    sizes = [(features.shape[1], _HIDDEN), (_HIDDEN, classes)]
    keys, draw = jax.random.split(jax.random.key(0)), jax.nn.initializers.he_normal()
    layers = [(draw(key, x), jnp.zeros(x[1])) for key, x in zip(keys, sizes, strict=True)]
    optimizer = optax.adamw(optax.cosine_decay_schedule(_RATE, len(batches)))

    def loss(layers: Layers, rows: jax.Array) -> jax.Array:
        scores = logits(layers, features[rows])
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels[rows]).mean()

    def step(state: tuple, rows: jax.Array) -> tuple[tuple, None]:
        updates, moments = optimizer.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), None

    def stretch(state: tuple, batches: jax.Array) -> tuple[tuple, Layers]:
        state = jax.lax.scan(step, state, batches)[0]
        return state, state[0]

    start = layers, optimizer.init(layers)
    return jax.lax.scan(stretch, start, batches.reshape(stops, -1, _BATCH))[1]


def checkpoints(task: Task, rows: np.ndarray, steps: int, stops: int = 10) -> list[Layers]:
    """The network at even intervals of its training."""
    batches = np.random.default_rng(0).choice(rows, (steps, _BATCH))
    stacked = _train(task.pool, task.labels, batches, int(task.labels.max()) + 1, stops)
    return [[(np.asarray(w)[i], np.asarray(b)[i]) for w, b in stacked] for i in range(stops)]


def network_accuracy(task: Task, rows: np.ndarray, steps: int) -> float:
    """In percent, after training on batches that are drawn from `rows`."""
    guesses = np.argmax(logits(checkpoints(task, rows, steps)[-1], task.test), axis=1)
    return 100 * float(np.mean(guesses == task.truth))


def accuracies(task: Task, rows: np.ndarray, steps: int = STEPS) -> np.ndarray:
    """Of each model, in percent."""
    nearest = task.labels[rows][pairwise_distances_argmin(task.test, task.pool[rows])]
    found = 100 * task.accuracy(rows), 100 * np.mean(nearest == task.truth)
    return np.array([*found, network_accuracy(task, rows, steps)])
