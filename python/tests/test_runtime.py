"""What JAX expects of a runtime: buffers, donation, dispatch and executables."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
double = jax.jit(lambda x: x + x)
double_in_place = jax.jit(lambda x: x + x, donate_argnums=0)


@jax.jit
def count_to(x, trip_count):
    """The compiler cannot know how long this takes, so it is queued."""
    return jax.lax.fori_loop(0, trip_count, lambda _, x: x + 1, x)


def copy_aligned(values, offset=0):
    memory = np.empty(values.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    array = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def run_python(code, **environment):
    command = [sys.executable, "-c", f"import jax\n{code}"]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


def test_ferro_is_the_cpu_backend_unless_switched_off():
    assert "ferro" in jax.devices("cpu")[0].client.platform_version
    assert "ferro" not in run_python("print(jax.devices()[0].client.platform_version)", JAX_FERRO="off")


def test_programs_run_on_the_device_of_their_arguments():
    code = "y = jax.device_put(jax.numpy.ones(2), jax.devices()[2]) + 1; print(y.device.id, y)"
    assert run_python(code, JAX_NUM_CPU_DEVICES="3") == "2 [2. 2.]\n"


@pytest.mark.parametrize("x", [X.T, X[:, ::-1, ::2], np.broadcast_to(X[0, 0], (5, 4)), X[:0], copy_aligned(X, 1)])
def test_any_strides_are_accepted(x):
    assert_array_equal(double(x), x + x)


def test_numpy_shares_memory_both_ways_and_is_never_overwritten():
    host = copy_aligned(X)
    x = jax.device_put(host)
    assert x.unsafe_buffer_pointer() == host.ctypes.data
    y = double_in_place(x)
    view = np.asarray(y)
    assert view.ctypes.data == y.unsafe_buffer_pointer()
    assert_array_equal(double_in_place(y), X * 4)
    assert_array_equal(host, X)
    assert_array_equal(view, X * 2)


def test_adopted_memory_is_held_until_the_buffer_is_deleted():
    host = copy_aligned(X)
    weak_reference, x = weakref.ref(host.base), jax.device_put(host)
    del host
    gc.collect()
    assert weak_reference() is not None
    del x
    jax.device_put(X)
    gc.collect()
    assert weak_reference() is None


@pytest.mark.parametrize("host", [copy_aligned(X), copy_aligned(X, 4), copy_aligned(X).transpose(1, 2, 0)])
def test_dlpack_round_trip(host):
    assert_array_equal(np.from_dlpack(jnp.from_dlpack(host)), host)
    assert_array_equal(double(jnp.from_dlpack(host)), host * 2)


def test_donation_reuses_memory_and_deletes_the_argument():
    x = double(X)
    address = x.unsafe_buffer_pointer()
    y = double_in_place(x)
    assert y.unsafe_buffer_pointer() == address and x.is_deleted()
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        double(x)


def test_a_buffer_cannot_be_donated_twice():
    x = double(X)
    with pytest.raises((RuntimeError, ValueError), match="same buffer twice"):
        jax.jit(lambda x, y: (x + y, y + y), donate_argnums=(0, 1))(x, x)
    assert_array_equal(x, X * 2)


def test_queued_programs_chain_through_donation_copies_and_transfers():
    x = count_to(X, 100_000)
    pinned = jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))
    for _ in range(3):
        x = double_in_place(x)
    assert_array_equal(x, (X + 100_000) * 8)
    assert_array_equal(pinned, X + 100_000)
    assert pinned.sharding.memory_kind == "pinned_host"


def test_many_threads_share_one_executable():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda trip_count: np.asarray(double(count_to(X, trip_count))), range(0, 20_000, 100))
    for trip_count, result in zip(range(0, 20_000, 100), results, strict=True):
        assert_array_equal(result, (X + trip_count) * 2)


def test_explicit_layouts_are_applied():
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    first, second = (Format(Layout(order), sharding) for order in [(1, 2, 0), (2, 1, 0)])
    x = jax.device_put(X, first)
    y = jax.jit(lambda x: x + x, in_shardings=first, out_shardings=second)(x)
    assert y.format.layout.major_to_minor == (2, 1, 0)
    assert_array_equal(x, X)
    assert_array_equal(y, X * 2)


def test_memory_is_counted_and_exhaustion_is_an_exception():
    gc.collect()
    in_use = jax.devices()[0].memory_stats()["bytes_in_use"]
    x = jnp.ones(1 << 20).block_until_ready()
    assert jax.devices()[0].memory_stats()["bytes_in_use"] >= in_use + x.nbytes // 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jnp.zeros((1 << 22, 1 << 22)).block_until_ready()


def test_executables_report_text_cost_and_memory():
    compiled = double_in_place.lower(X).compile()
    assert "add" in compiled.as_text()
    assert compiled.cost_analysis()["flops"] > 0
    memory = compiled.memory_analysis()
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == memory.alias_size_in_bytes == X.nbytes


def test_serialised_executables_load_unless_damaged():
    payload, *trees = serialize_executable.serialize(double.lower(X).compile())
    assert_array_equal(serialize_executable.deserialize_and_load(payload, *trees)(X), X * 2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="damaged"):
        serialize_executable.deserialize_and_load(payload.replace(b"StableHLO_v", b"StableHLO_w"), *trees)


def test_a_lowered_program_has_a_cost_without_being_compiled():
    def layer(x, weights):
        return jax.ffi.ffi_call("unregistered", x)(jnp.tanh(x @ weights) + x)

    cost = jax.jit(layer).lower(np.ones((4, 8), np.float32), np.ones((8, 8), np.float32)).cost_analysis()
    # The matmul, tanh, the addition and the custom call access 4, 2, 3 and 2 times the bytes of `x`.
    assert cost == {"flops": 2 * 4 * 8 * 8 + 32, "transcendentals": 32, "bytes accessed": 11 * 128}
