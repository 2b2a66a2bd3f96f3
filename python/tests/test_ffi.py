"""Custom calls: C++ handlers built against jaxlib's header, and Python callbacks."""

import ctypes
import gc
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-w", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    library, capsule = ctypes.CDLL(str(path)), jax.ffi.pycapsule
    type_id = ctypes.c_void_p.in_dll(library, "counter_id")
    jax.ffi.register_ffi_type("counter", {"type_id": capsule(type_id), "type_info": capsule(library.counter_info)})
    jax.ffi.register_ffi_target("affine", capsule(library.affine))
    jax.ffi.register_ffi_target("add_index", capsule(library.add_index))
    stages = {"instantiate": capsule(library.start_counter), "execute": capsule(library.count)}
    jax.ffi.register_ffi_target("count", stages)
    return library


def call_affine(scale):
    call = jax.ffi.ffi_call("affine", X)
    return call(X, scale=np.float32(scale), offsets=np.array([10, 20]), label="abc", nested={"extra": np.int32(100)})


def test_attributes_scratch_and_thread_pool(library):
    np.testing.assert_array_equal(call_affine(2), X * 2 + 133)


def test_a_handler_error_keeps_its_code_and_message(library):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"INVALID_ARGUMENT.*the scale is negative"):
        call_affine(-1).block_until_ready()


def test_futures_aliases_and_layouts(library):
    layouts = {"input_layouts": [(1, 0)], "output_layouts": (1, 0)}
    x = jnp.asarray(X)
    y = jax.ffi.ffi_call("add_index", X, input_output_aliases={0: 0}, **layouts)(x)
    np.testing.assert_array_equal(y, X + np.arange(6).reshape(3, 2).T)
    np.testing.assert_array_equal(x, X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="not in place"):
        jax.ffi.ffi_call("add_index", X)(x).block_until_ready()


def test_state_lives_as_long_as_its_executable(library):
    call = jax.ffi.ffi_call("count", jax.ShapeDtypeStruct((), np.float32), has_side_effect=True)
    count = jax.jit(lambda: call(start=np.float32(5)))
    assert [float(count()) for _ in range(3)] == [5, 6, 7]
    del count
    jax.clear_caches()
    gc.collect()
    assert ctypes.c_int.in_dll(library, "live_counters").value == 0


def test_state_of_a_handler_built_against_ffi_0_2(library):
    handler = jax.ffi.pycapsule(library.legacy_count)
    jax.ffi.register_ffi_target("legacy_count", {"instantiate": handler, "execute": handler})
    count = jax.jit(jax.ffi.ffi_call("legacy_count", jax.ShapeDtypeStruct((), np.float32), has_side_effect=True))
    assert [float(count()) for _ in range(3)] == [7, 8, 9]


@pytest.mark.parametrize("minor_version", [0, 99])
def test_a_handler_of_an_unsupported_version_is_rejected(library, minor_version):
    jax.devices()
    target, reported = f"version_{minor_version}", ctypes.c_int.in_dll(library, "reported_minor_version")
    reported.value = 3
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library.report_version))
    reported.value = minor_version
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"{target} was built for FFI version 0\.{minor_version};"):
        jax.ffi.ffi_call(target, X)(X)


def call_untyped(library, target, api_version, opaque, results=X):
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(library, target)), api_version=0)
    call = jax.ffi.ffi_call(target, results, custom_call_api_version=api_version, legacy_backend_config=opaque)
    return jax.block_until_ready(call(X, X + 1))


@pytest.mark.parametrize("opaque", [None, "ignored"])
def test_the_original_untyped_api(library, opaque):
    np.testing.assert_array_equal(call_untyped(library, "untyped_add", 1, opaque), 2 * X + 1)


def test_the_untyped_api_passes_several_results_as_a_list(library):
    np.testing.assert_array_equal(call_untyped(library, "untyped_swap", 2, None, (X, X)), (X + 1, X))


@pytest.mark.parametrize("message", ["short", "a message that is too long to be stored inside a string"])
def test_an_untyped_handler_gets_its_opaque_string_and_reports_a_failure(library, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"INTERNAL.*{message}"):
        call_untyped(library, "untyped_fail", 3, message)


def test_a_typed_handler_does_not_take_an_untyped_call(library):
    with pytest.raises(jax.errors.JaxRuntimeError, match="untyped custom call to affine"):
        jax.ffi.ffi_call("affine", X, custom_call_api_version=2)(X)


def test_a_missing_handler_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match="No FFI handler registered for nowhere"):
        jax.ffi.ffi_call("nowhere", X)(X)


@pytest.mark.parametrize("dtype", ["bool", "int2", "uint4", "float4_e2m1fn", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_callbacks_carry_any_array(dtype, shape):
    x = (np.arange(np.prod(shape, dtype=int)) % 3 + 1).reshape(shape).astype(dtype)
    result = jax.ShapeDtypeStruct(shape[::-1], x.dtype)
    y = jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x).T, result, x))(x)
    np.testing.assert_array_equal(y, x.T)


def test_a_callback_may_return_empty_arrays_with_nonempty_ones():
    empty, full = jax.jit(lambda x: jax.pure_callback(lambda x: (x[:0], x + 1), (X[:0], X), x))(X)
    assert empty.shape == (0, 3)
    np.testing.assert_array_equal(full, X + 1)


def test_ordered_callbacks_may_call_jax():
    recorded = []

    def record(x):
        recorded.append(float(jnp.sum(x)))

    @jax.jit
    def program(x):
        io_callback(record, None, x, ordered=True)
        io_callback(record, None, x + x, ordered=True)

    program(X)
    program(X + 1)
    jax.effects_barrier()
    assert recorded == [15, 30, 21, 42]


def test_a_callback_exception_reaches_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.pure_callback(lambda _: 1 / 0, X, x))(X).block_until_ready()
