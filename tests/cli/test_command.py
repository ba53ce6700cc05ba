"""The tilec command, as a user meets it. test_npy.py has its files."""

import json
import math
import os
import re
import subprocess

import numpy as np
import pytest

import ctilec
import harness
from harness import command

SOURCE = """
kernel scale<T>(x: in T[M, N], y: out T[M, N], by: f32 = 2.0, const NEGATE: bool = false) {
    const B = tune(8, 4);
    grid i in 0..M, j in 0..N by B;
    y[i, j +: B] = T(f32(x[i, j +: B]) * (NEGATE ? -by : by));
}
kernel copy<T>(x: in T[N], y: out T[N]) { grid i in 0..N by 256; y[i +: 256] = x[i +: 256]; }
kernel cube<T>(x: inout T[A, B, C]) { }
kernel pair(x: inout f32[N], z: inout f32[N]) { }
kernel count(y: out i32[N]) { grid i in 1..N; y[i] = i; }
kernel real(y: out f64[1], value: f64) { y[0] = value; }
kernel signed(y: out i64[1], value: i64) { y[0] = value; }
kernel unsigned(y: out u64[1], value: u64) { y[0] = value; }
kernel flag(y: out bool[1], value: bool) { y[0] = value; }
kernel talk(x: in i32[N]) { print("first", x[0]); assert(x[0] > 0, "x starts too low"); }
kernel extra(y: out i32[1], more: out i32[1] = none) {
    y[0] = has(more) ? 1 : 0;
    if has(more) { more[0] = 7; }
}
"""

LINEAR = harness.KERNELS / "linear.tile"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    (tmp_path / "k.tile").write_text(SOURCE)
    return tmp_path


def results(what, *arguments, **options):
    command("run", what, "--out", "made/here", *arguments, **options)
    return {name[:-4]: np.load(f"made/here/{name}") for name in os.listdir("made/here")}


# ---- Usage ----


def test_help_and_version():
    assert command("--version").stdout == f"tilec {ctilec.version()}\n"
    text = command("--help").stdout
    assert re.findall(r"^  tilec (\w+) +[\[A-Z]", text, re.MULTILINE) == [
        *("devices", "run", "emit", "explain", "bench", "tune", "build", "search", "check"),
        "selftest",
    ]
    assert command("run", "-h").stdout == text
    assert command(status=2).stderr == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("launch", "no command 'launch'"),
        ("devices cpu", "does not take 'cpu'"),
        ("devices --json=yes", "takes no value"),
        ("run", "run needs FILE.tile"),
        ("run x=a.npy", "run needs FILE.tile"),
        ("run softmax a.npy", "expected NAME=VALUE, not 'a.npy'"),
        ("run softmax --fast", "no option --fast"),
        ("run softmax --json", "no option --json"),
        ("run softmax --device", "--device needs a value"),
        ("run softmax --out --device cpu", "--out needs a value"),
        ("run softmax --out=", "--out needs a value"),
        ("run softmax --threads 0", "positive integer"),
        ("run softmax --stages 2.5", "positive integer"),
        ("run softmax --stages 4294967298", "positive integer"),
        ("run softmax x=random:2 x=random:2", "'x' is given twice"),
        ("run softmax x=", "expected FILE.npy"),
        ("run softmax x=random:2x", "expected extents"),
        ("run softmax x=random:-2", "expected extents"),
        ("run softmax x=random:2,3", "expected extents"),
        ("run softmax x=random:1x1x1x1x1x1x1x1x1", "at most 8 axes"),
        ("run softmax x=random:2:f17", "no type 'f17'"),
        ("run softmax z=random:2", "'z' is not one of the kernel's tensors (x, y, mask)"),
        ("run softmax x=random:2 y=new.npy", "--out DIR saves it"),
        ("emit softmax", "needs --target"),
    ],
)
def test_wrong_usage(line, cause):
    done = command(*line.split(), status=2)
    assert cause in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run nothing", ["nothing"]),
        ("run missing.tile", ["missing.tile", "no such file"]),
        ("run k.tile", ["scale", "copy"]),
        ("run k.tile:absent", ["absent"]),
        ("run k.tile:copy", ["x"]),
        ("run k.tile:copy x=random:2x2", ["x"]),
        ("run k.tile:copy x=random:2 Q=1", ["Q"]),
        ("run k.tile:copy x=random:2 --device abacus", ["abacus"]),
        ("run k.tile:copy x=random:2 --out k.tile", ["cannot make the folder k.tile"]),
        ("run k.tile:copy x=random:99999999999x99999999999", ["too large"]),
        ("run k.tile:count", ["N"]),
        ("run k.tile:pair x=random:12 z=random:13", ["12", "13"]),
        ("bench k.tile:talk x=random:0:i32", ["x starts too low"]),
        ("emit k.tile:copy --target z80", ["z80"]),
        ("emit k.tile:copy --target sm_80 --ir polish", ["polish"]),
        ("emit k.tile:copy --target sm_80 -o no/such.ptx", ["cannot write no/such.ptx"]),
        ("emit k.tile:copy --target sm_80 -o ./k.tile", ["the kernel's source"]),
    ],
)
def test_failures_name_their_cause(line, words):
    done = command(*line.split(), status=1)
    for word in words:
        assert word in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("line", ["--help", "devices", "run k.tile:count N=1000"])
