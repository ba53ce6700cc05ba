"""Runs a kernel of which a test gives only the body. The signature follows from the arguments.

An array `x` is a tensor with run-time extents X0, X1...; its type is `T` if an argument T names
that type. A number is an i32 or f32 scalar, or a `const` if its name is in capitals.
"""

import numpy as np

import ctilec
import harness

TYPE_NAMES = {dtype: name for name, dtype in ctilec.TYPES.items()}


def _param(name, value, access, generic):
    if isinstance(value, np.ndarray):
        extents = ", ".join(f"{name.upper()}{axis}" for axis in range(value.ndim))
        element = TYPE_NAMES[value.dtype]
        return f"{name}: {access} {'T' if element == generic else element}[{extents}]"
    kind = "const " if name.isupper() else ""
    return f"{kind}{name}: {'f32' if isinstance(value, float) else 'i32'}"


def compute(device, body, out=(), inout=(), options=None, printed=None, T=None, **arguments):
    """Gives the tensors that are named in `out` and `inout`."""
    access = dict.fromkeys(out, "out") | dict.fromkeys(inout, "inout")
    params = [_param(name, value, access.get(name, "in"), T) for name, value in arguments.items()]
    source = f"kernel test{'<T>' if T else ''}({', '.join(params)}) {{\n{body}\n}}"
    print(source)  # pytest shows it if the test fails
    return harness.run(device, source, options=options, printed=printed, **arguments)


def check(device, body, results, **arguments):
    """The body must give exactly these results, by name.

    One that is also an argument is `inout`. The others are `out`, and f32 where NumPy has float64.
    """
    __tracebackhide__ = True
    results = {name: np.asarray(result) for name, result in results.items()}
    out = {
        name: harness.poison(result.shape, "f32" if result.dtype == np.float64 else result.dtype)
        for name, result in results.items()
        if name not in arguments
    }
    got = compute(device, body, out, results.keys() - out.keys(), **arguments, **out)
    for name, result in results.items():
        harness.assert_same(got[name], result, name)


def whole(shape):
    """The indices that cover a tensor of this shape."""
    return ", ".join(f"0 +: {1 << (extent - 1).bit_length()}" for extent in shape)


def check_expressions(device, body, expressions, result="f32", **arguments):
    """After the body, each expression must have exactly its value, once cast to `result`."""
    __tracebackhide__ = True
    out = {}
    for index, (expression, value) in enumerate(expressions.items()):
        name = f"result{index}_"
        out[name] = harness.poison(np.shape(value), result)
        body += f"\n{name}[{whole(np.shape(value))}] = {result}({expression});"
    got = compute(device, body, out, **arguments, **out)
    for name, (expression, value) in zip(out, expressions.items(), strict=True):
        harness.assert_same(got[name], value, expression)


def literal(value, dtype):
    """Source text for a value of this type."""
    if dtype == "bool":
        return "true" if value else "false"
    return f"{dtype}({float(value) if harness.is_float(dtype) else int(value)!r})"
