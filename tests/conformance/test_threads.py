"""Thread kernels."""

import numpy as np
import pytest

import harness
from ctilec import Status

pytestmark = [pytest.mark.conformance, pytest.mark.spread(4)]


def test_the_printed_kernel(device):
    x, kernel = harness.normal((768,)), harness.KERNELS / "reverse_blocks.tile"
    if harness.within_limits(device.target, {"threads": 256})["threads"] < 256:
        with harness.raises(Status.TOO_LARGE, "threads in a group, not 256"):
            harness.run(device, kernel, x=x)
        return
    y = harness.run(device, kernel, x=x)["y"]
    harness.assert_same(y, x.reshape(3, 256)[:, ::-1].reshape(-1))


def test_barrier_beside_a_condition(device):
    source = """
        kernel k(y: out i32[R, 64]) threads(64) {
            grid run in 0..R;
            shared s: i32[40];
            let t = thread_id();
            if t < 40 { s[t] = t; }
            barrier();
            y[run, t] = pad(s[39 - t], -1);
        }"""
    y = harness.run(device, source, R=1000)["y"]
    harness.assert_same(y, np.tile(np.maximum(39 - np.arange(64), -1), (1000, 1)))


@pytest.mark.parametrize("threads", [1, 40, 128])
@pytest.mark.parametrize("dtype", ["f16", "i32"])
def test_numbers_shuffles_and_reductions(device, threads, dtype):
    source = """
        kernel k<T>(x: in T[N], y: out f32[12, N], const SIZE: i32) threads(SIZE) {
            let t = thread_id();
            let v = x[t];
            y[0, t] = f32(subgroup_size());
            y[1, t] = f32(subgroup_id() * subgroup_size() + lane_id());
            y[2, t] = f32(shuffle(v, lane_id() + 3));
            y[3, t] = f32(shuffle_xor(v, 5));
            y[4, t] = f32(subgroup_sum(v));
            y[5, t] = f32(subgroup_min(v));
            y[6, t] = f32(subgroup_max(v));
            y[7, t] = f32(group_sum(v));
            y[8, t] = f32(group_min(v));
            y[9, t] = f32(group_max(-v));
            y[10, t] = 0.0;
            if subgroup_id() % 2 == 0 { y[10, t] = f32(subgroup_sum(v)); }
            y[11, t] = f32(shuffle(v > 50, 0));
        }"""
    x = harness.integers((threads,), dtype, low=1, high=99)
    y = harness.run(device, source, x=x, SIZE=threads)["y"]
    size, t, wide = int(y[0, 0]), np.arange(threads), x.astype(np.float64)
    first = t // size * size
    padded = np.pad(wide, (0, size))
    own = [wide[start : start + size] for start in first]
    sums = np.array([part.sum() for part in own])
    expected = [t, padded[first + (t + 3) % size], padded[first + (t ^ 5) % size], sums]
    expected += [[part.min() for part in own], [part.max() for part in own]]
    expected += [np.full(threads, total) for total in (wide.sum(), wide.min(), -wide.min())]
    expected += [sums * (t // size % 2 == 0), wide[first] > 50]
    harness.assert_same(y[1:], np.array(expected, np.float64))


def test_values_cross_barriers_in_loops_and_branches(device):
    source = """
        kernel k(x: in i32[N], y: out i32[N], rounds: out i32[N]) threads(96) {
            shared s: i32[96];
            let t = thread_id();
            var a = x[t];
            var b = t;
            var odd = t % 2 == 1;
            for step in 1..4 {
                s[t] = a;
                barrier();
                let old = a;
                a = b + s[(t + step) % 96];
                b = old;
                if step != 2 { barrier(); odd = !odd; } else { a += group_max(b); }
            }
            var count = 0;
            while group_max(b) > 3 { b /= 2; count += 1; }
            var spin = t;
            while spin != 95 { spin += 1; a += 1; }
            y[t] = odd ? a : -a;
            rounds[t] = count;
        }"""
    x = harness.integers((96,), low=0, high=50)
    t = np.arange(96)
    a, b = x.astype(np.int64), t
    for step in (1, 2, 3):
        a, b = b + np.roll(a, -step), a
        a = a + (b.max() if step == 2 else 0)
    a = a + 95 - t
    got = harness.run(device, source, x=x)
    harness.assert_same(got["y"], np.where(t % 2, a, -a))
    harness.assert_same(got["rounds"], np.full(96, int(b.max()).bit_length() - 2))


@pytest.mark.parametrize("dtype", ["i32", "u32", "f32", "f16"])
def test_shared_atomics(device, dtype):
    source = """
        kernel k<T>(x: in T[N], sums: out T[8], tops: out T[8], order: out T[N], won: inout i32[],
                    const ALL: bool) threads(72) {
            shared bins: T[3, 8];
            let t = thread_id();
            bins[t / 8, t % 8] = T(0);
            barrier();
            atomic_add(bins[0, t % 9], x[t]);
            order[t] = atomic_add(bins[2, 0], T(1));
            if ALL {
                atomic_max(bins[1, t % 9], x[t]);
                if atomic_cas(bins[2, 1], T(0), T(t + 1)) == T(0) { atomic_add(won[], 1); }
                if atomic_swap(bins[2, 2], T(1)) == T(0) { atomic_add(won[], 10); }
            }
            barrier();
            sums[t] = bins[0, t];
            tops[t] = bins[1, t];
        }"""
    x, everything = harness.integers((72,), dtype, low=1, high=20), dtype != "f16"
    got = harness.run(device, source, x=x, won=np.zeros((), np.int32), ALL=everything)
    columns = x.astype(np.float64).reshape(8, 9)[:, :8]
    harness.assert_same(got["sums"], columns.sum(0))
    harness.assert_same(np.sort(got["order"]), np.arange(72))
    harness.assert_same(got["tops"], columns.max(0) * everything)
    assert got["won"] == 11 * everything


def test_a_barrier_orders_a_tensor(device):
    source = """
        kernel k(x: inout f32[N], y: out f32[N]) threads(128) {
            x[thread_id()] *= 2.0;
            barrier();
            y[thread_id()] = x[127 - thread_id()];
        }"""
    x = harness.normal((128,))
    harness.assert_same(harness.run(device, source, x=x)["y"], 2 * x[::-1])


@pytest.mark.devices("sim:*")
def test_the_simulator_finds_a_missing_barrier(device):
    source = (harness.KERNELS / "reverse_blocks.tile").read_text().replace("barrier();", "")
    with harness.raises(Status.DEVICE_ERROR, "test.tile:8:"):
        harness.run(device, source, x=harness.normal((256,)))
