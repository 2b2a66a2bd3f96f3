"""The runtime's tests, for pytest in a process whose default platform is one of Ferro's GPUs."""

import ctypes
import gc
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, serialize_executable, topologies
from numpy.testing import assert_allclose, assert_array_equal

from jax_plugins import ferro

jax.config.update("jax_default_matmul_precision", "highest")
DEVICE = jax.devices()[0]
PLATFORM = DEVICE.client.platform_version.split()[-1]
requires_native_api = pytest.mark.skipif(PLATFORM not in ("cuda", "rocm"), reason="needs streams and addresses")
requires_cuda = pytest.mark.skipif(PLATFORM != "cuda", reason="needs CUDA")
requires_graphs = pytest.mark.skipif(os.environ.get("FERRO_GPU_EXECUTION") == "streams", reason="needs graphs")
requires_mock = pytest.mark.skipif(DEVICE.device_kind != "Mock", reason="counts the mock driver's calls")


def make_random(*shape: int) -> np.ndarray:
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def get_mock_call_count(function: str) -> int | None:
    """Returns how often `function` has enqueued work, or None unless the driver is the mock."""
    return ctypes.CDLL("libcuda.so.1").get_mock_call_count(function.encode()) if DEVICE.device_kind == "Mock" else None


def assert_matches_cpu(function, *arguments, library: str) -> None:
    """Runs often enough for a graph to be recorded and replayed."""
    expected = jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))
    arguments = jax.device_put(arguments)
    # Compiling calls the library too, even if its result is then rejected.
    jitted = jax.jit(function).lower(*arguments).compile()
    call_count, host_ops = get_mock_call_count(library), ferro.host_ops()
    for _ in range(3):
        assert_allclose(jitted(*arguments), expected, rtol=1e-4, atol=1e-3)
    assert call_count is None or PLATFORM == "rocm" or get_mock_call_count(library) > call_count
    assert ferro.host_ops() == host_ops


def test_the_platform_is_ferros():
    assert DEVICE.client.platform_version.startswith("ferro")
    assert os.environ["JAX_FERRO"] == PLATFORM


@pytest.mark.parametrize(
    "value", [np.arange(7, dtype=np.uint8), make_random(30, 5).T, np.zeros((0, 3), np.int32), np.True_]
)
def test_transfers_preserve_values(value):
    array = jax.device_put(value)
    for device in jax.devices():
        assert_array_equal(jax.device_put(array, device, may_alias=False), value, strict=True)


def test_each_device_runs_programs():
    for device in jax.devices():
        result = jax.jit(lambda x: x * 2)(jax.device_put(np.arange(4), device))
        assert (result.tolist(), result.device) == ([0, 2, 4, 6], device)


def test_a_donated_buffer_is_reused_unless_it_is_shared():
    step = jax.jit(lambda x, y: x + y, donate_argnums=0)
    x, y = jax.device_put((make_random(100), make_random(100)))
    address = x.unsafe_buffer_pointer()
    x, donor = step(x, y), x
    assert donor.is_deleted()
    assert x.unsafe_buffer_pointer() == address
    assert_array_equal(x, 2 * make_random(100))
    assert_array_equal(y, make_random(100))


def test_memory_is_counted_reused_and_survives_exhaustion():
    gc.collect()
    before, double = DEVICE.memory_stats()["bytes_in_use"], jax.jit(lambda x: x * 2)
    x = jax.device_put(np.ones(1 << 16, np.float32))
    assert DEVICE.memory_stats()["bytes_in_use"] == before + x.nbytes
    x = double(x)
    pooled = DEVICE.memory_stats()["pool_bytes"]
    for _ in range(100):
        x = double(x)
    assert DEVICE.memory_stats()["pool_bytes"] == pooled
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(lambda: [jnp.full(1 << 40, 1, jnp.uint8)])()[0].block_until_ready()
    assert np.asarray(x)[0] == 2.0**101


@pytest.mark.parametrize("trip_count", [0, 1, 2, 7])
def test_loops_whose_carries_swap(trip_count):
    def body(state):
        count, a, b = state
        return count + 1, jnp.roll(b, 1) + a.sum() * 0, jnp.roll(a, 1) + 1

    a, b = make_random(20_000), make_random(20_000)[::-1]
    loop = jax.jit(lambda n, a, b: lax.while_loop(lambda state: state[0] < n, body, (0, a, b)))
    arguments = jax.device_put((trip_count, a, b))
    for _ in range(trip_count):
        a, b = np.roll(b, 1), np.roll(a, 1) + 1
    for _ in range(3):
        assert_array_equal(loop(*arguments)[1:], [a, b])


