#!/usr/bin/env python3
"""Compile the CUDA and HIP kernels in a directory that FERRO_DUMP has filled, for some architectures.

    compile_dump.py DIRECTORY sm_90 gfx942

Most of the time for a small kernel goes to starting the compiler, so many share a translation unit. NVRTC is that of
NVIDIA's wheel on Python's path, and hiprtc that under ROCM_PATH.
"""

import ctypes
import functools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS_PER_UNIT = 100
THREAD_STACK_BYTES = 32 << 20


@functools.cache
def load_library(prefix: str) -> ctypes.CDLL:
    if prefix == "hiprtc":
        return ctypes.CDLL(str(Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib/libhiprtc.so")))
    path = next(path for directory in sys.path for path in Path(directory).glob("nvidia/*/lib/libnvrtc.so.*"))
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def compile_unit(target: str, files: list[Path]) -> str | None:
    """Returns None if all the kernels in `files` compile to machine code, and otherwise the compiler's log."""
    is_amd = target.startswith("gfx")
    prefix, flag, image = ("hiprtc", "--offload-arch", "Code") if is_amd else ("nvrtc", "--gpu-architecture", "CUBIN")
    texts = {file.stem: file.read_text() for file in files}
    unit = "".join(f"namespace in_{name} {{\n{text.replace('ferro_kernel', name)}}}\n" for name, text in texts.items())
    options = [f"{flag}={target}", *texts[files[0].stem].partition("\n")[0].removeprefix("// Options:").split()]
    program = ctypes.c_void_p()

    def call(function: str, *arguments) -> int:
        return getattr(load_library(prefix), prefix + function)(*arguments)

    def get_output(output_name: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"Get{output_name}Size", program, ctypes.byref(size))
        contents = ctypes.create_string_buffer(size.value + 1)
        call(f"Get{output_name}", program, contents)
        return contents.raw

    call("CreateProgram", ctypes.byref(program), unit.encode(), b"kernels", 0, None, None)
    status = call("CompileProgram", program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options)))
    code = get_output(image) if status == 0 else b""
    log = (
        None
        if all(name.encode() in code for name in texts)
        else f"status {status}: {get_output('ProgramLog').decode()}"
    )
    call("DestroyProgram", ctypes.byref(program))
    return log


def count_failures(target: str, files: list[Path]) -> int:
    if not (log := compile_unit(target, files)):
        return 0
    if len(files) > 1:
        return count_failures(target, files[::2]) + count_failures(target, files[1::2])
    print(f"{files[0].name} on {target}: {log[:600]}", flush=True)
    return 1


def compile_all(directory: Path, target: str) -> bool:
    files = sorted(directory.glob("*.hip" if target.startswith("gfx") else "*.cu"))
    units = [files[start : start + KERNELS_PER_UNIT] for start in range(0, len(files), KERNELS_PER_UNIT)]
    threading.stack_size(THREAD_STACK_BYTES)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = sum(pool.map(functools.partial(count_failures, target), units))
    print(f"{target}: {len(files) - failed} kernels compiled, {failed} failed", flush=True)
    return bool(files) and not failed


if __name__ == "__main__":
    outcomes = [compile_all(Path(sys.argv[1]), target) for target in sys.argv[2:]]
    sys.exit(0 if outcomes and all(outcomes) else 1)
