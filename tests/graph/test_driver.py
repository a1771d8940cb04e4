"""What the driver runs on other threads behaves as it would on the caller's."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsel._core.compilation import stage
from jaxsel._neighbors import compiles_ahead, concurrently, known, repeat, when


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit, jax.vmap])
def test_both_results_come_back_in_the_callers_precision(x64, transform):
    values = np.array([1 + 2.0**-40, 3])
    both = transform(lambda x: concurrently(jnp.negative, jnp.square, x))(values)
    np.testing.assert_array_equal(both, [-values, values**2])


def test_a_failure_on_the_other_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        concurrently(abs, lambda x: 1 / x, 0)


@pytest.fixture
def compilations(monkeypatch, programs_kept):
    """The names of the programs that are compiled, each with whether this thread compiled it."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    found, here = [], threading.get_ident()

    def note(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            found.append((fun_name, threading.get_ident() == here))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)


@stage()
def halved(values):
    return values // 2, values.max() // 2


@stage()
def doubled(values):
    return 2 * values


@stage()
def negated(values):
    return -values


def test_a_rehearsal_compiles_each_likely_stage_once_and_on_another_thread(compilations):
    runs = []

    @compiles_ahead
    def method(values):
        runs.append(isinstance(values, jax.ShapeDtypeStruct))
        end, left = repeat(lambda x: halved(x[0]), lambda x: x[1], halved(values), title=None)
        return when(left, lambda: negated(end), lambda: doubled(values), usually=False)

    for start in 0, 10:
        values = np.arange(start, start + 7, dtype=np.int32)
        np.testing.assert_array_equal(method(values), 2 * values)
    assert runs == [True, False, False]
    ours = [x for x in compilations if x[0] in ("jit(halved)", "jit(doubled)", "jit(negated)")]
    assert sorted(ours) == [("jit(doubled)", False), ("jit(halved)", False)]


def test_a_rehearsal_ends_where_shapes_depend_on_the_data():
    @compiles_ahead
    def method(values):
        return negated(np.arange(known(halved(values)[1], 6), dtype=np.int32))

    assert method(np.arange(6, dtype=np.int32)).tolist() == [0, -1]
