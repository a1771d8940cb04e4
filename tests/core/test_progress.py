"""Bars show where someone is looking, and leave the host program alone."""

import io
import subprocess
import sys

import pytest

from jaxsel._core.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "wanted", "shown"),
    [
        (io.StringIO, None, False),
        (io.StringIO, True, True),
        (Terminal, None, True),
        (Terminal, False, False),
        (Notebook, None, True),
    ],
)
def test_where_a_bar_shows(stream, wanted, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress_bar(wanted, "Work", 2, delay=0) as advance:
        advance(2)
    assert ("2/2" in sys.stderr.getvalue()) == shown


def test_a_terminal_needs_no_tqdm(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setitem(sys.modules, "tqdm", None)
    with progress_bar(None, "Work", 2, delay=0) as advance:
        advance(2)
    assert not sys.stderr.getvalue()


def test_a_bar_leaves_no_start_method_and_no_thread():
    script = """if True:
        import multiprocessing, threading
        from jaxsel._core.progress import progress_bar
        with progress_bar(True, "Work", 2, delay=0) as advance:
            advance(2)
        multiprocessing.set_start_method("spawn")
        assert threading.active_count() == 1
    """
    subprocess.run([sys.executable, "-c", script], check=True)
