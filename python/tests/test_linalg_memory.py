"""A decomposition whose workspace does not fit under RLIMIT_AS raises RESOURCE_EXHAUSTED, and does not abort."""

import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from stress_worker import limit_address_space, release_cached_memory

TIMEOUT_SECONDS = 600
LIMIT_STEP_BYTES = 4 << 20

DECOMPOSITIONS = {
    "eigh": jnp.linalg.eigh,
    "eigvalsh": jnp.linalg.eigvalsh,
    "svd": jnp.linalg.svd,
    "svdvals": jnp.linalg.svdvals,
    "eig": jnp.linalg.eig,
    "schur": lax.linalg.schur,
    "hessenberg": lax.linalg.hessenberg,
    "tridiagonal": lax.linalg.tridiagonal,
    "qr": jnp.linalg.qr,
    "lu": lax.linalg.lu,
    "cholesky": jnp.linalg.cholesky,
    "triangular_solve": lambda a: lax.linalg.triangular_solve(a, a),
}


def run_under_increasing_limits(executable, matrix):
    """Returns the first result, and the number of limits under which `executable` failed before it."""
    for failure_count in itertools.count():
        try:
            with limit_address_space(LIMIT_STEP_BYTES * (1 + failure_count)):
                return jax.block_until_ready(executable(matrix)), failure_count
        except jax.errors.JaxRuntimeError as error:
            assert "RESOURCE_EXHAUSTED" in str(error), error


def check_decompositions():
    # Block diagonal and positive definite: the workspaces have their full size, but the iterations are short.
    block = np.random.default_rng(0).standard_normal((150, 150), np.float32)
    matrix = jnp.asarray(np.kron(np.eye(7, dtype=np.float32), block + block.T + 50 * np.eye(150, dtype=np.float32)))
    for name, function in DECOMPOSITIONS.items():
        executable = jax.jit(function).lower(matrix).compile()
        release_cached_memory()
        # The first call is limited, so that no buffer is left over from an earlier one.
        actual, failure_count = run_under_increasing_limits(executable, matrix)
        assert failure_count > 0, f"{name} ran under the lowest limit"
        jax.tree.map(np.testing.assert_array_equal, actual, executable(matrix))
        del actual
    print("done")


def test_decompositions_report_exhausted_memory():
    # With one malloc arena, freed address space is not reserved for later allocations.
    environment = {**os.environ, "MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": str(128 << 10)}
    process = subprocess.run(
        [sys.executable, __file__], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, env=environment
    )
    assert (process.returncode, process.stdout) == (0, "done\n"), process.stderr


if __name__ == "__main__":
    check_decompositions()
