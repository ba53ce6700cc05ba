"""The editors' TextMate grammar must cut text as the lexer does, and know its reserved words."""

import functools
import itertools
import json
import re

import pytest

import ctilec
from harness import ROOT

FOLDER = ROOT / "editors/vscode"
EXTENSION = json.loads((FOLDER / "package.json").read_text())["contributes"]
GRAMMAR = json.loads((FOLDER / EXTENSION["grammars"][0]["path"]).read_text())
TOKENS = (ROOT / "src/lang/tokens.def").read_text()

# An editor takes the rule that matches earliest, and of those the first, as alternatives do.
RULES = re.compile(
    "|".join(
        f"({rule['match']})" if "match" in rule else f"({rule['begin']}(?s:.*?){rule['end']})"
        for rule in GRAMMAR["patterns"]
    )
)


def scope_of(match):
    return GRAMMAR["patterns"][match.lastindex - 1]["name"]


@functools.cache
def complaint(source):
    try:
        ctilec.Module(source)
    except ctilec.Error as error:
        return error.message.splitlines()[0]
    return ""


def check_first_token(text):
    """The parser quotes a token that it does not expect. Gives whether the lexer took the text."""
    found = re.search(r"but found '(.*?)'(;|$)", complaint(f"import {text}"))
    if found:
        tokens = (match for match in RULES.finditer(text) if "comment" not in scope_of(match))
        assert next(tokens)[0] == found[1], text
    return bool(found)


def test_the_extension_names_its_parts():
    (language,), (grammar,) = EXTENSION["languages"], EXTENSION["grammars"]
    assert (grammar["language"], grammar["scopeName"]) == (language["id"], GRAMMAR["scopeName"])
    assert json.loads((FOLDER / language["configuration"]).read_text())["comments"]


def test_marks_and_numbers_end_where_the_lexer_ends_them():
    marks = re.findall(r'^MARK\(\w+, +"(.*?)"', TOKENS, re.MULTILINE)
    pieces = [*marks, "0", "12", "e", "e-", "E+3", "x", "Xf", "/* // */", "// /*\n", "_"]
    texts = [a + b + c for a, b in itertools.product(pieces, repeat=2) for c in ("", "=", "5")]
    assert sum(map(check_first_token, texts)) > len(texts) * 0.8


def test_the_library_is_cut_into_the_lexers_tokens():
    for path in (ROOT / "kernels").rglob("*.tile"):
        text = path.read_text()
        assert not RULES.sub("", text).strip(), path
        for token in {match[0] for match in RULES.finditer(text)}:
            assert token.startswith(("//", "/*", '"')) or check_first_token(token)


def test_reserved_words_and_no_others_are_marked_wherever_they_stand():
    words = {*re.findall(r"\w+", TOKENS + json.dumps(GRAMMAR)), *ctilec.TYPES}
    for word in filter(str.isidentifier, words | {f"{word}_" for word in words}):
        reserved = "reserved" in complaint(f"fn f({word}) {{}}")
        assert reserved != scope_of(RULES.match(word)).startswith("variable"), word


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("kernel k(x: in T[N], y: out T[N] may_alias x) threads(8)", "in out may_alias threads"),
        ("for i in 0..N by -B { x[i +: 4 until (n)]; break; }", "in by until break"),
        ("enum E { a } shared s: f32[4];", "enum shared"),
        ("let by = in + out * until; let shared = break + enum;", ""),
    ],
)
def test_other_words_are_marked_in_their_places(text, marked):
    found = [match[0] for match in RULES.finditer(text) if "contextual" in scope_of(match)]
    assert found == marked.split()
