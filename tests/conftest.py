"""The `device` fixture, and what keeps one bad test from spoiling the others.

A test that takes `device` runs once on each device under test. Marks choose fewer:

    @pytest.mark.devices("cpu*", "cuda*")   only those that match; "gpu" is any real GPU
    @pytest.mark.few_devices                one of each kind
    @pytest.mark.spread(3)                  ref, real GPUs, and 3 others that change with the case
    @pytest.mark.in_turn                    real GPUs, and just one other, for cases that cost much

The last three only save time, so they do nothing once $TILEC_TEST_DEVICES names the devices.
"""

import collections
import faulthandler
import fnmatch
import os
import re
import signal
import sys
import zlib

import pytest

import ctilec
import harness

FEW = ("ref", "cpu", "sim:sm_90a", "sim:vulkan1.2+i64+subgroup8")
VENDORS = list(harness.SIMULATED_VENDORS.values())
# A C compiler is slow, so the Metal stand-in and the CPU's second target take few cases.
STANDIN_RARITY = 5
BASELINE_RARITY = 11
VENDOR_RARITY = 23


@pytest.fixture
def device(request, monkeypatch):
    if harness.is_stood_in(request.param):
        request.getfixturevalue("no_leaks_in_the_standin")
        number = zlib.crc32(request.node.name.encode())
        order = ("forward", "reverse", f"random:{number}")[number % 3]
        monkeypatch.setenv("TILEC_METAL_ORDER", os.environ.get("TILEC_METAL_ORDER", order))
    return harness.open_device(request.param)


@pytest.fixture(scope="session")
def no_leaks_in_the_standin(request):
    """A failed test keeps its frames, and with them its buffers."""
    yield
    if not request.session.testsfailed:
        harness.close_devices()
        assert harness.standin().standin_live_objects() == 0


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and not any("device" in mark.args[0] for mark in marks):
        labels = {name: label for label, name in harness.SIMULATED_VENDORS.items()}
        metafunc.parametrize("device", harness.devices_under_test(), indirect=True, ids=labels.get)


def _device_name(item):
    name = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    return name if isinstance(name, str) else None


def _suits(item, name):
    mark = item.get_closest_marker("devices")
    if not mark or ("gpu" in mark.args and harness.is_gpu(name)):
        return True
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in mark.args)


def _device_in_turn(item, number):
    """The CPU's targets have one turn between them, and so have the stand-in's: both run a cc."""
    kinds = {}
    for name in harness.devices_under_test():
        if _suits(item, name) and not harness.is_gpu(name) and name not in VENDORS:
            kind = name if name.startswith("sim") else name.split(":")[0]
            kinds.setdefault(kind, []).append(name)
    lap, turn = divmod(number, len(kinds))
    names = list(kinds.values())[turn]
    return names[lap % len(names)]


