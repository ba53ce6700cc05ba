"""Kernels that use every operation on every type, for the tests of emitters."""

INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
HALVES = ("f16", "bf16")
TYPES = ("bool", *INTEGERS, "f8e4m3", "f8e5m2", "f32", "f16", "bf16", "f64")


def kernel_of(types, results, block):
    """`results` gives expressions by their type. They see tiles a_T and b_T, and scalars s_T."""
    parameters = [f"x_{t}: inout {t}[2, N], y_{t}: out {t}[R, N], s_{t}: {t}" for t in types]
    lines = [f"grid i in 0..N by {block};"]
    for t in types:
        lines += [f"let a_{t} = x_{t}[0, i +: {block}];", f"let b_{t} = x_{t}[1, i +: {block}];"]
    for t, expressions in results.items():
        lines += [f"y_{t}[{n}, i +: {block}] = {t}({e});" for n, e in enumerate(expressions)]
    return "kernel every({}) {{\n{}\n}}".format(", ".join(parameters), "\n".join(lines))


def arithmetic(t):
    forms = ["{a} + {b}", "{a} - {s}", "{a} * 3", "{a} / {b}", "-{a}", "abs({a})", "min({a}, {b})"]
    forms += ["max({a}, 1)", "{a} < {b} ? {a} : 2", "{a} == {b} || {a} <= 1", "{a} != {s}"]
    forms += ["sum({a}, 0)", "cumsum({a}, 0)", "argmax({a}, 0)"]
    if t in INTEGERS:
        forms += ["{a} % {b}", "{a} & {b} | ~{s} ^ 5", "{a} << {b}", "{a} >> 3", "popcount({a})"]
    else:
        forms += ["sqrt({a})", "fma({a}, {b}, 0.5)", "isnan({a})"]
    if t == "f32":
        names = "rsqrt exp exp2 log log2 sin cos tanh erf floor ceil round"
        forms += [name + "({a})" for name in names.split()] + ["pow({a}, {b})", "{a} % {b}"]
    return [form.format(a=f"a_{t}", b=f"b_{t}", s=f"s_{t}") for form in forms]


def atomics(t):
    window = f"x_{t}[0, i +: 128]"
    names = ["add"] if t in HALVES else ["add", "min", "max", "swap"]
    forms = [f"atomic_{name}({window}, b_{t})" for name in names]
    return forms if t in HALVES else [*forms, f"atomic_cas({window}, a_{t}, 1)"]


WIDE = ("i32", "u32", "i64", "u64", "f32")
LOGIC = ["a_bool && !b_bool", "a_bool ? b_bool : s_bool", "any(a_bool, 0)", "all(a_bool, 0)"]
CONTROL = """
kernel control(x: in f32[N], y: out f32[N], count: i64, step: i32) {
    grid i in 0..N by 128;
    var value = x[i +: 128];
    for k in 0..count { value += f32(k); }
    for k in i..N by step {
        if k % 3 == 0 { value *= x[k]; } else { print("value", value); }
    }
    while amax(value, 0) > 1.0 { value *= 0.5; }
    assert(value < 2.0, "too large");
    y[i +: 128] = value;
}
"""
THREADS = """
kernel tally(x: in u8[N], y: out f16[N], counts: inout i32[64]) threads(64) {
    grid at in 0..N by 64;
    shared bins: i32[64];
    shared halves: f16[64];
    let t = thread_id();
    bins[t] = 0;
    halves[t] = f16(x[at + t]);
    barrier();
    if x[at + t] < 64 { atomic_add(bins[x[at + t]], 1); }
    barrier();
    atomic_add(counts[t], subgroup_sum(bins[t]));
    y[at + t] = halves[63 - t];
}
"""


def kernels(types=TYPES):
    """Sources by their names, which use only these types."""
    wide = [t for t in WIDE if t in types]
    numbers = [*wide, "f64"] if "f64" in types else wide
    casts = {to: [f"a_{t}" for t in types] + [f"s_{to}"] for to in types}
    moves = {t: [f"a_{t}", f"b_bool ? b_{t} : s_{t}", "a_f32"] for t in types}
    return {
        "casts": kernel_of(types, casts, 128),
        "arithmetic": kernel_of(types, {t: arithmetic(t) for t in numbers} | {"bool": LOGIC}, 128),
        "atomics": kernel_of(types, {t: atomics(t) for t in (*numbers, *HALVES)}, 128),
        "threads": THREADS,
        "vectors": kernel_of(types, moves, 1024),
        "control": CONTROL if "i64" in types else CONTROL.replace("i64", "i32"),
    }
