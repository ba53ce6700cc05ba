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
