"""PyTorch never gets a wrong derivative, or a wrong trace, because a kernel was involved.

Each test runs with tensors on the host, and on an NVIDIA GPU if there is one.
"""

import copy
import functools
import io
import pickle
import subprocess
import sys

import pytest

import harness
import tilec
from python.test_calls import ELSEWHERE

torch = harness.package("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning"),
]


def elementwise(signature, body):
    """A kernel whose tensors are all f32[N]."""
    for kind in ("in", "out", "inout"):
        signature = signature.replace(f":{kind} ", f": {kind} f32[N] ")
    return tilec.compile(f"kernel k({signature}) {{ grid i in 0..N; {body}; }}").k


CUBE = elementwise("x:in , y:out ", "y[i] = x[i] * x[i] * x[i]")
CUBE_BACK = elementwise(
    "x:in , grad_y:in , grad_x:out ", "grad_x[i] = 3.0 * x[i] * x[i] * grad_y[i]"
)
TIMES = elementwise("x:in , y:out , a: f32 = 3", "y[i] = a * x[i]")
TIMES_BACK = elementwise("grad_y:in , grad_x:out , a: f32 = 1", "grad_x[i] = a * grad_y[i]")
TWO = elementwise("x:in , y:out , z:out ", "y[i] = x[i]; z[i] = 2.0 * x[i]")
ONLY_Y_BACK = elementwise("grad_y:in , grad_x:out ", "grad_x[i] = grad_y[i]")
RELU = elementwise("x:in , y:out ", "y[i] = max(x[i], 0.0)")
ADD_TO = elementwise("total:inout , x:in ", "total[i] = total[i] + x[i]")

register = tilec.torch.register
cube = register(CUBE, "autograd::cube", backward=CUBE_BACK)
times = register(TIMES, "autograd::times", backward=TIMES_BACK)
add_to, relu = register(ADD_TO, "autograd::add_to"), register(tilec.relu, "autograd::relu")

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs an NVIDIA GPU")
)
on_each = pytest.mark.parametrize("place", ["cpu", CUDA])


class Older(torch.Tensor):
    """With no table of C functions it goes the long way, as in an older PyTorch."""

    __dlpack_c_exchange_api__ = None


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    tilec.relu(torch.ones(1))  # a class's first call goes the long way


@pytest.fixture(params=["cpu", CUDA])
def tensor(request):
    def make(*values, grad=False):
        return torch.tensor(values, dtype=torch.float32, device=request.param, requires_grad=grad)

    return make


@pytest.fixture(params=["short", "long", "sent"])
def plainly(request):
    """Calls a kernel by each way that a tensor can take to it."""

    def call(kernel, *args, **named):
        if request.param == "long":
            args = (args[0].as_subclass(Older), *args[1:])
        is_sent = request.param == "sent" and not args[0].is_cuda
        return kernel(*args, **named, device=ELSEWHERE if is_sent else None)

    return call


def no_gradient(message="no gradient"):
    return pytest.raises(tilec.AutogradError, match=message)


def gradient(function, x):
    return torch.autograd.grad(function(x).sum(), x)[0].tolist()


# ---- Plain calls ----


def test_a_plain_call_runs_forward_and_its_backward_raises(tensor, plainly):
    x, w = tensor(1, -3, grad=True), tensor(1, 1, grad=True)
    y = plainly(RELU, x)
    assert y.tolist() == [1, 0]
    assert gradient(lambda w: w * y, w) == [1, 0]  # which does not pass through the call
    with no_gradient("plain call of k"):
        (x + y).sum().backward()
    with torch.no_grad():
        constant = plainly(RELU, x)
    assert gradient(lambda x: x + constant, x) == [1, 1]


def test_outputs_of_floats_depend_on_every_input(tensor):
    queries, base = tensor([1, 2]), tensor([1, 2], [3, 4], grad=True)
    for options in ({}, {"chunk_bytes": 4096}):
        ids, scores = tilec.knn(queries, base, 1, **options)
        assert (ids.requires_grad, ids.item()) == (False, 0)
        with no_gradient():
            (scores + base).sum().backward()


