"""Scenarios that could crash or hang a process, for ``test_stress.py``: ``SCENARIO [ARGUMENT]``."""

import contextlib
import ctypes
import functools
import gc
import hashlib
import itertools
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

X = np.arange(1, 5, dtype=np.float32)
SMALL, LARGE = X, np.arange(1 << 16, dtype=np.float32)
# Only a hang takes this many seconds.
TIMEOUT_SECONDS = 120


@jax.jit
def count_to(x, end):
    """Never terminates if `end` is negative."""
    return lax.while_loop(lambda s: s[0] != end, lambda s: ((s[0] + 1) & 0xFFFFFF, s[1] + 1), (0, x))[1]


def create_counted_loop(iteration_count):
    """Increments each element. This is a batch-parallel loop on many elements, and one kernel on a few."""
    return lambda x: lax.fori_loop(0, iteration_count, lambda _, y: jnp.where(y < 1e6, y + 1, 0), x)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {TIMEOUT_SECONDS} s"
        time.sleep(0.05)


def assert_backend_works():
    assert_array_equal(jnp.sort(-LARGE) + 1, 1 - LARGE[::-1])


def expect_interrupt(function_under_test):
    """`function_under_test` never returns, and must raise KeyboardInterrupt whenever the signal arrives."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05, 60)  # Python drops an exception that it raises in a finaliser.
        jax.block_until_ready(function_under_test())
    signal.setitimer(signal.ITIMER_REAL, 0)


def interrupt_loop(x):
    for _ in range(5):
        assert_array_equal(count_to(x, 3), x + 3)
    expect_interrupt(lambda: count_to(x, -1))


def interrupt_counted_loops():
    """Each would take hours. The sharded one has no collective, so only the first device sees the signal."""
    loop = create_counted_loop(2**31 - 1)
    nested = jax.vmap(lambda x: lax.fori_loop(0, 1000, lambda _, y: loop(y), x))
    sharded = jax.device_put(LARGE, jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x")))
    for function, x in [(jax.vmap(loop), LARGE), (nested, LARGE), (nested, SMALL), (jax.vmap(loop), sharded)]:
        expect_interrupt(functools.partial(jax.jit(function).lower(x).compile(), x))


def interrupt_concurrent_loops():
    """The signal stops an endless loop on a worker, whether or not the calling thread's own loop has ended."""
    compiled = jax.jit(lambda x, y, m, n: (count_to(x, m), count_to(y, n))).lower(SMALL, SMALL, 0, 0).compile()
    for counts in [(-1, -1), (100_000, -1)]:
        expect_interrupt(functools.partial(compiled, SMALL, SMALL, *counts))
    assert_array_equal(compiled(SMALL, -SMALL, 3, 5), [SMALL + 3, 5 - SMALL])


def interrupt_callbacks():
    def body(state):
        x = count_to(state[1], 100)
        return state[0], jax.pure_callback(lambda x: x - 100, x, x)

    repeat = jax.jit(lambda should_loop, x: lax.while_loop(lambda state: state[0], body, (should_loop, x)))
    repeat(False, LARGE)
    for _ in range(10):
        expect_interrupt(lambda: repeat(True, LARGE))
    assert_array_equal(repeat(False, LARGE)[1], LARGE)


def check_returning_signal_handler():
    """A handler that returns leaves the program running, and may itself use JAX."""
    recorded, zeros = [], jnp.zeros(LARGE.shape)

    def handle(*_):
        recorded.append(float(jnp.sum(X)))
        if len(recorded) < 5:
            signal.setitimer(signal.ITIMER_REAL, 0.02)

    count_to(zeros, 0).block_until_ready()
    signal.signal(signal.SIGALRM, handle)
    handle()
    while len(recorded) < 5:
        assert_array_equal(count_to(zeros, 30_000), np.full(LARGE.shape, 30_000))
    assert set(recorded) == {10}


def interrupt_inline():
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_num_cpu_devices", 2)
    check_returning_signal_handler()
    interrupt_counted_loops()
    interrupt_loop(SMALL)
    interrupt_loop(LARGE)
    interrupt_concurrent_loops()
    interrupt_callbacks()
    assert_backend_works()


