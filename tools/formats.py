"""Writes all that follows from the rows of kernels/lib/quants.tile, and the formats' codebooks.

Run it after adding a row, then build, and run tools/operations.py for the Python stubs:

    python3 tools/formats.py
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
ROWS = ROOT / "kernels/lib/quants.tile"
NOTICE = "tools/formats.py writes this"


@dataclass(frozen=True)
class Format:
    name: str
    number: int
    weights: int
    bytes: int
    packs: bool
    """Whether rows can be quantised to it."""

    @property
    def alignment(self) -> int:
        return min(self.bytes & -self.bytes, 4)


def formats() -> list[Format]:
    rows = re.findall(r"Format\.(\w+) +\{ return layout\( *(\d+), +(\d+), (.*)", ROWS.read_text())
    return [
        Format(name, number, int(weights), int(size), f" pack_{name}" in rest)
        for number, (name, weights, size, rest) in enumerate(rows, 1)
    ]


def wrapped(items: list[str]) -> str:
    return textwrap.fill(", ".join(items), 100, initial_indent=" " * 4, subsequent_indent=" " * 4)


def replaced(path: Path, start: str, end: str, part: str) -> str:
    """The file's text, with `part` between the first `start` and the next `end`."""
    before, rest = path.read_text().split(start, 1)
    return before + start + part + rest[rest.index(end) :]


# ---- The lists of formats ----


def language_enum() -> str:
    return wrapped(["none", *(f.name for f in formats())])


def c_enum() -> str:
    return ",\n".join(f"    TILEC_{f.name.upper()} = {f.number}" for f in formats())


def c_table() -> str:
    head = f"/* {NOTICE} from kernels/lib/quants.tile.\n"
    head += " * FORMAT(name, a block's weights, its bytes, its alignment, whether it packs) */\n"
    return head + "".join(
        f"FORMAT({f.name}, {f.weights}, {f.bytes}, {f.alignment}, {str(f.packs).lower()})\n"
        for f in formats()
    )


def manual_table() -> str:
    return "\n".join(
        f"| `{f.name}` | {f.weights} | {f.bytes} | {8 * f.bytes / f.weights:.2f} | {f.alignment} "
        f"| {'yes' if f.packs else 'no'} |"
        for f in formats()
    )


# ---- The codebooks ----


def points(name: str) -> np.ndarray:
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    return np.array(kind.grid, np.int64).reshape(tuple(kind.grid_shape))


def words(name: str, rows: np.ndarray) -> str:
    values = np.ascontiguousarray(rows, np.uint8).view("<u4").ravel()
    return f"const {name} = u32[\n{wrapped([f'{value:#010x}' for value in values])}\n];\n"


def codebooks() -> str:
    ternary = points("IQ1_S") + 1
    parts = [
        f"// The tables of the formats. {NOTICE} file from the `gguf` package.\n",
        "// What a nibble stands for. Those of the 4-bit floats are doubled.\n"
        f"const IQ4_LEVELS = i8{list(gguf.quants.IQ4_NL.kvalues)};\n"
        f"const FP4_LEVELS = i8{list(gguf.quants.MXFP4.kvalues)};\n",
        "// A point is 4 magnitudes, in the bytes of a word.",
        *(words(f"{name}_GRID", points(name)) for name in ("IQ3_S", "IQ3_XXS")),
        "// A point is 8 magnitudes, in the bytes of two words.",
        *(words(f"{name}_GRID", points(name)) for name in ("IQ2_S", "IQ2_XS", "IQ2_XXS")),
        "// A point is 8 numbers that are 1 too large: four low nibbles, and then four high ones.",
        words("IQ1_GRID", ternary[:, :4] | ternary[:, 4:] << 4),
    ]
    return "\n".join(parts)


def files() -> dict[Path, str]:
    header, manual = ROOT / "include/tilec_ops.h", ROOT / "docs/quantization.md"
    return {
        ROWS: replaced(ROWS, "enum Format {", "\n}", "\n" + language_enum()),
        header: replaced(header, "TILEC_NO_FORMAT = 0,\n", "\n}", c_enum()),
        manual: replaced(manual, "|---" * 6 + "|\n", "\n\n", manual_table()),
        ROOT / "src/ops/quants/formats.def": c_table(),
        ROOT / "kernels/lib/quants_codebooks.tile": codebooks(),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
