"""Makes GGUF files of SmolLM2 with llama.cpp's own converter and quantiser, unless they are there.

python3 tools/gguf_model.py build/ggml/SmolLM2-135M-Instruct-Q4_K_M.gguf
"""

import subprocess
import sys
from pathlib import Path

import huggingface_hub

ROOT = Path(__file__).resolve().parent.parent


def make(path: Path) -> None:
    if path.exists():
        return
    model, _, mix = path.stem.rpartition("-")
    draft = path.with_suffix(".draft")
    if mix == "F16":
        folder = huggingface_hub.snapshot_download(
            f"HuggingFaceTB/{model}", allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
        converter = ROOT / ".tools/llama.cpp/convert_hf_to_gguf.py"
        words = [sys.executable, converter, folder, "--outtype", "f16", "--outfile", draft]
    else:
        make(whole := path.with_stem(f"{model}-F16"))
        words = [ROOT / "build/ggml/bin/llama-quantize", whole, draft, mix]
    print(f"Making {path}", flush=True)
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    draft.rename(path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        make(Path(name))
