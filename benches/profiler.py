#!/usr/bin/env python3
"""What tracing costs each workload, and how much of a call its kernels account for.

    profiler.py
    profiler.py --only lstm --keep traces

Calls with and without a trace alternate, and the fastest of each are compared. `kernels` is the time of the kernels
in the fastest call over that of the call, as its Python caller sees it. JAX's tracing of Python functions is off.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import sides

CALL = "call"


def time_fastest_call(call, seconds: float, clock=time.perf_counter) -> float:
    times = []
    while len(times) < 3 or sum(times) < seconds:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def compute_kernel_fraction(trace_directory: Path) -> float:
    from jax.profiler import ProfileData

    planes = ProfileData.from_file(str(max(trace_directory.rglob("*.xplane.pb")))).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    call = min((event for event in events if event.name == CALL), key=lambda event: event.duration_ns)
    nested_events = (event for event in events if call.start_ns <= event.start_ns < call.end_ns)
    kernels = (event for event in nested_events if dict(event.stats).get("category") == "kernel")
    return sum(kernel.duration_ns for kernel in kernels) / call.duration_ns


def measure_workload(workload, options: argparse.Namespace, trace_directory: Path) -> tuple[float, float, float]:
    import jax

    jax.config.update("jax_enable_x64", workload.x64)
    function, args = workload.build(np.random.default_rng(0))
    function, args = jax.jit(function), jax.device_put(args)
    settings = jax.profiler.ProfileOptions()
    settings.python_tracer_level = 0

    def call() -> None:
        jax.block_until_ready(function(*args))

    call()
    time_fastest_call(call, 4 * options.seconds)
    off, on = [], []
    for _ in range(options.rounds):
        off.append(time_fastest_call(call, options.seconds, options.clock))
        session = jax._src.lib._profiler.ProfilerSession(settings)
        on.append(time_fastest_call(call, options.seconds, options.clock))
        session.stop()
    with jax.profiler.trace(trace_directory, profiler_options=settings):
        for _ in range(10):
            with jax.profiler.TraceAnnotation(CALL):
                call()
    return min(off), min(on), compute_kernel_fraction(trace_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suite", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--only", help="workloads, separated by commas")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.03, help="duration of the calls in each round")
    clocks = {"action": "store_const", "const": time.process_time, "default": time.perf_counter, "dest": "clock"}
    parser.add_argument("--cpu-time", **clocks, help="for a busy machine, with FERRO_THREADS=1")
    parser.add_argument("--keep", type=Path, help="a directory for the trace of each workload")
    options = parser.parse_args()
    backend = sides.Backend("ferro", "cpu")
    backend.set_environment()
    backend.initialize()
    workloads = sides.load_module(options.suite).WORKLOADS

    print(f"{'workload':24}{'off, ms':>10}{'on, ms':>10}{'cost':>8}{'kernels':>9}")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only.split(",") if options.only else workloads:
            off, on, kernel_fraction = measure_workload(
                workloads[name], options, (options.keep or Path(scratch)) / name
            )
            ratios.append(on / off)
            print(f"{name:24}{1e3 * off:10.3f}{1e3 * on:10.3f}{on / off - 1:8.1%}{kernel_fraction:9.1%}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios) - 1:.1%}, worst {max(ratios) - 1:.1%}")


if __name__ == "__main__":
    main()