@pytest.mark.parametrize("carry_count", [1, 3])
def test_nested_loops_and_branches(carry_count):
    def program(trip_count, arrays):
        def shift(arrays):
            return [jnp.roll(x, 1) + 1 for x in arrays[1:] + arrays[:1]]

        def body(state):
            index, arrays = state
            branches = [
                lambda arrays: arrays,
                lambda arrays: lax.fori_loop(0, 3, lambda _, arrays: shift(arrays), arrays),
                lambda arrays: lax.fori_loop(0, index % 4, lambda _, arrays: shift(arrays), arrays),
                lambda arrays: [x[::-1] for x in arrays],
            ]
            return index + 1, shift(lax.switch(index % 5, branches, arrays))

        return lax.while_loop(lambda state: state[0] < trip_count, body, (0, arrays))[1]

    arrays = [np.arange(20_011, dtype=np.int32) * (factor + 1) for factor in range(carry_count)]
    jitted, on_cpu = jax.jit(program), jax.device_put(arrays, jax.devices("cpu")[0])
    device_arrays = jax.device_put(arrays)
    for trip_count in [0, 1, 2, 3, 7, 8, 9]:
        assert_array_equal(jitted(trip_count, device_arrays), jitted(trip_count, on_cpu))


@requires_mock
@requires_graphs
@requires_cuda
def test_the_host_reads_no_condition_of_a_repeated_or_long_loop():
    loop = jax.jit(lambda x, limit: lax.while_loop(lambda x: x[0] < limit, lambda x: jnp.roll(x, 1) + 1, x))
    x, limit = jax.device_put((np.zeros(70_001, np.float32), np.float32(90)))
    copy_counts = [get_mock_call_count("cuMemcpyAsync")]
    for _ in range(2):
        assert np.asarray(loop(x, limit))[0] == 90
        copy_counts.append(get_mock_call_count("cuMemcpyAsync"))
    first_count, second_count = np.diff(copy_counts)
    assert (first_count < 80, second_count < 10) == (True, True)


@pytest.mark.parametrize("trip_count", [6, 7, 301])
def test_counted_loops_whose_carries_rotate(trip_count):
    def body(_, state):
        a, b, c = state
        return jnp.roll(b, 1), jnp.roll(c, 1) + 1, jnp.roll(a, 1)

    state = tuple(np.arange(30_000, dtype=np.int32) * factor for factor in (1, 2, 3))
    arguments, loop = jax.device_put(state), jax.jit(lambda state: lax.fori_loop(0, trip_count, body, state))
    for _ in range(trip_count):
        state = np.roll(state[1], 1), np.roll(state[2], 1) + 1, np.roll(state[0], 1)
    for _ in range(3):
        assert_array_equal(loop(arguments), state)


def test_branches():
    choose = jax.jit(lambda index, x: lax.switch(index, [jnp.cumsum, jnp.sort, jnp.negative], x))
    x = make_random(3000)
    for index, expected in [(0, np.cumsum(x)), (1, np.sort(x)), (2, -x), (9, -x), (0, np.cumsum(x))]:
        assert_allclose(choose(index, x), expected, atol=1e-3)


def test_repeated_programs_see_new_inputs():
    step, launches = (
        jax.jit(lambda x: jnp.sort(jnp.cumsum(x - x.min()))[::-1] % 7),
        get_mock_call_count("cuGraphLaunch"),
    )
    expected = np.arange(5000, dtype=np.int32) % 5
    x = jax.device_put(expected)
    for _ in range(8):
        x, expected = step(x), np.sort(np.cumsum(expected - expected.min()))[::-1] % 7
    assert_array_equal(x, expected)
    if launches is not None:
        assert (get_mock_call_count("cuGraphLaunch") > launches) == (os.environ.get("FERRO_GPU_EXECUTION") != "streams")


def test_threads_share_a_program():
    step = jax.jit(lambda x: jnp.cumsum(x - x.min()) % 3 + x.min(), donate_argnums=0)

    def run(start: int) -> None:
        expected = np.arange(start, start + 3000, dtype=np.int32)
        x = jax.device_put(expected)
        for _ in range(10):
            x, expected = step(x), np.cumsum(expected - expected.min()) % 3 + expected.min()
        assert_array_equal(x, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(8)))


