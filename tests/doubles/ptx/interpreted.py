"""Cases of the conformance suite as PTX, on the mock that test_cuda.py builds with its interpreter.

They are few, and chosen for the emitter's own work: packing, conversions, coalesced variables,
descriptors and tensor maps.
"""

import pytest

import ctilec
import harness
from compiler.test_ptx import OPERAND_IN_REGISTERS
from conformance import test_arithmetic, test_casts, test_memory, test_schedules
from conformance.test_attention import check_attention
from conformance.test_matmul import check_matmul
from doubles.cuda.mocked import set_assembler

CASES = {
    "bytes": ("sm_75", test_casts.test_casts, "i8", 256),
    "8-bit floats": ("sm_89", test_casts.test_casts, "f8e4m3", 256),
    "f32": ("sm_80", test_casts.test_casts, "f32", 256),
    "i64": ("sm_80", test_arithmetic.test_integer_literals_in_generated_code, "i64"),
    "atomics": ("sm_75", test_memory.test_atomics_return_the_old_values, "f32", (2, 4)),
    "mma for Turing": ("sm_75", check_matmul, "f16", (40, 72), (72, 24)),
    "mma and cp.async": ("sm_80", check_attention, "bf16", (1, 1, 20, 32), (1, 1, 140, 32)),
    "transposed a": ("sm_90a", check_matmul, "bf16", (72, 136), (136, 72), "columns dense dense"),
    "late and in turns": ("sm_90a", check_attention, "f16", (1, 1, 130, 32), (1, 1, 260, 32)),
    "three products": ("sm_90a", test_schedules.test_a_late_product_behind_two_others, 200, 2),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_ptx_gives_the_right_answer(case):
    target, check, *arguments = case
    check(harness.open_device(f"cuda:0:{target}"), *arguments)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (r"/loop/,$s/wait_group.sync.aligned 0/wait_group.sync.aligned 1/", "a wgmma is using"),
        ("/wgmma.fence/d", "no wgmma.fence"),
        ("/mbarrier.arrive.expect_tx/d", "deadlock"),
    ],
)
def test_a_planted_fault_is_found(edit, fault, monkeypatch, tmp_path, capfd):
    set_assembler(monkeypatch, tmp_path, f'sed \'{edit}\' "$1" > "$3"')
    q, s = harness.integers((64, 64), "f16"), harness.integers((64,), "f32")
    with harness.raises(ctilec.Status.DEVICE_ERROR):
        harness.run(ctilec.Device("cuda"), OPERAND_IN_REGISTERS, q=q, v=q, s=s)
    assert fault in capfd.readouterr().err
