"""Vector search beside its peers: FAISS on the CPU, and PyTorch or our own exact search on CUDA.

    exact    knn over a grid of queries, rows and k
    vectors  an IVFIndex of full vectors, as queries a second at each recall
    codes    the same with codes
    kmeans   the time and the objective
    growth   the time and memory of an index, for more and more rows

The data is clustered and made up, unless --base names a .npy file, whose last rows are the queries.
Needs PyTorch, on the CPU FAISS and all that cpu.py needs, and matplotlib for --plot.
"""

import argparse
import dataclasses
import functools
import importlib
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parent.parent / "build" / "python"))
import compare
import tilec
from compare import Side

K, JUDGED = 10, 1024  # recall is that of the best K, over so many queries
RECALLS = (0.9, 0.95, 0.99)
PROBES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
CANDIDATES = (40, 80, 120, 160, 240, 320)
CENTRES, LATENT = 1000, 32

Search = Callable[..., Any]  # gives ids, for queries, probes and candidates
Curve = list[tuple[float, float]]  # recall, and queries a second


@dataclasses.dataclass
class Bench:
    options: argparse.Namespace
    curves: dict[str, Curve] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.on_cpu = self.options.device == "cpu"
        self.machine = importlib.import_module("cpu" if self.on_cpu else "gpu").machine()
        self.machine.pause_seconds /= 1 if self.on_cpu else 10  # a peer's threads spin for a while
        self.dtype = getattr(torch, self.options.type or ("float32" if self.on_cpu else "float16"))
        self.rows = self.options.rows or (10**6 if self.on_cpu else 10**7)
        self.random = torch.Generator(self.options.device).manual_seed(0)
        self.faiss: Any = importlib.import_module("faiss") if self.on_cpu else None

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(
            shape, generator=self.random, dtype=torch.float32, device=self.options.device
        )

    def clustered(self, rows: int) -> tuple[Tensor, Tensor]:
        """Overlapping clusters that span fewer dimensions than they have, as embeddings do."""
        count = max(JUDGED, *self.options.queries or [0])
        if self.options.base:
            x = torch.from_numpy(np.load(self.options.base)).to(self.options.device, self.dtype)
            return x[-count:], x[:-count]
        self.random.manual_seed(0)
        centres, basis = self.normal(CENTRES, LATENT), self.normal(LATENT, 128) / LATENT**0.5
        x = torch.empty(count + rows, 128, dtype=self.dtype, device=self.options.device)
        for part in x.split(2**17):
            own = torch.randint(CENTRES, [len(part)], generator=self.random, device=x.device)
            part[:] = (centres[own] + self.normal(len(part), LATENT)) @ basis + 0.1 * self.normal(
                *part.shape
            )
        return x[:count], x[count:]

    def lists_for(self, rows: int) -> int:
        return int(self.options.lists or 2 ** round(math.log2(rows) / 2))

    def seconds(self, *launches: compare.Launch) -> list[float]:
        sides = [Side("", launch, 0) for launch in launches]
        return compare.take_turns(self.machine, sides, self.options.rounds)

    def once(self, make: Callable[[], Any]) -> tuple[Any, float]:
        self.machine.stream.wait()
        start = time.perf_counter()
        made = make()
        self.machine.stream.wait()
        return made, time.perf_counter() - start

    # ---- Exact search ----

    def exact_peer(self, queries: Tensor, base: Tensor, k: int) -> compare.Launch:
        """PyTorch ranks by dot products, which is less work, in parts that fit its memory."""
        if not self.on_cpu:
            parts = queries.split(max(2**31 // len(base), 1))
            return lambda: [(part @ base.T).topk(k) for part in parts]
        index = self.faiss.IndexFlatL2(base.shape[1])
        index.add(base.numpy())
        return functools.partial(index.search, queries.numpy(), k)

    def exact(self) -> None:
        counts, ratios = self.options.queries or (1, 12, 100, 1000, 10000), []
        for rows in [self.options.rows] if self.options.rows else (32, 1000, 30000, 10**6):
            base = self.normal(rows, 128).to(self.dtype)
            for count, k in itertools.product(counts, (1, 10, 100, 1000)):
                if k > rows or (self.on_cpu and count * rows > 10**8 and not self.options.rows):
                    continue
                queries = self.normal(count, 128).to(self.dtype)
                ids, scores = tilec.knn(queries, base, k)
                true = torch.cdist(queries[-2:].double(), base.double())
                for found in (scores[-2:].double(), true.gather(1, ids[-2:])):
                    torch.testing.assert_close(
                        found, true.topk(k, largest=False)[0], rtol=1e-5, atol=0
                    )
                arrays = {"queries": queries, "base": base, "ids": ids, "scores": scores}
                if self.on_cpu:  # as FAISS gets them
                    arrays = {name: it.numpy() for name, it in arrays.items()}
                launch = functools.partial(tilec.knn, k=k, **arrays)
                ours, theirs = self.seconds(launch, self.exact_peer(queries, base, k))
                ratios.append(theirs / ours)
                print(
                    f"{count:6} queries {rows:8} rows  k={k:<5}",
                    f"{ours * 1e6:11.1f} us {ratios[-1]:6.2f}",
                )
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}; worst {min(ratios):.2f}")

    # ---- Indexes ----

    def faiss_searches(
        self, base: Tensor, centroids: Any, codes: bool
    ) -> Iterator[tuple[str, Search]]:
        """FAISS gets our centroids, so that both sides scan the same lists."""
        faiss, x, size = self.faiss, base.numpy(), base.shape[1]
        for kind in (
            [f"PQ{size // 4}x4fs", f"PQ{size // 4}x4fsr", "RaBitQfs"] if codes else ["Flat"]
        ):
            index = faiss.index_factory(size, f"IVF{len(centroids)},{kind}" + ",RFlat" * codes)
            inverted = faiss.extract_index_ivf(index)
            inverted.quantizer.add(centroids)
            index.train(x[:: max(len(x) // 50_000, 1)])
            index.add(x)
            print(f"FAISS {kind}: {inverted.code_size + 8} bytes for each row")

            def search(
                queries: Tensor, probes: int, candidates: int | None, index: Any = index
            ) -> Any:
                faiss.extract_index_ivf(index).nprobe = probes
                if candidates:
                    index.k_factor = candidates / K
                return index.search(queries.numpy(), K)[1]

            yield f"FAISS {kind}", search

    def trace(self, name: str, search: Search, queries: Tensor, true: Tensor, codes: bool) -> None:
        """Adds a curve for each size of batch, which has the settings that no other beats."""
        points: dict[int, Curve] = {count: [] for count in self.options.queries or (1, JUDGED)}
        for candidates in CANDIDATES if codes else [None]:
            recall = 0.0
            for probes in PROBES:
                run = functools.partial(search, probes=probes, candidates=candidates)
                found = torch.as_tensor(run(queries[:JUDGED]))
                last, recall = (
                    recall,
                    (found[:, None] == true[..., None]).any(2).float().mean().item(),
                )
                for count in points if recall > 0.85 else ():
                    # Single queries differ, or the lists would stay in the cache.
                    batches = queries[: max(count, 64 * self.on_cpu)].split(count)
                    (seconds,) = self.seconds(lambda: [run(batch) for batch in batches])  # noqa: B023
                    points[count].append((recall, sum(map(len, batches)) / seconds))
                if recall > (0.96 if codes else RECALLS[-1]) or recall - last < 0.002:
                    break
        for count, own in points.items():
            best = [p for p in own if not any(q[0] > p[0] and q[1] > p[1] for q in own)]
            self.curves[f"{name}, {count} at once"] = sorted(best)

    def indexes(self, codes: bool) -> None:
        queries, base = self.clustered(self.rows)
        lists, true = self.lists_for(len(base)), tilec.knn(queries[:JUDGED], base, K)[0]
        index, seconds = self.once(lambda: tilec.IVFIndex(base, lists, codes=codes))
        held = sum(array.nbytes for name, array in index.arrays.items() if name != "base")
        print(
            f"tilec: {lists} lists built in {seconds:.2f} s;",
            f"{held / len(base):.1f} bytes for each row",
        )
        name = "tilec codes" if codes else "tilec vectors"
        self.trace(name, lambda x, **how: index.search(x, K, **how)[0], queries, true, codes)
        centroids = index.arrays["centroids"].numpy()
        for name, search in self.faiss_searches(base, centroids, codes) if self.on_cpu else ():
            self.trace(name, search, queries, true, codes)
        for count in () if self.on_cpu else self.options.queries or (1, JUDGED):
            norms = tilec.squared_norms(base)
            (seconds,) = self.seconds(
                functools.partial(tilec.knn, queries[:count], base, K, norms=norms)
            )
            self.curves[f"tilec exact, {count} at once"] = [
                (0, count / seconds),
                (1, count / seconds),
            ]

    def vectors(self) -> None:
        self.indexes(codes=False)

    def codes(self) -> None:
        self.indexes(codes=True)

    def kmeans(self) -> None:
        """Both sides make 20 iterations on 256 rows for each centroid, and then label all rows."""
        base = self.clustered(self.rows)[1]
        k = self.lists_for(len(base))

        def peer() -> tuple[Tensor, Tensor]:
            means = self.faiss.Kmeans(base.shape[1], k, niter=20)
            means.train(base.numpy())
            return torch.from_numpy(means.centroids), torch.from_numpy(
                means.assign(base.numpy())[1]
            )

        tilec.kmeans(base, k, iterations=1)
        sides = {"tilec": lambda: tilec.kmeans(base, k)} | ({"FAISS": peer} if self.on_cpu else {})
        for name, side in sides.items():
            (centroids, labels), seconds = self.once(side)
            parts = zip(base.split(2**16), labels.split(2**16), strict=True)
            error = sum((x.double() - centroids[own]).square().sum().item() for x, own in parts)
            print(
                f"{name}: {k} centroids in {seconds:.2f} s,",
                f"with a mean squared error of {error / len(base):.4f}",
            )

    def growth(self) -> None:
        """The lists and the probes stay the same, so all figures should grow as the rows do."""
        lists = self.lists_for(self.rows)
        for rows, codes in itertools.product(
            (self.rows, 3 * self.rows, 10 * self.rows), (False, True)
        ):
            queries, base = self.clustered(rows)
            index, built = self.once(functools.partial(tilec.IVFIndex, base, lists, codes=codes))
            (searched,) = self.seconds(functools.partial(index.search, queries))
            used = index.device.used_bytes / 1e6
            print(
                f"{rows:10} rows {codes=:d}: built in {built:.2f} s,",
                f"searched in {searched * 1e3:.2f} ms, {used:.0f} MB",
            )
            del index, base, queries


def rate_at(curve: Curve, recall: float) -> float:
    """Between two settings, the logarithm of the rate is interpolated."""
    if not curve:
        return math.nan
    recalls, rates = np.transpose(curve)
    return float(np.exp(np.interp(recall, recalls, np.log(rates), right=np.nan)))


def plot(curves: dict[str, Curve], title: str, path: Path) -> None:
    import matplotlib.pyplot as plt

    batches = sorted({name.partition(", ")[2] for name in curves})
    figure, panels = plt.subplots(
        1, len(batches), figsize=(10, 4), layout="constrained", squeeze=False
    )
    for axes, batch in zip(panels[0], batches, strict=True):
        for name, curve in curves.items():
            if name.endswith(f", {batch}") and curve:
                axes.semilogy(*np.transpose(curve), ".-", label=name.partition(", ")[0])
        axes.set(
            xlim=(0.85, 1), xlabel=f"recall of the best {K}", ylabel="queries a second", title=batch
        )
    panels[0, 0].legend(fontsize=8)
    figure.suptitle(title, fontsize=8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("device", choices=["cpu", "cuda"])
    add("parts", nargs="+", choices=["exact", "vectors", "codes", "kmeans", "growth"])
    add("--rows", type=int, help="default: 1M on the CPU, and 10M on CUDA")
    add("--queries", type=int, nargs="+", help="how many are searched for at once")
    add("--lists", type=int, help="default: the power of two nearest to the root of the rows")
    add("--type", choices=["float32", "float16", "bfloat16"], help="default: float16 on CUDA")
    add("--base", type=Path, metavar="FILE")
    add("--rounds", type=int, default=3, help="bursts for each figure (default: 3)")
    add("--plot", type=Path, metavar="FILE", help="draw recall against queries a second")
    bench = Bench(options := parser.parse_args())
    for part in options.parts:
        getattr(bench, part)()
    for name, curve in bench.curves.items():
        print(f"{name:36}", *(f"{rate_at(curve, recall):9.0f}/s at {recall}" for recall in RECALLS))
    print(bench.machine.description)
    if options.plot:
        plot(bench.curves, bench.machine.description, options.plot)


if __name__ == "__main__":
    main()
