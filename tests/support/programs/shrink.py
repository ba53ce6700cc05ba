"""Makes a failing program smaller, one step at a time, for as long as it still fails.

No step raises a bound or lets two stores meet, so what is left has one right answer too.
"""

from dataclasses import replace

from .tree import cast, constant


def _descendants(node):
    for part in node.parts:
        yield part
        yield from _descendants(part)


def _simpler(node):
    """What could stand in this node's place, boldest first."""
    if node.form is None:
        for i in reversed(range(len(node.parts))):
            yield replace(node, parts=node.parts[:i] + node.parts[i + 1 :])
    elif node.dtype is None:
        if node.plain:
            yield replace(node, form=node.plain, plain=None)
    else:
        inner = [cast(node.dtype, x) for x in _descendants(node) if x.shape == node.shape]
        for other in (constant(node.dtype, node.shape, 1), *reversed(inner)):
            if other.bound <= node.bound and _weight(other) < _weight(node):
                yield other


def _weight(node):
    return sum(map(_weight, node.parts)) + (0 if node.form.startswith("full(") else len(node.form))


def _shrink_node(node, fails):
    """`fails` takes a node to put in this one's place."""
    while smaller := next(filter(fails, _simpler(node)), None):
        node = smaller
    for i in reversed(range(len(node.parts))):

        def with_part(part, node=node, i=i):
            return replace(node, parts=(*node.parts[:i], part, *node.parts[i + 1 :]))

        node = with_part(_shrink_node(node.parts[i], lambda part, f=with_part: fails(f(part))))
    return node


def _plainer(program):
    yield replace(program, threads=0)
    yield replace(program, stages=0)
    for tensor in program.tensors:
        plain = replace(tensor, layout="dense")
        yield replace(program, tensors=tuple(plain if t is tensor else t for t in program.tensors))


def shrink(program, fails):
    """`fails` takes source, and must be false for any that `ref` rejects."""
    before = None
    while (source := str(program)) != before:
        before = source
        body = _shrink_node(program.body, lambda body, p=program: fails(str(replace(p, body=body))))
        program = replace(program, body=body)
    while plainer := next(
        (p for p in _plainer(program) if str(p) != str(program) and fails(str(p))), None
    ):
        program = plainer
    return program
