"""Builds ggml's Vulkan back end, the peer of vendors.py. It chooses its own shaders and tiles."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"

# All of its shaders would take half an hour of one core to compile, so the others are left empty.
SHADERS = (
    "matmul_f16* matmul_f32_f16* matmul_quant_* matmul_q[46]_k_* matmul_q8_0_* "
    "mul_mat_vec_q[46]_k_*subgroup* mul_mat_vec_q8_0_*subgroup* mul_mat_vec_f16_*subgroup* "
    "flash_attn_f32_f16* fa_* rms_norm_f32* norm_f32* quantize_q8_1* *cpy_f32_f16* split_k_* "
    "stream_k_* dequant_q[468]_[0k].*"
)
COMPILER = """#!/bin/sh
for word; do [ "$before" = -o ] && output=$word; before=$word; done
case ${{output##*/}} in
{wanted}|-|"") exec {glslc} "$@" ;;
*) printf none >"$output" ;;
esac
"""


def build(folder: Path) -> None:
    if (folder / "bin/libggml-vulkan.so").exists():
        return
    glslc = shutil.which("glslc")
    if not glslc:
        sys.exit("ggml's shaders need glslc, which conda-forge's package shaderc has")
    print(f"Building ggml's Vulkan back end in {folder}", file=sys.stderr)
    subprocess.run([ROOT / "tools/get-llama-cpp.sh"], check=True)
    folder.mkdir(parents=True, exist_ok=True)
    compiler = folder / "glslc"
    compiler.write_text(COMPILER.format(wanted="|".join(SHADERS.split()), glslc=shlex.quote(glslc)))
    compiler.chmod(0o755)
    options = ["-DGGML_VULKAN=ON", f"-DVulkan_GLSLC_EXECUTABLE={compiler}", "--log-level=ERROR"]
    options += [f"-DCMAKE_PREFIX_PATH={TOOLS}/vulkan;{TOOLS}/conda", "-DCMAKE_BUILD_TYPE=Release"]
    options += ["-DCMAKE_CXX_FLAGS_RELEASE=-O0", "-DCMAKE_C_FLAGS_RELEASE=-O0"]
    options += ["-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_APP=OFF"]
    jobs = f"-j{os.cpu_count()}"
    for words in (
        ["cmake", "-S", str(TOOLS / "llama.cpp"), "-B", str(folder), *options],
        ["cmake", "--build", str(folder), jobs, "--target", "ggml-vulkan"],
    ):
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
