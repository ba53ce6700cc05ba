"""PyTorch's tensors as arguments, and kernels as its custom operations."""

import pytest

import harness
import tilec
from python.test_calls import everywhere, kernels

torch = harness.package("torch")

pytestmark = pytest.mark.xdist_group("torch")

trained = tilec.compile("""
kernel scale<T>(x: in T[M, N], w: in T[N], y: out T[M, N], gain: f32 = 1, b: in T[N] = none) {
    grid i in 0..M, j in 0..N by 32;
    y[i, j +: 32] = T(gain) * x[i, j +: 32] * w[j +: 32] + (has(b) ? b[j +: 32] : 0);
}

kernel scale_back<T>(grad_y: in T[M, N], x: in T[M, N], w: in T[N], gain: f32 = 1,
                     grad_x: out T[M, N] = none, grad_w: inout T[N]) {
    grid i in 0..M, j in 0..N by 32;
    let g = T(gain) * grad_y[i, j +: 32];
    if has(grad_x) { grad_x[i, j +: 32] = g * w[j +: 32]; }
    atomic_add(grad_w[j +: 32], g * x[i, j +: 32]);
}

kernel shapes(x: in f32[N], a: out f32[2 * N + 1, cdiv(N, step)], b: out f32[pow2(M)],
              step: i32, z: in f32[M]) {
    grid i in 0..2 * N + 1, j in 0..cdiv(N, step);
    a[i, j] = x[j * step];
    if i == 0 && j == 0 { for m in 0..pow2(M) { b[m] = z[m]; } }
}
""")
scale = tilec.torch.register(trained.scale, "tests::scale", backward=trained.scale_back)
count_up = tilec.torch.register(kernels.count_up, "tests::count_up", old=True)
shapes = tilec.torch.register(trained.shapes, "tests::shapes")
fill = tilec.torch.register(kernels.fill, "tests::fill", T=torch.int16)
knn, matmul = tilec.torch.register(tilec.knn), tilec.torch.register(tilec.matmul)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_DEVICE", "ref")
    torch.manual_seed(0)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def whole(*shape, **options):
    """Small whole numbers, of which sums and products are exact."""
    return torch.randint(-4, 5, shape, **{"dtype": torch.float32} | options)


# ---- Tensors as arguments ----


@everywhere
def test_views_of_tensors_are_read_and_written(where):
    x, whole_y = whole(7, 9)[2:, 1::2].T, torch.zeros(6, 12)
    same(kernels.axpy(x, device=where), 2 * x)
    kernels.axpy(x, whole_y[1:5, 2::2], b=x[0].numpy(), device=where)
    same(whole_y[1:5, 2::2], 2 * x + x[0])
    assert whole_y.abs().sum() == (2 * x + x[0]).abs().sum()


def test_every_type_passes_in_both_directions():
    for dtype in tilec.Type:
        theirs = getattr(torch, harness.ctilec.to_dtype(dtype.name).name)
        x = torch.tensor([1, 0]).to(theirs)
        assert tilec.copy(x, U=torch.float64).tolist() == [1, 0]
        assert tilec.copy(torch.ones(1), U=dtype).dtype == theirs
        back = torch.from_dlpack(tilec.asarray(x))
        assert (back.dtype, back.data_ptr()) == (theirs, x.data_ptr())


def test_parameters_pass_and_outputs_follow_the_first_array():
    weight, x = torch.nn.Parameter(whole(3, 3)), whole(3, 3)
    same(tilec.matmul(weight, x.numpy()[::-1]), weight.detach() @ x.flip(0))
    assert type(tilec.matmul(b=weight, a=x.numpy())) is type(x.numpy())


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(8)


UNUSABLE = {
    "fake": fake,
    "slice of a fake": lambda: fake()[2:],
    "slice of a meta": lambda: torch.empty(8, device="meta")[2:],
    "freed slice": lambda: freed(torch.ones(8)[2:]),
    "zero": lambda: torch._efficientzerotensor(2),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged),
    "meta": lambda: torch.empty(2, device="meta"),
    "sparse": lambda: torch.ones(2).to_sparse(),
    "complex": lambda: torch.ones(2, dtype=torch.complex64),
    "freed": lambda: freed(torch.ones(2)),
    "negated": lambda: torch.tensor([1j, 2j]).conj().imag,
}


@pytest.mark.parametrize("make", UNUSABLE.values(), ids=UNUSABLE)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make):
    tilec.relu(torch.ones(1))  # after which tensors take the short way
    with pytest.raises(tilec.ArgumentError, match="'x'"):
        tilec.relu(make())
    with pytest.raises(tilec.ArgumentError, match=r"cannot use this \w*Tensor"):
        tilec.asarray(make())


