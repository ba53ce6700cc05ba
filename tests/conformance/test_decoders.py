"""Products whose operand is computed from loads, as a user's own block format is."""

import pytest

from harness import SEEDS, SIMULATED_VENDORS, assert_same, generator, open_device, run
from programs.decoders import Decoder

pytestmark = pytest.mark.conformance


@pytest.mark.devices("sim:sm_90a", "gpu")
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_formats(device, seed):
    decoder = Decoder.draw(seed)
    arguments, expected = decoder.inputs(seed)
    assert_same(run(device, decoder.source(), **arguments)["c"], expected)


@pytest.mark.parametrize("seed", range(2000, 2000 + SEEDS // 2))
def test_random_formats_on_a_subgroups_unit(seed):
    names = ["sim:sm_75", "sim:sm_80", "sim:apple8", *SIMULATED_VENDORS.values()]
    decoder = Decoder.draw(seed)
    decoder.tiles = min(decoder.tiles[0], 32), 64, 128
    arguments, expected = decoder.inputs(seed)
    device = open_device(names[seed % len(names)])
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


@pytest.mark.devices("sim:sm_90a", "sim:sm_80", "sim:apple8", "gpu")
@pytest.mark.parametrize(("dtype", "size"), [("u32", 512), ("u32", 16), ("i8", 32), ("f16", 200)])
def test_a_table_that_a_loop_reads_alone_and_in_pairs(device, dtype, size):
    table, codes = generator(size).integers(0, 100, size), generator(1).integers(0, 99, (5, 256))
    source = f"""const TABLE = {dtype}[{", ".join(map(str, table))}];
        kernel k(x: in u8[R, 256], y: out f32[256]) {{
            grid i in 0..1;
            var sums = zeros(f32, 256);
            for r in 0..R {{
                let code = i32(x[r, 0 +: 256]) & {min(size // 2, 64) - 1};
                sums += f32(TABLE[code * 2]) + 128 * f32(TABLE[code * 2 + 1]) - f32(TABLE[code]);
            }}
            y[0 +: 256] = sums;
        }}"""
    at = codes & min(size // 2, 64) - 1
    expected = (table[2 * at] + 128 * table[2 * at + 1] - table[at]).sum(0)
    assert_same(run(device, source, x=codes.astype("u1"))["y"], expected)