@harness.needs_linux
def test_a_failed_write_to_standard_output_is_a_failure(line):
    reader, closed_pipe = os.pipe()
    os.close(reader)
    for output in (closed_pipe, os.open("/dev/full", os.O_WRONLY)):
        words = [harness.COMMAND, *line.split()]
        done = subprocess.run(words, stdout=output, stderr=subprocess.PIPE, text=True, check=False)
        os.close(output)
        assert done.returncode == 1
        assert "cannot write to standard output" in done.stderr


# ---- devices ----


def test_devices():
    listed = json.loads(command("devices", "--json").stdout)
    assert [device["name"] for device in listed] == ctilec.devices()
    cpu = harness.open_device("cpu")
    assert {
        "name": "cpu",
        "target": cpu.target,
        "cores": cpu.cores,
        "memory_bytes": cpu.memory_bytes,
        "description": cpu.description,
        "baseline_only": False,
    } in listed
    rows = command("devices").stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ctilec.devices()


# ---- run ----


@pytest.mark.few_devices
def test_a_library_operation_and_a_file(device):
    a, b = harness.integers((37, 19), "f32"), harness.integers((21, 19), "f32")
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.save("bt.npy", b.T)
    on_device = ("--device", device.name)
    harness.assert_same(results("matmul", "a=a.npy", "b=bt.npy", *on_device)["c"], a @ b.T)
    c = results(LINEAR, "b=b.npy:f16", *on_device, "a=a.npy:f16")["c"]
    assert c.dtype == np.float16
    harness.assert_same(c, a @ b.T)


def test_scalars_constants_and_tunes():
    x = harness.normal((3, 5))
    np.save("x.npy", x)
    harness.assert_same(results("k.tile:scale", "x=x.npy")["y"], 2 * x)
    y = results("k.tile:scale", "x=x.npy", "by=4", "NEGATE=true", "B=4", "T=f32", "N=5")["y"]
    harness.assert_same(y, -4 * x)


def test_outputs_start_as_zeros_however_they_get_their_shape():
    np.save("ones.npy", np.ones(3, np.int32))
    for shape in ("N=3", "y=random:3:i32", "y=ones.npy"):
        assert results("k.tile:count", shape)["y"].tolist() == [0, 1, 2]


def test_optional_outputs():
    assert command("run", "k.tile:extra").stdout == "y: i32[1]\n[1]\nmore: i32[1]\n[7]\n"
    assert command("run", "k.tile:extra", "more=none").stdout == "y: i32[1]\n[0]\n"


@pytest.mark.parametrize("name", ["mes noyaux é.tile", "12:30.tile", "-k.tile"])
def test_awkward_names_of_sources(folder, name):
    (folder / name).write_text(SOURCE)
    assert command("run", "--", f"{name}:count", "N=2").stdout == "y: i32[2]\n[0, 1]\n"
    command("check", "--", name)


