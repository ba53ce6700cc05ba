"""The package as a guest in a process: Ctrl-C, and the number of threads.

Each long call here would run for many minutes, so a test that is not interrupted hangs.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import tilec

SOURCE = """
fn grind(x, steps) {
    var v = x;
    for step in 0..steps { v = sqrt(v * v); }
    return v;
}
kernel fresh(x: in f32[N], y: out f32[N] may_alias x, steps: i32) {
    grid i in 0..N;
    y[i] = grind(x[i], steps) + 1.0;
}
kernel in_place(x: inout f32[N], steps: i32) { grid i in 0..N; x[i] = grind(x[i], steps) + 1.0; }
"""
MODULE = tilec.compile(SOURCE)


@contextlib.contextmanager
def ctrl_c(handler=signal.default_int_handler):
    """The signal comes once the process has been busy for a moment, however loaded the machine."""
    before = signal.signal(signal.SIGINT, handler)
    clock, over = os.times().user, threading.Event()

    def press():
        while not over.wait(0.005):
            if os.times().user > clock + 0.03:
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    thread = threading.Thread(target=press)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("given", [False, True])
def test_ctrl_c_stops_a_kernel(given):
    x = np.ones(1 << 20, np.float32)
    more = {"y": np.zeros_like(x)} if given else {}
    MODULE.fresh(x, steps=1, device="cpu", **more)
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        MODULE.fresh(x, steps=1 << 18, device="cpu", **more)
    assert (MODULE.fresh(x, steps=1, device="cpu", **more) == 2).all()


@pytest.mark.parametrize("more", [{}, {"progress": lambda *rows: None}], ids=["plain", "progress"])
def test_ctrl_c_stops_knn(more):
    queries, base = np.zeros((1 << 20, 8), np.float32), np.zeros((1 << 16, 8), np.float32)
    with pytest.raises(KeyboardInterrupt), ctrl_c():
        tilec.knn(queries, base, k=3, device="cpu", **more)


def test_an_array_is_never_left_half_changed():
    x = np.ones(1024, np.float32)
    calls = (
        lambda steps: MODULE.in_place(x, steps=steps, device="cpu"),
        lambda steps: MODULE.fresh(x, y=x, steps=steps, device="cpu"),
    )
    for call in calls:
        call(1)
        with contextlib.suppress(KeyboardInterrupt), ctrl_c():
            call(1 << 16)
    assert (x == 5).all()


def test_a_handler_of_ones_own_gets_the_whole_result():
    x = np.ones(1024, np.float32)
    MODULE.fresh(x, steps=1, device="cpu")
    with ctrl_c(lambda *signal_and_frame: None):
        y = MODULE.fresh(x, steps=1 << 16, device="cpu")
    assert (y == 2).all()


def test_the_number_of_threads():
    script = """
import pytest, tilec
assert tilec.device("cpu", threads=3).cores == 3
assert tilec.device("cpu") is tilec.device("cpu", threads=3)
with pytest.raises(tilec.ArgumentError, match="open already, with 3 threads"):
    tilec.device("cpu", threads=4)
"""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "TILEC_THREADS": "5"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)


def test_a_mistyped_tuning_row_is_a_warning(tmp_path):
    (tmp_path / "rows.txt").write_text("tilec tuning 1\nfrseh * -> .threads=64 inferred\n")
    with pytest.warns(UserWarning, match="rows.txt:2:1: .* is 'fresh' meant"):
        tilec.compile(SOURCE).load_tuning(tmp_path / "rows.txt")