def _share(item, name, cases):
    """Whether the device has a turn at this case. Cases take the devices in rotation."""
    in_turn = item.get_closest_marker("in_turn")
    if harness.chosen_devices() or (name == "ref" and not in_turn) or harness.is_gpu(name):
        return True
    function = f"{item.path.name}::{item.originalname}"
    case = repr([value for key, value in item.callspec.params.items() if key != "device"])
    numbers = cases.setdefault(function, {})
    first = zlib.crc32(function.encode()) + numbers.setdefault(case, len(numbers))
    if name in VENDORS:
        turn, idle = divmod(first, VENDOR_RARITY)
        return not idle and name == VENDORS[turn % len(VENDORS)]
    if in_turn:
        return name == _device_in_turn(item, first)
    if harness.is_stood_in(name):
        turn, idle = divmod(first, STANDIN_RARITY)
        return not idle and name == harness.STOOD_IN[turn % len(harness.STOOD_IN)]
    if item.get_closest_marker("few_devices"):
        return name in FEW
    if name in harness.BASELINE and item.get_closest_marker("conformance"):
        return first % BASELINE_RARITY == 0
    mark = item.get_closest_marker("spread")
    if not mark:
        return True
    pool = [n for n in harness.devices_under_test() if n != "ref" and not harness.is_gpu(n)]
    pool = [n for n in pool if _suits(item, n) and not harness.is_stood_in(n)]
    pool = [n for n in pool if n not in harness.BASELINE + VENDORS]
    return name in [
        pool[(first + i * len(pool) // mark.args[0]) % len(pool)] for i in range(mark.args[0])
    ]


def _is_worth_sanitizing(item):
    """A sixth of the conformance cases, and every other test that can run so."""
    if item.get_closest_marker("unsanitized"):
        return False
    return not item.get_closest_marker("conformance") or zlib.crc32(item.name.encode()) % 6 == 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    cases = {}
    items[:] = [
        item
        for item in items
        if not (name := _device_name(item)) or (_suits(item, name) and _share(item, name, cases))
    ]
    if config.getoption("sanitized"):
        items[:] = filter(_is_worth_sanitizing, items)
    if config.getoption("missed"):
        missed = set(config.cache.get("tilec/missed", ()))
        items[:] = [item for item in items if missed & {item.nodeid, item.nodeid.split("::")[0]}]
    part, parts = map(int, config.getoption("share").split("/"))
    items[:] = [item for item in items if zlib.crc32(item.name.encode()) % parts == part]


def pytest_addoption(parser):
    parser.addoption("--sanitized", action="store_true", help="the build has ASan and UBSan")
    parser.addoption("--share", default="0/1", metavar="I/N", help="part I of N, by name")
    parser.addoption("--missed", action="store_true", help="what the last run had no tools for")


def pytest_configure(config):
    config.real_stderr = os.dup(sys.__stderr__.fileno())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each core has a worker
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job ignores
    if config.getoption("sanitized") and hasattr(config, "workerinput"):
        # Programs that the tests start check for leaks if they are ours, and else run as usual.
        os.environ.pop("LD_PRELOAD", None)
        os.environ["ASAN_OPTIONS"] = "allocator_may_return_null=1"


def pytest_runtest_setup(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and harness.is_stood_in(value) for value in values):
        harness.tool("clang")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A hang in C cannot be interrupted, so it ends the process, which xdist then replaces."""
    faulthandler.dump_traceback_later(harness.HANG_SECONDS, exit=True, file=item.config.real_stderr)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _hear_validation_layer(report):
    """Vulkan's layer writes to standard output, whether or not the result comes out right."""
    said = "".join(text for title, text in report.sections if title.endswith(f"out {report.when}"))
    if report.passed and re.search(r"^Validation [\w ]+: \[", said, re.MULTILINE):
        report.outcome, report.longrepr = "failed", "the validation layer objects"


def _last_words(nodeid):
    return harness.BUILD / f"gpu-fault-{zlib.crc32(nodeid.encode()):08x}.txt"


def _is_lost(name):
    try:
        harness.open_device(name).tensor(harness.normal((1,))).numpy()
    except ctilec.Error:
        return True
    return False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """After a fault a GPU refuses all work from the process, so only a new process can go on."""
    report = yield
    _hear_validation_layer(report)
    name = _device_name(item)
    if report.when == "call" and report.failed and name and harness.is_gpu(name) and _is_lost(name):
        if hasattr(item.config, "workerinput"):
            _last_words(item.nodeid).write_text(f"GPU fault\n{report.longreprtext}")
            os._exit(1)
        item.session.shouldstop = "a GPU fault has made the device unusable; go on with -n 1"
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem, report):
    path = _last_words(crashitem)
    if path.exists():
        report.longrepr = path.read_text()
        path.unlink()


# ---- The end of a run ----


def _list_skips(terminal, config):
    skips = terminal.stats.get("skipped", [])
    found = {report.nodeid: harness.MISSING.search(report.longrepr[2]) for report in skips}
    missed = {re.sub(r"@\w+$", "", test): match[0] for test, match in found.items() if match}
    if hasattr(config, "cache"):
        config.cache.set("tilec/missed", sorted(missed))
    if skips:
        terminal.section("skipped tests and files")
    for reason, count in collections.Counter(missed.values()).most_common():
        terminal.line(f"{count:5}  {reason}")
    if others := len(found) - len(missed):
        terminal.line(f"{others:5}  Not for this machine or its devices; pytest -rs says why")


def _list_slowest_files(terminal, count):
    seconds = collections.Counter()
    for reports in terminal.stats.values():
        for report in filter(lambda each: isinstance(each, pytest.TestReport), reports):
            seconds[report.fspath] += report.duration
    terminal.section(f"slowest files, of {seconds.total():.0f}s in all")
    for path, total in seconds.most_common(count or None):
        terminal.line(f"{total:7.1f}s {path}")


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("durations") is not None:
        _list_slowest_files(terminalreporter, config.getoption("durations"))
    if not hasattr(config, "workerinput"):
        _list_skips(terminalreporter, config)
