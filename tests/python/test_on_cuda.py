"""What only a real NVIDIA GPU can show: other libraries' memory and streams, graphs, and NCCL.

Each test is skipped without one, or without its library's build for CUDA.
"""

import numpy as np
import pytest

import harness
import tilec
from python.test_arrays import check_32_bit_mode
from python.test_calls import X, kernels, same

pytestmark = pytest.mark.skipif("cuda:0" not in tilec.devices(), reason="it needs an NVIDIA GPU")

SLOW_CYCLES = 200_000_000  # about a tenth of a second


@pytest.fixture
def torch():
    torch = harness.package("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs PyTorch with CUDA")
    return torch


def test_tensors_on_the_gpu_are_used_in_place(torch):
    x, whole_y = torch.from_numpy(X).cuda(), torch.zeros(5, 8, device="cuda")
    y = kernels.axpy(x.T[1:], b=X[0, :3])
    assert y.device == x.device
    same(y.cpu().numpy(), 2 * X.T[1:] + X[0, :3])
    kernels.axpy(x, whole_y[1:4, 1::2], device="cuda:0:sm_80")
    same(whole_y[1:4, 1::2].cpu().numpy(), 2 * X)
    same(kernels.axpy(x.cpu().pin_memory(), device="cuda").numpy(), 2 * X)
    same(kernels.axpy(X, b=x[0]), 2 * X + X[0])
    ours = tilec.asarray(X, device="cuda")
    torch.from_dlpack(ours[1:]).zero_()
    assert ours.numpy().sum() == X[0].sum()
    with pytest.raises(tilec.ArgumentError, match="cuda:0"):
        kernels.axpy(x, device="cpu")


@pytest.mark.parametrize("way", ["short", "long"])
def test_work_is_in_order_on_pytorchs_current_stream(torch, way):
    """A subclass without DLPack's table of functions stands for an older PyTorch."""
    older = type("Older", (torch.Tensor,), {"__dlpack_c_exchange_api__": None})
    x = torch.zeros(64, 64, device="cuda")
    x = x.as_subclass(older) if way == "long" else x
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for value in (1, 3):  # the first round loads code, which may wait
            torch.cuda._sleep(SLOW_CYCLES)
            y = kernels.axpy(x.fill_(value)).clone()
            waited = side.query()
            assert y.unique().tolist() == [2 * value]
    assert not waited


def test_a_captured_graph_replays_with_new_values(torch):
    """knn needs scratch memory, and a later, larger search must not take the graph's away."""
    from python.test_torch import knn, scale, whole

    queries, base = whole(4, 64, device="cuda"), whole(50_000, 64, device="cuda")
    weights, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ids, _ = knn(scale(queries, weights), base, 1)
    for first in (7, 40_000):
        with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
            knn(base[:2000], base, 1)
        torch.cuda.synchronize()
        queries.copy_(base[first : first + 4])
        graph.replay()
        assert ids.flatten().tolist() == list(range(first, first + 4))


def test_inductor_compiles_a_whole_graph(torch):
    from python.test_torch import check_compiled, model

    compiled = torch.compile(model, fullgraph=True)
    check_compiled(compiled, 5, "cuda")


def test_inductor_replays_an_operation_in_its_own_graphs(torch):
    from python.test_torch import matmul, whole

    compiled = torch.compile(lambda x: matmul(x, x.T), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = whole(16, 4096, device="cuda")
        assert torch.equal(compiled(x), x @ x.T)


def test_sharded_search_runs_over_nccl(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for base in (torch.from_numpy(X).cuda(), X):
            ids, scores = tilec.distributed.knn(base[1:2], base, 4, "sql2")
            assert type(ids) is type(base)
            assert (ids.tolist(), scores.tolist()) == ([[1, 0, 2, -1]], [[0, 64, 64, np.inf]])
    finally:
        torch.distributed.destroy_process_group()


def test_cupy_arrays_pass_on_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    spin = f"long long t = clock64(); while (clock64() - t < {SLOW_CYCLES}); x = value"
    slow_fill = cupy.ElementwiseKernel("float32 value", "float32 x", spin)
    x = cupy.asarray(X)
    same(kernels.axpy(x.T[1:]).get(), 2 * X.T[1:])
    with cupy.cuda.Stream(non_blocking=True) as side:
        for value in (1, 3):
            y = kernels.axpy(slow_fill(value, x))
            waited = side.done
            same(y.get(), np.full_like(X, 2 * value))
    assert not waited
    assert cupy.from_dlpack(tilec.asarray(x)).data.ptr == x.data.ptr


@pytest.mark.parametrize("platform", ["gpu", "cpu"])
def test_jax_arrays_are_read_and_made_but_never_changed(platform, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.device_put(X, jax.devices(platform)[0]) + 1
    for device in (None, "cuda"):
        y = kernels.axpy(x, device=device)
        assert (isinstance(y, jax.Array), y.devices()) == (True, x.devices())
        same(np.asarray(y), 2 * (X + 1))
    assert kernels.axpy(x.astype("bfloat16")).dtype == "bfloat16"
    with pytest.raises(tilec.ArgumentError, match="read-only"):
        kernels.axpy(x, y)


def test_jax_narrows_no_value(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    check_32_bit_mode(pytest.importorskip("jax").numpy.asarray)


@pytest.mark.parametrize("shape", [(300, 16384, 4096), (1100, 4096, 8192), (256, 1024, 16384)])
def test_cut_products_give_the_same_bits_on_streams_that_compete_and_in_graphs(torch, shape):
    m, n, k = shape
    a, b = torch.randn(m, k, device="cuda").bfloat16(), torch.randn(k, n, device="cuda").bfloat16()
    choices = {"BM": 128, "BN": 128, "SPLITS": 1, "U": "f32"}
    first, results = tilec.matmul(a, b, **choices), []
    assert torch.allclose(first.double(), a.double() @ b.double(), atol=k * 2e-6)
    graph, streams = torch.cuda.CUDAGraph(), [torch.cuda.Stream() for _ in range(3)]
    with torch.cuda.graph(graph):
        results.append(tilec.matmul(a, b, **choices))
    torch.cuda.synchronize()
    for _ in range(20):
        graph.replay()
        for stream in streams:
            with torch.cuda.stream(stream):
                results.append(tilec.matmul(a, b, **choices))
    torch.cuda.synchronize()
    assert all(torch.equal(result, first) for result in results)
