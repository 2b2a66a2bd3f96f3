"""The GPU plugin's library, and what JAX does when a driver, a device or an option is wrong."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = "import jax; print(jax.devices()[0].platform, int(jax.numpy.arange(4).sum()))"
LIBRARY = Path(importlib.util.find_spec("jax_plugins.ferro").origin).with_name("libpjrt_gpu_plugin.so")


def run_command(*command: str | Path, **variables: str) -> subprocess.CompletedProcess:
    inherited = {name: value for name, value in os.environ.items() if name not in ("JAX_FERRO", "JAX_PLATFORMS")}
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120, check=True)


def test_the_library_exports_its_entry_points_and_links_no_driver():
    assert run_command("nm", "--dynamic", "--defined-only", "--just-symbols", LIBRARY).stdout.split() == [
        "FerroHostOps",
        "GetPjrtApi",
    ]
    resolution = run_command("ldd", "--function-relocs", LIBRARY).stdout
    for forbidden in ("undefined symbol", "not found", "libcuda", "libvulkan"):
        assert forbidden not in resolution
    assert b"LLVMContextCreate" not in LIBRARY.read_bytes()


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"JAX_FERRO": "vulkan", "VK_ICD_FILENAMES": "/nowhere"}, "found no vulkan device"),
        ({"JAX_FERRO": "vulkan", "XLA_CLIENT_MEM_FRACTION": "2"}, "memory_fraction is 2"),
        ({"JAX_FERRO": "vulkan", "FERRO_GPU_EXECUTION": "fast"}, "not graphs or streams"),
        ({"JAX_FERRO": "metal"}, "found no metal device"),
        pytest.param(
            {"JAX_FERRO": "cuda"},
            "cannot start cuda",
            marks=pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="there is a driver"),
        ),
    ],
    ids=str,
)
def test_a_platform_that_cannot_start_warns_and_falls_back_to_the_cpu(variables, warning):
    process = run_command(sys.executable, "-c", PROGRAM, **variables)
    assert process.stdout.split() == ["cpu", "6"]
    assert warning in process.stderr


def test_ferro_keeps_a_platform_that_a_later_plugin_claims():
    # JAX registers the plugins that this variable names after all others.
    other_plugin = f"vulkan:{LIBRARY.with_name('libpjrt_cpu_plugin.so')}"
    process = run_command(sys.executable, "-c", PROGRAM, JAX_FERRO="vulkan", PJRT_NAMES_AND_LIBRARY_PATHS=other_plugin)
    assert process.stdout.split() == ["vulkan", "6"]


def test_a_collective_is_rejected_by_name_without_nccl():
    program = """
import jax
from jax.experimental import topologies
jax.devices()
mesh = jax.sharding.Mesh(topologies.get_topology_desc("metal", "metal", device_count=2).devices, "x")
shape = jax.ShapeDtypeStruct((8,), "float32", sharding=jax.NamedSharding(mesh, jax.P("x")))
print(jax.jit(lambda x: x * 2).lower(shape).compile().output_shardings.spec[0])
try:
    jax.jit(lambda x: x.sum()).lower(shape).compile()
except jax.errors.JaxRuntimeError as error:
    print(error)
"""
    sharded_axis, error_message = run_command(
        sys.executable, "-c", program, JAX_FERRO="metal", JAX_PLATFORMS="cpu"
    ).stdout.splitlines()
    assert sharded_axis == "x"
    assert "needs `all_reduce` between devices, and Vulkan and Metal have no collectives" in error_message
