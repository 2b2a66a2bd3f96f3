"""Memory and mappings do not grow. `LEAK_TEST_SCALE=20` makes it a million calls and 50,000 executables."""

import ctypes
import gc
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from programs import compile_text, execute

SCALE = int(os.environ.get("LEAK_TEST_SCALE", "1"))
# What the caches and a thread that starts late may add.
MAX_GROWTH_BYTES, MAX_GROWTH_MAPPINGS = 4 << 20, 32

SCALED = """
func.func @main(%x: tensor<16xf32>) -> tensor<16xf32> {{
  %factor = stablehlo.constant dense<{}.0> : tensor<16xf32>
  %y = stablehlo.multiply %x, %factor : tensor<16xf32>
  return %y : tensor<16xf32>
}}"""


class MallocInfo(ctypes.Structure):
    """glibc's ``mallinfo2``."""

    _fields_ = (("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2))
    _fields_ += (("allocated", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


def get_memory_usage():
    """The bytes of the heap and of generated code, and the mappings. Resident memory would depend on timing."""
    heap = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))()
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = (mapping[0].split("-") for mapping in mappings if "x" in mapping[1] and len(mapping) == 5)
    return heap.mapped + heap.allocated + sum(int(end, 16) - int(start, 16) for start, end in code), len(mappings)


def measure_peak_usage(run_iteration, iterations, interval):
    """Caches alternately fill and are evicted, so a single sample is not representative."""
    samples = []
    for chunk in np.array_split(iterations, len(iterations) // interval):
        for iteration in chunk.tolist():
            run_iteration(iteration)
        gc.collect(0)
        samples.append(get_memory_usage())
    return np.max(samples, axis=0)


def assert_no_growth(run_iteration, warm_up_count, count):
    iterations = np.arange(warm_up_count + count)
    # Garbage is collected at each sample, so both phases must take them equally often.
    before, after = (
        measure_peak_usage(run_iteration, phase, warm_up_count // 20) for phase in np.split(iterations, [warm_up_count])
    )
    print(f"bytes and mappings: {before} after {warm_up_count}, {after} after {count} more")
    assert np.all(after - before <= (MAX_GROWTH_BYTES, MAX_GROWTH_MAPPINGS))


def test_calls():
    step = jax.jit(lambda x, y: (x + y, (x * y).sum()), donate_argnums=0)
    state, one = [jnp.zeros(100)], jnp.float32(1)

    def call(iteration):
        state[0], total = step(state[0], np.float32(1) if iteration % 16 == 0 else one)
        if iteration % 16 == 1:
            assert float(total) > 0

    assert_no_growth(call, 20_000, 50_000 * SCALE)


def test_executables(monkeypatch):
    x = jnp.ones(16)
    monkeypatch.setenv("FERRO_EXECUTOR", "auto")

    def compile_and_drop(iteration):
        os.environ["FERRO_EXECUTOR"] = "llvm" if iteration % 10 == 0 else "auto"
        assert np.asarray(execute(compile_text(SCALED.format(iteration)), x)[0])[0] == iteration

    assert_no_growth(compile_and_drop, 2_500, 2_500 * SCALE)
