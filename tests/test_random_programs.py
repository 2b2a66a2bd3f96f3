"""Random programs give the results and run the callbacks that they do on XLA, and the same bits on both executors.

`SEEDS=1000:3000 pytest tests/test_random_programs.py` runs more of them.
"""

import os

import jax
import numpy as np
import pytest
from executors import run_on_both_executors, run_on_platform
from numpy.testing import assert_allclose, assert_array_equal
from random_programs import OPAQUE_ZERO, generate_program, take_effects

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:100").split(":")))


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("seed", SEEDS)
@jax.enable_x64(True)
def test_program_agrees_with_xla(seed, monkeypatch):
    inputs = {}
    jax.eval_shape(lambda: generate_program(seed, inputs))
    program = jax.jit(lambda arguments: generate_program(seed, arguments))
    take_effects()
    expected, expected_effects = (
        run_on_platform(program, inputs | {OPAQUE_ZERO: np.int32(0)}, "xla_cpu"),
        take_effects(),
    )
    exact, rounded = run_on_both_executors(program, inputs, monkeypatch, donate=seed % 2)
    assert take_effects() == expected_effects + expected_effects
    for actual, expected_value in zip(exact, expected[0], strict=True):
        assert_array_equal(actual, expected_value, strict=True)
    for actual, expected_value in zip(rounded, expected[1], strict=True):
        assert_allclose(actual, expected_value, rtol=0, atol=1e-3 * np.abs(expected_value).max(initial=1))
