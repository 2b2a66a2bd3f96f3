"""Checks the run id, logical device and custom options that FFI handlers get, on a mesh of any platform."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np

IS_SUPPORTED = hasattr(jax, "execution_options") and bool(shutil.which("c++"))
REQUIREMENT = "needs JAX 0.12.2 and a C++ compiler"


def check_context(mesh, platform, build_directory):
    path, source = build_directory / "execution_context.so", Path(__file__).with_suffix(".cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.take_records.restype = ctypes.c_char_p
    for name in ["cpu"] if platform == "cpu" else ["CUDA", "ROCM"]:
        jax.ffi.register_ffi_target("record_context", jax.ffi.pycapsule(library.record_context), platform=name)

    def record(x):
        return jax.ffi.ffi_call("record_context", x)(x)

    def run_once(function):
        """Returns the run id that all devices share, and each device's record by its ordinal."""
        function(np.zeros(mesh.size, np.float32)).block_until_ready()
        rows = [line.split(maxsplit=2) for line in library.take_records().decode().splitlines()]
        (run_id,) = {row[0] for row in rows}
        return run_id, {int(ordinal): rest for _, ordinal, rest in rows}

    spec = jax.P(mesh.axis_names)
    sharded = jax.jit(jax.shard_map(record, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False))
    expected = {device.local_hardware_id: f"0/1 {index}/{mesh.size}" for index, device in enumerate(mesh.devices.flat)}
    first_id, records = run_once(sharded)
    assert records == expected
    options = {"flag": True, "count": -(2**40), "scale": 0.5, "label": "text", "sizes": [3, 4]}
    with jax.execution_options(custom_options=options):
        second_id, records = run_once(sharded)
    assert records == {ordinal: f"{rest} 1 {-(2**40)} 0.5 text 3 4" for ordinal, rest in expected.items()}
    assert first_id != second_id
    assert run_once(sharded)[1] == expected
    assert list(run_once(jax.jit(record))[1].values()) == ["0/1 0/1"]