def test_a_given_output_loses_its_history_and_gains_the_inputs(tensor, plainly):
    x, constant = tensor(1, 2, grad=True), tensor(5, 6)
    overwritten, whole = 2 * x, tensor(0, 0, 0)
    plainly(tilec.relu, constant, y=overwritten)
    plainly(tilec.relu, x, y=whole[1:])
    assert (overwritten.tolist(), whole.tolist()) == ([5, 6], [0, 1, 2])
    for written in (overwritten, whole):
        with no_gradient():
            (x.sum() + written.sum()).backward()


def test_a_leaf_is_written_only_without_gradients(tensor, plainly):
    w = tensor(1, -2, grad=True)
    for target in (w, w[:]):
        with no_gradient("leaf"):
            plainly(tilec.relu, w, y=target)
    assert w.tolist() == [1, -2]
    with torch.no_grad():
        plainly(tilec.relu, w, y=w)
    assert (w.tolist(), w.is_leaf) == ([1, 0], True)


def test_a_plain_call_serves_in_a_function_of_ones_own(tensor):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return CUBE(x)

        @staticmethod
        def backward(ctx, grad_y):
            return CUBE_BACK(*ctx.saved_tensors, grad_y)

        jvp = backward

    x = tensor(1, 2, grad=True)
    assert gradient(Cube.apply, x) == [3, 12]
    assert tangent(Cube.apply, x.detach()).tolist() == [3, 12]
    with no_gradient():
        penalty(Cube.apply, x)


# ---- Every mode and order ----


def tangent(function, x):
    with forward_ad.dual_level():
        y = function(forward_ad.make_dual(x, torch.ones_like(x)))
        return forward_ad.unpack_dual(y).tangent


def penalty(function, x):
    y = function(x).sum()
    (g,) = torch.autograd.grad(y, x, create_graph=True)
    return torch.autograd.grad(y + (g * g).sum(), x)[0]


def forward_over_reverse(function, x):
    y = function(x)
    return tangent(lambda v: torch.autograd.grad(y, x, v)[0] + v, x.detach())


def reverse(function, x):
    x = x.detach().requires_grad_()
    function(x).sum().backward()
    return x.grad


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager")


