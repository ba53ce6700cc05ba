"""No call corrupts an array, shows old memory, or uses memory that has gone."""

import gc

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilec
from python.test_arrays import Stranger
from python.test_calls import X, everywhere, interpreted, kernels, same  # noqa: F401

# ---- Overlap ----


@everywhere
def test_an_input_that_the_output_overlaps_gives_numpys_result_or_raises(where):
    x = np.arange(6 * 64, dtype=np.float32).reshape(6, 64)
    before = x.copy()
    try:
        tilec.sub(x, x[1], y=x, device=where)
    except tilec.ArgumentError:
        same(x, before)
    else:
        same(x, before - before[1])


@everywhere
def test_views_that_only_interleave_are_allowed(where):
    x = X.copy()
    tilec.add(x[:, :2], x[:, :2], y=x[:, 2:], device=where)
    same(x, np.hstack([X[:, :2], 2 * X[:, :2]]))


@everywhere
@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 4), (-4, 4)], ids=str)
def test_an_output_whose_own_elements_overlap_is_refused(where, strides):
    memory = np.zeros(16, np.float32)
    with pytest.raises(tilec.ArgumentError, match="'y'"):
        kernels.axpy(X, y=as_strided(memory[2:], X.shape, strides), device=where)
    assert not memory.any()


@everywhere
def test_two_outputs_that_overlap_are_refused(where):
    x = np.int32([5, 6, 7])
    with pytest.raises(tilec.ArgumentError, match="'x'"):
        kernels.count_up(x, first=x[1:2], device=where)
    assert x.tolist() == [5, 6, 7]


# ---- New outputs ----

PARTLY = tilec.compile("kernel k<T>(x: in T[N], y: out T[64]) { y[0 +: 4] = x[0 +: 4]; }").k
EXPECTED = [1] * 4 + [0] * 60


@pytest.fixture
def dirty(monkeypatch):
    """Every array that is allocated starts with the bytes of some earlier one."""
    numpys, ours = np.empty, tilec._arrays.empty

    def numpy_empty(*args, **named):
        array = numpys(*args, **named)
        array.reshape(-1).view(np.uint8)[...] = 0x47
        return array

    def our_empty(*args):
        array = ours(*args)
        with array.device.stream:
            array[...] = np.full(array.shape, 7)
        return array

    monkeypatch.setattr(np, "empty", numpy_empty)
    monkeypatch.setattr(tilec._arrays, "empty", our_empty)


INPUTS = {
    "NumPy": lambda x, where: x,
    "reversed": lambda x, where: x[::-1],
    "bf16": lambda x, where: x.astype(ml_dtypes.bfloat16),
    "another library's": lambda x, where: Stranger(x),
    "ours": lambda x, where: tilec.asarray(x, device=where),
}


@everywhere
@pytest.mark.usefixtures("dirty")
@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_a_new_output_has_zeros_where_the_kernel_writes_nothing(where, make):
    x = make(np.ones(4, np.float32), where)
    for _ in range(3):  # a stream remembers a launch that repeats
        assert np.asarray(PARTLY(x, device=where)).tolist() == EXPECTED


@pytest.mark.usefixtures("dirty")
def test_so_has_one_that_turns_out_to_need_the_long_way():
    source = "kernel k(x: in f32[N], y: out bf16[64]) { y[0 +: 4] = bf16(x[0 +: 4]); }"
    assert tilec.compile(source)(np.ones(4, np.float32)).tolist() == EXPECTED


@everywhere
@pytest.mark.usefixtures("dirty")
def test_so_has_a_graphs_before_and_after_each_replay(where):
    x, graph = tilec.asarray(np.ones(4, np.float32), device=where), tilec.Graph(where)
    with graph.record():
        y = PARTLY(x)
    assert not y.numpy().any()
    y[...] = 7
    graph.replay()
    assert y.numpy().tolist() == EXPECTED
    graph.update(0, y=(given := tilec._arrays.empty(128, tilec.f32, where)[::2]))
    graph.replay()
    assert given.numpy().tolist() == [1] * 4 + [7] * 60


def test_an_output_that_is_filled_is_not_cleared():
    with tilec.Profile() as profile:
        kernels.axpy(X)
        tilec.relu(X)
    assert sum(time.launches for time in profile.kernels.values()) == 2


# ---- Memory that could go ----


def test_a_graph_keeps_numpy_from_moving_an_array():
    x, graph = X.copy(), tilec.Graph()
    with graph.record():
        y = kernels.axpy(x)
    with pytest.raises(ValueError, match="resize"):
        x.resize(1 << 20, refcheck=False)
    gc.collect()
    graph.replay()
    same(y, 2 * X)


def test_a_mask_is_not_dropped():
    same(kernels.axpy(np.ma.array(X)), 2 * X)
    with pytest.raises(tilec.ArgumentError, match="mask"):
        kernels.axpy(np.ma.masked_greater(X, 3))
