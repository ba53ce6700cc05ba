"""Products whose operand is computed from loads, as a user's own block format is."""

import pytest

from harness import SEEDS, assert_same, run
from programs.decoders import Decoder

pytestmark = pytest.mark.conformance


@pytest.mark.devices("sim:sm_90a", "gpu")
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_formats(device, seed):
    decoder = Decoder.draw(seed)
    arguments, expected = decoder.inputs(seed)
    assert_same(run(device, decoder.source(), **arguments)["c"], expected)


@pytest.mark.in_turn
@pytest.mark.parametrize("seed", range(-SEEDS // 4, 0))
def test_random_formats_everywhere(device, seed):
    decoder = Decoder.draw(seed)
    decoder.tiles = 8, 16, 128
    arguments, expected = decoder.inputs(-seed)
    assert_same(run(device, decoder.source(), **arguments)["c"], expected)


@pytest.mark.in_turn
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_formats_by_sums_of_integers(device, seed):
    check_sums(device, seed)


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "gpu")
@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS // 2))
def test_random_formats_streamed(device, seed):
    check_sums(device, seed)


def check_sums(device, seed):
    decoder = Decoder.draw(seed)
    decoder.extents = 2, *decoder.extents[1:]
    arguments, expected = decoder.inputs(seed, rounded=False)
    assert_same(run(device, decoder.source_by_sums(), **arguments)["c"], expected)
