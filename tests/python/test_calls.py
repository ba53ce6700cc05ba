"""The Python package, with NumPy: calls, errors, streams and graphs."""

import contextlib
import copy
import doctest
import gc
import inspect
import json
import pickle
import sys
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import ctilec
import harness
import python_stubs
import tilec

SOURCE = """
kernel axpy<T>(x: in T[M, N], y: out T[M, N], a: f32 = 2, b: in T[N] = none) {
    const B = tune(16, 32);
    grid i in 0..M, j in 0..N by B;
    y[i, j +: B] = T(a * f32(x[i, j +: B]) + (has(b) ? f32(b[j +: B]) : 0.0));
}

kernel count_up(x: inout i32[N], first: out i32[1], old: out i32[N] = none) {
    grid i in 0..N;
    if has(old) { old[i] = x[i]; }
    if i == 0 { first[0] = x[0]; }
    x[i] = x[i] + 1;
}

kernel fill<T>(y: out T[N], value: T) {
    grid i in 0..N;
    y[i] = value;
}

kernel evens(y: out i32[N]) {
    grid i in 0..N by 2;
    y[i] = i;
}

kernel talk(x: in i32[N]) {
    grid i in 0..N;
    print("x", x[i]);
    assert(x[i] >= 0, "a negative x");
}
"""
kernels = tilec.compile(SOURCE)
X = np.arange(12, dtype=np.float32).reshape(3, 4)

