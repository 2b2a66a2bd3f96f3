"""Runs a program on XLA and on both of Ferro's executors."""

import jax
import numpy as np
from numpy.testing import assert_array_equal


def run_on_platform(program, inputs, platform, donate=False):
    arguments = jax.device_put(jax.tree.map(np.copy, inputs), jax.devices(platform)[0])
    # A new function each time, or JAX would reuse the executable.
    function = jax.jit(lambda arguments: program(arguments), donate_argnums=0 if donate else ())
    with jax.default_device(jax.devices(platform)[0]):
        return jax.tree.map(np.array, function(arguments))


def run_on_both_executors(program, inputs, monkeypatch, donate=False):
    """Ferro's results, which are the same on both executors."""
    results = []
    for executor in ("portable", "llvm"):
        monkeypatch.setenv("FERRO_EXECUTOR", executor)
        results.append(run_on_platform(program, inputs, "cpu", donate))
    jax.tree.map(assert_array_equal, *results)
    return results[0]


def run_on_ferro_and_xla(program, inputs, monkeypatch, donate=False):
    """Ferro's results and XLA's."""
    return run_on_both_executors(program, inputs, monkeypatch, donate), run_on_platform(program, inputs, "xla_cpu")


def measure_temporary_bytes(function, *arguments):
    """Compiles `function` for the default back end, and returns the size of its temporary memory."""
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
