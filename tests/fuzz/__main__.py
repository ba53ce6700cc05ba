"""Runs the named fuzzers, or all, one after another. `make fuzz` builds them and comes here."""

import re
import subprocess
import sys

import harness
from fuzz.seeds import SEEDS, program, write_seeds


def words():
    """For libFuzzer to try in source: whatever the language's page sets as code."""
    page = (harness.ROOT / "docs" / "language.md").read_text()
    return sorted(set(re.findall(r"[\w.]+", " ".join(re.findall(r"`([^`\n]+)`", page)))))


def fuzz(name, seconds):
    """The corpus stays, and the next run goes on from it."""
    corpus = harness.BUILD / "corpus" / name
    write_seeds(name, corpus)
    options = {
        "max_total_time": seconds,
        "timeout": 60,
        "max_len": 16384,
        "entropic_scale_per_exec_time": 1,
        "close_fd_mask": 2,  # where the command's readers complain
        "print_final_stats": 1,
        "artifact_prefix": f"{harness.BUILD}/{name}-",
    }
    if name == "source":
        options["dict"] = harness.BUILD / "words.txt"
        options["dict"].write_text("".join(f'"{word}"\n' for word in words()))
    flags = [f"-{option}={value}" for option, value in options.items()]
    return subprocess.run([program(name), *flags, corpus], check=False).returncode == 0


seconds, *names = sys.argv[1:]
failed = [name for name in names or SEEDS if not fuzz(name, seconds)]
sys.exit(f"These fuzzers found a fault: {' '.join(failed)}" if failed else 0)