# ---- Custom operations ----


def test_the_schema_comes_from_the_signature():
    def schema(name):
        return str(getattr(torch.ops.tests, name).default._schema).partition(name)[2]

    assert schema("scale") == "(Tensor x, Tensor w, float? gain=None, Tensor? b=None) -> Tensor"
    assert schema("count_up") == "(Tensor(a0!) x) -> (Tensor, Tensor)"
    same(fill(7, N=2), torch.tensor([7, 7], dtype=torch.int16))


def test_a_second_registration_leaves_the_first_as_it_was():
    x = whole(2, 2)
    narrow = tilec.torch.register(tilec.matmul, U=torch.float16)
    same(narrow(x, x), (x @ x).half())
    same(matmul(x, x, activation="relu"), (x @ x).relu())


def test_every_operation_registers():
    for name in tilec.library:
        tilec.torch.register(tilec.library[name], f"tests::library_{name}")
    q, k = torch.empty(2, 4, 3, 8, device="meta"), torch.empty(2, 2, 5, 8, device="meta")
    assert torch.ops.tests.library_attention(q, k, k, causal=True).shape == q.shape


CHECKED = {
    "scale": lambda: (scale, (whole(3, 5, requires_grad=True), whole(5, requires_grad=True), 2.0)),
    "count_up": lambda: (count_up, (whole(4, dtype=torch.int32),)),
    "shapes": lambda: (shapes, (whole(7), 3, whole(5))),
    "fill": lambda: (fill, (3, 5)),
    "knn": lambda: (knn, (whole(2, 3, 4), whole(9, 4), 5), {"metric": "dot"}),
}


@pytest.mark.parametrize("case", CHECKED.values(), ids=CHECKED)
def test_pytorch_finds_no_fault_in_a_registration(case):
    assert set(torch.library.opcheck(*case()).values()) == {"SUCCESS"}


def test_gradients_are_those_of_finite_differences():
    x, w = (torch.randn(*s, dtype=torch.float64, requires_grad=True) for s in ([3, 4], [4]))
    assert torch.autograd.gradcheck(scale, (x, w, 0.5))
    assert torch.autograd.gradcheck(scale, (x.detach(), w))
    with pytest.raises(tilec.ArgumentError, match="scale_back has no output 'grad_b'"):
        scale(x, w, b=w).sum().backward()


def test_a_backward_kernel_that_does_not_match_is_refused():
    with pytest.raises(tilec.ArgumentError, match=r"parameter 'w', but the choices .* grad_y"):
        tilec.torch.register(kernels.axpy, "tests::wrong", backward=trained.scale_back)
    with pytest.raises(tilec.ArgumentError, match="inout"):
        tilec.torch.register(kernels.count_up, "tests::wrong", backward=trained.scale_back)


def model(x, w, counts, scale=scale, matmul=matmul, count_up=count_up):
    hidden = scale(x + 1, w, 2.0)
    return hidden.sum(0) + matmul(x.detach(), x.detach().T).sum() + count_up(counts)[1].sum()


def plain_model(x, w, counts):
    return model(
        x, w, counts, lambda x, w, g: g * x * w, torch.matmul, lambda c: (None, c.add_(1) - 1)
    )


def check_compiled(compiled, rows, device="cpu"):
    x, w = whole(rows, 40, device=device), whole(40, device=device)
    results = []
    for function in (compiled, plain_model):
        leaves = [x.clone().requires_grad_(), w.clone().requires_grad_()]
        counts = torch.arange(3, dtype=torch.int32, device=device)
        y = function(*leaves, counts)
        results.append([y, counts, *torch.autograd.grad(y.sum(), leaves)])
    same(*results)


def test_one_whole_graph_serves_every_size():
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    check_compiled(compiled, 5)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_compiled(compiled, 9)


def test_shapes_follow_the_signature_or_else_fix_their_symbols():
    graphs = []

    def sizes(x, z):
        a, b = shapes(x, 3, z)
        return a.new_ones(a.shape), b.new_ones(b.shape)

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(sizes, fullgraph=True, dynamic=True, backend=count)
    for n, m, wanted in [(7, 5, 1), (11, 5, 1), (7, 9, 2)]:
        a, b = compiled(whole(n), whole(m))
        assert (a.shape, len(b), len(graphs)) == ((2 * n + 1, -(-n // 3)), 2 * m - 2, wanted)