def test_callbacks_run_in_order_and_may_use_the_device():
    recorded = []

    @jax.jit
    def program(x):
        def body(x, _):
            io_callback(lambda x: recorded.append(int(x[0])), None, x, ordered=True)
            return jax.pure_callback(lambda x: np.asarray(jax.device_put(x, DEVICE) + 1), x, x) * 2, None

        return lax.scan(body, x, length=3)[0]

    assert program(np.arange(3, dtype=np.int8)).tolist() == [14, 22, 30]
    assert recorded == [0, 2, 6]


def test_failures_on_the_host_reach_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.pure_callback(lambda x: 1 // 0, x, x + 1))(jnp.ones(2)).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="No FFI handler registered for nowhere"):
        jax.ffi.ffi_call("nowhere", make_random(2))(make_random(2))
    error, _ = checkify.checkify(jax.jit(lambda x: checkify.check(x > 0, "not positive")))(-1)
    assert "not positive" in error.get()


def test_decompositions_work_and_are_counted_when_on_the_host():
    a, before = make_random(100, 100), ferro.host_ops().get("eig", 0)
    assert_allclose(np.sort_complex(jnp.linalg.eigvals(a)), np.sort_complex(np.linalg.eigvals(a)), atol=1e-3)
    assert ferro.host_ops()["eig"] == before + 1
    assert_allclose(jnp.linalg.eigvalsh(a + a.T), np.linalg.eigvalsh(a + a.T), atol=1e-3)
    assert_allclose(a @ np.asarray(jnp.linalg.solve(a, a[0])), a[0], atol=1e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_small_decompositions_pass_lapack_ratio_tests(dtype):
    def decompose(a, definite):
        lower = jnp.linalg.cholesky(definite)
        return (
            jnp.linalg.qr(a),
            lax.linalg.lu(a),
            lower,
            lax.linalg.triangular_solve(lower, a, left_side=True, lower=True),
        )

    def compute_norms(x):
        return np.linalg.norm(x, 1, axis=(1, 2))

    order = 24
    dense = make_random(order, order) + (1j * make_random(order, order).T if dtype == np.complex64 else 0)
    indices, identity = np.arange(order), np.eye(order)
    grades = 0.5**indices
    families = [dense, np.ones_like(dense), dense[indices % 3], (indices[:, None] + indices) % 2, np.triu(dense)]
    families += [grades[:, None] * dense * grades, identity + 1e-6 * dense]
    scales = np.repeat([1, 2.0**-90, 2.0**110], len(families))[:, None, None]
    a = (np.stack(families * 3) * scales).astype(dtype)
    definite = (a + a.conj().mT + 8 * order * scales * identity).astype(dtype)
    outputs = jax.jit(decompose)(a, definite)
    permutation = np.asarray(outputs[1][2])
    (q, r), (lu, _, _), lower, x = jax.tree.map(lambda output: np.asarray(output, np.complex128), outputs)
    permuted = np.take_along_axis(a, permutation[:, :, None], 1)
    relative_residuals = {
        "orthogonality": compute_norms(q.conj().mT @ q - identity),
        "qr": compute_norms(q @ r - a) / compute_norms(a),
        "lu": compute_norms((np.tril(lu, -1) + identity) @ np.triu(lu) - permuted) / compute_norms(a),
        "cholesky": compute_norms(lower @ lower.conj().mT - definite) / compute_norms(definite),
        "solve": compute_norms(lower @ x - a) / (compute_norms(lower) * compute_norms(x)),
    }
    for name, residuals in relative_residuals.items():
        ratios = residuals / (order * np.finfo(dtype).eps)
        assert (ratios < 30).all(), f"{name}: {ratios}"


def test_rng_draws_new_numbers_each_time():
    draw, host_ops = jax.jit(lambda: lax.rng_uniform(2.0, 3.0, (1000,))), ferro.host_ops()
    first, second = np.asarray(draw()), np.asarray(draw())
    assert 2 <= first.min() < 2.1 and 2.9 < first.max() < 3
    assert (first != second).mean() > 0.99
    assert ferro.host_ops() == host_ops


def test_cost_analysis_counts_each_iteration():
    power = jax.jit(lambda x: lax.fori_loop(0, 10, lambda _, y: x @ y, x))
    assert power.lower(make_random(128, 128)).compile().cost_analysis()["flops"] == pytest.approx(20 * 128**3, rel=0.01)


def test_cost_analysis_needs_no_compilation():
    cost = jax.jit(lambda x: jnp.exp(x @ x)).lower(make_random(8, 8)).cost_analysis()
    assert (cost["flops"], cost["transcendentals"]) == (2 * 8**3, 8**2)


def test_a_serialised_executable_runs():
    compiled = jax.jit(lambda x: x + 1).lower(np.arange(3)).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=[DEVICE]
    )
    assert loaded(np.arange(3)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "matmul",
    [
        lambda a, b: a[0] @ b[0] + b[1, 0],
        lambda a, b: a[1, 1:].T @ a[0, 1:],
        lambda a, b: jnp.einsum("bmk,bkn->bnm", a, b),
        lambda a, b: jnp.einsum("bmk,bnk->bmn", a, a[:, 3:]),
    ],
)
def test_matmuls(matmul):
    assert_matches_cpu(matmul, make_random(2, 100, 85), make_random(2, 85, 90), library="cublasLtMatmul")


@pytest.mark.parametrize(
    ("input_shape", "kernel_shape", "layout", "options"),
    [
        ((2, 8, 16, 17), (16, 8, 3, 3), None, {}),
        ((2, 32, 30, 8), (3, 3, 4, 16), ("NHWC", "HWIO", "NHWC"), {"window_strides": (2, 1), "feature_group_count": 2}),
        (
            (8, 180, 4),
            (3, 8, 16),
            ("CWN", "WIO", "WNC"),
            {"padding": [(2, -1)], "window_strides": (2,), "lhs_dilation": (4,), "rhs_dilation": (3,)},
        ),
    ],
)
def test_convolutions(input_shape, kernel_shape, layout, options):
    options = {
        "window_strides": (1,) * (len(input_shape) - 2),
        "padding": "SAME",
        "dimension_numbers": layout,
    } | options
    arrays = make_random(*input_shape), make_random(*kernel_shape)
    assert_matches_cpu(
        lambda x, w: lax.conv_general_dilated(x, w, **options), *arrays, library="cudnnConvolutionForward"
    )


@pytest.mark.parametrize(("operand", "library"), [(0, "BackwardData"), (1, "BackwardFilter")])
@pytest.mark.parametrize(("layout", "padding"), [("NHWC", "SAME"), ("NCHW", [(1, 1), (5, 0)])])
def test_gradients_of_convolutions(operand, library, layout, padding):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (2, 3), padding, None, (1, 2), (layout, "HWIO", layout))

    arrays = make_random(4, 16, 16, 16), make_random(3, 2, 16, 48)
    cotangent = make_random(*jax.eval_shape(convolve, *arrays).shape)
    assert_matches_cpu(
        lambda x, w, y: jax.vjp(convolve, x, w)[1](y)[operand], *arrays, cotangent, library="cudnnConvolution" + library
    )


