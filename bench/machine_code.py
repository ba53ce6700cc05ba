"""Reads the listings of Mesa's compilers, and counts the instructions in a turn of a main loop.

Nothing executes, so the way through the loop is inferred. A branch takes the side that has more
useful work; failing that, the side that touches memory; and else the shorter. An inner loop of
fixed length counts that many times, and any other inner loop is skipped.

Costs are for one thread, in instructions of the GPU's narrowest subgroup. Waits are left out.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

Counts = dict[str, float]  # of "cost", "memory", and the kinds of work below
PRODUCTS = ("matrix", "bytes", "floats")  # multiplications; a kernel's own are the first it has
LOADS, STORES = ("loads",), ("stores",)  # words of a tensor


@dataclass
class Instruction:
    counts: Counts
    target: int | None = None  # of a jump
    always: bool = False


@dataclass
class Shader:
    registers: int
    spills: int
    threads: int  # that a SIMD unit of AMD's or a core of Apple's holds; 0 if unknown
    listing: str
    decode: Callable[[str], list[Instruction]] = field(repr=False)
    name: str = "a kernel"


def number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[-1])


# ---- AMD ----


def amd_counts(line: str, lanes: int) -> Counts:
    name = line.split()[0]
    if re.match(r"s_(wait|delay|nop|clause)", name):
        return {}
    if name.startswith("v_wmma"):
        return {"cost": 32 / lanes, "matrix": 4096 / lanes}
    if re.match(r"(global|buffer)_(load|store)", name):
        size = re.search(r"_[biu](\d+)$|(byte)|(short)|dword(?:x(\d))?", name)
        assert size, name
        bits = int(size[1]) if size[1] else 8 if size[2] else 16 if size[3] else 32
        words = bits * int(size[4] or 1) / 32
        return {"cost": 1, "memory": 1, "loads" if "load" in name else "stores": words}
    singles = len(re.findall(r"v_(?:dual_)?(?:fma|mul|ma[cd])\w*_(?:f32|f16)", line))
    pairs = len(re.findall(r"v_(?:dual_)?dot2|v_pk_(?:fma|mul)\w*_f16", line))
    return {
        "cost": 32 / lanes if name.startswith("s_") else 1 + ("::" in line),
        "memory": name.startswith("ds_"),
        "bytes": 4 * name.startswith("v_dot4"),
        "floats": singles + 2 * pairs,
    }


def amd_code(listing: str) -> list[Instruction]:
    lanes = number(r"max_subgroup_size: (\d+)", listing)
    lines: list[str] = []
    places = {}
    for label, line in re.findall(r"(?m)^(?:(BB\d+):|\t(\w.*);)", listing.split("disasm:")[1]):
        if label:
            places[label] = len(lines)
        else:
            lines.append(line)
    return [
        Instruction(amd_counts(line, lanes), places.get(line.split()[-1]), "s_branch" in line)
        for line in lines
    ]


def amd_shaders(report: str) -> Iterator[Shader]:
    for text in report.split("*" * 20)[:-1]:
        threads = 32 * number(r"Subgroups per SIMD: (\d+)", text)  # one of 64 is given as two
        figures = number(r"\nVGPRs: (\d+)", text), number(r"Spilled VGPRs: (\d+)", text)
        yield Shader(*figures, threads, text.rpartition("shader: MESA")[2], amd_code)


# ---- Intel ----


def intel_counts(line: str, lanes: int, narrowest: int) -> Counts:
    found = re.match(r"(?:\(.*?\) )?([a-z]\w*)[\w. ]*\((\d+)\) *(\S*)", line)
    if not found or found[1] == "sync":
        return {}
    name, width, result = found[1], int(found[2]), found[3]
    counts = {"cost": max(width, narrowest) / lanes, "memory": name == "send"}
    if name == "dpas":
        counts["matrix"] = 8 * (32 if result.endswith("D") else 16) * width / lanes
    counts["bytes"] = 4 * width / lanes * (name == "dp4a")
    counts["floats"] = width / lanes * (name in ("mad", "mul") and result.endswith("F"))
    if access := re.search(r"ugm MsgDesc: \( (load|store)\w*, \w+, d(\d+)\w*, (V\d+|\w+)", line):
        count = int(access[3][1:]) if access[3][0] == "V" else len(access[3])
        counts[f"{access[1]}s"] = int(access[2]) / 32 * count * width / lanes
    return counts


def intel_code(listing: str) -> list[Instruction]:
    lanes = number(r"SIMD(\d+) shader", listing)
    lines: list[str] = []
    places = {}
    text = re.sub(r"\n {8,}", " ", listing.split(" shader: ")[-1])
    for label, line in re.findall(r"(?m)^(?:(LABEL\d+):|(\S.*\{ align.*))", text):
        if label:
            places[label] = len(lines)
        else:
            lines.append(line)
    narrowest = 8 if any(re.search(r" [1-4]Q\b", line) for line in lines) else 16
    code = []
    for line in lines:
        jump = re.search(r"\b(if|else|while)\(\d+\) +JIP: +(\w+)", line)
        target, always = (places[jump[2]], jump[1] == "else") if jump else (None, False)
        code.append(Instruction(intel_counts(line, lanes, narrowest), target, always))
    return code


def intel_shaders(report: str) -> Iterator[Shader]:
    """Where it compiles a shader for several sizes of subgroup, the driver takes the last."""
    for text in report.split("NIR (SSA form)")[1:]:
        head, *versions = text.split("NIR (final form)")
        if " spills:fills" in (last := versions[-1] if versions else head):
            figures = number(r"GRF registers: (\d+)", last), number(r"(\d+):\d+ spills", last)
            yield Shader(*figures, 0, last, intel_code)


# ---- Apple ----


def apple_counts(name: str, operands: str) -> Counts:
    counts = {"cost": name != "wait", "memory": name in ("load", "store", "lload", "lstore")}
    work: Counts = {"floats": name in ("ffma", "fmul", "hfma", "hmul")}
    if name in ("load", "store") and (size := re.search(r"i(\d+), ([xyzw]+)", operands)):
        work[f"{name}s"] = int(size[1]) / 32 * len(size[2])
    return counts | work


def apple_code(listing: str) -> list[Instruction]:
    """Branches are changes of the lanes' mask, which nest."""
    code: list[Instruction] = []
    opened: list[Instruction] = []
    places, last = {}, ""
    for at, name, operands in re.findall(r"(?m)^ *(\w+): [0-9a-f]{4,} +(\w+) *(.*)", listing):
        places[int(at, 16)] = len(code)
        code.append(own := Instruction(apple_counts(name, operands), always=name == "else"))
        if name == "else" or ((name, operands) == ("pop_exec", "1") and last != "jmp_any"):
            opened.pop().target = len(code) - (name == "pop_exec")
        if name == "else" or (name == "if" and not operands.startswith("0.0, 0.0")):
            opened.append(own)
        last = name
        if name == "jmp_any":
            own.target = places[(int(at, 16) + int(operands)) & 0xFFFFFFFF]
        if name == "stop":
            break
    return code


