"""Makes a random program from a seed. Each production gives a list of statements, or None."""

import contextlib
import math
import re

import harness

from .expressions import Expressions
from .scope import MAX_TENSORS, Counter
from .tree import EXACT, WILD, Node, Program, block, cast, listed, typed

MAX_COUNTERS = 3
MAX_WORK = 2**17  # elements of the largest tile, times the trips
MAX_ADDITIONS = 16  # statements that add to one sum


class Statements(Expressions):
    def __init__(self, seed, longest):
        super().__init__(seed, longest)
        self.variables, self.additions, self.scratch = [], {}, None
        self.depth = self.pick([1, 2, 2, 3])

    def value(self):
        shape = self.pick([self.shape()] * 2 + [x.shape for x in self.values])
        if shape and self.chance(0.3):
            shape = self.known(shape, self.axis(shape))
        return self.expression(self.pick(self.types * 3 + ["bool"]), shape, self.depth)

    # ---- Values ----

    def let(self, room):
        x, name = self.value(), self.name("t")
        self.values.append(typed(name, [], x.dtype, x.shape, x.bound))
        return [Node(f"let {name} = {{}};", (x,))]

    def declare(self, x, bound):
        """A variable never passes its bound, whatever is assigned to it."""
        variable = typed(self.name("v"), [], x.dtype, x.shape, bound)
        self.values.append(variable)
        self.variables.append(variable)
        return [
            Node(
                f"var {variable} = {{}};",
                (self.tamed(x, min(bound, EXACT / 2) if bound < WILD else bound),),
            )
        ]

    def var(self, room):
        return self.declare(self.value(), self.pick([8, 8, WILD]))

    def sum(self, room):
        shape, dtype = self.shape(), self.pick(["f32"] * 4 + ["i32"])
        x = self.expression(dtype, shape, 1) if self.chance(0.3) else self.literal(dtype, shape, 0)
        return self.declare(x, EXACT)

    def assign(self, room):
        if not self.variables:
            return None
        v = self.pick(self.variables)
        if v.bound == EXACT or (v.dtype == "i32" and self.chance(0.7)):
            return self.add_to(v)
        updates = ["+=", "*=", "^=", ">>="] if v.dtype[0] in "iu" else []
        mark = self.pick(["="] * 4 + updates)
        return [Node(f"{v} {mark} {{}};", (self.whole(v.dtype, v.shape, self.depth, v.bound),))]

    def add_to(self, v, term=None):
        self.additions[v] = self.additions.get(v, 0) + 1
        if self.additions[v] > MAX_ADDITIONS:
            return None
        term = term or (self.chance(0.7) and self.product(v.dtype, v.shape, self.depth))
        if not term or term.dtype != v.dtype:
            term = self.expression(v.dtype, v.shape, self.depth)
        parts = (self.tamed(term, EXACT / 2 / MAX_ADDITIONS / self.trips),)
        if self.chance(0.25):  # as attention rescales its sums
            sign = self.expression("bool", self.narrowed(v.shape), 1)
            return [Node(f"{v} = {v} * {v.dtype}({{1}} ? 1 : -1) + {{0}};", (*parts, sign))]
        return [Node(f"{v} {self.pick(['+=', '+=', '+=', '-='])} {{}};", parts)]

    # ---- Memory ----

    def keep(self, x):
        subscripts, extents = self.places_of_its_own(x.shape)
        parts = (x,)
        if len(x.shape) == 2 and subscripts[-2].startswith("0 +:") and self.odd():
            subscripts[-2] = "argsort({1}, 0)"  # each row once
            parts += (self.expression("i32", x.shape[:1], 0),)
        tensor = self.tensor("out", x.dtype, extents)
        return Node(f"{tensor.name}[{listed(subscripts)}] = {{0}};", parts)

    def store(self, room):
        return [self.keep(self.value())] if len(self.tensors) < MAX_TENSORS else None

    def atomic(self, room):
        """All programs meet in one small tensor."""
        if len(self.tensors) >= MAX_TENSORS:
            return None
        shape = self.shape()[:2]
        dtype = self.pick([t for t in self.types if t in ("u32", "i64", "u64")] + ["i32", "f32"])
        name = self.pick(["add", "add", "min", "max"])
        x = self.whole(
            dtype, self.narrowed(shape), self.depth, max(EXACT / self.trips / math.prod(shape), 1)
        )
        subscripts, parts = [self.subscript(size) for size in shape], (x,)
        if self.chance(0.5):
            subscripts[0], parts = ("{1}", 5), (x, self.indices(shape[:1], 1, 5))
        tensor = self.tensor("inout", dtype, [end for _, end in subscripts])
        return [
            Node(f"atomic_{name}({tensor.name}[{listed(s for s, _ in subscripts)}], {{0}});", parts)
        ]

    def update(self, room):
        """Each program has a square of its own, and must see what it did there before."""
        size = min(self.size(), 32)
        if not self.scratch:
            grid = [c for c in self.counters if c.name[0] == "i"]
            tensor = self.tensor("inout", "i32", [c.trips for c in grid] + [size + 3] * 2)
            self.scratch = f"{tensor.name}[{''.join(f'{c.name} / {c.step}, ' for c in grid)}"
        here, there = (
            f"{self.scratch}{self.pick([0, 0, 1])} +: {size}, {self.pick([0, 0, 2])} +: {size}]"
            for _ in range(2)
        )
        x, name = self.expression("i32", self.narrowed((size, size)), self.depth), self.name("t")
        self.values.append(typed(name, [], "i32", (size, size)))
        seen = self.pick([there, f"transpose({there})", f"atomic_add({there}, 1)"])
        return [Node(f"let {name} = {seen};\n{here} = {name} + {{}};", (x,))]

    # ---- Control ----

    @contextlib.contextmanager
    def nested(self, *counters):
        before = self.values[:], self.variables[:], self.counters[:]
        self.counters += counters
        yield
        self.values, self.variables, self.counters = before

    def body(self, room, *counters):
        """Whatever it declares and does not use, it stores."""
        productions = {self.let: 4, self.var: 1, self.sum: 1, self.assign: 8, self.store: 0.7}
        productions |= {self.atomic: 0.5, self.update: 0.4, self.jump: 0.7}
        if room > 1:
            productions |= {self.loop: 6, self.chain: 1, self.repeat: 0.7, self.branch: 1.5}
        with self.nested(*counters):
            outer, statements = len(self.values), []
            while len(statements) < room:
                statements += self.choose(productions)(self.random.randint(1, room - 1 or 1)) or []
            words = re.findall(r"\w+", str(block(statements)))
            for x in self.values[outer:]:
                if x in self.variables or words.count(x.form) == 1:
                    statements += [self.keep(x)] * (len(self.tensors) <= MAX_TENSORS + 8)
        return block(statements)

    def counter(self, prefix):
        step = self.size()
        counter = Counter(self.name(prefix), step, self.end(step))
        affordable = self.trips * counter.trips * self.largest <= MAX_WORK * (1 + 16 * self.crowded)
        return counter if affordable and len(self.counters) < MAX_COUNTERS else None

    def loop(self, room):
        if not (k := self.counter("k")):
            return None
        before = self.sum(0) if not self.variables or self.chance(0.3) else []
        return [*before, self.counted(k, self.body(room, k))]

    def chain(self, room):
        """A loop that ends with a product of another's result, as in attention."""
        if not (k := self.counter("k")):
            return None
        m, dtype = self.size(k.step), self.pick(["f16", "bf16"])
        n, depth = (self.size(max(m, k.step)) for _ in range(2))
        before = self.declare(self.literal("f32", (m, n), 0), EXACT)
        v, first = self.variables[-1], self.body(self.pick([0, 0, 1]), k)
        with self.nested(k):
            pair = self.operand(dtype, (m, depth), 0), self.operand(dtype, (depth, k.step), 0)
            scores = typed("dot({}, {})", pair, "f32", (m, k.step), EXACT)
            scores = self.masked("f32", scores.shape, 0, scores) if self.chance(0.5) else scores
            weights = cast(dtype, self.tamed(scores, 2))
            pair = weights, self.tamed(self.operand(dtype, (k.step, n), 0), 3)
            last = self.add_to(v, typed("dot({}, {})", pair, "f32", v.shape, 6 * k.step))
        return [*before, self.counted(k, block([*first.parts, *last]))]

    def counted(self, k, body):
        low, high, step, kind = "0", f"n{k.end}", k.step, ""
        if self.chance(0.3):
            high = self.pick(
                [f"min({self.start()} + {k.step}, {high})", f"min({{1}} * {k.step}, {high})"]
            )
        elif self.chance(0.15):
            low = f"{self.start()} / {k.step} * {k.step}"
        elif self.chance(0.1) and k.trips <= 3:
            high, kind = k.end, "const "
        elif self.chance(0.15):
            low, high, step = f"({high} - 1) / {k.step} * {k.step}", "-1", -k.step
        limit = [self.expression("i32", (), 1)] if "{1}" in str(high) else []
        form = f"for {kind}{k.name} in {low}..{high} by {step} {{{{\n{{0}}\n}}}}"
        return Node(form, (body, *limit), plain=f"let {k.name} = 0;\n{{0}}")

    def repeat(self, room):
        if not (k := self.counter("k")):
            return None
        with self.nested(k):
            condition = self.expression("bool", (), 2)
        test = f"{k.name} < n{k.end} && ({k.name} == 0 || {{1}})"
        step = (
            f"{k.name} += {k.step};\nlet {k.name} = {k.name} - {k.step};"  # before any `continue`
        )
        form = f"var {k.name} = 0;\nwhile {test} {{{{\n{step}\n{{0}}\n}}}}"
        return [Node(form, (self.body(room, k), condition), plain=f"let {k.name} = 0;\n{{0}}")]

    def branch(self, room):
        condition = self.pick([self.compare, self.reduce])("bool", (), 1)
        sides = (self.body(room), self.body(self.pick([0, 1])))
        return [Node("if {2} {{\n{0}\n}} else {{\n{1}\n}}", (*sides, condition), plain="{0}")]

    def jump(self, room):
        in_loop = any(counter.name[0] == "k" for counter in self.counters)
        if not in_loop and self.chance(0.7):
            return None
        word = self.pick(["break", "break", "continue", "continue"] * in_loop + ["return"])
        late = f"{self.start()} >= n{self.pick(self.sizes)}"
        condition = self.pick([self.compare, self.reduce])("bool", (), 1)
        return [Node(f"if {late} && {{}} {{{{\n{word};\n}}}}", (condition,))]

    def program(self):
        grid = [Counter(self.name("i"), 1, self.pick([45, 67, 135]))] * self.crowded
        self.counters = grid[:]
        for _ in range(self.pick([0, 1, 1, 2])):
            grid += filter(None, [self.counter("i")])
            self.counters = grid[:]
        ranges = listed(f"{i.name} in 0..n{i.end} by {i.step}" for i in grid)
        first = "".join(f"let {i.name} = 0;\n" for i in grid)
        body = Node(
            f"grid {ranges};\n" * bool(grid) + "{0}",
            (self.body(self.pick([2, 3, 4, 5])),),
            plain=first + "{0}",
        )
        options = self.pick([0, 0, 0, 32, 64, 128, 256, 512]), self.pick([0, 0, 1, 2, 3])
        return Program(body, tuple(self.tensors), *options)


def generate(seed, device="ref"):
    """A program for the device of this name. Lavapipe takes minutes to compile large tiles."""
    in_software = device.startswith("vulkan") and not harness.is_gpu(device)
    return Statements(seed, longest=16 if in_software else 256).program()
