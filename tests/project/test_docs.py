"""Runs the code of each page. docs/testing.md says what each kind of block must do."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
import textwrap

import pytest

import ctilec
import harness
import reference
import tilec
from harness import BUILD, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
LINKED = ("bench", "examples", "include", "kernels", "tests", "tools")
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|/\*|#) ([\w-]+\.\w+)(?: \*/)?\n")

# What a page's commands must not really do: build over the build under test, or start these tests.
STAND_INS = f"""
make() {{ command make --dry-run --directory '{ROOT}' "$@" >/dev/null; }}
pytest() {{ # which finds its options and files, but no tests in them: status 5
    (cd '{ROOT}' && '{sys.executable}' -m pytest --collect-only -p no:cacheprovider \\
        -o testpaths=tests/conformance -o python_functions=none "$@" >/dev/null || [ $? = 5 ])
}}
pip() {{ '{sys.executable}' -m pip "$@" --help >/dev/null; }}
torchrun() {{ '{sys.executable}' -m torch.distributed.run "$@"; }}
"""


@dataclasses.dataclass
class Block:
    line: int
    language: str
    flags: list[str]
    code: str


def blocks_of(page):
    text, blocks = page.read_text(), []
    for match in FENCE.finditer(text):
        language, *flags = match[2].split() or [""]
        line = text.count("\n", 0, match.start()) + 1
        blocks.append(Block(line, language, flags, textwrap.dedent(match[3])))
    return blocks


def squeezed(code):
    return " ".join(code.split())


@functools.cache
def sources(language):
    paths = [path for name in (*LINKED, "cli", "src") for path in (ROOT / name).rglob("*")]
    suffixes = {"c": (".c", ".h", ".def"), "tile": (".tile",)}[language]
    return [squeezed(path.read_text()) for path in paths if path.suffix in suffixes]


def is_whole(block):
    pattern = {"c": r"\bint main\(", "tile": r"^(kernel|fn) \w+[<(]"}[block.language]
    return re.search(pattern, block.code, re.MULTILINE)


class Reader:
    """Follows one page from top to bottom, in a folder that looks like a built checkout."""

    def __init__(self, folder, blocks):
        self.folder, self.blocks = folder, blocks
        (folder / "build").symlink_to(BUILD)
        for name in LINKED:
            (folder / name).symlink_to(ROOT / name)
        path = [str(BUILD), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.env = os.environ | {"PATH": os.pathsep.join(path)}

    def start(self, *words, succeeds=True):
        """Gives all that the program writes."""
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
        }
        done = subprocess.run(words, cwd=self.folder, env=self.env, text=True, check=False, **pipes)
        assert succeeds in (None, done.returncode == 0), f"status {done.returncode}\n{done.stdout}"
        return done.stdout

    def save(self, block, suffix):
        named = FILE_NAME.match(block.code)
        name = named[1] if named else f"line{block.line}{suffix}"
        (self.folder / name).write_text(block.code)
        return name

    def excerpt(self, block):
        same_language = [other for other in self.blocks if other.language == block.language]
        wholes = [squeezed(other.code) for other in same_language if is_whole(other)]
        found = any(squeezed(block.code) in text for text in wholes + sources(block.language))
        assert found, "this is neither a whole program nor an excerpt of one"

    def tile(self, block):
        if not is_whole(block):
            self.excerpt(block)
        elif "error" in block.flags:
            message = self.start("tilec", "check", self.save(block, ".tile"), succeeds=False)
            assert self.blocks[self.blocks.index(block) + 1].code.strip() in message
        else:
            self.start("tilec", "check", self.save(block, ".tile"))

    def c(self, block):
        if not is_whole(block):
            self.excerpt(block)
            return
        flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-o", "program"]
        libraries = ["build/libtilec.a", "-lm", "-lpthread", "-ldl"]
        self.start(harness.tool("cc"), *flags, self.save(block, ".c"), *libraries)
        self.start("./program")

    def python(self, block):
        name = self.save(block, ".py")
        if "torchrun" not in block.flags:
            self.start(sys.executable, name)

    def sh(self, block):
        self.start("bash", "-e", "-o", "pipefail", "-c", STAND_INS + block.code)

    def console(self, block):
        before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.code, flags=re.MULTILINE)
        assert not before, "a console block starts with a command"
        for command, shown in zip(steps[::2], steps[1::2], strict=True):
            output = self.start("bash", "-c", STAND_INS + command, succeeds=None if shown else True)
            pattern = ".*".join(re.escape(squeezed(part)) for part in shown.split("..."))
            assert re.fullmatch(pattern, squeezed(output)), f"$ {command}\n{output}"


def require_tools(block):
    if "standin" in block.flags:
        harness.tool("clang")
    if "pkg-config" in block.code:
        harness.tool("pkg-config")
    if "import torch" in block.code:
        harness.package("torch")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs(page, tmp_path):
    blocks = blocks_of(page)
    reader, has_gpu = Reader(tmp_path, blocks), any(map(harness.is_gpu, ctilec.devices()))
    lacking = {
        flag for flag, has in (("gpu", has_gpu), ("standin", harness.HAS_STANDIN)) if not has
    }
    if page.name == "training.md":  # whose dozen kernels would take long to compile
        reader.env["TILEC_DEVICE"] = "ref"
    failures = []
    for block in blocks:
        try:
            assert block.language in ("text", "tile", "c", "python", "sh", "console"), "what kind?"
            if block.language != "text" and not lacking & set(block.flags):
                require_tools(block)
                getattr(reader, block.language)(block)
        except AssertionError as error:
            failures.append(f"{page.relative_to(ROOT)}:{block.line}: {error}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_references_are_current():
    stale = [page.name for page, text in reference.pages().items() if page.read_text() != text]
    assert not stale, "run `make reference`"


def test_the_references_leave_out_no_name():
    c, python = reference.pages().values()
    headers = "".join(path.read_text() for path in (ROOT / "include").glob("*.h"))
    names = set(re.findall(r"\b(?:tilec|TILEC)_\w+(?<!_H)\b", headers))
    assert not names - set(re.findall(r"\w+", c))
    names = {name for name, value in vars(tilec).items() if callable(value) and name[0] != "_"}
    assert not names - {"library", *tilec.library, *re.findall(r"### `tilec\.(\w+)`", python)}
