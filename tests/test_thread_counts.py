"""A program gives the same bits on any number of threads."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

BENCHES = Path(__file__).parents[1] / "benches"
THREAD_COUNTS = (1, 2, 7, 64)
# `FERRO_SUITES` lists other files of `benches`, separated by commas.
SUITES = os.environ.get("FERRO_SUITES", "workloads.py").split(",")


def print_digest(name, arrays):
    print(name, hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest())


def print_digests():
    import jax
    import sides
    from jax.lax import linalg

    matrix = np.random.default_rng(0).normal(size=(520, 520)).astype(np.float32)
    for decompose in linalg.eigh, linalg.svd, linalg.qr, linalg.lu, linalg.schur:
        print_digest(decompose.__name__, decompose(matrix))
    # Tasks start in the middle of a batch element.
    print_digest(
        "batched_gemv", [jax.numpy.matmul(*(np.resize(matrix, (201, *shape)) for shape in [(25, 70), (70, 1)]))]
    )

    sys.path.insert(0, str(BENCHES))
    for suite in SUITES:
        for name, workload in dict(sides.load_module(str(BENCHES / suite)).WORKLOADS).items():
            with jax.enable_x64(workload.x64):
                function, arguments = workload.build(np.random.default_rng(0))
                print_digest(name, jax.tree.leaves(jax.jit(function)(*arguments)))


def compute_digests(thread_count):
    environment = os.environ | {"JAX_FERRO": "cpu", "FERRO_THREADS": str(thread_count)}
    output = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True, check=True)
    return dict(line.split() for line in output.stdout.splitlines())


def test_workloads_have_the_same_bits_on_any_thread_count():
    expected, *others = map(compute_digests, THREAD_COUNTS)
    assert expected
    for thread_count, digests in zip(THREAD_COUNTS[1:], others, strict=True):
        assert digests == expected, f"FERRO_THREADS={thread_count}"


if __name__ == "__main__":
    print_digests()