@pytest.mark.unsanitized
def test_every_path_may_have_spaces_quotes_and_accents(folder, monkeypatch):
    name = 'l\'été "à" $HOME `pwd` %s \\ *'
    place = folder / name
    place.mkdir()
    (place / "cc").symlink_to(harness.tool("cc"))
    for variable, path in {"TILEC_CACHE": place, "TMPDIR": place, "TILEC_CC": place / "cc"}.items():
        monkeypatch.setenv(variable, str(path))
    source, tuning, bundle = (place / f"{name}.{suffix}" for suffix in ("tile", "txt", "bundle"))
    (place / "où ça.tile").write_text("fn twice(v) { return v + v; }")
    source.write_text(
        'import "où ça.tile";\n'
        "kernel k(y: out i32[N]) { const B = tune(2, 4); y[0 +: B] = twice(iota(B)); }"
    )
    tuning.write_text("tilec tuning 1\nk * -> B=4 measured")

    shown = command("run", source, "N=3", "--device=cpu", "--tuning", tuning, "--dropped").stdout
    assert f"{source}:2:49: elements dropped" in shown
    assert list(place.glob("user-*/*.so"))
    command("build", source, "--target=vulkan1.2", "--tuning", tuning, "-o", bundle, "--embed")
    generated = [bundle.with_suffix(suffix) for suffix in (".c", ".h")]
    words = [harness.tool("cc"), "-fsyntax-only", "-I", harness.ROOT / "include", *generated]
    subprocess.run(words, check=True)
    command("run", bundle, "N=4", "--out", place / name)
    harness.assert_same(np.load(place / name / "y.npy"), [0, 2, 4, 6])


def test_random_tensors_are_normal_seeded_and_distinct():
    first = results("k.tile:pair", "x=random:100001", "z=random:100001")
    again = results("k.tile:pair", "z=random:100001", "x=random:100001")
    x, z = first["x"], first["z"]
    assert x.dtype == np.float32
    harness.assert_same(again["x"], x)
    for other in (z, np.roll(x, 1)):
        assert abs(np.corrcoef(x, other)[0, 1]) < 0.015
    normal_share = [(1 + math.erf(value / math.sqrt(2))) / 2 for value in np.sort(x)]
    assert np.abs(normal_share - np.arange(x.size) / x.size).max() < 0.007  # Kolmogorov's test


@pytest.mark.parametrize(
    ("kernel", "text", "shown"),
    [
        ("real", "2.5", "2.5"),
        ("real", "-0", "-0"),
        ("real", "+.5E-3", "0.0005"),
        ("real", "0.30000000000000004", "0.30000000000000004"),
        ("real", "100000000000000000000000", "1e+23"),
        ("real", "-inf", "-inf"),
        ("real", "nan", "nan"),
        ("signed", "-9223372036854775808", "-9223372036854775808"),
        ("signed", "010", "10"),
        ("signed", "-0x1f", "-31"),
        ("unsigned", "18446744073709551615", "18446744073709551615"),
        ("flag", "true", "true"),
        ("flag", "false", "false"),
    ],
)
def test_values_come_back_exactly(kernel, text, shown):
    assert command("run", f"k.tile:{kernel}", f"value={text}").stdout.endswith(f"\n[{shown}]\n")


@pytest.mark.parametrize(
    ("kernel", "text", "status"),
    [
        *(("real", text, 2) for text in ["", " 1", "1 ", "2,5", "1e", "1.5f", "1e999", "--1"]),
        *(("real", text, 2) for text in [".", "infinity", "nan(1)", "0x1p3", "true", "f32"]),
        *(("signed", text, 2) for text in ["0x", "1_000", "-9223372036854775809"]),
        ("unsigned", "18446744073709551616", 2),
        ("flag", "yes", 2),
        ("signed", "1.5", 1),
        ("signed", "9223372036854775808", 1),
        ("unsigned", "-1", 1),
    ],
)
def test_bad_values_are_refused(kernel, text, status):
    assert "value" in command("run", f"k.tile:{kernel}", f"value={text}", status=status).stderr


