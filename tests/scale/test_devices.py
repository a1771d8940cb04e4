"""Sharded pools and sweeps, against the result on one device."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.scale.devices import CALLS, SIZE


def run(*argument_lists):
    """What each of some simultaneous processes finds."""
    command = [sys.executable, "-m", "tests.scale.devices"]
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "text": True}
    # Each process must compile for itself, and not read a program that the other is writing.
    options["env"] = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    processes = [subprocess.Popen([*command, *map(str, x)], **options) for x in argument_lists]
    try:
        # Read together: one with a full pipe would keep the other waiting for it at exit.
        with ThreadPoolExecutor() as threads:
            outputs = list(threads.map(lambda x: x.communicate(timeout=900)[0], processes))
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


@pytest.fixture(scope="module")
def alone():
    return run([1])[0]


def assert_same(found, alone, devices):
    for name in CALLS:
        assert found[name] == found[f"{name}, explicit"] == alone[name], name
        # Only the working set of select, of 512 rows, is as much as one column of the pool.
        assert 0 < found[f"{name}, message"] < (SIZE if name == "select" else SIZE / 4), name
    assert found["prepare, in a context"] == alone["prepare"]
    assert found["prepare, message in a context"] < SIZE / 4
    assert found["rows on a device"] == SIZE / devices
    # Sums over shards round differently, which may reorder picks of nearly equal gain.
    assert sorted(found["graph"]) == sorted(alone["graph"])
    assert found["kept"] == alone["kept"]
    assert not all(found["kept"])
    assert found["sweep"] == alone["sweep"]


def test_four_devices(alone):
    (found,) = run([4])
    assert_same(found, alone, 4)
    assert found["follows the data"]
    assert (alone["threads"], found["threads"]) == ([[4], [4]], [[1], [4]])


def test_two_processes(alone):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for found in run([1, port, 0], [1, port, 1]):
        assert_same(found, alone, 2)
