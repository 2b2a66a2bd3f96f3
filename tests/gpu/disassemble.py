#!/usr/bin/env python3
"""Compile the main kinds of kernel for NVIDIA's GPUs, and check their machine code.

Each program must load 16 bytes at once and spill nothing, and each matmul and attention kernel must use tensor cores.
NVIDIA's wheels of NVRTC and nvdisasm must be on Python's path. No GPU is needed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ |= {"JAX_FERRO": "cuda", "JAX_PLATFORMS": "cpu"}

import jax
import jax.numpy as jnp
from jax.experimental import topologies

PROGRAMS = {
    "elementwise": lambda x: jnp.tanh(x) * x + 1,
    "row sums": lambda x: x.sum(1),
    "column sums": lambda x: x.sum(0),
    "full sum": lambda x: x.sum(),
    "softmax": jax.nn.softmax,
    "layer norm": jax.nn.standardize,
}


def multiply(x):
    return jnp.matmul(x + x, x)


def attend(x):
    return jax.nn.dot_product_attention(x[0], x[1], x[2], is_causal=True)


def differentiate_attention(x):
    return jax.grad(lambda x: jnp.square(attend(x).astype(jnp.float32)).sum())(x)


MATRIX = (4096, 4096)
# Each has its argument, and the number of kernels that use tensor cores.
CASES = {name: (function, MATRIX, jnp.float32, 0) for name, function in PROGRAMS.items()} | {
    "bf16 matmul": (multiply, MATRIX, jnp.bfloat16, 1),
    "f16 attention": (attend, (3, 2, 4096, 8, 64), jnp.float16, 1),
}
SLOW_CASES = {
    "scan": (partial(jnp.cumsum, axis=1), MATRIX, jnp.float32, 0),
    "top-k": (partial(jax.lax.top_k, k=50), MATRIX, jnp.float32, 0),
    "f16 matmul": (multiply, MATRIX, jnp.float16, 1),
    "tf32 matmul": (multiply, MATRIX, jnp.float32, 1),
    "bf16 attention gradient": (differentiate_attention, (3, 2, 4096, 8, 128), jnp.bfloat16, 5),
    "tf32 attention gradient": (differentiate_attention, (3, 2, 4000, 8, 128), jnp.float32, 5),
}
# The cache keeps a checksum after each image.
CHECKSUM_BYTES = 16


def disassemble_kernels(target: str, function, shape, dtype) -> list[str]:
    nvdisasm = next(tool for directory in sys.path for tool in Path(directory).glob("nvidia/*/bin/nvdisasm"))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FERRO_KERNEL_CACHE"] = cache
        mesh = jax.sharding.Mesh(topologies.get_topology_desc(target, "cuda").devices, "devices")
        sharding = jax.NamedSharding(mesh, jax.P())
        jax.jit(function).lower(jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)).compile()
        files = list(Path(cache).iterdir())
        for file in files:
            file.write_bytes(file.read_bytes()[:-CHECKSUM_BYTES])
        return [subprocess.check_output([nvdisasm, file], text=True) for file in files]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all", action="store_true", help="include the programs that take long to compile")
    parser.add_argument("--only", default="", help="substring of a program's name")
    options = parser.parse_args()
    cases = {
        name: case for name, case in (CASES | SLOW_CASES if options.all else CASES).items() if options.only in name
    }
    jax.devices()
    passed = True
    for target in ("sm_80", "sm_90"):
        for name, (*program, expected_mma_count) in cases.items():
            kernels = disassemble_kernels(target, *program)
            vector_loads, spills = (
                len(re.findall(pattern, "".join(kernels))) for pattern in (r"LDG\S*\.128", r"\bSTL\b")
            )
            mma_count = sum("HMMA" in kernel for kernel in kernels)
            print(
                f"{target} {name}: {len(kernels)} kernels, {mma_count} with MMA, {vector_loads} 16-byte loads,",
                f"{spills} local stores",
            )
            passed &= vector_loads > 0 and spills == 0 and mma_count == expected_mma_count
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