def apple_shaders(report: str) -> Iterator[Shader]:
    *parts, _ = re.split(r"(CS shader: .*)", report)
    for text, line in zip(parts[::2], parts[1::2], strict=True):
        halves, spills = number(r"(\d+) gprs", line), number(r"(\d+):\d+ spills", line)
        yield Shader(halves // 2, spills, number(r"(\d+) threads", line), text, apple_code)


# ---- Loops ----


def fixed_trips(listing: str) -> list[int]:
    """For each loop of the listing's NIR, in order: how often it runs, or 0 if that varies."""
    trips = []
    for body in re.split(r"(?m)^ *(?:con |div )?loop .*\{$", listing)[1:]:
        count = 0
        for name, low, later in re.findall(
            r"(%\d+) = phi b\d+: %\d+ \((0x\w+)\), b\d+: (%\d+)", body
        ):
            step = re.search(rf"{later} = iadd\S* (?=.*{name}\b).*\((0x\w+)\)", listing)
            high = re.search(rf"= [iu](?:ge|lt)\S* (?:{name}|{later}), %\d+ \((0x\w+)\)", listing)
            if step and high and not count:
                count = math.ceil((int(high[1], 16) - int(low, 16)) / int(step[1], 16))
        trips.append(count)
    return trips


class Flow:
    def __init__(self, shader: Shader, kinds: tuple[str, ...]) -> None:
        self.code = shader.decode(shader.listing)
        present = (kind for kind in kinds if any(each.counts.get(kind) for each in self.code))
        self.kind = next(present, kinds[0])
        jumps = ((each.target, at) for at, each in enumerate(self.code) if each.target is not None)
        self.tails = dict(sorted((head, tail) for head, tail in jumps if head <= tail))
        trips = fixed_trips(shader.listing)
        if len(trips) != len(self.tails):
            raise RuntimeError(f"{len(self.tails)} loops in the code, and {len(trips)} in its NIR")
        self.trips = dict(zip(self.tails, trips, strict=True))

    def merit(self, counts: Counts) -> tuple[float, bool, float]:
        return counts[self.kind], counts["memory"] > 0, -counts["cost"]

    def turn(self, head: int) -> Counts:
        return self.walk(head, self.tails[head] + 1, inside=head)

    def walk(self, at: int, end: int, inside: int = -1) -> Counts:
        total: Counts = dict.fromkeys((self.kind, "memory", "cost"), 0)
        while at < end:
            own, after, times = self.code[at], at + 1, 1
            parts = [own.counts]
            if at in self.tails and at != inside:
                parts, after, times = [self.turn(at)], self.tails[at] + 1, self.trips[at]
            elif own.target is not None and at < own.target <= end and not own.always:
                last = self.code[own.target - 1]
                joint = max(last.target or 0, own.target) if last.always else own.target
                if joint > end:  # that side leaves the loop
                    after = own.target
                else:
                    sides = self.walk(at + 1, own.target), self.walk(own.target, joint)
                    parts, after = [own.counts, max(sides, key=self.merit)], joint
            for kind in total:
                total[kind] += times * sum(part.get(kind, 0) for part in parts)
            at = after
        return total


def main_loop(shader: Shader, kinds: tuple[str, ...]) -> tuple[str, float, float]:
    """The kind of work, how much of it a turn of the busiest loop has, and what the turn costs.

    A kernel with no such loop counts whole. Tiles are powers of two, so what exceeds one is not
    useful work, but scaling or the like.
    """
    flow = Flow(shader, kinds)
    turns = [flow.turn(head) for head, trips in flow.trips.items() if not trips]
    best = max(turns, key=flow.merit, default=None)
    if not best or not best[flow.kind]:
        best = flow.walk(0, len(flow.code))
    work = best[flow.kind]
    return flow.kind, work and 2 ** math.floor(math.log2(work)), best["cost"]
