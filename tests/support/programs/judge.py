"""Says whether a device agrees with `ref` on a program."""

import concurrent.futures
import faulthandler
import multiprocessing
import time

import pytest

import ctilec
import harness

from . import compare

CRASHED = "failed", "it crashed"
HUNG = "hung", "it hung, or is too slow"  # and is not shrunk, which would take hours
AFRESH = multiprocessing.get_context("spawn")  # a GPU's driver does not survive a fork


def judge(name, source):
    """A verdict, and what there is to say about it."""
    faulthandler.dump_traceback_later(harness.HANG_SECONDS, exit=True)
    try:
        try:
            compare.expected(source)
        except ctilec.Error as error:
            return "invalid", error.message
        refusal = compare.check(harness.open_device(name), source)
    except (ctilec.Error, AssertionError, pytest.fail.Exception) as error:
        return "failed", str(error)
    finally:
        faulthandler.cancel_dump_traceback_later()
    return ("refused", refusal) if refusal else ("agreed", "")


class Judge:
    """Judges in another process, so that a crash or a hang is one more way to fail."""

    def __init__(self):
        self.worker = None

    def __call__(self, name, source):
        self.worker = self.worker or concurrent.futures.ProcessPoolExecutor(1, AFRESH)
        start = time.monotonic()
        try:
            verdict = self.worker.submit(judge, name, source).result()
        except concurrent.futures.BrokenExecutor:
            self.close()
            return CRASHED if time.monotonic() - start < harness.HANG_SECONDS else HUNG
        if verdict[0] == "failed" and not name.startswith(("sim", "cpu")):
            self.close()  # a GPU that has faulted takes no more work from the process
        return verdict

    def close(self):
        if self.worker:
            self.worker.shutdown()
        self.worker = None
