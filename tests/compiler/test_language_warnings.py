"""Warnings, and the three ways in which they reach a user. @ marks where one must point."""

import warnings

import numpy as np
import pytest

import ctilec
import harness
import tilec
from compiler.language import cases
from ctilec_structs import Options


def collecting(messages):
    callback = dict(Options._fields_)["warn"]
    return Options(warn=callback(lambda user, text: messages.append(text.decode())))


def warnings_of(body):
    source = f"kernel k(x: in f32[N], y: out f32[N], c: inout i32[4]) {{ grid i in 0..N; {body} }}"
    messages = []
    kernel = ctilec.Module(source.replace("@", ""), "test.tile").kernel()
    kernel.emit("sm_80", ctilec.Arguments(), collecting(messages))
    return messages, source.find("@") + 1


@cases("""
    let @unused = x[i]; y[i] = 1; => 'unused' is never used
    var t = 0.0; for j in 0..N { let @t = t + x[j]; } y[i] = t; => this is a new 't' => t = ...
    y[i] = x[@-1]; => always outside => do not count from the end
    y[i] = f32(c[@4]); => always outside => extent 4
    y[i] = x[@N]; => always outside
    y[i] = x[i] * (1 @/ 2); => divides integers
    y[i] = @1e-60; => rounds to 0 in f32
    @exp(x[i]); y[i] = 1; => result is never used
    y[i] = 1; @c[0] += 1; => every program updates => atomic_add
""")
def test_a_likely_mistake(source, words):
    messages, column = warnings_of(source)
    assert len(messages) == 1, messages
    assert messages[0].startswith(f"test.tile:1:{column}: warning: ")
    assert all(word in messages[0] for word in words)


def test_an_output_that_is_never_stored():
    assert "nothing is ever stored in the output 'y'" in warnings_of("c[i] = 1;")[0][0]


@pytest.mark.parametrize(
    "body",
    [
        "let _unused = x[i]; y[i] = 1;",
        "y[i] = x[i] * f32(4 / 2) + x[i - 1];",
        "y[i +: 4] = x[-1 +: 4];",
        "y[i] = 1; if i == 0 { c[0] += 1; }",
        "y[i] = 1; atomic_add(c[0], 1);",
        "let t = x[i]; let t = t + 1.0; y[i] = t;",
    ],
)
def test_sound_code_draws_none(body):
    assert warnings_of(body)[0] == []


def test_the_library_and_the_examples_draw_none():
    examples = (harness.ROOT / "examples").glob("*.tile")
    assert harness.command("check").stderr == harness.command("check", *examples).stderr == ""


HALVE = "kernel halve(x: in f32[N], y: out f32[N]) { grid i in 0..N; y[i] = x[i] * (1 / 2); }"


def test_the_command_warns_and_succeeds(tmp_path):
    (tmp_path / "halve.tile").write_text(HALVE)
    for words in (["check"], ["run", "--device", "ref", "x=random:3"]):
        done = harness.command(words[0], "halve.tile", *words[1:], cwd=tmp_path)
        assert done.stderr.count("halve.tile:1:78: warning: this divides integers") == 1


def test_python_warns_once_at_the_line_of_the_call():
    halve, x = tilec.compile(HALVE).halve, np.ones(3, np.float32)
    with pytest.warns(tilec.KernelWarning, match="divides integers") as caught:
        halve(x, device="ref")
    assert [it.filename for it in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        assert halve(x, device="ref").tolist() == [0, 0, 0]
        with pytest.raises(tilec.KernelWarning):
            halve.emit("sm_80")
