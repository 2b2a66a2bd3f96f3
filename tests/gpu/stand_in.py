#!/usr/bin/env python3
"""Run a command with a stand-in for NVIDIA's driver, libraries and NCCL, which runs kernels as host C++.

    stand_in.py python tests/agree.py harnesses --every 50 --device cuda --peer-on-cpu

It checks the values of the CUDA source and the use of the driver, as far as its documentation tells. It is no GPU.
It shows four devices, or as many as STAND_IN_DEVICES says, up to eight. It serves `rocm` too.
STAND_IN_ARCHITECTURE sets their compute capability (90), and STAND_IN_FAILURES lists calls that fail.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().with_name("stand_in")
NAMES = ("libnvrtc.so.13", "libcublasLt.so.13", "libcufft.so.12", "libcudnn.so.9", "libcupti.so.13", "libnccl.so.2")
NAMES += ("libcublas.so.13", "libcusolver.so.12")
# For a plugin that was built with `rocm`, where HIP's headers are installed.
NAMES += ("libamdhip64.so.5", "libamdhip64.so.6", "libamdhip64.so.7", "libhiprtc.so.7")
SHOW_GPU = """
from jax._src import hardware_utils

def initialize():
    hardware_utils.has_visible_nvidia_gpu = lambda: True
"""


def build(folder: Path) -> dict[str, str]:
    """Returns the variables with which a process finds it."""
    driver = folder / "libcuda.so.1"
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-z,nodelete", f'-DKERNEL_HEADER="{SOURCES / "kernel.h"}"']
    subprocess.run(["g++", *flags, *SOURCES.glob("*.cc"), "-o", driver], check=True)
    # As a wheel that is first on Python's path, it is preferred to any real one.
    wheel = folder / "nvidia/stand_in/lib"
    wheel.mkdir(parents=True)
    for link in (place / name for place in (folder, wheel) for name in NAMES):
        link.symlink_to(driver)
    # JAX skips its `cuda` platform unless it sees NVIDIA's device files.
    (folder / "jax_plugins").mkdir()
    (folder / "jax_plugins/stand_in.py").write_text(SHOW_GPU)

    def before(variable: str) -> str:
        return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

    return {
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH"),
        "PYTHONPATH": before("PYTHONPATH"),
        "FERRO_KERNEL_CACHE": "off",
        "NCCL_LIBRARY": str(driver),
        "STAND_IN_FOLDER": str(folder),
        "STAND_IN_DEVICES": os.environ.get("STAND_IN_DEVICES", "4"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | build(Path(temporary)), check=False).returncode)
