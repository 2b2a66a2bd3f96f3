#!/usr/bin/env python3
"""Time the input and output paths of a program, on XLA and on Ferro, on tiny inputs and on very large ones.

Each probe runs in a fresh process for each backend. `command` needs the package xla-cpu-pjrt, from tests/tools.txt.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import latency
import numpy as np
from latency import measure_seconds

# A label, the shape of an array of f32, the calls in one timing, and the unit.
SIZES = [("8 floats", (2, 4), 300, "us"), ("200 MB", (5000, 10_000), 1, "ms")]
UNITS = {"us": 1e6, "ms": 1e3}


def measure_each_size(create_cases, sizes=SIZES):
    """`create_cases` takes a NumPy array, and returns the functions to time, by name."""
    import jax

    metrics = {}
    for size, shape, call_count, unit in sizes:
        for name, call in create_cases(np.random.default_rng(0).random(shape, np.float32)).items():
            elapsed = measure_seconds(
                lambda call=call: jax.block_until_ready(call()), call_count, 7 if call_count > 1 else 4
            )
            metrics[f"{name}, {size}, {unit}"] = UNITS[unit] * elapsed
    return metrics


def measure_transfers(_engine):
    import jax
    import jax.numpy as jnp

    def create_cases(host):
        x, corner = jnp.array(host), jax.jit(lambda x: x[0, 0])
        pinned = x.sharding.with_memory_kind("pinned_host")
        return {
            "device_put": lambda: jax.device_put(host),
            "device_put, transposed": lambda: jax.device_put(host.T),
            "device_put, every other column": lambda: jax.device_put(host[:, ::2]),
            "device_put, reversed": lambda: jax.device_put(host[::-1, ::-1]),
            "NumPy argument of a jit": lambda: corner(host),
            "NumPy operand of an eager op": lambda: x + host,
            "eager op and np.asarray": lambda: np.asarray(-x),
            "copy to another memory": lambda: jax.device_put(x, pinned),
            "DLPack out and in": lambda: jnp.from_dlpack(np.from_dlpack(x).copy()),
        }

    return measure_each_size(create_cases)


def measure_callbacks(_engine):
    import jax
    import jax.numpy as jnp
    from jax.experimental import io_callback

    def call_host(x):
        return jax.pure_callback(np.asarray, x, x)

    functions = {
        "pure_callback": jax.jit(call_host),
        "ordered io_callback": jax.jit(lambda x: io_callback(np.asarray, x, x, ordered=True)),
        "debug.callback": jax.jit(lambda x: (jax.debug.callback(lambda _: None, x), x[0, 0])),
    }

    def create_cases(host):
        x = jnp.array(host)
        return {name: lambda function=function: function(x) for name, function in functions.items()}

    x, loop = jnp.ones(8), jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: call_host(x), x))
    return measure_each_size(create_cases) | {
        "pure_callback in a loop, us": 1e3 * measure_seconds(lambda: loop(x).block_until_ready(), 1, 5)
    }


def build_network(layers, width):
    """Returns a function that captures its weights as constants, and its argument."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_embedded_constants_max_bytes", -1)  # or JAX would pass them as arguments
    weights = np.random.default_rng(0).standard_normal((layers, width, width), np.float32) / np.float32(width**0.5)

    def apply(x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x

    return apply, np.ones((8, width), np.float32)


MODELS = {"1 kB": (4, 8), "200 MB": (50, 1000)}


def measure_constants(_engine):
    """Each time is from a lowered program to its first result."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    metrics = {}
    with tempfile.TemporaryDirectory() as directory:
        for size, dimensions in MODELS.items():
            function, x = build_network(*dimensions)

            def time_first_result(function=function, x=x):
                jax.clear_caches()
                lowered = jax.jit(function).lower(x)
                return 1e3 * measure_seconds(lambda: lowered.compile()(x).block_until_ready())

            jax.config.update("jax_enable_compilation_cache", False)
            metrics[f"compile, {size} of constants, ms"] = min(time_first_result() for _ in range(2))
            jax.config.update("jax_enable_compilation_cache", True)
            jax.config.update("jax_compilation_cache_dir", directory)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            compilation_cache.reset_cache()
            time_first_result()
            metrics[f"persistent cache hit, {size} of constants, ms"] = min(time_first_result() for _ in range(2))
            compiled = jax.jit(function).lower(x).compile()
            warm = measure_seconds(lambda compiled=compiled, x=x: compiled(x).block_until_ready(), 10, 5)
            metrics[f"warm call, {size} of constants, ms"] = 1e3 * warm
    return metrics


def measure_command(engine):
    """The whole process of `ferro run`."""
    import jax
    import xla_plugins.xla_cpu_pjrt as xla
    from jaxlib.mlir.dialects import stablehlo

    import jax_plugins.ferro

    plugin = ["--plugin", Path(xla.__path__[0], "xla_cpu_pjrt.so")] if engine == "xla" else []
    command_prefix, metrics = [Path(jax_plugins.ferro.__file__).with_name("ferro"), "run", *plugin], {}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)

        def time_command(*arguments):
            return 1e3 * measure_seconds(
                lambda: subprocess.run([*command_prefix, *arguments], check=True, capture_output=True), 1, 2
            )

        for size, dimensions in MODELS.items():
            function, x = build_network(*dimensions)
            np.save("x.npy", x)
            lowered = jax.jit(function).lower(x)
            Path("text").write_text(lowered.as_text())
            Path("bytecode").write_bytes(stablehlo.serialize_portable_artifact(lowered.compiler_ir(), "1.0.0"))
            for form in ("text", "bytecode"):
                metrics[f"{form} with {size} of constants, ms"] = time_command(form, "x.npy")
        for size, shape, *_ in SIZES:
            x = np.ones(shape, np.float32)
            Path("text").write_text(jax.jit(lambda x: -x).lower(x).as_text())
            np.save("x.npy", x)
            np.save("fortran.npy", np.asfortranarray(x))
            np.savez("x.npz", x)
            metrics[f".npy in and out, {size}, ms"] = time_command("text", "x.npy", "-o", "y.npy")
            metrics[f".npz in and out, {size}, ms"] = time_command("text", "x.npz", "-o", "y.npz")
            metrics[f"transposed .npy in, {size}, ms"] = time_command("text", "fortran.npy")
    return metrics


def measure_portable(_engine):
    """Ferro without LLVM, compared with XLA with it."""
    os.environ["FERRO_EXECUTOR"] = "portable"
    import jax
    import jax.numpy as jnp

    functions = {
        "tanh(2x + 1)": jax.jit(lambda x: jnp.tanh(2 * x + 1)),
        "softmax": jax.jit(jax.nn.softmax),
        "column sums": jax.jit(lambda x: x.sum(0)),
        "scan over rows": jax.jit(lambda x: jax.lax.scan(lambda sum, row: (0.9 * sum + row, None), x[0], x)[0]),
    }

    def create_cases(host):
        x = jnp.array(host)
        return {name: lambda function=function: function(x) for name, function in functions.items()}

    return measure_each_size(create_cases)


if __name__ == "__main__":
    latency.main(__doc__, measure_transfers, measure_callbacks, measure_constants, measure_command, measure_portable)
