"""Times a warm launch from Python beside its peers': the sum of two short vectors.

The time is the host's, since a GPU outruns it. The sides take turns at bursts of launches, and each
has its median. The package is the one on PYTHONPATH, or else this checkout's build.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import tilec

LENGTH = 1024
BURST = 1000

SOURCE = """
kernel add(a: in f32[N], b: in f32[N], y: out f32[N]) {
    grid i in 0..N by 1024;
    y[i +: 1024] = a[i +: 1024] + b[i +: 1024];
}"""

Launch = Callable[[], Any]
Sides = dict[str, tuple[Launch, Launch]]  # with the output given, and with a new one


def import_another(folder: Path) -> Any:
    """A second build of the package, which lives beside the first in this process."""
    first = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("tilec")}
    sys.path.insert(0, str(folder))
    other = importlib.import_module("tilec")
    if "torch" in sys.modules:  # a first call imports more of the package
        other.add(*sys.modules["torch"].ones(2, 1))
    sys.modules |= first
    return other


def tilec_sides(package: Any, label: str, a: Any, b: Any, y: Any) -> Sides:
    kernel = package.compile(SOURCE).add
    return {
        f"{label}, a kernel": (lambda: kernel(a, b, y), lambda: kernel(a, b)),
        f"{label}.add": (lambda: package.add(a, b, y=y), lambda: package.add(a, b)),
    }


def burst(launch: Launch, wait: Callable[[], None]) -> float:
    start = time.perf_counter()
    for _ in range(BURST):
        launch()
    wait()
    return (time.perf_counter() - start) / BURST


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--arrays",
        choices=["cuda", "torch", "numpy"],
        default="cuda",
        help="PyTorch's on a GPU, beside Triton (default); PyTorch's on the CPU; or NumPy's",
    )
    parser.add_argument(
        "--against", type=Path, metavar="FOLDER", help="also time another checkout's build/python"
    )
    parser.add_argument("--rounds", type=int, default=21, help="bursts for each side (default: 21)")
    options = parser.parse_args()
    if options.against and not (options.against / "tilec" / "__init__.py").exists():
        parser.error(f"{options.against} has no package tilec")
    return options


def main() -> None:
    options = parse()
    on_gpu = options.arrays == "cuda"
    library = importlib.import_module("numpy" if options.arrays == "numpy" else "torch")
    device = "cuda" if on_gpu else "cpu"
    values = np.random.default_rng(0).standard_normal((3, LENGTH), np.float32)
    a, b, y = library.asarray(values, device=device)

    sides: Sides = {}
    versions = [tilec, library]
    if on_gpu:
        import triton_add

        sides["Triton"] = triton_add.launches(a, b, y)
        versions.append(sys.modules["triton"])
    sides[f"{library.__name__}.add"] = lambda: library.add(a, b, out=y), lambda: library.add(a, b)
    peer = next(iter(sides))
    sides |= tilec_sides(tilec, "tilec", a, b, y)
    if options.against:
        sides |= tilec_sides(import_another(options.against), "other", a, b, y)

    launches = {
        (output, name): pair[index]
        for index, output in enumerate(("given", "new"))
        for name, pair in sides.items()
    }
    for side, launch in launches.items():
        a += 1
        if launch().tolist() != (np.float32(a.tolist()) + np.float32(b.tolist())).tolist():
            sys.exit(f"{side} gives a wrong result")

    wait = library.cuda.synchronize if on_gpu else lambda: None
    rounds = [{s: burst(each, wait) for s, each in launches.items()} for _ in range(options.rounds)]
    seconds = {side: statistics.median(times[side] for times in rounds) for side in launches}
    print(f"{'output':<7} {'side':<16} {'time':>9} {f'of {peer}':>13}")
    for (output, name), own in seconds.items():
        row = f"{output:<7} {name:<16} {own * 1e6:6.2f} us {own / seconds[output, peer]:13.2f}"
        if options.against and name.startswith("tilec"):
            row += f"   {own / seconds[output, name.replace('tilec', 'other')]:.2f} of the other's"
        print(row)
    names = ", ".join(f"{each.__name__} {each.__version__}" for each in versions)
    print(f"{tilec.device(device).description}, {names}, Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main()
