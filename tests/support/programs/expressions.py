"""Makes a random expression of a given type and shape.

Each production takes the type, the shape and the depth that is left, and gives None if it cannot
make such a value.
"""

import math

from .scope import Scope
from .tree import EXACT, WILD, accum, cast, constant, is_float, listed, typed, width

INTEGER_FORMS = (
    *(f"{{}} {operator} {{}}" for operator in (*"++--**/%&|^", "<<", ">>")),
    *("min({}, {})", "max({}, {})", "cdiv({}, {})", "-{}", "~{}", "abs({})", "popcount({})"),
    *("mulhi({}, {})", "twice({})", "twice(f = popcount, x = {})"),
)
ROUNDINGS = ("-{}", "abs({})", "floor({})", "ceil({})", "round({})")


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


class Expressions(Scope):
    def expression(self, dtype, shape, depth):
        productions = {self.variable: 25, self.load: 4, self.literal: 0.3, self.position: 1}
        if depth > 0:
            productions |= {self.arithmetic: 8, self.select: 3, self.convert: 2, self.mask: 8}
            productions |= {self.compare: 8, self.reduce: 8, self.product: 6, self.running: 0.7}
            productions |= {self.sort: 0.3, self.take: 0.7, self.gather: 1.5, self.transpose: 2}
            productions |= {self.reshape: 1, self.slice: 1, self.concat: 1, self.broadcast: 0.7}
            productions |= {self.bitcast: 0.7, self.masked: 2, self.look_up: 1, self.unpack: 0.4}
            productions |= {self.permute: 0.7, self.flip: 0.3, self.index: 0.5, self.call: 0.7}
            productions |= {self.draw: 0.05, self.byte_products: 2}
        while not (made := self.choose(productions)(dtype, shape, depth - 1)):
            pass
        return cast(dtype, made)

    def tamed(self, x, limit):
        """No larger than `limit`, if it is a float."""
        if not is_float(x.dtype) or x.bound <= limit:
            return x
        most = int(min(limit, 6))
        forms = [f"i32({{}}) % {most + 1}", f"clamp(i32({{}}), -{most}, {most})"]
        return typed(f"{x.dtype}({self.pick(forms)})", [x], x.dtype, x.shape, most)

    def whole(self, dtype, shape, depth, limit):
        return self.tamed(self.expression(dtype, shape, depth), limit)

    def number_type(self, like):
        return like if like != "bool" and self.chance(0.7) else self.pick(self.types)

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.5):
            return shape
        shape = tuple(self.pick([1, size]) for size in shape)
        return shape[self.pick([0, 0, 0, 1, 9]) :]

    def shapes(self, shape, count):
        """Shapes that broadcast to this one together."""
        shapes = [shape] + [self.narrowed(shape) for _ in range(count - 1)]
        return self.random.sample(shapes, count)

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def known(self, shape, axis):
        """This shape with another extent on the axis; that of a named value, if there is one."""
        shapes = [x.shape for x in self.values if with_extent(x.shape, axis, shape[axis]) == shape]
        fresh = with_extent(shape, axis, self.size(math.prod(shape) // shape[axis]))
        return self.pick([fresh, *(s for s in shapes * 3 if len(s) == len(shape))])

    def indices(self, shape, depth, extent):
        """Mostly inside an axis of this extent."""
        x = self.expression(
            self.pick(["i32", *(t for t in self.types if t[0] == "i")]), shape, depth
        )
        form = self.pick([f"abs({{}}) % {extent}", f"({{}} % {extent + 1})", "{}"])
        return typed(f"{accum(x.dtype)}({form})", [x], accum(x.dtype), shape)

    # ---- Leaves ----

    def variable(self, dtype, shape, depth):
        fitting = [x for x in self.values if x.shape == shape]
        if len(shape) == 2 and self.chance(0.3):
            crossed = [x for x in self.values if x.shape == shape[::-1]]
            fitting += [typed("transpose({})", [x], x.dtype, shape, x.bound) for x in crossed]
        return self.pick(fitting + fitting[-1:] * 2) if fitting else None

    def literal(self, dtype, shape, depth):
        return constant(dtype, shape, self.pick([0, 1, 1, 2, 3, -1, -2]))

    def start(self):
        return self.pick([*(c.name for c in self.counters), "0", f"n{self.pick(self.sizes) - 1}"])

    def coordinate(self, shape, axis):
        line = with_extent((1,) * len(shape), axis, shape[axis])
        return f"reshape({self.start()} + iota({shape[axis]}), {listed(line)})"

    def position(self, dtype, shape, depth):
        if not shape:
            return typed(self.start(), [], "i32", ())
        return typed(
            f"broadcast({self.coordinate(shape, self.axis(shape))}, {listed(shape)})",
            [],
            "i32",
            shape,
        )

    def subscript(self, size):
        """A window of this size, and the extent that it is meant for."""
        counters = [c for c in self.counters if c.step == size]
        counter = self.pick(counters + counters[-1:]) if counters and self.chance(0.85) else None
        start, end = (counter.name, counter.end) if counter else ("0", self.end(size))
        if self.odd():
            start = self.pick(
                [
                    f"{start} - 1",
                    f"{start} + 8",
                    f"n{end} - {start} - {size}",
                    self.start(),
                    "2147483646",
                ]
            )
        if self.odd() and self.odd():
            return f"{start} +: {size} by {self.pick(['2', '3', 'n2', 'n0', '-1'])}", end
        return self.window(start, size, end), end

    def access(self, dtype, shape, subscripts, parts):
        """`subscripts` pairs each with its axis's extent."""
        tensor = self.source(dtype, [end for _, end in subscripts])
        if not tensor:
            return None
        form, bound = (
            f"{tensor.name}[{listed(s for s, _ in subscripts)}]",
            WILD if tensor.wild else 3,
        )
        if self.odd():
            pad = self.pick(["1", "3", "-inf", "nan"] if is_float(dtype) else ["1", "3"])
            form, bound = f"pad({form}, {dtype}({pad}))", bound if pad.isdigit() else WILD
        return typed(form, parts, dtype, shape, bound)

    def load(self, dtype, shape, depth):
        subscripts, parts = [self.subscript(size) for size in shape], []
        if self.chance(0.15):
            parts.append(self.indices((), min(depth, 0), 3))
            subscripts.insert(self.pick([0, 0, len(shape)]), ("{}", 3))
        return self.access(
            dtype if self.chance(0.8) else self.pick(self.types), shape, subscripts, parts
        )

    def gather(self, dtype, shape, depth):
        split = self.random.randint(0, len(shape))
        shapes = self.shapes(shape[:split], self.pick([1, 1, 2])) if split else []
        parts = [self.indices(s or (1,), depth, 9) for s in shapes]
        subscripts = [("{}", 9)] * len(parts) + [self.subscript(size) for size in shape[split:]]
        return self.access(dtype, shape, subscripts, parts)

    def look_up(self, dtype, shape, depth):
        if dtype == "bool":
            return None
        count, low = self.pick([2, 5, 16, 16, 40]), 0 if dtype[0] == "u" else -3
        rows = shape and shape[-1] <= 8 and self.chance(0.3)
        entries = [
            [self.random.randint(low, 3) for _ in range(count)]
            for _ in range(shape[-1] if rows else 1)
        ]
        table = [list(row) for row in zip(*entries, strict=True)] if rows else entries[0]
        ids = self.indices(shape[:-1] if rows else shape, depth, count)
        return typed(f"{dtype}{table}[{{}}{', :' if rows else ''}]", [ids], dtype, shape, 3)

    # ---- Each element by itself ----

    def arithmetic(self, dtype, shape, depth):
        if dtype == "bool":
            form = self.pick(["{} && {}", "{} || {}", "{} ^ {}", "!{}"])
        elif not is_float(dtype):
            form = self.pick(INTEGER_FORMS)
        elif self.chance(0.7):
            return self.exact_arithmetic(dtype, shape, depth)
        else:
            form = self.pick(["min({}, {})", "max({}, {})", self.pick(ROUNDINGS)])
        parts = [self.expression(dtype, s, depth) for s in self.shapes(shape, form.count("{}"))]
        form = f"({form})" if is_float(dtype) or width(dtype) >= 4 else f"{dtype}({form})"
        return self.decided(form, parts, dtype, shape)

    def decided(self, form, parts, dtype, shape):
        """A condition that is known at compile time drops the other side, shape and all."""
        if shape and any(x.dtype == "bool" and not x.shape for x in parts):
            form = f"broadcast({form}, {listed(shape)})"
        return typed(form, parts, dtype, shape, max(x.bound for x in parts))

    def exact_arithmetic(self, dtype, shape, depth):
        form = self.pick(["({} + {})", "({} + {})", "({} - {})", "({} * {})", "fma({}, {}, {})"])
        sums = "+" in form or "-" in form
        limit = EXACT / 2 if sums else 2048
        parts = [self.whole(dtype, s, depth, limit) for s in self.shapes(shape, form.count("{}"))]
        a, b, *c = (x.bound for x in parts)
        return typed(form, parts, dtype, shape, a + b if sums else a * b + sum(c))

    def select(self, dtype, shape, depth):
        types = ("bool", dtype, dtype)
        parts = [
            self.expression(t, s, depth) for t, s in zip(types, self.shapes(shape, 3), strict=True)
        ]
        return self.decided("({} ? {} : {})", parts, dtype, shape)

    def call(self, dtype, shape, depth):
        """Which `return` gives the result is decided at run time."""
        sides = [self.expression(dtype, shape, depth) for _ in range(2)]
        parts = [self.expression("bool", (), depth), *sides]
        return typed("either({}, {}, {})", parts, dtype, shape, max(x.bound for x in sides))

    def unpack(self, dtype, shape, depth):
        if not shape or shape[-1] % 2:
            return None
        x = self.expression("u8", (*shape[:-1], shape[-1] // 2), depth)
        form, result = self.pick([("int4(nibbles({}))", "i8"), ("(e2m1(nibbles({})) * 2)", "f32")])
        return typed(form, [x], result, shape, 12)

    def draw(self, dtype, shape, depth):
        if math.prod(shape) > 512:
            return None
        index = self.expression("i32", shape, depth)
        return typed("floor(uniform(n7, {}) * 8)", [index], "f32", shape, 8)

    def masked(self, dtype, shape, depth, x=None):
        if not shape:
            return None
        masks = [self.mask("bool", shape, 0) for _ in range(self.pick([1, 1, 2]))]
        condition = self.pick([" && ", " || "]).join(map(str, masks))
        x, filler = x or self.expression(dtype, shape, depth), self.pick([0, 0, -1])
        sides = self.pick([f"{{}} : {dtype}({filler})", f"{dtype}({filler}) : {{}}"])
        return typed(f"({condition} ? {sides})", [x], dtype, shape, x.bound)

    def convert(self, dtype, shape, depth):
        return self.expression(self.pick([*self.types, "bool"]), shape, depth)

    def compare(self, dtype, shape, depth):
        if dtype != "bool":
            return None
        dtype, operator = self.pick(self.types), self.pick(["<", "<=", ">", ">=", "==", "!="])
        parts = [self.expression(dtype, s, depth) for s in self.shapes(shape, 2)]
        return typed(f"({{}} {operator} {{}})", parts, "bool", shape)

    def mask(self, dtype, shape, depth):
        """An edge or a diagonal, which passes try to skip."""
        if dtype != "bool" or not shape:
            return None
        axis, operator = self.axis(shape), self.pick(["<", "<", "<=", ">", ">="])
        other = self.pick([f"n{self.end(shape[axis])}", self.coordinate(shape, self.axis(shape))])
        form = f"{self.coordinate(shape, axis)} {operator} {other}{self.pick(['', '', ' - 5'])}"
        return typed(f"broadcast({form}, {listed(shape)})", [], "bool", shape)

    def bitcast(self, dtype, shape, depth):
        """Between integers: a float's bits would show NaN's payload and the sign of zero."""
        source = self.pick(["u8", "i16", "u32", *(t for t in self.types if not is_float(t))])
        if dtype[0] not in "iu" or not shape:
            return None
        last, rest = divmod(shape[-1] * width(dtype), width(source))
        if rest or math.prod(shape[:-1]) * last > self.largest:
            return None
        x = self.expression(source, (*shape[:-1], last), depth)
        return typed(f"bitcast({dtype}, {{}})", [x], dtype, shape)

    # ---- Along an axis ----

    def reduce(self, dtype, shape, depth):
        if not shape:
            x = self.reduce(dtype, (1,), depth)
            return typed("({})[0]", [x], x.dtype, (), x.bound)
        if 1 not in shape:
            return None
        axis = self.pick([a for a, size in enumerate(shape) if size == 1])
        full = self.known(shape, axis)
        if dtype == "bool":
            x = self.expression(dtype, full, depth)
            return typed(f"{self.pick(['any', 'all'])}({{}}, {axis})", [x], dtype, shape)
        dtype, name = (
            self.number_type(dtype),
            self.pick(["sum"] * 3 + ["amax", "amin", "argmax", "argmin"]),
        )
        if name == "sum":
            return self.summed(name, self.expression(dtype, full, depth), axis, shape)
        x, result = self.expression(dtype, full, depth), "i32" if "arg" in name else dtype
        return typed(f"{result}({name}({{}}, {axis}))", [x], result, shape, x.bound)

    def summed(self, name, x, axis, shape, option=""):
        x, form = self.tamed(x, EXACT / x.shape[axis]), f"{name}({{}}, {axis}{option})"
        return typed(form, [x], accum(x.dtype), shape, x.bound * x.shape[axis])

    def running(self, dtype, shape, depth):
        if not shape:
            return None
        x, axis = self.expression(self.number_type(dtype), shape, depth), self.axis(shape)
        option = self.pick(["", "", ", reverse = true"])
        if self.chance(0.7):
            return self.summed("cumsum", x, axis, shape, option)
        x = self.tamed(x, EXACT)
        return typed(f"scan(larger, {axis}, {{}}{option})", [x], x.dtype, shape, x.bound)

    def sort(self, dtype, shape, depth):
        if not shape or math.prod(shape) > 512:
            return None
        x = self.expression(self.number_type(dtype), shape, depth)
        name, result = self.pick([("sort", x.dtype), ("argsort", "i32")])
        return typed(f"{name}({{}}, {self.axis(shape)})", [x], result, shape, x.bound)

    def take(self, dtype, shape, depth):
        if not shape:
            return None
        axis = self.axis(shape)
        x = self.expression(dtype, self.known(shape, axis), depth)
        return typed(
            f"take({{}}, {{}}, {axis})",
            [x, self.indices(shape, depth, x.shape[axis])],
            dtype,
            shape,
            x.bound,
        )

    def operand(self, dtype, shape, depth):
        """Most come straight from memory, where the passes have most to do."""
        if self.chance(0.7) and (x := self.variable(dtype, shape, 0)):
            return self.tamed(cast(dtype, x), 32)
        if self.chance(0.25):
            return self.whole(dtype, shape, depth, 32)
        crossed = self.chance(0.3)
        x = self.load(dtype, (*shape[:-2], *shape[:-3:-1]) if crossed else shape, 0)
        x = x and typed("transpose({})" if crossed else "{}", [x], x.dtype, shape, x.bound)
        return self.tamed(cast(dtype, x or self.expression(dtype, shape, 0)), 32)

    def product(self, dtype, shape, depth):
        if (
            len(shape) not in (2, 3)
            or dtype == "bool"
            or math.prod(shape[:-2]) > self.largest_batch
        ):
            return None
        *batch, m, n = shape
        fitting = [t for t in self.types if is_float(t) == is_float(dtype)]
        dtype = self.pick([t for t in fitting if width(t) < 4] * 3 + fitting or ["i8"])
        room = self.largest // (math.prod(batch) * max(m, n))
        k = self.known((*batch, m, 1), len(batch) + 1)[-1]
        k = self.counters[-1].step if self.counters and self.chance(0.5) else k
        k = max(min(k, room), 1)
        a = self.operand(dtype, (*batch, m, k), depth)
        b = self.operand(dtype, (*(self.pick([1, size]) for size in batch), k, n), depth)
        return typed("dot({}, {})", [a, b], accum(dtype), shape, a.bound * b.bound * k)

    def byte_products(self, dtype, shape, depth):
        """A short sum of products of bytes, in which only one factor has the last axis."""
        run = self.pick([4, 8, 16, 32])
        if (
            len(shape) != 2
            or is_float(dtype)
            or dtype == "bool"
            or math.prod(shape) * run > self.largest
        ):
            return None
        m, n = shape
        own = self.pick(["i32(i8({}))", "i32(u8({}))", "(i32({}) & 15)", "((i32({}) & 63) - 32)"])
        parts = [self.expression("i32", each, depth) for each in [(run, n), (m, run)]]
        form = f"reshape(sum({own} * i32(i8(reshape({{}}, {m}, {run}, 1))), 1), {m}, {n})"
        return typed(form, parts, "i32", shape, 255 * 128 * run)

    # ---- Rearrangements ----

    def moved(self, form, dtype, source, shape, depth):
        if not shape or math.prod(source) > self.largest:
            return None
        parts = [self.expression(dtype, source, depth) for _ in range(form.count("{}"))]
        return typed(form, parts, dtype, shape, max(x.bound for x in parts))

    def transpose(self, dtype, shape, depth):
        source = (*shape[:-2], *shape[:-3:-1])
        return self.moved("transpose({})", dtype, source, shape, depth) if shape[1:] else None

    def permute(self, dtype, shape, depth):
        axes = self.random.sample(range(len(shape)), len(shape))
        source = tuple(shape[axes.index(axis)] for axis in range(len(shape)))
        return self.moved(f"permute({{}}, {listed(axes)})", dtype, source, shape, depth)

    def flip(self, dtype, shape, depth):
        return shape and self.moved(f"flip({{}}, {self.axis(shape)})", dtype, shape, shape, depth)

    def index(self, dtype, shape, depth):
        """Drops an axis at a place that is known at run time, and may add others."""
        subscripts = ["none" if size == 1 and self.chance(0.5) else ":" for size in shape]
        source = [size for size, kind in zip(shape, subscripts, strict=True) if kind == ":"]
        if len(source) > 2:
            return None
        size = self.size(math.prod(shape))
        first = self.chance(0.5)
        x = self.expression(dtype, (size, *source) if first else (*source, size), depth)
        at = self.indices(self.pick([(), (1,)]), depth, size)
        index = "n1 * i32({})"  # or else one that is known could be refused as outside
        subscripts = [index, *subscripts] if first else [*subscripts, index]
        return typed(f"({{}})[{listed(subscripts)}]", [x, at], dtype, shape, x.bound)

    def reshape(self, dtype, shape, depth):
        source = [1] * self.pick([1, 2, 2, 3])
        while (left := math.prod(shape) // math.prod(source)) > 1:
            source[self.axis(source)] *= next(n for n in range(2, left + 1) if left % n == 0)
        alike = [x.shape for x in self.values if math.prod(x.shape) == math.prod(shape)]
        source = self.pick([tuple(source), *alike])
        extents = with_extent(shape, self.axis(shape), -1) if shape and self.chance(0.3) else shape
        return self.moved(f"reshape({{}}, {listed(extents)})", dtype, source, shape, depth)

    def broadcast(self, dtype, shape, depth):
        return self.moved(
            f"broadcast({{}}, {listed(shape)})", dtype, self.narrowed(shape), shape, depth
        )

    def slice(self, dtype, shape, depth):
        if not shape:
            x = self.expression(dtype, (self.pick([1, self.size()]),), depth)
            return typed(f"({{}})[{self.random.randrange(x.shape[0])}]", [x], dtype, (), x.bound)
        source = tuple(size * self.pick([1, 1, 2, 4]) for size in shape)
        windows = [
            f"{self.random.randrange(0, n, size)} +: {size}"
            for n, size in zip(source, shape, strict=True)
        ]
        return self.moved(f"({{}})[{listed(windows)}]", dtype, source, shape, depth)

    def concat(self, dtype, shape, depth):
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        if not axes:
            return None
        axis = self.pick(axes)
        first = self.random.randrange(1, shape[axis]) if self.odd() else shape[axis] // 2
        sides = (with_extent(shape, axis, size) for size in (first, shape[axis] - first))
        parts = [self.expression(dtype, side, depth) for side in sides]
        form = f"concat({{}}, {{}}, {axis})"
        return typed(form, parts, dtype, shape, max(x.bound for x in parts))
