"""Bad input gets an exception that names the cause, and the backend remains usable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from programs import compile_text, execute

NEGATE = """
func.func @main(%x: tensor<{0}>) -> tensor<{0}> {{
  %y = stablehlo.negate %x : tensor<{0}>
  return %y : tensor<{0}>
}}"""


@pytest.fixture(autouse=True)
def assert_backend_works():
    yield
    assert jnp.arange(4).sum() == 6


@pytest.mark.parametrize(
    ("shapes", "dtype", "cause"),
    [
        ([(5,)], "float32", r"f32\[5\]"),
        ([(4,)], "int32", r"32\[4\]"),
        ([], "float32", "0"),
        ([(4,)] * 2, "float32", "2"),
    ],
)
def test_arguments_must_match_the_parameters(shapes, dtype, cause):
    executable = compile_text(NEGATE.format("4xf32"))
    with pytest.raises(JaxRuntimeError, match=f"INVALID_ARGUMENT.*{cause}"):
        execute(executable, *(jnp.ones(shape, dtype) for shape in shapes))


def test_a_deleted_buffer_is_rejected():
    x = jnp.ones(4)
    negate = jax.jit(lax.neg).lower(x).compile()
    x.delete()
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        negate(x)


@pytest.mark.parametrize("shape", [(1 << 22,) * 2, (1 << 25,) * 2, (1 << 29,) * 2], ids=str)
def test_a_result_too_large_for_memory(shape):
    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(lambda x: lax.broadcast(x, shape))(1.0).block_until_ready()


def test_a_temporary_too_large_for_memory():
    with pytest.raises(JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(lambda x: jnp.sort(jnp.sin(x[:, None] + x))[0, 0])(np.ones(1 << 21, np.float32)).block_until_ready()


@pytest.mark.parametrize(("tensor", "cause"), [("1x" * 65 + "f32", "rank"), ("?xf32", "dynamic shapes")])
def test_types_past_the_limits(tensor, cause):
    with pytest.raises(JaxRuntimeError, match=f"UNIMPLEMENTED.*{cause}"):
        compile_text(NEGATE.format(tensor))


def test_compiler_options_must_be_xlas():
    assert jax.jit(lambda x: x + 1, compiler_options={"xla_cpu_enable_fast_math": True})(1) == 2
    with pytest.raises(JaxRuntimeError, match="No such compile option: 'fast'"):
        jax.jit(lambda x: x + 1, compiler_options={"fast": True})(1)
