"""A real cluster of two worker processes, of which one is killed in mid-run."""

import os
import signal

import jax
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin

import jaxsel


def test_a_killed_worker_changes_nothing(pool, shards, tmp_path):
    frame, killed = shards(pool[0]), tmp_path / "killed"
    expected = jaxsel.select(frame.embedding, 48, key=jax.random.key(3))

    class DiesOnce(WorkerPlugin):
        """The first worker to start choosing dies, with its share of the shuffled rows."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and str(key).startswith("select_in"):
                try:
                    killed.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path, **local
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(DiesOnce())
        picked = jaxsel.select(frame.embedding, 48, key=jax.random.key(3))
        ids = picked.rows(frame).compute().id
    assert killed.exists()
    assert np.array_equal(picked.indices, expected.indices)
    assert np.array_equal(ids, 2**60 + np.asarray(expected.indices, np.int64))
