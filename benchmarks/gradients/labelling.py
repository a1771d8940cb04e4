"""Learning what to label, from the labelling tasks of other classes.

A task is 40 rows from 6 unbalanced classes. A method picks 6 without seeing labels, and scores the
share of the other 34 whose nearest pick has their class. A small network corrects the similarity
that `facility_location` covers. It is trained through the picks' log-probability, on tasks from
half of the classes, and tested on tasks from the other half.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.stats

import jaxsel
from jaxsel import kernels

from .. import datasets, tables

SETS, SEEDS = ["orl", "clinc", "letter"], range(5)
CLASS_SIZES, K = [10, 9, 8, 6, 4, 3], 6
LABELS = np.repeat(np.arange(len(CLASS_SIZES)), CLASS_SIZES)
TRAINING_TASKS, TEST_TASKS = 1000, 500
UNITS, TEMPERATURE, STEPS, RATE = 16, 0.15, 700, 0.02
TASKS_PER_STEP, DRAWS = 8, 8
START, SELECT = "untrained start", "`select`"

Params = dict[str, jax.Array]


def describe(features: jax.Array) -> jax.Array:
    """Eight numbers for each pair of rows: four similarities, and the pair's densities under each.

    The first is the Gaussian kernel. Two compare where random walks among near neighbours lead.
    """
    gaussian = kernels.Gaussian(features).matrix()
    ranks = (-gaussian).argsort(axis=1).argsort(axis=1)
    walk = jax.nn.softmax(-(ranks + ranks.T) / 4)
    walks = [kernels.cosine(jnp.linalg.matrix_power(walk, steps)).matrix() for steps in (1, 4)]
    pairs = jnp.stack([gaussian, gaussian**4, *walks], axis=2)
    return jnp.concatenate([pairs, pairs.mean(axis=0) + pairs.mean(axis=1)[:, None]], axis=2)


def similarity(params: Params, pairs: jax.Array) -> kernels.Gram:
    hidden = jax.nn.relu(pairs @ params["inner"] + params["bias"])
    matrix = pairs[..., 0] + hidden @ params["outer"] / 4
    # A constant changes no pick, so training lets it drift. `Gram` refuses a negative diagonal.
    return kernels.Gram(matrix - matrix.min())


def accuracy(pairs: jax.Array, picks: jax.Array) -> jax.Array:
    """That of 1-NN, in the original features, on the rows that were not picked."""
    nearest = picks[pairs[:, picks, 0].argmax(axis=1)]
    return (jnp.sum(jnp.asarray(LABELS)[nearest] == LABELS) - K) / (len(LABELS) - K)


def surrogate(params: Params, pairs: jax.Array, key: jax.Array) -> jax.Array:
    """A loss whose gradient estimates that of one task's expected error."""
    kernel = similarity(params, pairs)
    draw = partial(jaxsel.facility_location, kernel, K, temperature=TEMPERATURE)
    drawn = jax.vmap(draw)(key=jax.random.split(key, DRAWS))
    scores = jax.vmap(partial(accuracy, pairs))(drawn.indices)
    return (scores.mean() - scores) @ drawn.info.log_prob


@jax.jit
def trained(tasks: jax.Array, key: jax.Array) -> Params:
    """Adam, from a network whose output is zero: that is `facility_location` as it comes."""
    optimizer, (first, rest) = (
        optax.adam(optax.linear_schedule(RATE, 0, STEPS)),
        jax.random.split(key),
    )
    inner = jax.nn.initializers.lecun_normal()(first, (tasks.shape[-1], UNITS))
    start = {"inner": inner, "bias": jnp.zeros(UNITS), "outer": jnp.zeros(UNITS)}

    def loss(params: Params, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, TASKS_PER_STEP + 1)
        batch = jax.random.choice(keys[0], tasks, (TASKS_PER_STEP,))
        return jax.vmap(partial(surrogate, params))(batch, keys[1:]).mean()

    def step(state: tuple[Params, optax.OptState], key: jax.Array) -> tuple[tuple, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(params, key), moments)
        return (optax.apply_updates(params, updates), moments), None

    return jax.lax.scan(step, (start, optimizer.init(start)), jax.random.split(rest, STEPS))[0][0]