# One on the host, and one whose memory is its own.
ELSEWHERE = harness.STOOD_IN[0] if (harness.BUILD / "metal-standin.so").exists() else "sim:sm_80"
DEVICES = harness.chosen_devices() or ["ref", ELSEWHERE]
everywhere = pytest.mark.parametrize("where", DEVICES)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Host arrays go to `ref`, which needs no time to compile."""
    monkeypatch.setenv("TILEC_DEVICE", "ref")


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_host_arrays_run_on_the_cpu_by_default(monkeypatch):
    monkeypatch.delenv("TILEC_DEVICE")
    cpu = tilec.device("cpu")
    before = cpu.compilations + cpu.loads
    axpy = tilec.compile(SOURCE).axpy
    same(axpy(X), 2 * X)
    same(axpy(X[1:], a=3), 3 * X[1:])
    assert cpu.compilations + cpu.loads == before + 1


def test_arguments_go_by_position_or_name():
    b, y = np.ones(4, np.float32), np.empty_like(X)
    same(kernels.axpy(X, 3), 3 * X)
    same(kernels.axpy(X, None, 3, b), 3 * X + 1)
    same(kernels.axpy(X, np.float32(3), b), 3 * X + 1)
    same(kernels["axpy"](b=b, a=ml_dtypes.bfloat16(0.5), x=X, B=np.int64(32)), X / 2 + 1)
    assert kernels.axpy(X, y, b=None) is y
    same(y, 2 * X)


def test_outputs_come_back_in_order():
    x = np.int32([5, 6])
    same(kernels.count_up(x), np.int32([5]))
    first, old = kernels.count_up(x, old=True)
    assert (first.tolist(), old.tolist(), x.tolist()) == ([6], [6, 7], [7, 8])
    same(kernels.count_up(x, old=False), np.int32([7]))


@pytest.mark.parametrize("dtype", [tilec.u64, "u64", "uint64", np.uint64, np.dtype(">u8")])
def test_types_and_extents_go_by_name(dtype):
    y = kernels.fill(2**64 - 1, T=dtype, N=2)
    same(y.numpy(), np.uint64([2**64 - 1] * 2))


def test_a_module_of_one_kernel_is_called_itself(tmp_path):
    folder = tmp_path / "ünï code"
    folder.mkdir()
    (folder / "half.tile").write_text("fn half(x) { return x / 2; }")
    source = 'import "half.tile"; kernel k(x: in f32[1], y: out f32[1]) { y[0] = half(x[0]); }'
    (folder / "k.tile").write_text(source, encoding="utf-8-sig")
    for module in (tilec.load(folder / "k.tile"), tilec.compile(source, folder / "unsaved.tile")):
        same(module(np.float32([3])), np.float32([1.5]))
    assert list(kernels) == ["axpy", "count_up", "fill", "evens", "talk"]


def test_a_bundle_is_loaded(tmp_path):
    (tmp_path / "k.tile").write_text(SOURCE)
    harness.command("build", "k.tile:axpy", "--target", "sm_80", "-o", "k.tilec", cwd=tmp_path)
    same(tilec.load(tmp_path / "k.tilec")(X), 2 * X)


def test_a_kernel_outlives_its_module():
    axpy = tilec.compile(SOURCE).axpy.with_options(threads=32, fast_math=True, optimize="size")
    gc.collect()
    assert copy.deepcopy([axpy, kernels]) == [axpy, kernels]
    same(axpy(X, device="sim:sm_80"), 2 * X)
    with pytest.raises(tilec.ArgumentError, match="threads"):
        axpy.with_options(threads=33)(X, device="sim:sm_80")


@everywhere
def test_kernels_and_arrays_are_copied_and_pickled(where, tmp_path):
    (tmp_path / "half.tile").write_text("fn half(x) { return x / 2; }")
    source = 'import "half.tile"; kernel k(x: in f32[1], y: out f32[1]) { y[0] = half(x[0]); }'
    array = tilec.asarray(X, tilec.bf16, where).T[1:]
    model = [tilec.compile(source, tmp_path / "k.tile"), kernels.axpy, tilec.knn, array]
    stored = pickle.dumps(model)
    (tmp_path / "half.tile").unlink()
    for halve, axpy, knn, twin in (copy.deepcopy(model), pickle.loads(stored)):
        same(halve(np.float32([3])), np.float32([1.5]))
        same(axpy(X), 2 * X)
        assert knn(X[1:2], X, 1, progress=lambda *rows: None)[0].item() == 1
        assert (twin.dtype, twin.device) == (tilec.bf16, array.device)
        same(twin.numpy(), X.T[1:])
        twin[...] = 0
        same(array.numpy(), X.T[1:])


# ---- Host arrays ----


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


VIEWS = {
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, 1::2],
    "reversed": lambda x: x[::-1, ::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "misaligned": misaligned,
    "field": lambda x: np.rec.fromarrays([x, x], "f4,u1")["f0"],
    "empty": lambda x: x[:0],
}


@everywhere
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_numpy_view_is_read_and_written(where, view):
    x, y = view(X), view(np.zeros_like(X))
    same(kernels.axpy(x, device=where), 2 * np.array(x, np.float32))
    assert kernels.axpy(x, y, device=where) is y
    assert y.tolist() == (2 * x).tolist()


@everywhere
def test_what_is_not_written_stays(where):
    whole = np.full(10, -1, np.int32)
    kernels.evens(whole[1:9:2], device=where)
    assert whole.tolist() == [-1, 0, -1, -1, -1, 2, -1, -1, -1, -1]
    kernels.count_up(whole[:2], device=where)
    assert whole[:3].tolist() == [0, 1, -1]


@everywhere
def test_read_only_arrays_are_read_and_never_written(where, tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    same(kernels.axpy(mapped, device=where), 2 * X)
    same(kernels.axpy(np.broadcast_to(X[0], (3, 4)), device=where), 2 * X[[0, 0, 0]])
    for y in (mapped, np.asarray(mapped), mapped[::-1]):
        with pytest.raises(tilec.ArgumentError, match="'y' is written, but its array is read-only"):
            kernels.axpy(X, y, device=where)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_launch_copies_no_host_array(dtype):
    """If it did, it would not see that two arguments are one."""
    x = X.astype(dtype)[1:, ::2].T
    with pytest.raises(tilec.ArgumentError, match="share memory"):
        kernels.axpy(x, x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_narrow_floats_come_back_as_they_went(dtype):
    same(kernels.axpy(X.astype(dtype)), (2 * X).astype(dtype))


# ---- The library ----


def test_every_operation_is_a_function_with_the_names_of_the_c_table():
    names = ctilec.operation_names()
    assert "matmul" in names
    assert list(tilec.library) == names
    assert set(names) <= set(dir(tilec))
    for name in names:
        theirs = {parameter.name for parameter in ctilec.operation(name).params}
        assert set(inspect.signature(getattr(tilec, name)).parameters) >= theirs


@pytest.mark.unsanitized
def test_the_stubs_are_those_of_the_table():
    assert python_stubs.PATH.read_text() == python_stubs.text(), "run tools/operations.py"


def test_the_example_in_the_docstring_holds():
    assert doctest.testmod(tilec) == (0, 3)


def test_operations_take_their_inputs_in_order_and_outputs_by_name():
    bias = np.float32([-100, 0, 1])
    same(tilec.matmul(X, X.T, bias, activation="relu"), np.maximum(X @ X.T + bias, 0))
    assert tilec.matmul(X, X.T, U=tilec.f16).dtype == np.float16
    values, ids = tilec.topk(X, 2, largest=False)
    same(values, X[:, :2])
    same(ids, np.int64([[0, 1]] * 3))
    _, total = tilec.rms_norm(X, X[0], residual=X, total=True)
    same(total, 2 * X)
    y = X.copy()
    assert tilec.add(y, X[0], y=y) is y
    same(y, X + X[0])


@everywhere
def test_knn_takes_a_host_base_in_chunks(where):
    base, told = np.arange(200, dtype=np.float32).reshape(100, 2)[::-1], []
    options = {"allow": np.arange(100) != 97, "device": where}
    for more in ({}, {"chunk_bytes": 512, "progress": lambda *rows: told.append(rows)}):
        ids, scores = tilec.knn(np.float32([[4, 5]]), base, 3, metric="sql2", **options, **more)
        same(ids, np.int64([[96, 98, 95]]))
        same(scores, np.float32([[8, 8, 32]]))
    assert len(told) > 1
    assert told[-1] == (100, 100)
    with pytest.raises(ZeroDivisionError):
        tilec.knn(base[:1], base, 3, progress=lambda *rows: 1 / 0, **options)


def test_tuning_changes_no_array_and_gives_a_file(tmp_path):
    module, y, trials = tilec.compile(SOURCE), np.zeros_like(X), []
    found = module.axpy.tune(X, y, device="cpu", path=tmp_path / "t.txt", progress=trials.append)
    assert {trial.choices for trial in trials if not trial.failure} >= {"B=16", "B=32"}
    assert (found.complete, y.any()) == (True, False)
    assert found.table.splitlines()[-1] in (tmp_path / "t.txt").read_text()
    module.load_tuning(tmp_path / "t.txt")
    with pytest.raises(tilec.FileError):
        module.load_tuning(tmp_path / "none.txt")


def test_code_is_emitted_as_the_command_does(tmp_path):
    (tmp_path / "k.tile").write_text(SOURCE)
    words = ["emit", f"{tmp_path / 'k.tile'}:axpy", "--target", "sm_80", "T=f16", "N=64"]
    assert kernels.axpy.emit("sm_80", T="f16", N=64).decode() == harness.command(*words).stdout


# ---- Errors ----


def test_a_compile_error_shows_the_line():
    with pytest.raises(tilec.CompileError) as caught:
        tilec.compile("kernel k(y: out f32[1]) {\n    y[0] = 1 +;\n}", "mine.tile")
    first, line, caret = str(caught.value).splitlines()
    assert first.startswith("mine.tile:2:15: ")
    assert line[caret.index("^")] == ";"
    assert type(pickle.loads(pickle.dumps(caught.value))) is tilec.CompileError


biased = tilec.compile("kernel k(x: in f32[N], y: out f32[N], b: in f32[N] = none) {}")

MISTAKES = [
    (kernels.axpy, "the tensor 'x' is missing"),
    (lambda: kernels.axpy(X, x=X), "'x' is given twice"),
    (lambda: kernels.axpy(X, 1, X[0], 2), "too many arguments"),
    (lambda: tilec.add(X, X, X.copy()), "outputs go by name"),
    (lambda: tilec.softmax(X, -1), "options and outputs go by name"),
    (lambda: tilec.sum(X, 0), "options and outputs go by name"),
    (lambda: tilec.topk(X, 2, 0), "options and outputs go by name"),
    (lambda: biased(X[0], X[1].copy()), "could be the output 'y' or the input 'b'"),
    (lambda: kernels.axpy(X, c=1), "there is no argument 'c'"),
    (lambda: kernels.axpy(X, **{f"n{i}": 1 for i in range(200)}), "too many arguments"),
    (lambda: kernels.axpy(X[0]), "'x' must have rank 2"),
    (lambda: kernels.axpy(X, b=X[0, :3]), "N is 3 in 'b'"),
    (lambda: kernels.axpy([[1.0]]), "'x' must be an array, .* but is a list"),
    (lambda: kernels.axpy(X, a="two"), "but is 'two'"),
    (lambda: kernels.axpy(X, a=2**64), "'a' does not fit 64 bits"),
    (lambda: kernels.axpy(X, a=X), "'a' must be a scalar"),
    (lambda: kernels.axpy(X.astype(np.complex64)), "'x': tilec has no element type complex64"),
    (lambda: kernels.axpy(X.astype(object)), "no element type object"),
    (lambda: kernels.axpy(X.reshape(3, 4, *[1] * 7)), "at most 8 axes"),
    (lambda: kernels.axpy(X, device="tpu"), "unknown device 'tpu'"),
    (lambda: kernels.axpy(X, stream=7), "must be a tilec.Stream"),
    (lambda: kernels.axpy(X, stream=tilec.Stream("ref"), device="cpu"), "on ref, not on cpu"),
    (lambda: kernels.axpy(tilec.zeros((1, 1)), device="sim:sm_80"), "another device"),
    (lambda: tilec.matmul(X, X.T, activation="tanh"), "the choices are none, relu"),
    (lambda: kernels(X), "has 5 kernels, so name one"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_a_wrong_call_says_why(call, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        call()


def test_other_failures_have_their_own_classes(tmp_path):
    with pytest.raises(OSError, match=r"missing\.tile"):
        tilec.load(tmp_path / "missing.tile")
    with pytest.raises(MemoryError):
        tilec.empty((2**30, 2**30))
    with pytest.raises(tilec.DeviceError):
        tilec.device("cuda:99")
    with pytest.raises(AttributeError, match="the choices are axpy, count_up"):
        kernels.apxy  # noqa: B018


@everywhere
def test_a_kernel_prints_and_asserts(where, capsys):
    kernels.talk(np.int32([7]), device=where)
    assert capsys.readouterr().out == "(0) x: 7\n"
    with pytest.raises(AssertionError, match="a negative x"):
        kernels.talk(np.int32([-1]), device=where)


def test_a_dropped_store_is_reported_on_request(capsys):
    kernels.axpy(X)
    assert not capsys.readouterr().out
    kernels.axpy.with_options(report_dropped_stores=True)(X)
    assert "y" in capsys.readouterr().out


def test_calls_leak_nothing():
    x, own = X.copy(), tilec.asarray(X, device="ref")

    def calls():
        for _ in range(20):
            tilec.matmul(x, x.T, activation="relu")
            kernels.axpy(x[::-1], a=np.float32(1))
            np.from_dlpack(kernels.axpy(own, x.copy()))
            tilec.asarray(x).__dlpack__(max_version=(1, 0))
            for call, _ in MISTAKES:
                with contextlib.suppress(tilec.Error):
                    call()
        sys._clear_type_cache()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(x), sys.getrefcount(own)

    tracemalloc.start()
    try:
        memory, *references = zip(*(calls() for _ in range(5)), strict=True)
    finally:
        tracemalloc.stop()
    # Python's own caches grow now and then, but a leak grows every time, by 20 ints or more.
    assert np.diff(memory).min() < 20 * 28
    assert all(counts[1] == counts[-1] for counts in references)


# ---- Streams, threads and graphs ----


def test_a_device_is_opened_once():
    assert tilec.device() is tilec.device("ref") is pickle.loads(pickle.dumps(tilec.device("ref")))
    assert tilec.devices() == ctilec.devices()


@everywhere
def test_a_block_chooses_the_stream(where):
    stream = tilec.Stream(where)
    with stream:
        start = stream.record()
        x = tilec.zeros(2, tilec.i32)
        kernels.count_up(x)
        assert start.seconds_until(stream.record()) >= 0
        assert (x.device, x.numpy().tolist()) == (stream.device, [1, 1])
    assert tilec.empty(1).device is tilec.device("ref")


@everywhere
def test_a_stream_follows_the_event_of_another(where):
    first, second = tilec.Stream(where), tilec.Stream(where)
    x = tilec.zeros(2, tilec.i32, where)
    kernels.count_up(x, stream=first)
    second.follow(first.record())
    kernels.count_up(x, stream=second)
    done = second.record()
    done.wait()
    assert (done.reached, x.numpy().tolist()) == (True, [2, 2])


@everywhere
def test_memory_goes_with_its_last_view(where):
    device = tilec.device(where)
    gc.collect()
    before = device.used_bytes
    view = tilec.empty(1 << 16, device=device)[1:]
    assert device.used_bytes >= before + 4 * view.size
    del view
    device.trim()
    assert (device.used_bytes, device.kept_bytes) == (before, 0)


def test_a_profile_counts_the_launches():
    with tilec.Profile() as profile:
        kernels.axpy(kernels.axpy(X))
    assert {name: time.launches for name, time in profile.kernels.items()} == {"axpy": 2}
    assert "axpy" in str(profile)
    assert [e["name"] for e in json.loads(profile.trace())["traceEvents"]].count("axpy") == 2


def test_a_stream_bounds_its_scratch():
    x = np.zeros((1, 1 << 16), np.float32)
    with tilec.Stream("sim:sm_80", scratch_limit=16), pytest.raises(MemoryError, match="scratch"):
        tilec.topk(x, 1 << 15)


def test_other_threads_run_during_a_launch():
    """The kernel waits for a flag that only Python can set."""
    source = """kernel meet(flags: inout i32[2]) {
        atomic_add(flags[0], 1);
        while atomic_add(flags[1], 0) == 0 {}
    }"""
    flags = np.zeros(2, np.int32)
    launcher = threading.Thread(target=tilec.compile(source), args=[flags], daemon=True)
    launcher.start()
    while not flags[0] and launcher.is_alive():
        launcher.join(0.001)
    flags[1] = 1
    launcher.join()
    assert flags.tolist() == [1, 1]


@everywhere
def test_a_graph_replays_and_changes(where):
    x, graph = tilec.asarray(X.copy(), device=where), tilec.Graph(where)
    with graph.record():
        tilec.relu(x[:0])  # which runs no kernel, but has an index
        y = kernels.axpy(kernels.axpy(x), a=5)
    compiled = graph.device.compilations
    x[...] = X + 1
    graph.replay()
    same(y.numpy(), 10 * (X + 1))
    graph.update(2, a=0.5, x=x)
    graph.replay()
    same(y.numpy(), (X + 1) / 2)
    with graph.record():
        kernels.axpy(x, y, a=7)
    graph.replay()
    same(y.numpy(), 7 * (X + 1))
    assert (len(graph), graph.device.compilations) == (1, compiled)


def test_a_graph_keeps_the_arrays_of_other_libraries():
    x, graph = X.copy(), tilec.Graph()
    with graph.record():
        y = kernels.axpy(x)
        with pytest.raises(tilec.ArgumentError, match="graph"):
            kernels.axpy(x[::-1])
    alive = weakref.ref(x)
    del x
    graph.replay()
    same(y, 2 * X)
    assert alive() is not None
    del graph
    assert alive() is None