@pytest.mark.parametrize(
    "transform",
    [
        jnp.fft.fft,
        jnp.fft.ifft2,
        lambda z: jnp.fft.rfft2(z.real),
        jnp.fft.irfft,
        lambda z: jnp.fft.irfft(z, 17),
        jnp.fft.irfft2,
        jnp.fft.irfftn,
    ],
)
def test_ffts(transform):
    assert_matches_cpu(transform, make_random(3, 4, 9) + 1j * make_random(3, 4, 9)[::-1], library="cufftExec")


def test_a_call_that_cannot_be_recorded_stays_on_the_stream():
    assert_matches_cpu(lambda x: jnp.fft.fftn(x * 1j).real, make_random(3, 4, 5), library="cufftExec")


@pytest.mark.skipif(PLATFORM != "cuda", reason="needs NVRTC")
def test_a_program_compiled_for_a_described_device_runs_on_a_real_one():
    target = "sm_" + DEVICE.compute_capability.replace(".", "")
    mesh = jax.sharding.Mesh(topologies.get_topology_desc(target, "cuda").devices, "devices")
    shape = jax.ShapeDtypeStruct((3,), np.int32, sharding=jax.NamedSharding(mesh, jax.P()))
    serialised = serialize_executable.serialize(jax.jit(lambda x: x * 3).lower(shape).compile())
    loaded = serialize_executable.deserialize_and_load(*serialised, execution_devices=[DEVICE])
    assert loaded(np.arange(3, dtype=np.int32)).tolist() == [0, 3, 6]


