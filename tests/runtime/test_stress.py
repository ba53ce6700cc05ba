"""Many threads on one device under ThreadSanitizer, and a million launches."""

import os
import re
import subprocess

import pytest

import harness
from drivers import test_cuda, test_vulkan

pytestmark = [pytest.mark.unsanitized, harness.needs_linux, pytest.mark.xdist_group("stress")]

# These are not built for the sanitizer, which would see only some of their own locks.
FOREIGN = ("libcuda.so.1", "libvulkan_lvp.so", "libLLVM")


@pytest.fixture(scope="module")
def stress(tmp_path_factory):
    build = [harness.tool("cmake"), "--build", harness.BUILD, "--target", "stress"]
    subprocess.run(build, check=True)
    suppressions = tmp_path_factory.mktemp("sanitizer") / "suppressions"
    suppressions.write_text("".join(f"called_from_lib:{name}\n" for name in FOREIGN))
    options = {"TSAN_OPTIONS": f"halt_on_error=1 suppressions={suppressions}"}
    # The sanitizer's map of memory does not allow for all of a new kernel's randomness.
    words = [harness.tool("setarch"), "-R", harness.BUILD / "tests/runtime/stress/stress"]
    if subprocess.run([*words[:2], "true"], check=False).returncode:
        del words[:2]

    def run(device, environment):
        subprocess.run([*words, device], env=environment | options, check=True)

    return run


@pytest.mark.parametrize("name", ["ref", "cpu"])
def test_the_host(stress, name):
    stress(name, os.environ)


def test_the_cuda_driver_on_its_mock(stress, tmp_path):
    stress("cuda", test_cuda.on_the_mock(tmp_path) | {"STRESS_ON_A_MOCK": "1"})


def test_the_vulkan_driver_on_lavapipe(stress):
    stress("vulkan:0:vulkan1.2+i64", test_vulkan.on_lavapipe() | {"VK_INSTANCE_LAYERS": ""})


def test_a_million_launches_leave_memory_flat():
    """Losing one byte in each would show."""
    words = [harness.BUILD / "bench" / "launch", "cpu"]
    report = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "1000000 launches" in report
    host, device = re.search(r"growth in KiB: (\d+) .*, (\d+) on the device", report).groups()
    assert (int(host) < 512, int(device)) == (True, 0)
