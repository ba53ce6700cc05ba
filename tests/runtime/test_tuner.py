"""The tuner and its files. Where time decides, one choice does 2000 times another's work."""

import collections
import contextlib
import itertools
import math
import os
import pty
import re
import resource
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from ctilec import Arguments, Status

PASSED, UNFIT, FAILED = range(3)
HEADING = "tilec tuning 1\n"

TWICE = """
kernel twice(x: inout f32[N]) {
    const BLOCK = tune(256, 128, 512);
    grid i in 0..N by BLOCK;
    x[i +: BLOCK] = 2.0 * x[i +: BLOCK];
}"""

# The fastest choice of all, with no steps, is wrong. One program waits for no other thread, so a
# busy machine cannot reverse the race.
MAGNITUDE = """
kernel magnitude<T>(x: in T[N], y: out T[N], const negate: bool = false) {
    const STEPS = tune(2 * 1000, 0, 1);
    grid i in 0..N by 1024;
    var v = x[i +: 1024];
    for step in 0..STEPS {
        v = sqrt(v * v);
    }
    y[i +: 1024] = negate ? -v : v;
}"""

Trial = collections.namedtuple("Trial", "kernel choices outcome reason")


def tune(device, kernel, arguments, **options):
    """Gives the result and the trials. Source text gets a module of its own."""
    if isinstance(kernel, str):
        kernel = ctilec.Module(kernel).kernel()
    trials = []

    def note(t):
        reason = t.reason and t.reason.decode()
        trials.append(Trial(t.kernel.decode(), t.choices.decode(), t.outcome, reason))

    tensors = {k: device.tensor(v) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    result = device.stream.tune(kernel, Arguments(**arguments | tensors), progress=note, **options)
    return result, trials


def outcomes(trials):
    return {trial.choices: trial.outcome for trial in trials}


def variants_made(device):
    statistics = device.statistics()
    return statistics.compilations + statistics.loads


@pytest.fixture
def ref():
    return harness.open_device("ref")


@pytest.fixture
def cpu():
    return harness.open_device("cpu")


# ---- The caller's tensors ----


@pytest.mark.few_devices
@pytest.mark.unsanitized
def test_tuning_does_not_rerun_an_in_place_kernel(device):
    kernel, x = ctilec.Module(TWICE).kernel(), device.tensor(np.ones(1000, np.float32))
    _, trials = tune(device, kernel, {"x": x}, options=ctilec.Options(threads=32, stages=1))
    assert [trial.outcome for trial in trials] == [PASSED] * 3
    harness.assert_same(x.numpy(), np.ones(1000))

    before = variants_made(device)
    device.stream.launch(kernel, Arguments(x=x))
    harness.assert_same(x.numpy(), np.full(1000, 2))
    assert variants_made(device) == before + 1


def test_copies_keep_their_aliases_strides_and_contents(ref):
    source = """
    kernel bump(x: in i32[N], y: out i32[N] may_alias x, odd: inout i32[N], first: i32) {
        const BLOCK = tune(64, 128);
        grid i in 0..N by BLOCK;
        assert(x[i] == first + 2 * i && odd[i] == x[i] + 1, "not the caller's data");
        y[i +: BLOCK] = x[i +: BLOCK] + 1;
        odd[i +: BLOCK] = odd[i +: BLOCK] * 3;
    }"""
    values = np.arange(203, dtype=np.int32)
    buffer = ref.tensor(values).buffer
    x, odd = (ctilec.Tensor(buffer, values.dtype, (100,), (2,), 4 * at) for at in (3, 4))
    _, trials = tune(ref, source, {"x": x, "y": x, "odd": odd, "first": 3})
    assert outcomes(trials) == {"BLOCK=64": PASSED, "BLOCK=128": PASSED}
    harness.assert_same(buffer.read().view(np.int32), values)


def test_bad_arguments_are_refused_as_by_a_launch(ref):
    x = ref.tensor(np.ones(8, np.float32))
    with harness.raises(Status.INVALID_ARGUMENT, "passes the end of its buffer"):
        tune(ref, TWICE, {"x": ctilec.Tensor(x.buffer, x.dtype, (9,), (1,))})
    with harness.raises(Status.INVALID_ARGUMENT, "'y' is missing"):
        tune(ref, MAGNITUDE, {"x": x})
    with harness.raises(Status.INVALID_ARGUMENT, "the choices are 256, 128, 512"):
        tune(ref, TWICE, {"x": x, "BLOCK": 7})
    with harness.raises(Status.INVALID_ARGUMENT, "'seconds' must be"):
        tune(ref, TWICE, {"x": x}, seconds=math.nan)


def test_a_call_that_launches_nothing_has_nothing_to_tune(cpu):
    empty = np.zeros(0, np.float32)
    result, trials = tune(cpu, ctilec.operation("relu"), {"x": empty, "y": empty})
    assert result.complete
    assert not trials
    assert not result.table


# ---- Checks on candidates ----


@pytest.mark.devices("cpu", "gpu")
def test_the_fastest_right_choice_wins_and_is_then_used(device):
    kernel, x = ctilec.Module(MAGNITUDE).kernel(), harness.integers((1000,), "f32")
    fixed = ctilec.Options(threads=32, stages=1)
    result, trials = tune(device, kernel, {"x": x, "y": x}, options=fixed)
    [wrong] = [trial for trial in trials if trial.outcome != PASSED]
    assert wrong.choices.startswith("STEPS=0")
    at = np.flatnonzero(x < 0)[0]
    assert f"element {at} of 'y' is {x[at]}, but was {-x[at]}" in wrong.reason
    assert "T=f32 negate=false 512<N<=1024  ->  STEPS=1 " in result.table
    assert result.seconds_after < result.seconds_before
    assert kernel.emit(device.target, Arguments(N=513), ir_after="generate") == kernel.emit(
        device.target, Arguments(N=513, STEPS=1), ir_after="generate"
    )


def test_candidates_that_fail_or_do_not_fit_are_passed_over():
    source = """
    kernel faulty(x: in f32[N], y: out f32[N]) {
        const BLOCK = tune(pow2(32), 64, 128, 256, 512, 1048576);
        require BLOCK != 64;
        grid i in 0..N by BLOCK;
        assert(BLOCK != 128, "no");
        if BLOCK != 256 {
            y[i +: BLOCK] = x[i +: BLOCK];
        }
    }"""
    x, fixed = harness.normal((40,)), ctilec.Options(threads=32, stages=1)
    _, trials = tune(harness.open_device("sim:sm_80"), source, {"x": x, "y": x}, options=fixed)
    assert [trial.outcome for trial in trials] == [PASSED, UNFIT, FAILED, FAILED, PASSED, UNFIT]


@pytest.mark.parametrize(
    ("dtype", "tolerance", "passing"),
    [("f32", 0, 1), ("f16", 0, 2), ("i32", 0, 0), ("i32", 0.02, 3), ("f32", math.inf, 4)],
)
def test_the_tolerance_goes_by_the_type_unless_it_is_given(ref, dtype, tolerance, passing):
    """The errors are 2^-15, 2^-10, 2^-6 and 1 times the values."""
    source = """
    kernel off<T>(y: out T[N]) {
        const ERROR = tune(0, 1, 32, 512, 32768);
        grid i in 0..N;
        y[i] = T(-32768 - ERROR);
    }"""
    y = np.zeros(300, ctilec.to_dtype(dtype))
    _, trials = tune(ref, source, {"y": y}, tolerance=tolerance)
    assert [trial.outcome for trial in trials[1:]].count(PASSED) == passing


@pytest.mark.parametrize(("place", "outcome"), [(1, PASSED), (300, FAILED), (2, FAILED)])
def test_an_element_is_judged_by_its_finite_neighbours(ref, place, outcome):
    source = """
    kernel nudge(x: in f32[N], y: out f32[N], place: i32) {
        const NUDGE = tune(0, 1);
        grid i in 0..N;
        y[i] = i == place && NUDGE == 1 ? 0.01 : x[i];
    }"""
    x = np.zeros(512, np.float32)
    x[[0, 2, 301, 302]] = 1000, np.nan, np.inf, 1
    _, trials = tune(ref, source, {"x": x, "y": x, "place": place})
    assert trials[1].outcome == outcome


# ---- The search ----


def with_tunes(*offers):
    lines = "".join(f"const C{i} = tune({offer});" for i, offer in enumerate(offers))
    return f"kernel k(y: out i32[]) {{ {lines} y[] = 1; }}"


Y = {"y": np.zeros((), np.int32)}


def test_with_time_enough_each_combination_is_tried_once(ref):
    result, trials = tune(ref, with_tunes("2, 1, 3, 2", "true, false", "5, 6, 7, 8"), Y | {"C2": 6})
    assert result.complete
    expected = [f"C0={a} C1={b} C2=6" for a, b in itertools.product((1, 2, 3), (0, 1))]
    assert sorted(trial.choices for trial in trials) == expected


def test_choices_that_depend_on_others_are_found(ref):
    _, trials = tune(ref, with_tunes("4, 16", "C0, C0 / 2"), Y)
    passed = {trial.choices for trial in trials if trial.outcome == PASSED}
    assert passed == {"C0=4 C1=4", "C0=4 C1=2", "C0=16 C1=16", "C0=16 C1=8"}


def test_a_vast_space_is_searched_from_the_nearest_and_left_in_time(ref):
    result, trials = tune(ref, with_tunes(*["0, 1, 2, 3, 4, 5, 6, 7"] * 16), Y, seconds=0.2)
    assert not result.complete
    distances = [sum(int(word[-1]) for word in trial.choices.split()) for trial in trials]
    assert distances == sorted(distances)


def test_the_callback_can_cancel(cpu, tmp_path):
    kernel, x = ctilec.Module(TWICE).kernel(), cpu.tensor(np.ones(1000, np.float32))
    answers = [False, True, "never asked"]
    with harness.raises(Status.CANCELLED):
        cpu.stream.tune(kernel, Arguments(x=x), None, lambda _: answers.pop(0), tmp_path / "t.txt")
    assert answers == ["never asked"]
    assert not list(tmp_path.iterdir())


@pytest.mark.unsanitized
def test_each_kernel_of_an_operation_has_its_threads_and_stages_searched(tmp_path):
    a, b = harness.integers((2, 512), "f16"), harness.integers((512, 16), "f16")
    arguments = {"a": a, "b": b, "c": np.zeros((2, 16), a.dtype), "SPLITS": 2}
    arguments |= {"BM": 16, "BN": 16, "BK": 32}
    device, path = harness.open_device("sim:sm_80"), tmp_path / "t.txt"
    result, trials = tune(device, ctilec.operation("matmul"), arguments, path=path, seconds=200)
    assert FAILED not in outcomes(trials).values()
    tried = {(t.kernel, t.choices) for t in trials if t.outcome == PASSED}
    assert ("matmul", "BM=16 BN=16 BK=32 .threads=64 .stages=2") in tried
    merges = [choices for kernel, choices in tried if kernel == "matmul_merge"]
    assert ".threads=64" in merges
    assert ".stages=8" not in merges, "it gives the same code as another"
    assert not result.table
    assert not path.exists()


# ---- Rows in launches ----

WHICH = """
kernel which(y: out i32[N], spare: in i32[M] = none) {
    const BLOCK = tune(1, 2, 4);
    require N % BLOCK == 0;
    y[0] = BLOCK;
}"""


def taken(device, kernel, length, **more):
    return harness.run(device, kernel, y=np.zeros(length, np.int32), **more)["y"][0]


def test_each_launch_gets_its_row_and_rows_that_agree_share_a_variant(ref):
    module = ctilec.Module(WHICH)
    kernel, before = module.kernel(), variants_made(ref)
    assert taken(ref, kernel, 16) == 1
    module.add_tuning(
        f"""{HEADING}
        which * M>=0      -> BLOCK=2 measured
        which * N=16      -> BLOCK=4 measured
        which * 8<=N<=32  -> BLOCK=2 measured
        which * N>64      -> BLOCK=4 measured"""
    )
    lengths = (16, 8, 4, 68, 32, 64, 1000, 12)
    assert [taken(ref, kernel, length) for length in lengths] == [4, 2, 1, 4, 2, 1, 4, 2]
    assert variants_made(ref) == before + 3
    assert taken(ref, kernel, 16, spare=np.zeros(0, np.int32)) == 2
    assert taken(ref, kernel, 16, BLOCK=1) == 1

    module.add_tuning(f"{HEADING} which ref N<=16 -> BLOCK=1 measured")
    assert [taken(ref, kernel, length) for length in (16, 32)] == [1, 2]


def test_a_row_never_makes_a_launch_fail(ref):
    module = ctilec.Module(WHICH)
    module.add_tuning(f"{HEADING} which * -> BLOCK=4 measured")
    assert [taken(ref, module.kernel(), length) for length in (8, 12, 16, 20, 7)] == [4, 4, 4, 4, 1]


def test_a_table_with_a_mistake_gives_no_rows_at_all(ref):
    module = ctilec.Module(WHICH + TWICE)
    with harness.raises(Status.INVALID_ARGUMENT, "3:12: twice has no 'const SIDE"):
        module.add_tuning(f"{HEADING}which * -> BLOCK=4 measured\ntwice * -> SIDE=4 measured")
    assert taken(ref, module.kernel("which"), 8) == 1


@pytest.mark.unsanitized
def test_the_library_takes_a_file_before_its_own_rows(tmp_path):
    path = tmp_path / "t.txt"
    path.write_text(f"{HEADING}attention apple8 L>1000 -> .padding=12 measured\n")
    emit = ("emit", "attention", "--target=apple8", "--tuning", path, "T=bf16", "D=128")
    assert "pitch 140" in harness.command(*emit, "L=1024").stdout
    assert "pitch 132" in harness.command(*emit, "L=1000").stdout


# ---- The file ----


@pytest.fixture
def save(cpu, tmp_path):
    """Tunes into a file with these bytes, and gives its lines, each without our comment."""

    def run(before, length=1000):
        path, x = tmp_path / "tuning.txt", harness.integers((length,), "f32")
        if before is not None:
            path.write_bytes(before.replace(b"CPU", cpu.target.encode()))
        tune(cpu, MAGNITUDE, {"x": x, "y": x}, path=path)
        after = path.read_bytes().replace(cpu.target.encode(), b"CPU")
        return re.sub(rb"  # [\d.]+ us, from [^\r\n]*", b"", after)

    return run


ROW = b"magnitude  CPU  T=f32 negate=false 512<N<=1024  ->  STEPS=1  measured"


@pytest.mark.parametrize("before", [None, b""])
def test_a_new_file_has_a_heading(save, before):
    assert save(before) == HEADING.encode() + b"\n" + ROW + b"\n"
    assert save(None) == HEADING.encode() + b"\n" + ROW + b"\n"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_row_goes_before_those_that_would_hide_it_and_nothing_is_lost(save, newline):
    above = [b"\xef\xbb\xbftilec tuning 1", b"other * -> A=1 published # caf\xe9", b"# loose", b""]
    above += [b"magnitude * N<=512 -> STEPS=1 measured"]
    below = [b"  # for the", b"# rest", b"magnitude * -> STEPS=2000 inferred", b"# no end of line"]
    assert save(newline.join(above + below)) == newline.join([*above, ROW, *below])
    assert save(newline.join(above)) == newline.join([*above, ROW, b""])


def test_a_row_that_is_replaced_stays_as_a_comment(save):
    old = ROW.replace(b"STEPS=1", b"STEPS=2000") + b" # mine\n"
    start = HEADING.encode() + b"# why\n"
    assert save(start + old) == start + ROW + b"\n# was: " + old


def test_a_link_and_its_files_permissions_are_kept(save, tmp_path):
    real = tmp_path / "real.txt"
    real.touch(0o640)
    (tmp_path / "tuning.txt").symlink_to(real)
    assert ROW in save(None)
    assert (tmp_path / "tuning.txt").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("notes.txt", Status.INVALID_ARGUMENT, "notes.txt:1:1: a table starts with"),
        ("missing/t.txt", Status.FILE_ERROR, "its folder is missing"),
        (".", Status.FILE_ERROR, "not a plain file"),
    ],
)
def test_a_file_that_cannot_take_rows_is_refused_before_the_search(
    cpu, tmp_path, name, status, words
):
    (tmp_path / "notes.txt").write_text("my notes")
    kernel, x = ctilec.Module(TWICE).kernel(), cpu.tensor(np.ones(1000, np.float32))
    with harness.raises(status, words):
        cpu.stream.tune(kernel, Arguments(x=x), None, lambda _: True, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_a_file_does_not_grow_past_what_can_be_read(save, tmp_path):
    full = HEADING.encode().ljust(2**20, b"#")
    with harness.raises(Status.FILE_ERROR, "would pass the limit of 1 MiB"):
        save(full)
    assert (tmp_path / "tuning.txt").read_bytes() == full
    ctilec.Module(MAGNITUDE).add_tuning(full.decode())
    with harness.raises(Status.INVALID_ARGUMENT, "at most 1048576 bytes"):
        ctilec.Module(MAGNITUDE).add_tuning(full.decode() + "#")


# ---- The command ----


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m.tile").write_text(MAGNITUDE)
    return tmp_path


def words(length):
    return ("tune", "m.tile", "--device=cpu", f"x=random:{length}")


def test_the_command_saves_rows_that_other_commands_take(folder, cpu):
    done = harness.command(*words(1000), cwd=folder)
    assert "2 passed, 0 did not fit, 1 failed." in done.stdout
    assert done.stderr.startswith("tilec: magnitude fails with STEPS=0: element ")
    assert done.stderr.count("\n") == 1
    assert (folder / "tuning.txt").read_text().splitlines()[-1] in done.stdout

    def emit(*more):
        return harness.command("emit", "m.tile", "--target", cpu.target, "N=999", *more, cwd=folder)

    assert emit("--tuning=tuning.txt").stdout == emit("STEPS=1").stdout != emit().stdout


@pytest.mark.unsanitized
def test_tuners_that_share_a_file_lose_no_rows(folder):
    lengths = [256 << i for i in range(6)]
    commands = [[harness.COMMAND, *words(length), "STEPS=1"] for length in lengths]
    running = [subprocess.Popen(each, cwd=folder, stdout=subprocess.DEVNULL) for each in commands]
    assert [process.wait() for process in running] == [0] * len(lengths)
    text = (folder / "tuning.txt").read_text()
    assert sorted(map(int, re.findall(r"N<=(\d+)", text))) == lengths


def test_a_full_disk_leaves_the_file_as_it_was(folder):
    text = HEADING + "#" * 1_000_000
    (folder / "tuning.txt").write_text(text)
    done = harness.command(
        *words(1000),
        "STEPS=1",
        cwd=folder,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    assert "cannot write 'tuning.txt': File too large" in done.stderr
    assert (folder / "tuning.txt").read_text() == text
    assert sorted(os.listdir(folder)) == ["m.tile", "tuning.txt"]


def test_a_cpu_with_no_compiler_is_not_timed(folder):
    without = os.environ | {"TILEC_CC": "none"}
    done = harness.command(*words(1000), cwd=folder, env=without, status=1)
    assert "needs a C compiler" in done.stderr
    assert os.listdir(folder) == ["m.tile"]


def test_a_terminal_shows_progress_on_one_line(folder):
    ours, theirs = pty.openpty()
    command = [harness.COMMAND, *words(1000), "--tolerance=inf"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert b"\n" not in shown
    assert re.search(rb"\r3 tried, the best .*; magnitude STEPS=\d+ *\r +\r$", shown)


@pytest.mark.parametrize("option", ["--seconds=0", "--seconds=soon", "--tolerance=-1"])
def test_wrong_amounts_are_wrong_usage(option):
    assert "needs a positive number" in harness.command("tune", "relu", option, status=2).stderr