def interrupt_anywhere():
    """The first loop has been quick so far, and the second is new."""
    interrupt_loop(LARGE)
    compiled = count_to.lower(SMALL, 0).compile()
    expect_interrupt(lambda: compiled(SMALL, -1))


def exit_in_flight(kind):
    global live_arrays
    if kind == "infinite":
        count_to(LARGE, -1)
    elif kind == "batched":
        jax.jit(jax.vmap(create_counted_loop(2**31 - 1)))(LARGE)
        time.sleep(0.1)
    elif kind == "referenced":
        live_arrays = count_to(LARGE, -1) + 1
        live_arrays.copy_to_host_async()
    elif kind == "compiling":
        programs = [jax.jit(lambda x, n=n: count_to(jnp.tanh(x + n), 300)).lower(LARGE).compile() for n in range(30)]
        live_arrays = [program(LARGE) for program in programs]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(live_arrays))  # as a library that never releases its arrays would


def run_in_child(function_under_test):
    if (child := os.fork()) == 0:
        signal.alarm(TIMEOUT_SECONDS)
        function_under_test()
        os._exit(0)  # as `multiprocessing` does; the destructors of jaxlib would crash
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, status


def fork():
    """Programs are compiled in the parent, since jaxlib's own threads do not survive a fork. Their kernels are not."""
    zeros = np.zeros((256, 256), np.float32)
    executables = [jax.jit(lambda x, n=n: count_to(jnp.tanh(x @ x) + n, 50)).lower(zeros).compile() for n in range(8)]

    def check(n, in_flight):
        assert_array_equal(executables[n](zeros), zeros + 50 + n)
        try:
            assert_array_equal(in_flight, zeros + 49 + n)
        except jax.errors.JaxRuntimeError as error:
            assert "when the process forked" in str(error)

    for n in range(1, 7, 2):
        in_flight = executables[n - 1](zeros)
        run_in_child(functools.partial(check, n, in_flight))
        assert_array_equal(in_flight, zeros + 49 + n)
    run_in_child(functools.partial(check, 7, count_to(SMALL, -1)))


def fork_during_calls(fork_count="150"):
    """Three threads call the programs and read the arrays that each child then uses."""
    small, large = jnp.asarray(SMALL), jnp.ones((256, 256))
    calls = [
        (lambda x: x + 1, small),
        (lambda x: [x * n for n in range(64)][-1], small),
        (lambda x: x @ x @ x @ x, large),
    ]
    calls += [(lambda x: lax.fori_loop(0, 8, lambda _, y: y @ x / 256, x), large)]
    calls = [(jax.jit(function).lower(x).compile(), x) for function, x in calls]
    expected = [np.asarray(program(x)) for program, x in calls]
    is_stopped = threading.Event()

    def check_calls():
        for (program, x), result in zip(calls, expected, strict=True):
            assert np.array_equal(program(x), result)

    def repeat_calls(program, x):
        while not is_stopped.is_set():
            program(x).block_until_ready()

    threads = [threading.Thread(target=repeat_calls, args=call) for call in calls[1:]]
    for thread in threads:
        thread.start()
    try:
        for _ in range(int(fork_count)):
            run_in_child(check_calls)
    finally:
        is_stopped.set()
        for thread in threads:
            thread.join()


def run_during_infinite_program():
    """Another thread's non-terminating program delays only the programs that need its result."""
    infinite_results = []
    thread = threading.Thread(target=lambda: infinite_results.append(count_to(LARGE, -1)))
    thread.start()
    thread.join()
    signal.alarm(TIMEOUT_SECONDS)
    x = jnp.ones((700, 700))
    assert_array_equal(count_to(x @ x, 5), x * 705)
    assert not (infinite_results[0] + 1).is_ready()


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def release_idle_memory():
    """Large arrays, small arrays, temporaries and the scratch of library kernels; and then no thread wakes up."""

    def count_wakeups():
        (task,) = [task for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "ferro-idle\n"]
        return [line for line in (task / "status").read_text().splitlines() if "ctxt_switches" in line]

    def has_no_wakeups():
        before = count_wakeups()
        time.sleep(1)
        return count_wakeups() == before

    def allocate(scale):
        arrays = [jnp.full(scale * 50_000, index, np.float32) for index in range(8)]
        arrays += [jnp.full(10_000, index, np.float32) for index in range(scale * 20)]
        arrays += [jax.jit(lambda x: jnp.fft.irfft(jnp.fft.rfft(x))[jnp.argsort(x)].sum())(jnp.ones(scale << 14))]
        jax.block_until_ready(arrays)

    allocate(1)
    before = get_resident_bytes()
    allocate(128)
    jax.clear_caches()
    gc.collect()
    wait_until(lambda: get_resident_bytes() - before < 24 << 20)
    wait_until(has_no_wakeups)


