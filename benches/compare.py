#!/usr/bin/env python3
"""Time JAX workloads on Ferro and on XLA, side by side, and check that they agree.

    compare.py
    compare.py --only sort,lstm --rounds 3
    compare.py --suite benches/cliffs.py
    compare.py --device cuda

Every measurement is a fresh process with no compilation cache, and the two
backends alternate. Each ratio is XLA / Ferro, so above 1 is a win:

    steady   median time of a call once the program is warm
    first    compile plus the first call (JAX's own tracing is left out)
    memory   peak resident memory that the backend added to the process

The last line gives geometric means, and the median and the worst of `steady`.
"""

import argparse
import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import sides

RATIOS = ("steady", "first", "memory")
# CUDA is timed at JAX's default precision, TF32. A further run at `highest` is held to the workload's own tolerance.
TF32_TOLERANCE = 2e-2
MIN_MEMORY_BYTES = 16 << 20  # below this, allocator noise outweighs the workload


def get_peak_memory() -> int:
    """Returns the peak RSS since the last reset. getrusage is unsuitable: a child inherits its parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def measure_workload(options: argparse.Namespace, engine: str, device: str, name: str, output_file: str) -> None:
    """Runs in the child process."""
    backend = sides.Backend(engine, device)
    backend.set_environment()
    import jax

    workload = sides.load_module(options.suite).WORKLOADS[name]
    jax.config.update("jax_enable_x64", workload.x64)
    function, args = workload.build(np.random.default_rng(0))
    reset_peak_memory()
    before = get_peak_memory()
    backend.initialize()
    jax.jit(lambda x: x + 1)(np.float32(1)).block_until_ready()
    args = jax.block_until_ready(jax.device_put(args))
    lowered = jax.jit(function).lower(*args)

    start = time.perf_counter()
    compiled = lowered.compile()
    result = jax.block_until_ready(compiled(*args))
    first = time.perf_counter() - start

    def time_calls() -> list[float]:
        times, end = [], time.perf_counter() + options.seconds
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            jax.block_until_ready(compiled(*args))
            times.append(time.perf_counter() - start)
        return times

    time_calls()
    steady = statistics.median(time_calls())
    metrics = {"steady": steady, "first": first, "memory": max(get_peak_memory() - before, MIN_MEMORY_BYTES)}
    other_args = jax.device_put(workload.build(np.random.default_rng(1))[1])  # a stale buffer must not pass
    results = [result, compiled(*args), compiled(*other_args)]
    tolerances = [max(workload.tolerance, TF32_TOLERANCE) if options.device == "cuda" else workload.tolerance] * 3
    if options.device == "cuda":
        with jax.default_matmul_precision("highest"):
            results.append(jax.jit(function)(*args))
        tolerances.append(workload.tolerance)
    values = [[np.asarray(leaf) for leaf in jax.tree.leaves(r)] for r in results]
    Path(output_file).write_bytes(pickle.dumps((metrics, values, tolerances)))


def run_child(options: argparse.Namespace, backend: sides.Backend, name: str) -> tuple:
    env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}  # they slow XLA's LAPACK
    with tempfile.NamedTemporaryFile() as output_file:
        command = [sys.executable, __file__, "--suite", options.suite, "--seconds", str(options.seconds)]
        command += ["--device", options.device, "--child", *backend, name, output_file.name]
        process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        if process.returncode:
            lines = [line for line in process.stderr.splitlines() if "Error" in line]
            raise RuntimeError(f"{backend.engine}: {lines[-1] if lines else f'exit {process.returncode}'}")
        return pickle.load(output_file)


def check_agreement(values: list, expected: list, tolerance: float) -> None:
    for index, (actual, expected_value) in enumerate(zip(values, expected, strict=True)):
        if (actual.shape, actual.dtype) != (expected_value.shape, expected_value.dtype):
            raise RuntimeError(
                f"output {index} is {actual.dtype}{actual.shape}, not {expected_value.dtype}{expected_value.shape}"
            )
        if expected_value.dtype.kind in "biu":
            if not np.array_equal(actual, expected_value):
                raise RuntimeError(f"output {index} differs")
            continue
        actual, expected_value = actual.astype(np.complex128).ravel(), expected_value.astype(np.complex128).ravel()
        error = np.linalg.norm(actual - expected_value) / max(np.linalg.norm(expected_value), 1e-30)
        if not error <= tolerance:
            raise RuntimeError(f"output {index} has relative error {error:.1e} (tolerance {tolerance:.0e})")


def compare_workload(options: argparse.Namespace, name: str) -> dict:
    tested, reference = sides.get_backends(options)
    runs = {"ferro": [], "xla": []}
    for _ in range(options.rounds):
        reference_metrics, expected, tolerances = run_child(options, reference, name)
        metrics, values, _ = run_child(options, tested, name)
        for actual, expected_value, tolerance in zip(values, expected, tolerances, strict=True):
            check_agreement(actual, expected_value, tolerance)
        if tested.device == "cpu" and any(a.tobytes() != b.tobytes() for a, b in zip(*values[:2], strict=True)):
            raise RuntimeError("the result changed between the first call and a later one")
        runs["ferro"].append(metrics)
        runs["xla"].append(reference_metrics)
    row = {backend: {key: min(run[key] for run in runs[backend]) for key in RATIOS} for backend in runs}
    return row | {key: row["xla"][key] / row["ferro"][key] for key in RATIOS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    sides.add_options(parser)
    parser.add_argument("--suite", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--only", default="", help="comma-separated substrings of workload names")
    parser.add_argument("--rounds", type=int, default=1, help="measurements per backend; the best is reported")
    parser.add_argument("--seconds", type=float, default=0.5, help="warm-up time, and timed time")
    parser.add_argument("--at-least", nargs="*", default=[], metavar="FIGURE=RATIO", help="needed for exit status 0")
    parser.add_argument("--json", help="also write the results to this file")
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        measure_workload(options, *options.child)
        return 0

    substrings = options.only.split(",")
    names = [name for name in sides.load_module(options.suite).WORKLOADS if any(p in name for p in substrings)]
    rows, failures = {}, {}
    print(f"{'':26}{'steady ms: XLA, Ferro':>28}{'first ms: XLA, Ferro':>28}{'memory':>8}")
    for name in names:
        try:
            row = rows[name] = compare_workload(options, name)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            failures[name] = str(error)
            print(f"{name:26}FAILED {failures[name][:160]}", flush=True)
            continue
        cells = (f"{row['xla'][k] * 1e3:10.3f}{row['ferro'][k] * 1e3:10.3f}{row[k]:7.2f}x" for k in RATIOS[:2])
        print(f"{name:26}{''.join(cells)}{row['memory']:7.2f}x", flush=True)

    summary = {"right": len(rows), "total": len(names)}
    if rows:
        summary |= {key: statistics.geometric_mean(row[key] for row in rows.values()) for key in RATIOS}
        steady = [row["steady"] for row in rows.values()]
        summary |= {"median": statistics.median(steady), "worst": min(steady)}
    if options.json:
        Path(options.json).write_text(json.dumps({"summary": summary, "rows": rows, "failures": failures}))
    print(", ".join(f"{key} {value:.3g}" for key, value in summary.items()))
    minimums = (minimum.split("=") for minimum in options.at_least)
    return 0 if rows and not failures and all(summary[key] >= float(ratio) for key, ratio in minimums) else 1


if __name__ == "__main__":
    sys.exit(main())
