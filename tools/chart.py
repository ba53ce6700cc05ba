"""Draws docs/performance.svg from the ratios in the tables of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
SECTIONS = ("CUDA", "Vulkan", "AVX-512", "AVX2")
WIDEST = 2.0


def ratios(page: str, section: str) -> dict[str, float]:
    """By a label that names the workload and its peer."""
    text = re.split(r"^#+ ", page.split(f"# {section}\n")[1], flags=re.MULTILINE)[0]
    rows = re.findall(r"^\| `(\w+)` \|.*\| ([^|,]+), [^|]+ \| ([\d.]+) \|$", text, re.MULTILINE)
    return {f"{name} / {peer}": float(ratio) for name, peer, ratio in rows}


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec", "font.size": 8})
    tables = {section: ratios(PAGE.read_text(), section) for section in SECTIONS}
    layout = [[SECTIONS[0], other] for other in SECTIONS[1:]]
    heights = [len(tables[other]) + 2 for other in SECTIONS[1:]]
    figure, plots = plt.subplot_mosaic(
        layout,  # type: ignore[arg-type]
        figsize=(10, 9),
        height_ratios=heights,
        layout="constrained",
    )
    for section, table in tables.items():
        plot, values = plots[section], list(table.values())
        colours = ["#2a7ab0" if value >= 1 else "#9aa5ad" for value in values]
        bars = plot.barh(list(table), [min(value, WIDEST) for value in values], color=colours)
        plot.bar_label(bars, [f"{value:.2f}" for value in values], padding=2)
        plot.axvline(1, color="black", linewidth=0.6)
        plot.set(title=section, xlim=(0, WIDEST * 1.12), ylim=(len(table) - 0.4, -0.6))
    figure.supxlabel(f"tilec's speed as a multiple of its peer's; bars stop at {WIDEST:g}")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
