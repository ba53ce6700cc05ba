"""Each allocation, system call and driver call fails in turn: see tests/runtime/failures/sweep.c.

Sweeps that cost little are always whole. Of the others, a seeded few failures are tried, unless
$TILEC_TEST_FAILURES is `all`. A number there is another seed.
"""

import os
import re
import subprocess

import pytest

import harness
from drivers.test_cuda import on_the_mock
from drivers.test_vulkan import mocked  # noqa: F401

pytestmark = [harness.needs_linux, pytest.mark.xdist_group("failures")]

SETTING = os.environ.get("TILEC_TEST_FAILURES", "0")
WHOLE = 10**6
SCENARIOS = ["open", "launch", "print", "matmul", "search", "graph", "events", "profile"]
SCENARIOS += ["bundle", "tune"]
TARGETS = ["ref", "x86-64-v3", "aarch64", "sm_75", "sm_80", "sm_90a", "apple8"]
TARGETS += ["apple10+tensor_ops", "vulkan1.1", "vulkan1.4+i64+matrix2"]


def sweeps(usual, **others):
    """How many failures of each kind to try in each scenario. With 0, it is only for `all`."""
    shares = dict.fromkeys(SCENARIOS, usual) | others
    chosen = [(name, WHOLE if SETTING == "all" else most) for name, most in shares.items()]
    cases = [pytest.param(name, most, id=name) for name, most in chosen if most]
    return pytest.mark.parametrize(("scenario", "most"), cases)


@pytest.fixture
def sweep(tmp_path):
    def run(device, scenario, most, environment=os.environ):
        """Gives how many calls of the driver there were to fail."""
        program = harness.BUILD / "tests/runtime/failures/sweep"
        words = [program, device, scenario, str(most), SETTING.replace("all", "0")]
        environment = {**environment, "TMPDIR": str(tmp_path), "TILEC_PTXAS": "none"}
        environment["ASAN_OPTIONS"] = "detect_leaks=0"  # the mocks leak, so the sweep counts
        del environment["TILEC_VERIFY"]
        done = subprocess.run(
            words, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False
        )
        print(done.stdout)  # conftest.py looks in here for the validation layer's messages
        assert done.returncode == 0, done.stderr
        temporary = re.compile(r"tilec-.*|.*\.draft|\w{64}\.\w+\.\w+")
        assert not [path for path in tmp_path.rglob("*") if temporary.fullmatch(path.name)]
        counts = dict(re.findall(r"^(.+): \d+ of (\d+)$", done.stdout, re.MULTILINE))
        assert int(counts["allocation"])
        return int(counts["driver call"])

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_compiling(sweep, target):
    sweep(target, "emit", WHOLE if SETTING == "all" else 5)


@sweeps(WHOLE, search=3)
def test_the_reference(sweep, scenario, most):
    sweep("ref", scenario, most)


@sweeps(0, launch=WHOLE, matmul=3)
def test_the_simulator(sweep, scenario, most):
    sweep("sim:sm_90a", scenario, most)


@sweeps(0, launch=WHOLE, bundle=WHOLE, cache=1)
def test_the_cpu(sweep, scenario, most):
    sweep("cpu", scenario, most)


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return on_the_mock(tmp_path_factory.mktemp("cuda"))


@sweeps(WHOLE, matmul=3, search=1, bundle=3, capture=5)
def test_cuda(sweep, cuda, scenario, most):
    assert sweep("cuda", scenario, most, cuda)


@harness.needs_standin
@sweeps(0, open=WHOLE, launch=WHOLE, graph=WHOLE, events=WHOLE)
def test_metal(sweep, scenario, most):
    harness.tool("clang")
    assert sweep("metal", scenario, most)


@sweeps(0, launch=WHOLE, graph=3, cache=0)
def test_vulkan(sweep, mocked, scenario, most):  # noqa: F811
    name = "vulkan:0" if scenario == "open" else "vulkan:0:vulkan1.2+i64"
    # Mesa's cache may open files on a thread of its own, which the sweep would count as ours.
    assert sweep(name, scenario, most, mocked | {"MESA_SHADER_CACHE_DISABLE": "true"})
