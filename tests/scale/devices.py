"""Run in processes of their own, since JAX fixes its devices at start-up.

    python -m tests.scale.devices DEVICES [PORT PROCESS]

With a port, it is one of two processes on this machine. It prints its findings as JSON.
"""

import json
import math
import re
import sys
from functools import partial

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from threadpoolctl import threadpool_info, threadpool_limits

import jaxsel
from jaxsel import dpp, evaluate, kernels, matching

SIZE = 12_000
RNG = np.random.default_rng(0)
POINTS = (RNG.normal(size=(SIZE, 20)) + 3 * np.eye(20)[np.arange(SIZE) // 2000]).astype("f")
COLLECTIVE = re.compile(r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)\S*\(")


def draw(pool):
    process = dpp.prepare(kernels.low_rank(pool, 16), 5, labeled=[3])
    return dpp.sample(process, jax.random.key(0))


CALLS = {
    "select": lambda pool: jaxsel.select(pool, 6, rank=16),
    "k_center": lambda pool: jaxsel.k_center(pool, 6, labeled=[3, 7000]),
    "dpp_map": lambda pool: jaxsel.dpp_map(pool, 6, labeled=[3, 7000]),
    "prepare": draw,
}


def on_graph(pool):
    """Eager calls of staged methods."""
    copies = jaxsel.deduplicate(pool, 0.85)
    return {"graph": jaxsel.select(pool, 1200).indices.tolist(), "kept": copies.keep.tolist()}


def on_last_device():
    """Whether every result is where its data is, or where the caller has set the default."""
    device, few = jax.local_devices()[-1], POINTS[::400]
    pool = jax.device_put(few, device)
    results = [
        jaxsel.k_center(pool, 3),
        jaxsel.select(pool, 3, target=few[:2]),
        jaxsel.explain(pool, [0, 1]),
        jaxsel.nearest(pool, few),
        jaxsel.nearest(few, pool),
        jaxsel.rerank(pool, few[:, 0], 3),
        matching.mmd_squared(few, pool),
    ]
    with jax.default_device(device):
        results.append(jaxsel.explain(few, [0, 1]))
    arrays = [x for x in jax.tree.leaves(results) if isinstance(x, jax.Array)]
    return all(x.devices() == {device} for x in arrays)


def largest_message(program):
    """The most entries in any array that passes between devices."""
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(COLLECTIVE.findall(program.as_text())))
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def findings():
    found, count = {}, jax.device_count()
    for kind in [AxisType.Auto, AxisType.Explicit] if count > 1 else [AxisType.Auto]:
        mesh = jax.make_mesh((count,), ("rows",), (kind,))
        sharding = NamedSharding(mesh, PartitionSpec("rows"))
        pool = jax.make_array_from_callback(POINTS.shape, sharding, POINTS.__getitem__)
        for name, call in CALLS.items():
            # The plain call on an explicit mesh, and on an automatic one the whole program.
            if kind == AxisType.Explicit:
                found[f"{name}, explicit"] = call(pool).indices.tolist()
                continue
            program = jax.jit(call).lower(pool).compile()
            found[name] = program(pool).indices.tolist()
            found[f"{name}, message"] = largest_message(program)
    found |= on_graph(pool)
    if jax.local_device_count() > 1:
        found["follows the data"] = on_last_device()
    with jax.set_mesh(mesh):
        program = jax.jit(draw).lower(pool).compile()
        found["prepare, in a context"] = program(pool).indices.tolist()
        found["prepare, message in a context"] = largest_message(program)
        vectors = dpp.decompose(kernels.Linear(pool)).eigenvectors
        found["rows on a device"] = vectors.addressable_data(0).shape[0]
    # Enough factorisations that, if batched, they would wait for each other's threads.
    grid = {"ridge": [1e-3, 0.01, 0.1], "alpha": np.arange(10) / 10}
    options = {"budgets": [4], "splits": 3, "grid": grid, "mesh": mesh, "progress": False}
    results = evaluate.one_shot(jaxsel.rpe, POINTS[::40], np.arange(300) // 50, **options)
    return found | {"sweep": results.scores.round(5).tolist(), "threads": blas_threads(mesh)}


def blas_threads(mesh):
    """Of four, how many there are in a sweep's cells, and how many between its chunks."""
    inside, between = set(), set()

    def note(seen, _):
        seen.update(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas")

    def first(data, k, *, key):
        jax.debug.callback(partial(note, inside), data[0, 0])
        return jax.numpy.arange(k)

    options = {"budgets": [4], "splits": 4, "mesh": mesh, "on_chunk": partial(note, between)}
    with threadpool_limits(4, "blas"):
        evaluate.one_shot(first, POINTS[::10], np.arange(1200) % 6, progress=False, **options)
    return [sorted(inside), sorted(between)]


if __name__ == "__main__":
    devices, *cluster = map(int, sys.argv[1:])
    jax.config.update("jax_num_cpu_devices", devices)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
        jax.distributed.initialize(address, 2, cluster[1], **options)
    print(json.dumps(findings()))
