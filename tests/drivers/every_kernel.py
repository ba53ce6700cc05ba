"""Launches each of the library's kernels on a device, and prints the names of those that ran.

On CUDA each tensor and the scratch have an allocation of just their size, so that a tool that
watches memory knows where they end. The arguments are the device and the float types; or the device
and a fault, `overrun` or `race`, for such a tool to find.
"""

import ctypes
import dataclasses
import sys

import numpy as np

import ctilec
from ctilec import Arguments, ParamKind
from harness import integers, normal

L2, COSINE, DOT, HAMMING = (
    ctilec.operation("knn").choice("metric", name) for name in ("l2", "cosine", "dot", "hamming")
)
ELEMENTWISE = {
    **dict.fromkeys(("copy", "relu", "silu", "gelu", "gelu_tanh"), ("x",)),
    **dict.fromkeys(("add", "sub", "mul", "div"), ("a", "b")),
    **dict.fromkeys(("swiglu", "geglu"), ("gate", "up")),
}
BLOCK_BYTES = {1: 8 * 34, 2: 8 * 18, 3: 144, 4: 176, 5: 210}  # for 256 weights, by format


def rows(t):
    for shape in (5, 77), (16, 1024), (2, 70001):
        x, weight = normal(shape, t), normal(shape[1:], t)
        for name in ("softmax", "log_softmax", "l2_normalize", "sum", "argmax", "squared_norms"):
            yield name, {"x": x}
        yield "rms_norm", {"x": x, "weight": weight}
        yield "layer_norm", {"x": x, "weight": weight, "bias": weight}
        yield "topk", {"x": x, "k": 20}
        if shape[1] < 2000:
            yield from ((name, dict.fromkeys(inputs, x)) for name, inputs in ELEMENTWISE.items())
            yield "copy", {"x": x.T}
            ids = integers((9,), low=-1, high=20)
            yield "gather_rows", {"table": x, "ids": ids}
            yield "scatter_rows", {"table": x, "ids": ids, "x": normal((9, shape[1]), t)}
    yield "rope", {"x": normal((2, 3, 5, 64), t), "positions": integers((2, 5), low=0)}


def products(t):
    for m, n, k in (67, 35, 45), (392, 520, 328), (257, 259, 261), (3, 40, 4104), (1, 96, 520):
        yield "matmul", {"a": normal((m, k), t), "b": normal((k, n), t), "bias": normal((n,), t)}
        yield "matmul", {"a": normal((m, k), t), "b": normal((n, k), t).T}
    for number, size in BLOCK_BYTES.items():
        w = integers((35, 2 * size), "u8", high=47)
        for m in (1, 2, 20):
            yield "matmul_quant", {"a": normal((m, 512), t), "w": w, "format": number}


def attention(t):
    for queries, keys, size in (19, 75, 40), (200, 520, 64), (200, 520, 128), (1, 1100, 128):
        k = normal((1, 1, keys, size), t)
        for causal in (False, True):
            q = normal((1, 2, queries, size), t)
            yield "attention", {"q": q, "k": k, "v": k, "causal": causal}
    k = normal((1, 1, 330, 64), t)
    yield "attention", {"q": normal((1, 132, 250, 64), t), "k": k, "v": k}
    pages = normal((9, 1, 16, 64), t)
    paged = {"block_table": integers((2, 4), low=0, high=9), "kv_len": np.array([50, 64], np.int32)}
    yield "attention", {"q": normal((2, 2, 3, 64), t), "k": pages, "v": pages, **paged}


def gradients(t):
    for size, repeatable in (64, False), (128, False), (40, True):
        x = normal((1, 2, 200, size), t)
        heads = dict.fromkeys(("q", "k", "v", "o", "grad_o"), x) | {"lse": normal((1, 2, 200)) + 9}
        yield "attention_backward", heads | {"causal": True, "repeatable": repeatable}
    x, ids = normal((9, 77), t), integers((9,), low=0)
    yield "layer_norm_backward", {"x": x, "grad_y": x, "grad_weight": normal((77,), t)}
    yield "softmax_backward", {"y": x, "grad_y": x}
    yield "gate_backward", {"gate": x, "up": x, "grad_y": x, "activation": 2}
    yield "gather_rows_backward", {"grad_y": x, "ids": ids, "R": 4}
    yield "rope", {"x": x[None], "cosines": x[:, :20], "sines": x[:, :20]}
    layer = {"x": normal((9, 2, 77), t).swapaxes(0, 1), "weight": x, "grad_weight": x}
    yield "linear_cross_entropy_backward", layer | {"labels": integers((2, 9), low=0)}
    experts = {"w": normal((5, 77, 77), t), "ids": ids[:, None], "grad_w": normal((5, 77, 77), t)}
    yield "matmul_experts_backward", experts | {"a": x[:, None], "grad_c": x[:, None]}


