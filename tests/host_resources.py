"""How the CPU runtime shares memory and cores with the rest of the process, for agree.py. Each case returns True."""

import gc
import re
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def get_resident_bytes():
    return int(re.search(r"VmRSS:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def release_memory_of_deleted_arrays():
    """Three seconds after 1.5 GB of arrays are deleted, the process holds under 300 MB more than before them."""
    before = get_resident_bytes()
    arrays = jax.block_until_ready([jnp.full(25_000_001, index, np.float32) for index in range(15)])
    del arrays
    gc.collect()
    time.sleep(3)
    return np.bool_(get_resident_bytes() - before < 300 << 20)


def run_short_program_during_long_one():
    """A matmul takes under a quarter of the time of a long loop that another thread started just before it."""
    multiply, x = jax.jit(lambda x: x @ x), jnp.ones((700, 700))
    iterate = jax.jit(lambda x: lax.fori_loop(0, 400, lambda _, x: jnp.tanh(x @ x), x)).lower(x).compile()
    multiply(x).block_until_ready()
    thread, start = threading.Thread(target=lambda: iterate(x).block_until_ready()), time.perf_counter()
    thread.start()
    time.sleep(0.05)
    multiply(x).block_until_ready()
    short_seconds = time.perf_counter() - start
    thread.join()
    return np.bool_(4 * short_seconds < time.perf_counter() - start)


CASES = {case.__name__: case for case in (release_memory_of_deleted_arrays, run_short_program_during_long_one)}
EXPECTED = dict.fromkeys(CASES, lambda: np.bool_(True))