@harness.needs_linux
def test_a_locale_with_a_decimal_comma_changes_nothing(folder):
    made = [harness.tool("localedef"), "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE"]
    if subprocess.run(made, capture_output=True, check=False).returncode:
        harness.unavailable("the locale de_DE")
    german = os.environ | {"LOCPATH": str(folder), "LC_ALL": "de_DE"}
    assert command("run", "k.tile:real", "value=2.5", env=german).stdout.endswith("[2.5]\n")


def test_print_and_assert():
    np.save("x.npy", np.array([41], np.int32))
    assert re.fullmatch(r"[^\n]*first[^\n]*41\n", command("run", "k.tile:talk", "x=x.npy").stdout)
    np.save("x.npy", np.array([-5], np.int32))
    done = command("run", "k.tile:talk", "x=x.npy", status=1)
    assert "-5" in done.stdout
    assert "x starts too low" in done.stderr


def printed(x):
    np.save("x.npy", x)
    return command("run", "k.tile:cube" if x.ndim == 3 else "k.tile:copy", "x=x.npy").stdout


def test_printed_tensors_are_nested_and_aligned():
    x = np.asfortranarray(np.array([[[1, -20], [3, 4]], [[5, 6], [7, 8]]], np.int8))
    assert printed(x).splitlines() == [
        "x: i8[2, 2, 2]",
        "[[[  1, -20],",
        "  [  3,   4]],",
        "",
        " [[  5,   6],",
        "  [  7,   8]]]",
    ]
    assert printed(np.zeros((1 << 30, 0, 2), np.float16)) == "x: f16[1073741824, 0, 2]\n[]\n"


def test_printed_tensors_are_exact_until_they_are_large():
    x = harness.normal((1000,)) * np.logspace(-30, 30, 1000, dtype=np.float32)
    lines = printed(x).splitlines()
    assert max(map(len, lines)) <= 100
    harness.assert_same(np.array(json.loads("".join(lines[1:])), np.float32), x)
    assert printed(np.arange(1001)) == "y: i64[1001]\n[   0,    1,    2, ...,  998,  999, 1000]\n"


# ---- emit ----


def test_emit_takes_types_and_extents_or_tensors(folder):
    emit = ("emit", LINEAR, "--target", "sm_80")
    code = command(*emit, "T=f16", "M=256", "N=128", "K=64").stdout
    assert ".target sm_80" in code
    np.save("a.npy", np.zeros((256, 64), np.float32))
    assert command(*emit, "a=a.npy:f16", "b=random:128x64:f16").stdout == code
    assert command(*emit, "T=bf16", "M=256", "N=128", "K=64").stdout != code
    assert not command(*emit, "T=f16", "M=256", "N=128", "K=64", "-o", "out.ptx").stdout
    assert (folder / "out.ptx").read_text() == code
    assert command(*emit, "T=f16", "M=256", "N=128", "K=64", "-o", "/dev/stdout").stdout == code


def test_emit_passes_on_its_options():
    kernel = ctilec.Module(path=LINEAR).kernel()
    arguments = ctilec.Arguments(T="f16", BM=64)
    emit = ("emit", LINEAR, "--target=sm_80", "T=f16", "BM=64")
    codes = set()
    for options in ({"threads": 128, "stages": 2}, {"threads": 128, "stages": 3}, {"threads": 64}):
        code = command(*emit, *(f"--{name}={value}" for name, value in options.items())).stdout
        assert code == kernel.emit("sm_80", arguments, ctilec.Options(**options))
        codes.add(code)
    assert len(codes) == 3
    assert command(*emit, "--ir", "prune").stdout == kernel.emit("sm_80", arguments, None, "prune")


# ---- bench ----


@pytest.mark.few_devices
def test_bench(device):
    np.save("x.npy", np.array([1], np.int32))
    line = ("bench", "k.tile:talk", "x=x.npy", "--device", device.name)
    result = json.loads(command(*line, "--json").stdout)
    assert (result["kernel"], result["device"]) == ("talk", device.name)
    assert 0 < result["fastest_seconds"] <= result["seconds"]
    assert result["launches"] >= 3