def search(t):
    for count, length, size in (1, 700, 45), (70, 3000, 64):
        pair = {"queries": normal((count, size), t), "base": normal((length, size), t)}
        for metric in (L2, COSINE, DOT):
            yield "distances", {**pair, "metric": metric}
            yield "knn", {**pair, "metric": metric, "k": 5, "GROUP": 4}
        yield "knn", {**pair, "k": 150, "GROUP": 4, "SPLITS": 4}
        yield "knn", {**pair, "k": 600}
    pair = {"queries": integers((70, 32), "u8"), "base": integers((300, 32), "u8")}
    yield "distances", {**pair, "metric": HAMMING}
    shards = {"shard_ids": integers((2, 3, 100), "i64"), "shard_scores": normal((2, 3, 100))}
    yield "knn_merge", {**shards, "k": 20}


def indexes(t):
    base, queries = normal((3000, 45), t), normal((70, 45), t)
    yield "topk", {"x": base.reshape(3, -1), "k": 1500}
    yield (
        "rerank",
        {"queries": queries, "base": base, "candidates": integers((70, 99), low=-1), "k": 5},
    )
    yield "range_search", {"queries": queries, "base": base, "radius": 8.0, "R": 5000}
    yield from ((name, {"x": base}) for name in ("quantize_i8", "quantize_bits"))
    yield "kmeans", {"x": base, "k": 50, "iterations": 1, "sample": 999, "metric": COSINE}
    lists = {"centroids": normal((3, 45)), "starts": np.int32([0, 900, 901, 3000])}
    lists["members"] = np.arange(3000, dtype=np.int32)
    for count in (1, 70):
        yield "ivf_search", {"queries": queries[:count], "vectors": base, **lists, "k": 5}
    yield "ivf_encode", {"base": base, **lists}
    coded = {
        "codes": integers((24, 3, 128), "u32"),
        "rotation": normal((64, 45)),
        "anchors": normal((3, 64)),
    }
    yield "ivf_search_codes", {"queries": queries, "base": base, **lists, **coded, "k": 5}


def launch(device, kernel, given):
    arguments = {
        name: device.tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in given.items()
    }
    outputs = [p.name for p in kernel.params if p.kind == ParamKind.OUT and not p.optional]
    arguments |= {name: device.allocate(kernel.output(name, **arguments)) for name in outputs}
    stream = ctilec.Stream(device)  # whose scratch no other launch has made larger
    stream.launch(kernel, Arguments(**arguments))
    stream.wait()
    stream.release()


def open_with_exact_memory(name):
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(name.split(":")[1])) == 0
    assert driver.cuCtxSetCurrent(context) == 0

    def allocate(_user, size, memory):
        address = ctypes.c_uint64()
        failed = driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
        memory[0].address = address.value
        return ctilec.Status.OUT_OF_MEMORY if failed else ctilec.Status.OK

    def release(_user, _size, memory):
        driver.cuMemFree_v2(ctypes.c_uint64(memory.address))

    callbacks = {"allocate": ctilec.Allocate(allocate), "release": ctilec.Release(release)}
    return ctilec.Device(name, ctilec.DeviceOptions(**callbacks))


def overrun(device):
    x = device.tensor(normal((1000,)))
    anywhere, address = ctilec.Buffer.of_addresses(device), x.buffer.expose().address
    longer = dataclasses.replace(x, buffer=anywhere, offset=address, shape=(1001,))
    device.stream.launch(ctilec.operation("relu"), Arguments(longer, longer))
    device.stream.wait()


def race(device):
    source = """kernel race(y: out i32[64]) threads(64) {
        shared cells: i32[64];
        cells[thread_id()] = thread_id();
        y[thread_id()] = cells[63 - thread_id()];
    }"""
    launch(device, ctilec.Module(source).kernel(), {})


def library(device, types):
    device.start_profile()
    for t in types:
        families = rows, products, attention, gradients, search, indexes
        for name, given in (call for family in families for call in family(t)):
            launch(device, ctilec.operation(name), given)
            device.trim()
    print("ran", *ctilec.Profile(device).kernels())


def main(name, *words):
    device = open_with_exact_memory(name) if name.startswith("cuda") else ctilec.Device(name)
    if fault := {"overrun": overrun, "race": race}.get(words[0]):
        fault(device)
    else:
        library(device, words)


if __name__ == "__main__":
    main(*sys.argv[1:])