@requires_native_api
def test_dlpack_shares_memory_and_donation_does_not_overwrite_it():
    array = jax.jit(lambda x: x * 2)(make_random(64))
    view = jax.dlpack.from_dlpack(array)
    assert view.unsafe_buffer_pointer() == array.unsafe_buffer_pointer()
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=0)(view), 2 * make_random(64) + 1)
    assert_array_equal(array, 2 * make_random(64))


@requires_cuda
@pytest.mark.parametrize("offset", [0, 1], ids=["view", "copy"])
@pytest.mark.parametrize("producer", ["own_stream", "default_stream", "unnamed_stream"])
def test_an_imported_array_waits_for_its_producer(producer, offset):
    driver, device, size = ctypes.CDLL("libcuda.so.1"), jax.devices()[-1], 1 << 20
    owner = jax.device_put(np.zeros(size, np.uint8), device).block_until_ready()
    context, stream, address = ctypes.c_void_p(), ctypes.c_void_p(1), owner.unsafe_buffer_pointer()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device.local_hardware_id) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    if producer == "own_stream":
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    for value in range(1, 200):
        assert driver.cuMemsetD8Async(ctypes.c_void_p(address), value, ctypes.c_size_t(size), stream) == 0
    interface = {"data": (address + offset, False), "shape": (size - offset,), "typestr": "|u1"}
    interface |= {"version": 2} if producer == "unnamed_stream" else {"version": 3, "stream": stream.value}
    imported = jnp.asarray(SimpleNamespace(__cuda_array_interface__=interface))
    assert imported.device == device
    assert_array_equal(imported, np.full(size - offset, 199))


@requires_native_api
@pytest.mark.parametrize("size", [0, 5])
def test_an_array_interface_is_imported_without_the_vendors_plugin(size):
    owner = jax.device_put(make_random(size)).block_until_ready()
    address = owner.unsafe_buffer_pointer() if size else 0
    interface = {"data": (address, False), "shape": (size,), "typestr": "<f4", "version": 3}
    assert_array_equal(jnp.asarray(SimpleNamespace(__cuda_array_interface__=interface)), make_random(size))


@requires_cuda
@pytest.mark.skipif(DEVICE.device_kind == "Mock", reason="needs a GPU")
@pytest.mark.parametrize("is_default_stream", [True, False])
def test_a_cupy_array_is_imported_after_its_kernels(is_default_stream):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream.null if is_default_stream else cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(1 << 26, cupy.float32)
        for _ in range(2):  # The second iteration compiles nothing, so the producer is still running at the import.
            array.fill(0)
            for _ in range(200):
                array += 1
            assert float(jnp.asarray(array).min()) == 200


@requires_cuda
@pytest.mark.skipif(DEVICE.device_kind == "Mock", reason="needs a GPU")
def test_a_pytorch_tensor_is_imported_after_its_kernels():
    tensor = pytest.importorskip("torch").zeros(1 << 26, device="cuda")
    for _ in range(2):  # The second iteration compiles nothing, so the producer is still running at the import.
        tensor.zero_()
        for _ in range(200):
            tensor += 1
        assert float(jnp.asarray(tensor).min()) == 200


@requires_native_api
@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_arrays_in_host_memory_take_no_device_memory(kind):
    def get_sharding(device, memory_kind):
        return jax.NamedSharding(jax.sharding.Mesh([device], "devices"), jax.P(), memory_kind=memory_kind)

    gc.collect()
    x, before = make_random(1 << 16), DEVICE.memory_stats()["bytes_in_use"]
    on_host = jax.device_put(x, get_sharding(DEVICE, kind))
    double = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) * 2, out_shardings=on_host.sharding)
    doubled = double(on_host).block_until_ready()
    assert (doubled.sharding.memory_kind, DEVICE.memory_stats()["bytes_in_use"]) == (kind, before)
    for target_kind in (kind, "device"):
        assert_array_equal(jax.device_put(doubled, get_sharding(jax.devices()[-1], target_kind)), 2 * x)


def test_transfers_are_ordered_with_the_kernels_that_they_overlap():
    step, results = jax.jit(lambda x: x + 1, donate_argnums=0), []
    for value in range(6):
        x = step(jax.device_put(np.full(1 << 19, value, np.int32)))
        x.copy_to_host_async()
        results.append(x if value % 2 else step(x))
    assert [np.unique(x).tolist() for x in results] == [[2], [2], [4], [4], [6], [6]]