@jax.jit
def learned_picks(params: Params, tasks: jax.Array) -> jax.Array:
    return jax.lax.map(lambda x: jaxsel.facility_location(similarity(params, x), K).indices, tasks)


@partial(jax.jit, static_argnums=0)
def for_each_task(function: Callable, features: jax.Array, tasks: jax.Array) -> jax.Array:
    return jax.lax.map(lambda rows: function(features[rows]), tasks)


def selected(features: jax.Array) -> jax.Array:
    return jaxsel.select(features, K).indices


def draw_tasks(
    labels: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The rows of each task, shape (count, 40), grouped by class as `LABELS` is."""
    members = [np.flatnonzero(labels == each) for each in classes]

    def task() -> np.ndarray:
        chosen = rng.choice(len(members), len(CLASS_SIZES), replace=False)
        parts = zip(chosen, CLASS_SIZES, strict=True)
        return np.concatenate([rng.choice(members[c], size, replace=False) for c, size in parts])

    return np.array([task() for _ in range(count)])


def whitened(features: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The features over the root of the covariance within `classes`, shrunk halfway to a sphere."""
    groups = [features[labels == each] for each in classes]
    residuals = np.vstack([group - group.mean(axis=0) for group in groups])
    _, singular, axes = np.linalg.svd(residuals, full_matrices=False)
    variances = singular**2
    shrink = 1 - (1 + variances / (variances.sum() / features.shape[1])) ** -0.5
    return features - (features @ axes.T * shrink) @ axes


def scores(features: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Each method's mean accuracy in per cent, on one split of the classes."""
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    known, unseen = np.array_split(rng.permutation(np.unique(labels)), 2)
    test = draw_tasks(labels, unseen, TEST_TASKS, rng)
    training = draw_tasks(labels, known, TRAINING_TASKS, rng)
    white = whitened(features, labels, known)

    plain = [for_each_task(describe, features, rows) for rows in (training, test)]
    more = [for_each_task(describe, white, rows) for rows in (training, test)]
    both = [jnp.concatenate(pair, axis=3) for pair in zip(plain, more, strict=True)]
    params = trained(plain[0], key)
    picks = {
        "random": np.argsort(rng.random(test.shape))[:, :K],
        START: learned_picks(params | {"outer": jnp.zeros(UNITS)}, plain[1]),
        SELECT: for_each_task(selected, features, test),
        "`select`, whitened": for_each_task(selected, white, test),
        "learned": learned_picks(params, plain[1]),
        "learned, also from whitened": learned_picks(trained(both[0], key), both[1]),
    }
    if any((x == len(LABELS)).any() for x in picks.values()):
        raise SystemExit("A selection failed, and left its slots empty.")
    return {name: 100 * float(jax.vmap(accuracy)(plain[1], x).mean()) for name, x in picks.items()}


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    features, labels = datasets.load(folder, name)
    if name == "letter":
        features = datasets.standardized(features, np.arange(len(labels)))
    return (features - features.mean(axis=0)).astype(np.float32), labels


def report(folder: Path) -> None:
    runs = [[scores(*load(folder, name), seed) for seed in SEEDS] for name in SETS]
    found = {name: np.array([[run[name] for run in row] for row in runs]) for name in runs[0][0]}

    def gains(name: str, control: str) -> list[str]:
        """For each set and for their mean, with the standard error over seeds."""
        paired = found[name] - found[control]
        return [f"{x.mean():+.1f} ± {scipy.stats.sem(x):.1f}" for x in (*paired, paired.mean(0))]

    rows = ([name, *(f"{x.mean():.1f}" for x in (*table, table))] for name, table in found.items())
    tables.show(["accuracy, %", *SETS, "mean"], rows)
    for control in START, SELECT, "`select`, whitened":
        rows = ([name, *gains(name, control)] for name in found if name.startswith("learned"))
        tables.show([f"gain over {control}", *SETS, "mean"], rows)
