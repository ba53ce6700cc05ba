"""Hunts for a program on which a device and `ref` disagree, and prints it as small as it gets."""

import argparse
import collections
import functools
import itertools
import re
import sys
from pathlib import Path

sys.path.extend(map(str, Path(__file__).resolve().parents[1:3]))
import harness
from programs.judge import Judge
from programs.shrink import shrink
from programs.statements import generate


def main():
    parser = argparse.ArgumentParser(prog="python3 tests/support/programs", description=__doc__)
    parser.add_argument("devices", nargs="*", default=["cpu", *harness.SIMULATED])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--each", type=int, help="devices for each seed, taken in turn (all)")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--file", type=Path, help="run this program, as a failure printed it")
    args = parser.parse_args()

    verdict_of, tally, failures = Judge(), collections.defaultdict(collections.Counter), 0
    turns, refusals = itertools.cycle(args.devices), collections.Counter()
    for seed in range(args.first, args.first + (1 if args.file else args.count)):
        for name in list(itertools.islice(turns, args.each or len(args.devices))):
            program = args.file.read_text() if args.file else generate(seed, name)
            verdict, reason = verdict_of(name, str(program))
            tally[name][verdict] += 1
            if verdict == "refused":
                refusals[re.sub(r"[\w:+.-]*\d[\w:+.,-]*", "_", reason.splitlines()[0])] += 1
            elif verdict != "agreed":
                if verdict == "failed" and not args.file:
                    program = shrink(
                        program,
                        functools.cache(lambda text, n=name: verdict_of(n, text)[0] == "failed"),
                    )
                    reason = verdict_of(name, str(program))[1]
                print(f"seed {seed} on {name}: {reason}\n{program}", flush=True)
                failures += 1
                break
        if failures >= args.failures:
            break
    verdict_of.close()
    for reason, count in refusals.most_common():
        print(f"{count} refused: {reason}")
    for name, counts in tally.items():
        print(f"{name}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