@requires_mock
def test_staging_memory_is_not_reused_after_an_event_fails():
    x = make_random(12_345)
    allocation_count = get_mock_call_count("cuMemHostAlloc")
    for _ in range(6):
        ctypes.CDLL("libcuda.so.1").fail_next_mock_call(b"cuEventRecord")
        with pytest.raises(jax.errors.JaxRuntimeError, match="EventRecord"):
            jax.device_put(x).block_until_ready()
    # The pool may have had a few blocks of this size. Reuse would need at most one more.
    assert get_mock_call_count("cuMemHostAlloc") > allocation_count + 1
    assert_array_equal(jax.device_put(x), x)


@requires_mock
def test_waits_sleep_in_the_driver():
    sleeping_count = get_mock_call_count("sleeping wait")
    jax.device_put(make_random(9)).block_until_ready()
    assert (get_mock_call_count("sleeping wait") > sleeping_count, get_mock_call_count("spinning wait")) == (True, 0)


@requires_mock
@requires_graphs
def test_destroying_a_graph_does_not_synchronize_the_device():
    function, x = jax.jit(lambda x: jnp.sort(-x)), jax.device_put(np.arange(5000, dtype=np.int32))
    destroyed_count = get_mock_call_count("cuGraphExecDestroy")
    for _ in range(3):
        function(x).block_until_ready()
    function.clear_cache()
    del function
    gc.collect()
    assert get_mock_call_count("cuGraphExecDestroy") > destroyed_count
    assert get_mock_call_count("cuCtxSynchronize") == 0


@requires_mock
@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_copies_between_devices_use_peer_access():
    direct_count = get_mock_call_count("direct peer copy")
    assert_array_equal(jax.device_put(jax.device_put(make_random(9)), jax.devices()[1]), make_random(9))
    assert (get_mock_call_count("direct peer copy"), get_mock_call_count("staged peer copy")) == (direct_count + 1, 0)


@pytest.mark.skipif(PLATFORM != "cuda" or not shutil.which("c++"), reason="needs CUDA and a C++ compiler")
def test_a_handler_gets_the_stream_and_scratch_memory(tmp_path):
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, Path(__file__).with_name("handler.cc"), "-o", tmp_path / "handler.so"], check=True)
    library = ctypes.CDLL(str(tmp_path / "handler.so"))
    jax.ffi.register_ffi_target("copy", jax.ffi.pycapsule(library.copy), platform="CUDA")
    assert_array_equal(
        jax.jit(lambda x: jax.ffi.ffi_call("copy", x)(x + 1) * 2)(make_random(50)), (make_random(50) + 1) * 2
    )
    jax.ffi.register_ffi_target("untyped_copy", jax.ffi.pycapsule(library.untyped_copy), "CUDA", api_version=0)
    x = make_random(50)
    copy = jax.ffi.ffi_call("untyped_copy", x, custom_call_api_version=1, legacy_backend_config=str(x.nbytes))
    assert_array_equal(jax.jit(lambda x: copy(x + 1) * 2)(x), (x + 1) * 2)


@pytest.mark.skipif(PLATFORM == "rocm", reason="has no device times")
def test_a_trace_has_each_kernel_on_the_device_after_its_launch(tmp_path):
    function, x = jax.jit(lambda x: jnp.sort((jnp.sin(x) @ x.T).sum(0))), jax.device_put(make_random(256, 128))
    for _ in range(3):
        function(x).block_until_ready()
    with jax.profiler.trace(tmp_path):
        function(x).block_until_ready()
        function(x)
    planes = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb")))).planes
    events = {plane.name: [event for line in plane.lines for event in line.events] for plane in planes}
    launches = {dict(event.stats).get("correlation_id"): event.start_ns for event in events["/host:CPU"]}
    kernels = [dict(event.stats, name=event.name, start=event.start_ns) for event in events["/device:GPU:0"]]
    assert all(0 <= kernel["start"] - launches[kernel["correlation_id"]] < 60e9 for kernel in kernels)
    matmuls = [kernel for kernel in kernels if "dot_general (" in kernel["name"] and kernel.get("runs", 1)]
    assert len(matmuls) == 2
    assert "on_device.py:" in matmuls[0]["name"]
    assert matmuls[0]["flops"] == pytest.approx(2 * 256 * 256 * 128, rel=0.01)
