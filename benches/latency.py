#!/usr/bin/env python3
"""Time the overheads outside kernels, on XLA and on Ferro: calls, eager ops, compilation and whole library jobs.

Each probe runs in a fresh process for each backend. The probe `libraries` needs the packages of tests/libraries.txt.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sides

JOBS = str(Path(__file__).parents[1] / "tests/library_jobs.py")


def measure_seconds(function, number=1, repeat=1):
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def measure_calls(_engine):
    import jax
    import jax.numpy as jnp

    x, add, total = jnp.ones(8), jax.jit(lambda x: x + 1), jax.jit(lambda *xs: sum(xs))
    arguments = [x + n for n in range(100)]
    new_shapes = [jax.device_put(np.ones(n, np.float32)) for n in range(9, 60)]
    metrics = {
        "warm call on 8 floats, us": 1e6 * measure_seconds(lambda: add(x).block_until_ready(), 2000, 30),
        "warm call with 100 arguments, us": 1e6
        * measure_seconds(lambda: total(*arguments).block_until_ready(), 300, 30),
        "new eager op, ms": 1e3
        * statistics.median(measure_seconds(lambda y=y: jnp.tanh(y).block_until_ready()) for y in new_shapes),
    }
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(1)
    return metrics | {"CPU in an idle second, ms": 1e3 * (time.process_time() - before)}


def measure_growth(engine):
    import jax
    from jax import lax

    def network(x, w, ops):
        for n in range(ops // 8):
            x = lax.tanh(lax.dot(x, w) + np.float32(n))
            x = x - lax.broadcast_in_dim(lax.reduce_sum(x, (1,)), x.shape, (0,))
        return x

    metrics, args = {}, (np.ones((32, 64), np.float32), np.ones((64, 64), np.float32))
    for ops in (4_000, 40_000) if engine == "ferro" else (4_000,):
        lowered = jax.jit(network, static_argnums=2).lower(*args, ops)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        first = measure_seconds(lambda lowered=lowered: lowered.compile()(*args).block_until_ready())
        metrics[f"first result of {ops} ops, ms"] = 1e3 * first
        metrics[f"memory to compile {ops} ops, MB"] = (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        ) / 1024
    return metrics


def run_jobs():
    """The seconds of each job, and the CPU seconds of all threads while JAX waits for a compilation."""
    import jax
    from jax._src import compiler

    compile_and_load, compile_seconds = compiler.backend_compile_and_load, []

    def compile_with_timer(*args, **options):
        start = time.process_time()
        executable = compile_and_load(*args, **options)
        compile_seconds.append(time.process_time() - start)
        return executable

    compiler.backend_compile_and_load = compile_with_timer
    jobs = sides.load_module(JOBS).CASES
    return {name: measure_seconds(lambda job=job: jax.block_until_ready(job())) for name, job in jobs.items()}, sum(
        compile_seconds
    )


def measure_libraries(_engine):
    return {f"{name}, s": elapsed for name, elapsed in run_jobs()[0].items()}


def measure_compilation(engine):
    """The time of Ferro's lazy and background compilation is read from a trace."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, profiler_options=options):
            compile_seconds = run_jobs()[1]
            time.sleep(1)
        trace = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
        events = (event for plane in trace.planes for line in plane.lines for event in line.events)
        deferred_seconds = sum(event.duration_ns for event in events if event.name in ("LLVM", "interpreter")) / 1e9
    if engine == "ferro" and not deferred_seconds:
        raise RuntimeError("the trace shows no deferred compilation")
    return {"CPU spent compiling the library jobs, s": compile_seconds + deferred_seconds}


def run_probe(probe, backend):
    backend.set_environment()
    backend.initialize()
    return probe(backend.engine)


def main(description, *probes):
    probes_by_name = {probe.__name__.removeprefix("measure_"): probe for probe in probes}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("probes", nargs="*", default=list(probes_by_name), help=f"some of {', '.join(probes_by_name)}")
    for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:  # they slow XLA's LAPACK
        del os.environ[variable]
    print(f"{'':48}{'XLA':>10}{'Ferro':>10}")
    for name in parser.parse_args().probes:
        metrics = []
        for engine in ("xla", "ferro"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                metrics.append(process.submit(run_probe, probes_by_name[name], sides.Backend(engine, "cpu")).result())
        for label, ferro_value in metrics[1].items():
            print(f"{label:48}{metrics[0].get(label, float('nan')):10.3g}{ferro_value:10.3g}", flush=True)


if __name__ == "__main__":
    main(__doc__, measure_calls, measure_growth, measure_libraries, measure_compilation)