def test_bench_in_words():
    text = command("bench", LINEAR, "a=random:4x4", "b=random:4x4").stdout
    assert re.fullmatch(
        r"linear on ref \(.*\): [\d.]+ [mu]?s, the median of \d+ launches.*\n", text
    )


# ---- check ----


def test_check_accepts_the_library_and_good_files(folder):
    (folder / "functions.tile").write_text("fn twice(x) { return x + x; }")
    for line in ([], ["T=bf16"], ["k.tile", LINEAR, "functions.tile", "softmax"]):
        done = command("check", *line)
        assert (done.stdout, done.stderr) == ("", "")


def test_check_reports_every_bad_kernel_and_file(folder):
    (folder / "syntax.tile").write_text("kernel {")
    (folder / "types.tile").write_text(
        "kernel first(y: out i32[1]) { y[0] = 1.5; }\n"
        "kernel good(y: out i32[1]) { y[0] = 1; }\n"
        "kernel last(y: out i32[1]) { y[0] = unknown; }\n"
    )
    message = command(
        "check", "syntax.tile", "absent.tile", "types.tile", "k.tile", status=1
    ).stderr
    places = re.findall(r"^(\w+\.tile:\d+):\d+", message, re.MULTILINE)
    assert places == ["syntax.tile:1", "types.tile:1", "types.tile:3"]
    assert "absent.tile" in message
    command("check", "types.tile:good")


def test_check_uses_the_values_and_the_target(folder):
    (folder / "bits.tile").write_text("kernel k<T>(x: inout T[1]) { x[0] = x[0] & x[0]; }")
    command("check", "bits.tile", "T=i32")
    assert "f32" in command("check", "bits.tile", "T=f32", status=1).stderr
    command("check", "k.tile:real", "--target", "sm_80")
    assert "f64" in command("check", "k.tile:real", "--target", "apple8", status=1).stderr


@pytest.mark.parametrize(
    ("option", "dtype", "operand"),
    [("--fast-math", "f8e4m3", ".e4m3.e4m3"), ("--tf32", "f32", ".tf32")],
)
def test_coarse_units_serve_only_on_request(tmp_path, option, dtype, operand):
    path = tmp_path / "product.tile"
    path.write_text("""kernel product<T>(a: in T[M, K], b: in T[N, K], c: out f32[M, N]) {
        c[0 +: 64, 0 +: 64] = dot(a[0 +: 64, 0 +: 64], transpose(b[0 +: 64, 0 +: 64]));
    }""")
    words = ("emit", path, "--target=sm_90a", f"T={dtype}")
    assert operand in command(*words, option).stdout
    assert operand not in command(*words).stdout


# ---- Tuning files ----


@pytest.mark.parametrize(
    ("what", "row", "cause"),
    [
        ("sum", "sum * -> WIDSET=256", "no 'const WIDSET = tune(...)'"),
        ("sum", "sum * n<8 -> WIDEST=256", "no type, extent or const parameter 'n'"),
        ("sum", "Sum * -> WIDEST=256", "is 'sum' meant?"),
        ("k.tile:scale", "scael * -> B=4", "is 'scale' meant?"),
        ("k.tile:scale", "scal * -> B=4", "is 'scale' meant?"),
        ("k.tile:scale", "scale sm_90 -> B=4", "no architecture matches 'sm_90'"),
        ("k.tile:scale", "scale x86_64* -> B=4", "no architecture matches 'x86_64*'"),
        ("k.tile:scale", "scale apple1*+tensor_ops -> B=4", None),
        ("k.tile:scale", "scale2 * -> B=4", None),
        ("k.tile:scale", "of_another_module elsewhere -> Z=4", None),
    ],
)
def test_a_mistyped_row_is_pointed_out(folder, what, row, cause):
    (folder / "rows.txt").write_text(f"tilec tuning 1\n{row} inferred\n")
    said = command("emit", what, "--target=sm_80", "--tuning=rows.txt").stderr
    assert (cause in said and "rows.txt:2:" in said) if cause else not said