def print_library_hashes():
    """The shapes reach every partitioning of the matmuls, convolutions, sorts and FFTs."""
    random = np.random.default_rng(0)

    def convolve(x, filters):
        return lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def get_filter_gradient(x, filters, cotangent):
        return jax.vjp(lambda filters: convolve(x, filters), filters)[1](cotangent)[0]

    matmuls = [(300, 500, 200), (24, 40_000, 24), (64, 3000, 64), (1, 3000, 700), (700, 3000, 1), (3, 300_000, 1)]
    cases = [(jnp.matmul, (m, k), (k, n)) for m, k, n in matmuls]
    cases += [(jnp.matmul, (6, 40, 5000), (6, 5000, 40)), (convolve, (4, 32, 32, 32), (3, 3, 32, 32))]
    cases += [(convolve, (1, 4, 4, 1024), (3, 3, 1024, 64)), (convolve, (2, 300, 300, 1), (5, 5, 1, 1))]
    cases += [(get_filter_gradient, (16, 32, 32, 16), (3, 3, 16, 16), (16, 32, 32, 16))]
    cases += [
        (jnp.argsort, (3, 50_000)),
        (jnp.fft.fft, (4099, 16)),
        (jnp.fft.fft, (301, 250)),
        (jnp.fft.rfft2, (3, 200, 300)),
    ]
    for function, *shapes in cases:
        result = jax.jit(function)(*(random.standard_normal(shape, np.float32) for shape in shapes))
        print(function.__name__, shapes, hashlib.sha256(np.asarray(result).tobytes()).hexdigest())


@contextlib.contextmanager
def limit_address_space(headroom_bytes):
    size = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    original_limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + headroom_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, original_limits)


def release_cached_memory():
    """A failed allocation releases the blocks of deleted arrays, which a limited call could otherwise reuse."""
    allocate = jax.jit(lambda: jnp.arange(1 << 28)).lower().compile()
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"), limit_address_space(4 << 20):
        allocate().block_until_ready()


def run_under_rising_limits(function_under_test):
    """Raises RLIMIT_AS by 12 MiB per attempt. Each attempt must fail cleanly, until one succeeds."""
    for attempt in itertools.count():
        try:
            with limit_address_space((4 + 12 * attempt) << 20):
                result = jax.block_until_ready(function_under_test())
        except jax.errors.JaxRuntimeError as error:
            assert "RESOURCE_EXHAUSTED" in str(error), error
        else:
            assert attempt > 0, "the first attempt succeeded under the lowest limit"
            return result


def exhaust_memory():
    arrays, x = [], jnp.ones(1000)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"), limit_address_space(96 << 20):
        while True:
            arrays.append((x + x).block_until_ready())


def run_with_memory_limits():
    assert_backend_works()
    exhaust_memory()
    for kind in ("matmul", "sort", "fft", "qr", "svd"):
        check_limited_library_kernel(kind)
    assert_backend_works()


def check_limited_library_kernel(kind):
    function, shape = {
        "sort": (lambda x: jnp.argsort(x)[:8], (1 << 22,)),
        "fft": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x))[:8], (1 << 22,)),
        "matmul": (lambda x: (x @ x.T)[::64, ::64], (1 << 12, 64)),
        "qr": (lambda x: jnp.linalg.qr(x)[1], (1 << 20, 4)),
        "svd": (lambda x: jnp.linalg.svd(x, full_matrices=False)[2], (1 << 20, 4)),
    }[kind]
    x = jnp.asarray(np.random.default_rng(0).random(shape, np.float32))
    lowered = jax.jit(function).lower(x)
    compiled = run_under_rising_limits(lowered.compile) if kind == "fft" else lowered.compile()
    release_cached_memory()
    assert_array_equal(run_under_rising_limits(lambda: compiled(x)), compiled(x))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("done", flush=True)
