"""A dot's `algorithm`, read from JAX's bytecode, decides whether its operands are rounded."""

import jax
import numpy as np
import pytest
from jax import lax

# 1 + 2**-9 is exact in f16 and TF32, and rounds to 1 in bf16.
ELEMENT = 1 + 2**-9
EXPECTED_ELEMENTS = dict.fromkeys(["default", "high", "highest", "F32_F32_F32", "TF32_TF32_F32"], ELEMENT)
EXPECTED_ELEMENTS |= {"BF16_BF16_F32": 1, "BF16_BF16_F32_X3": ELEMENT, "BF16_BF16_F32_X6": ELEMENT}


@pytest.mark.parametrize(("precision", "element"), EXPECTED_ELEMENTS.items())
def test_algorithm_rounds_only_wider_operands(precision, element):
    x = np.full((4, 16), ELEMENT, np.float32)
    # JAX rejects some algorithms when it lowers for a CPU.
    traced = jax.jit(lambda x: lax.dot(x, x.T, precision=precision)).trace(x)
    result = traced.lower(lowering_platforms=("tpu",)).compile()(x)
    np.testing.assert_array_equal(result, np.full((4, 4), 16 * element**2, np.float32))
