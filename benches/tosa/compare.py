"""Times MobileNetV2 in f32 and in int8 on Ferro and on IREE, and checks that both give the same scores."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mobilenet
import numpy as np

IREE = Path(sys.executable).parent
IREE_TUNING = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
]
MILLISECONDS = {"ns": 1e-6, "µs": 1e-3, "ms": 1.0, "s": 1e3}


def get_output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def time_on_ferro(options, program, image, scores):
    """Returns the milliseconds to compile, of the first run, and of the fastest run."""
    environment = {**os.environ, "FERRO_THREADS": str(options.threads)}
    get_output(options.ferro, "run", program, image, "--output", scores, env=environment)
    report = get_output(options.ferro, "bench", program, image, "--seconds", str(options.seconds), env=environment)
    times = {name: float(n) * MILLISECONDS[unit] for name, n, unit in re.findall(r"(\w+)\D*([\d.]+)([nµm]?s)", report)}
    return times["compile"], times["first"], times["fastest"]


def time_on_iree(options, program, image, scores, tiling):
    """Returns the milliseconds to compile, and of the fastest run."""
    module, start = program.with_suffix(".vmfb"), time.perf_counter()
    get_output(IREE / "iree-compile", program, "-o", module, *IREE_TUNING, f"--iree-opt-data-tiling={tiling}")
    compile_ms = 1e3 * (time.perf_counter() - start)
    call = [f"--module={module}", "--function=main", f"--input=@{image}", "--device=local-task"]
    call.append(f"--task_topology_group_count={options.threads}")
    get_output(IREE / "iree-run-module", *call, f"--output=@{scores}")
    repeats = ["--benchmark_min_time=1x", f"--benchmark_repetitions={round(50 * options.seconds)}"]
    report = json.loads(get_output(IREE / "iree-benchmark-module", *call, *repeats, "--benchmark_format=json"))
    runs = (run for run in report["benchmarks"] if run["run_type"] == "iteration")
    return compile_ms, min(run["real_time"] * MILLISECONDS[run["time_unit"]] for run in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferro", default="target/release/ferro")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    for dtype, tolerance in [("f32", 1e-3), ("i8", 0)]:
        with tempfile.TemporaryDirectory() as directory:
            program, image, ferro_scores, iree_scores = (
                Path(directory, name) for name in ["net.mlir", "in.npy", "a.npy", "b.npy"]
            )
            program.write_text(mobilenet.build_program(dtype))
            np.save(image, mobilenet.create_image(dtype))
            compile_ms, first, fastest = time_on_ferro(options, program, image, ferro_scores)
            print(f"{dtype:3} {'Ferro':23} compile {compile_ms:6.0f} ms  run {fastest:6.2f} ms  first {first:.0f} ms")
            for tiling in ["true", "false"]:
                compile_ms, fastest = time_on_iree(options, program, image, iree_scores, tiling)
                print(f"{dtype:3} IREE, data tiling {tiling:5} compile {compile_ms:6.0f} ms  run {fastest:6.2f} ms")
                np.testing.assert_allclose(np.load(ferro_scores), np.load(iree_scores), rtol=0, atol=tolerance)


if __name__ == "__main__":
    main()
