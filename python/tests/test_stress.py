"""Nothing hangs, crashes or gives a wrong value: under many threads, signals, forks, exits and memory limits."""

import contextlib
import functools
import gc
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from stress_worker import LARGE, SMALL, X, count_to, create_counted_loop, wait_until

import jax_plugins.ferro

WORKER = Path(__file__).with_name("stress_worker.py")
COMMAND = Path(jax_plugins.ferro.__file__).with_name("ferro")
# Only a hang takes this many seconds.
TIMEOUT_SECONDS = 600

add_in_place = jax.jit(lambda x, y: x + y, donate_argnums=0)


@pytest.mark.parametrize(
    "scenario",
    [
        "interrupt_inline",
        "interrupt_anywhere",
        "fork",
        "fork_during_calls",
        "run_during_infinite_program",
        "release_idle_memory",
        "run_with_memory_limits",
        *(f"exit_in_flight {kind}" for kind in ("infinite", "batched", "referenced", "compiling")),
    ],
)
def test_scenario_in_subprocess(scenario):
    process = subprocess.run(
        [sys.executable, WORKER, *scenario.split()], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert (process.returncode, process.stdout) == (0, "done\n"), process.stderr


def get_bytes_in_use():
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def test_sixteen_threads_compile_run_donate_and_delete(caplog):
    caplog.set_level("CRITICAL", "jax")  # A record of an exception would keep its arrays.

    def fail_on_odd(n):
        return n if n % 2 == 0 else 1 // 0

    checked = jax.jit(lambda x, n: x + jax.pure_callback(fail_on_odd, n, n))

    def function_under_test(n):
        x = (SMALL, LARGE)[n // 2 % 2]
        first = jax.jit(lambda x: count_to(x, 20) * n)(x)
        second, unread = count_to(first, n), count_to(first, 50)
        first.delete()
        unread.delete()
        third = add_in_place(second, x)
        # JAX raises the second from its fast path.
        failure = pytest.raises((RuntimeError, ValueError), match="ZeroDivisionError")
        with failure if n % 2 else contextlib.nullcontext():
            assert_array_equal(checked(third, n), (x + 20) * n + 2 * n + x)
        assert_array_equal(third, (x + 20) * n + n + x)

    before = get_bytes_in_use()
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(function_under_test, range(96)))
    jax.clear_caches()
    wait_until(
        lambda: get_bytes_in_use() < before + LARGE.nbytes
    )  # The programs whose results were deleted may still run.


def test_results_pass_between_threads_before_they_are_ready():
    x = LARGE
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread in [first, second] * 20:
            x = thread.submit(lambda x: add_in_place(count_to(x, 300), 1), x).result()
    assert_array_equal(x, LARGE + 40 * 301)


@pytest.mark.parametrize(("size", "iteration_count"), [(1 << 14, 20_001), (1 << 22, 101)])
def test_batch_parallel_loop_keeps_its_state_across_cancellation_checks(size, iteration_count):
    x = jnp.arange(size, dtype=jnp.float32) % 1000
    assert_array_equal(jax.jit(jax.vmap(create_counted_loop(iteration_count)))(x), x + iteration_count)
    step = lambda index, pair: (pair[1] + index % 3, pair[0])
    actual = jax.jit(lambda x: lax.fori_loop(0, iteration_count, step, (x, -x)))(x)
    offsets = functools.reduce(lambda pair, index: step(index, pair), range(iteration_count), (0, 0))
    assert_array_equal(actual, (offsets[0] - x, offsets[1] + x))


def test_library_kernels_give_the_same_bits_on_any_thread_count():
    def get_hashes(thread_count):
        environment = os.environ | {"FERRO_THREADS": str(thread_count)}
        command = [sys.executable, WORKER, "print_library_hashes"]
        return subprocess.check_output(command, env=environment, text=True, timeout=TIMEOUT_SECONDS).splitlines()

    expected = get_hashes(1)
    for thread_count in (2, 7, 64):
        assert get_hashes(thread_count) == expected, thread_count


def test_command_binds_archive_entries_to_the_names_that_jax_writes(tmp_path):
    def function(a, params, c):
        return a + 10 * params["w"] + 100 * params["b"] + 1000 * c

    one, two, three, four = X
    arguments = one, {"w": two, "b": three}, four
    (tmp_path / "text.mlir").write_text(jax.jit(function).lower(*arguments).as_text(debug_info=True))
    (tmp_path / "bytecode.mlirbc").write_bytes(jax.export.export(jax.jit(function))(*arguments).mlir_module_serialized)
    np.savez(tmp_path / "inputs.npz", one, c=four, **arguments[1])
    for program in ("text.mlir", "bytecode.mlirbc"):
        assert subprocess.check_output([COMMAND, "run", program, "inputs.npz"], cwd=tmp_path) == b"f32[] 4321.0\n"


def test_a_callback_that_exits_ends_only_its_own_caller():
    exit_in_callback = jax.jit(lambda x: jax.pure_callback(lambda _: sys.exit(3), x, x))
    with pytest.raises(SystemExit, match="3"):
        jax.block_until_ready(exit_in_callback(SMALL))
    with ThreadPoolExecutor(1) as thread, pytest.raises((RuntimeError, ValueError), match="SystemExit"):
        thread.submit(exit_in_callback, SMALL).result()


def test_a_failure_is_reported_identically_on_every_call():
    huge = jax.jit(lambda x: jnp.broadcast_to(x, (1 << 22, 1 << 22)))
    failed = huge(1.0)
    first = jax.jit(lambda x: x[0, 0])
    for _ in range(4):
        results = [huge(1.0), first(failed)]
        for result in results:
            with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
                result.block_until_ready()


def test_the_command_reports_a_lack_of_memory(tmp_path):
    """JAX would abort first, on its own copies of the program."""
    size, program = 1 << 24, tmp_path / "constant.mlir"
    program.write_text(f"""func.func @main() -> tensor<{size}xui8> {{
      %c = stablehlo.constant dense<"0x{"0107" * (size // 2)}"> : tensor<{size}xui8>
      return %c : tensor<{size}xui8>
    }}""")
    for megabytes in itertools.count(192, 24):
        command = ["prlimit", f"--as={megabytes << 20}", COMMAND, "run", program]
        process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        if process.returncode == 0:
            break
        assert process.returncode == 1 and "memory" in process.stderr, process.stderr
    assert megabytes > 192 and "1 7 1 7" in process.stdout
