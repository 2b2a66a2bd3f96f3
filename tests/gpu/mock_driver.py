#!/usr/bin/env python3
"""Run a command with a mock of NVIDIA's driver, libraries and NCCL, which runs kernels as host C++.

    mock_driver.py python tests/agree.py harnesses --every 50 --device cuda --peer-on-cpu

It checks the values of the CUDA source and the use of the driver, as documented. It does not emulate a GPU.
MOCK_DRIVER_DEVICES sets the device count (4, at most 8). It also implements HIP, for `rocm`.
MOCK_DRIVER_ARCHITECTURE sets their compute capability (90), and MOCK_DRIVER_FAILURES lists calls that fail.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().with_name("mock_driver")
OBJECT_CACHE = SOURCES.parents[2] / "target/mock-driver"
LIBRARY_NAMES = (
    "libnvrtc.so.13",
    "libcublasLt.so.13",
    "libcufft.so.12",
    "libcudnn.so.9",
    "libcupti.so.13",
    "libnccl.so.2",
)
LIBRARY_NAMES += ("libcublas.so.13", "libcusolver.so.12")
# For a plugin that was built with `rocm`, where HIP's headers are installed.
LIBRARY_NAMES += ("libamdhip64.so.5", "libamdhip64.so.6", "libamdhip64.so.7", "libhiprtc.so.7")
VISIBLE_GPU_PLUGIN = """
from jax._src import hardware_utils

def initialize():
    hardware_utils.has_visible_nvidia_gpu = lambda: True
"""


def compile_source(source: Path) -> Path:
    """Returns the object file, which is cached under a hash of everything that determines it."""
    command = ["g++", "-std=c++17", "-fPIC", "-fcx-limited-range", f'-DKERNEL_HEADER="{SOURCES / "kernel.h"}"', "-c"]
    inputs = b"".join(path.read_bytes() for path in [source, *sorted(SOURCES.glob("*.h"))])
    hip_headers = (
        source.stem == "hip" and subprocess.run([*command, "-M", source], capture_output=True, check=True).stdout
    )
    output = OBJECT_CACHE / f"{hashlib.sha256(inputs + repr([command, hip_headers]).encode()).hexdigest()}.o"
    if not output.exists():
        OBJECT_CACHE.mkdir(parents=True, exist_ok=True)
        temporary = output.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, source, "-o", temporary], check=True)
        temporary.rename(output)
    return output


def build_mock(directory: Path) -> dict[str, str]:
    """Builds the mock in `directory`, and returns the environment variables that select it."""
    driver = directory / "libcuda.so.1"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_source, SOURCES.glob("*.cc")))
    subprocess.run(["g++", "-shared", "-Wl,-z,nodelete", *objects, "-o", driver], check=True)
    # As a wheel that is first on Python's path, it is preferred to any real one.
    wheel = directory / "nvidia/mock_driver/lib"
    wheel.mkdir(parents=True)
    for link in (parent / name for parent in (directory, wheel) for name in LIBRARY_NAMES):
        link.symlink_to(driver)
    # JAX skips its `cuda` platform unless it sees NVIDIA's device files.
    (directory / "jax_plugins").mkdir()
    (directory / "jax_plugins/mock_driver.py").write_text(VISIBLE_GPU_PLUGIN)

    def prepend_directory(variable: str) -> str:
        return os.pathsep.join(filter(None, [str(directory), os.environ.get(variable)]))

    return {
        "LD_LIBRARY_PATH": prepend_directory("LD_LIBRARY_PATH"),
        "PYTHONPATH": prepend_directory("PYTHONPATH"),
        "FERRO_KERNEL_CACHE": "off",
        "NCCL_LIBRARY": str(driver),
        "MOCK_DRIVER_DIRECTORY": str(directory),
        "MOCK_DRIVER_DEVICES": os.environ.get("MOCK_DRIVER_DEVICES", "4"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | build_mock(Path(temporary)), check=False).returncode)
