"""Emits SPIR-V modules, and looks at them with Khronos's tools."""

import functools
import re
import subprocess

import ctilec
import harness

DEBUG_INFO, FAST_MATH = 1, 2


def installed(name):
    """A system's own tools are rarely new enough for the latest extensions."""
    path = harness.ROOT / ".tools/conda" / name
    return path if path.exists() else harness.unavailable("spirv-tools")


def headers():
    """The folder of Khronos's headers and grammars, which is installed beside the tools."""
    return installed("include/spirv/unified1")


def objection(code, target):
    """What spirv-val has against the module, or ""."""
    words = [installed("bin/spirv-val"), "--target-env", target.split("+")[0], "-"]
    done = subprocess.run(words, input=code, capture_output=True, check=False)
    return (done.stdout + done.stderr).decode() or ("failed" if done.returncode else "")


def disassemble(code):
    words = [installed("bin/spirv-dis"), "--no-header", "--no-indent", "-"]
    return subprocess.run(words, input=code, capture_output=True, check=True).stdout.decode()


class Module:
    """A module that spirv-val has accepted."""

    def __init__(self, what, target, flags=0, threads=0, **arguments):
        options = ctilec.Options(flags=flags, threads=threads)
        self.target = target
        self.code = harness.find_kernel(what).emit_bytes(
            target, ctilec.Arguments(**arguments), options
        )
        message = objection(self.code, target)
        assert not message, message

    @functools.cached_property
    def text(self):
        return disassemble(self.code)

    def find(self, pattern):
        return re.findall(pattern, self.text, re.MULTILINE)

    @property
    def capabilities(self):
        return set(self.find(r"^OpCapability (\w+)"))

    def instructions(self):
        """Each as (result or None, operation, operands)."""
        for line in self.find(r"^(?:%|Op).*"):
            words = line.replace('"', "").split()
            result = words.pop(0) if words[1:2] == ["="] else None
            yield (result, words[1], words[2:]) if result else (None, words[0], words[1:])