functional = torch.autograd.functional
MODES = {
    "reverse": reverse,
    "second order": penalty,
    "forward": lambda f, x: tangent(f, x.detach()),
    "forward, with a gradient too": tangent,
    "forward under no_grad": torch.no_grad()(tangent),
    "forward over reverse": forward_over_reverse,
    "hessian": lambda f, x: functional.hessian(lambda x: f(x).sum(), x),
    "jvp by double backward": lambda f, x: functional.jvp(f, x, torch.ones_like(x))[1],
    "batched jacobian": lambda f, x: functional.jacobian(f, x, vectorize=True),
    "func.grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x.detach()),
    "func.jvp": lambda f, x: torch.func.jvp(f, (x.detach(),), (torch.ones_like(x),))[1],
    "func.jacfwd": lambda f, x: torch.func.jacfwd(f)(x.detach()),
    "func.jacrev": lambda f, x: torch.func.jacrev(f)(x.detach()),
    "func.vmap": lambda f, x: reverse(lambda x: torch.func.vmap(f)(torch.stack([x, 2 * x])), x),
    "functionalize": lambda f, x: reverse(torch.func.functionalize(f), x),
    "checkpoint": lambda f, x: reverse(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "reentrant": lambda f, x: reverse(lambda x: checkpoint(f, x, use_reentrant=True), x),
    "compiled": lambda f, x: reverse(compiled(f), x),
}
FIRST_ORDER = {"reverse", "func.vmap", "functionalize", "checkpoint", "reentrant", "compiled"}


def cube_back(x, grad_y):
    return 3 * x * x * grad_y


def cube_back_of_kernels(x, grad_y):
    return tilec.mul(TIMES(tilec.mul(x, x)), grad_y)


def accumulated(x):
    total = x * x * x - x
    add_to(total, x)
    return total


cube_of_function = register(CUBE, "autograd::cube_of_function", backward=cube_back)
HIGHER = {"second order", "hessian", "jvp by double backward", "forward over reverse"}
CUBES = {
    "plain": (CUBE, set()),
    "library": (
        lambda x: tilec.mul(tilec.mul(x, x), x),
        FIRST_ORDER - {"func.vmap", "functionalize"},
    ),
    "no backward": (register(CUBE), set()),
    "mutating": (accumulated, set()),
    "kernel": (cube, FIRST_ORDER),
    "function of kernels": (register(CUBE, backward=cube_back_of_kernels), FIRST_ORDER),
    "function": (cube_of_function, FIRST_ORDER | HIGHER | {"batched jacobian"}),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("way", CUBES)
def test_a_derivative_is_right_or_raises(tensor, way, mode):
    function, supported = CUBES[way]
    expected = MODES[mode](lambda x: x * x + x**3, tensor(1, 2, grad=True))
    try:
        found = MODES[mode](lambda x: x * x + function(x), tensor(1, 2, grad=True))
    except (tilec.Error, RuntimeError):
        if mode in supported:
            raise
    else:
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("way", ["plain", "no backward", "mutating"])
def test_what_has_no_gradient_still_compiles_and_runs_forward(tensor, way):
    y = compiled(lambda x: x + CUBES[way][0](x))(tensor(1, 2, grad=True))
    assert y.tolist() == [2, 10]
    with no_gradient("no gradient|no backward"):
        y.sum().backward()


def test_forward_mode_may_pass_by_a_call(tensor):
    constant = tensor(1, 2)
    assert tangent(lambda x: x * CUBE(constant) * cube(constant), tensor(1, 1)).tolist() == [1, 64]


# ---- Writes ----


def replay(h):
    graph = tilec.Graph(h.device if h.is_cuda else None)
    with graph.record():
        tilec.add(h, h, y=h)
    return graph.replay


def through_an_array(h):
    with torch.inference_mode():
        array = tilec.asarray(h)
    return lambda: tilec.add(array, array, y=array)


WRITES = {
    "output": lambda h: lambda: tilec.add(h, h, y=h),
    "view": lambda h: lambda: tilec.add(h, h, y=h.detach()[:]),
    "inout": lambda h: lambda: ADD_TO(h, h.clone()),
    "long way": lambda h: lambda: tilec.add(h, h, y=h.as_subclass(Older)),
    "sent": lambda h: lambda: tilec.add(h, h, y=h, device=None if h.is_cuda else ELSEWHERE),
    "no_grad": lambda h: torch.no_grad()(lambda: tilec.add(h, h, y=h)),
    "inference_mode": lambda h: torch.inference_mode()(lambda: tilec.add(h, h, y=h)),
    "registered": lambda h: lambda: add_to(h, h.clone()),
    "array": through_an_array,
    "assignment": lambda h: lambda: tilec.asarray(h).__setitem__(..., [6, 8]),
    "replay": replay,
}


@pytest.mark.parametrize("prepare", WRITES.values(), ids=WRITES)
def test_a_write_counts_as_pytorchs_own(tensor, prepare):
    w, h = tensor(1, 1, grad=True), tensor(3, 4)
    write, loss = prepare(h), (w * h).sum()
    write()
    assert h.tolist() == [6, 8]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_writes_nothing_does_not_count(tensor):
    w, h = tensor(1, 1, grad=True), tensor(3, 4)
    loss = (w * h).sum()
    tilec.relu(h)
    replay(h)
    with pytest.raises(tilec.ArgumentError):
        tilec.relu(tensor(1, 2, 3), y=h)
    assert gradient(lambda w: loss, w) == [3, 4]


def test_inference_tensors_are_read_and_written(tensor, plainly):
    with torch.inference_mode():
        h = tensor(3, 4)
        plainly(tilec.add, h, h, y=h)
        replay(h)()
    plainly(tilec.add, h, h, y=h)
    assert h.tolist() == [24, 32]


def test_a_replay_has_no_gradient_and_builds_no_chain(tensor):
    x, static = tensor(1, -3, grad=True), tensor(0, 0)
    graph = tilec.Graph(x.device if x.is_cuda else None)
    with graph.record():
        y = tilec.relu(static)
    static.copy_(x)
    graph.replay()
    first = y.grad_fn
    graph.replay()
    assert (y.tolist(), y.grad_fn) == ([1, 0], first)
    with no_gradient():
        (x + y).sum().backward()


# ---- Memory ----


def test_a_graph_owns_the_storage_that_it_uses(tensor):
    layer, x = torch.nn.Linear(2, 2, bias=False), tensor([1, 2])
    layer.weight = torch.nn.Parameter(tensor([1, 0], [3, 4]))
    graph = tilec.Graph(x.device if x.is_cuda else None)
    with graph.record():
        y = tilec.matmul(x, layer.weight)
    layer.half()
    litter = [tensor([9, 9], [9, 9]) for _ in range(8)]
    graph.replay()
    assert y.tolist() == [[7, 8]]
    del litter
    x.untyped_storage().resize_(1 << 20)
    with pytest.raises(tilec.ArgumentError, match="resized or moved"):
        graph.replay()


def test_an_array_notices_that_its_tensor_has_moved(tensor):
    array = tilec.asarray(x := tensor(1, 2))
    x.resize_(1 << 20)
    for use in (tilec.relu, tilec.Array.numpy):
        with pytest.raises(tilec.ArgumentError, match="resized or moved"):
            use(array)


def test_an_expanded_output_is_refused(tensor, plainly):
    with pytest.raises(tilec.ArgumentError, match="'y'"):
        plainly(tilec.relu, tensor(1, 2), y=tensor(0).expand(2))


@pytest.fixture
def dirty(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *args, **named: empty(*args, **named).fill_(7))


@pytest.mark.usefixtures("dirty")
def test_a_new_output_has_zeros_where_the_kernel_writes_nothing(tensor, plainly):
    first = elementwise("x:in , y:out ", "y[0] = x[0]")
    x = tensor(1, 2, 3)
    assert plainly(first, x).tolist() == register(first)(x).tolist() == [1, 0, 0]
    alone = register(tilec.compile("kernel k(y: out f32[3]) { y[0] = 1; }"))
    assert alone(x.device).tolist() == [1, 0, 0]


# ---- Two signatures ----


def test_the_backward_gets_the_value_that_the_forward_used(tensor):
    x = tensor(1, 2, grad=True)
    typed = tilec.compile("kernel k<T>(x: in T[N], y: out T[N], a: T = -2.5) { grid i in 0..N; }")
    for operation, a in [
        (times, 3),
        (compiled(times), 3),
        (functools.partial(times, a=5), 5),
        (register(TIMES, backward=TIMES_BACK, a=7), 7),
        (register(typed, backward=TIMES_BACK), -2.5),
        (register(TIMES, backward=lambda grad_y, a=1: a * grad_y), 3),
    ]:
        assert gradient(operation, x) == [a, a]


def test_an_operations_default_is_not_guessed(tensor):
    back = elementwise("grad_y:in , grad_x:out , scale: f32 = 9", "grad_x[i] = scale")
    softmax, x = register(tilec.softmax, backward=back), tensor(1, 2, grad=True)
    assert gradient(lambda x: softmax(x, scale=2), x) == [2, 2]
    with no_gradient("needs the value of 'scale'"):
        gradient(softmax, x)
    with pytest.raises(RuntimeError, match=r"positional|Position: 1"):
        softmax(x, -1)


@pytest.mark.parametrize("backward", [ONLY_Y_BACK, lambda grad_y: grad_y], ids=["kernel", "def"])
@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_an_output_whose_gradient_is_not_read_may_only_go_unused(tensor, backward, wrap):
    two, x = wrap(register(TWO, backward=backward)), tensor(1, 2, grad=True)
    assert gradient(lambda x: two(x)[0], x) == [1, 1]
    with no_gradient("no parameter 'grad_z'"):
        gradient(lambda x: sum(two(x)), x)


@pytest.mark.usefixtures("dirty")
def test_a_gradient_that_is_partly_written_is_zero_elsewhere(tensor):
    first = elementwise("grad_y:in , grad_x:out ", "if i > 0 { return; } grad_x[i] = grad_y[i]")
    x = tensor(*range(64), grad=True)
    assert gradient(register(TIMES, backward=first), x) == [1] + [0] * 63


@pytest.mark.parametrize(
    "backward",
    [
        elementwise("grad_y:in , grad_x:out , alpha: f32 = 3", "grad_x[i] = alpha"),
        elementwise("grad_y:in , grad_x:out , a: f32, dy:in = none", "grad_x[i] = a"),
        elementwise("grad_y:in , a: f32, dx:out = none", "dx[i] = a"),
        lambda grad_y, alpha=3: alpha * grad_y,
        lambda dy, a: a * dy,
    ],
)
def test_a_misspelt_name_is_refused_even_if_it_is_optional(backward):
    with pytest.raises(tilec.ArgumentError, match=r"'(alpha|dy|dx)', but the choices"):
        register(TIMES, backward=backward)


@pytest.mark.parametrize("wrong", [None, (), "scalar"])
def test_a_function_must_give_each_gradient_that_is_needed(tensor, wrong):
    operation = register(CUBE, backward=lambda grad_y: grad_y.sum() if wrong else wrong)
    for run in (operation, compiled(operation)):
        with no_gradient("a gradient"):
            gradient(run, tensor(1, 2, grad=True))


def test_a_function_gives_the_gradients_of_an_operation(tensor):
    def backward(a, b, grad_c):
        return tilec.matmul(grad_c, b.T), tilec.matmul(a.T, grad_c)

    matmul = register(tilec.matmul, backward=backward)
    a, b = tensor([1, 2], [3, 4], [5, 6], grad=True), tensor([1, -1], [2, 0], grad=True)
    found, expected = (
        torch.autograd.grad((f(a, b) ** 2).sum(), (a, b)) for f in (matmul, torch.mm)
    )
    torch.testing.assert_close(found, expected)
    with no_gradient("'bias' needs a gradient"):
        gradient(lambda bias: matmul(a, b, bias), tensor(1, 2, grad=True))


def test_no_gradient_is_lost_in_a_scalar_or_a_fixed_tensor(tensor):
    x, a = tensor(1, 2, grad=True), tensor(2, grad=True)
    for call in (lambda: times(x, a[0]), lambda: times(x, a=a[0])):
        with no_gradient("'a' is a scalar"):
            call()
    with no_gradient("given to register"):
        register(tilec.mul, b=a, backward=lambda b, grad_y: b * grad_y)(x)


@on_each
@pytest.mark.usefixtures("inductor")
def test_a_compile_cache_sees_that_a_registration_has_changed(place):
    adding = elementwise("x:in , grad_y:in , grad_x:inout ", "grad_x[i] = grad_x[i] + 3.0 * x[i]")
    x = torch.ones(2, device=place, requires_grad=True)
    for backward in (TIMES_BACK, adding):
        torch.compiler.reset()
        register(TIMES, "autograd::changing", backward=backward)
        assert gradient(torch.compile(lambda x: torch.ops.autograd.changing(x)), x) == [3, 3]  # noqa: PLW0108


# ---- Tracers ----


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


class Recorder(TorchDispatchMode):
    """A tracer of one's own."""

    def __init__(self, module, x):
        super().__init__()
        self.steps, self.x = [], x
        with self:
            self.y = module(x)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.steps.append((function, args, kwargs or {}, function(*args, **kwargs or {})))
        return self.steps[-1][-1]

    def __call__(self, x):
        new = {id(self.x): x}
        for function, args, named, result in self.steps:
            new[id(result)] = function(*(new.get(id(it), it) for it in args), **named)
        return new[id(self.y)]


def dynamo(module, x, **options):
    torch.compiler.reset()
    function = torch.compile(module, backend="aot_eager", **options)
    function(x)
    return function


TRACERS = {
    "make_fx": lambda m, x: make_fx(m)(x),
    "make_fx, symbolic": lambda m, x: make_fx(m, tracing_mode="symbolic")(x),
    "make_fx, before dispatch": lambda m, x: make_fx(m, pre_dispatch=True)(x),
    "jit": lambda m, x: torch.jit.trace(m, x, check_trace=False),
    "export": lambda m, x: torch.export.export(m, (x,), strict=False).module(),
    "strict export": lambda m, x: torch.export.export(m, (x,), strict=True).module(),
    "fx": lambda m, x: torch.fx.symbolic_trace(m),
    "whole graph": functools.partial(dynamo, fullgraph=True),
    "dispatch mode": Recorder,
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_tracer_records_a_registered_operation_and_no_plain_call(tensor, trace):
    assert trace(Calling(relu), tensor(-1, 1))(tensor(5, 5)).tolist() == [6, 6]
    with pytest.raises((tilec.ArgumentError, torch._dynamo.exc.TorchDynamoException)):
        trace(Calling(RELU), tensor(-1, 1))(tensor(5, 5))


@pytest.mark.parametrize("name", sorted(TRACERS.keys() - {"fx", "dispatch mode"}))
def test_a_tracer_records_a_plain_call_of_the_library(tensor, name):
    traced = TRACERS[name](Calling(tilec.relu), tensor(-1, 1))
    assert traced(tensor(5, 5)).tolist() == [6, 6]
    assert gradient(traced, tensor(-5, 5, grad=True)) == [0, 1]


@pytest.mark.parametrize("name", ["make_fx", "make_fx, before dispatch", "jit", "dispatch mode"])
def test_a_tracer_records_no_plain_call_that_goes_the_long_way(tensor, name):
    module = Calling(lambda x: RELU(x.as_subclass(Older)))
    with pytest.raises(tilec.ArgumentError):
        TRACERS[name](module, tensor(-1, 1))(tensor(5, 5))


def test_a_tracer_is_not_left_by_way_of_an_array(tensor):
    with pytest.raises(tilec.ArgumentError, match="a tracer cannot record"):
        make_fx(lambda x: torch.from_dlpack(tilec.relu(tilec.asarray(x))) + 1)(tensor(1, 2))


def test_a_plain_call_runs_between_compiled_graphs_and_under_modes_that_only_watch(tensor, plainly):
    module, x = Calling(functools.partial(plainly, RELU)), tensor(5, 5)
    assert dynamo(module, tensor(-1, 1))(x).tolist() == [6, 6]
    assert Recorder(module, x).y.tolist() == [6, 6]
    with torch.device(x.device):
        assert module(x).tolist() == [6, 6]


# ---- Copies ----


@on_each
def test_a_model_is_copied_and_pickled_with_its_operations(place):
    model, x = Calling(cube), torch.tensor([1.0, 2], device=place, requires_grad=True)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert gradient(twin, x) == [3, 12]


@pytest.mark.unsanitized
def test_another_process_unpickles_an_operation_beside_its_own_of_that_name():
    program = """if True:
        import pickle, sys, torch, tilec
        own = tilec.torch.register(tilec.relu, "autograd::times")
        times, x = pickle.load(sys.stdin.buffer), torch.ones(1, requires_grad=True)
        (times(x) + own(x.detach())).backward()
        print(x.grad.item(), own(x).item())"""
    said = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(times))
    assert said.split() == [b"3.0", b"1.0"]
