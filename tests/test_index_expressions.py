"""Long chains of views, whose fused index expressions would grow exponentially, compile and give the right elements."""

import jax.numpy as jnp
import numpy as np
import pytest
from executors import run_on_both_executors
from jax import lax
from numpy.testing import assert_array_equal

CHAINS = {
    "transpose": ((30, 50), lambda x: x.T.reshape(x.shape)),
    "transpose_and_add": ((7, 11), lambda x: (x.T + 1).reshape(x.shape)),
    "channel_shuffle": ((2, 60, 5, 5), lambda x: x.reshape(2, 4, 15, 5, 5).swapaxes(1, 2).reshape(x.shape)),
    "reversed_axes": ((3, 5, 7, 2, 11), lambda x: x.T.reshape(x.shape)),
    "reverse": ((6, 35), lambda x: x.reshape(14, 15)[::-1].reshape(10, 21)[:, ::-1].reshape(x.shape)),
    "roll": ((7, 30), lambda x: jnp.roll(x, 2, 0).T.reshape(x.shape)),
    "interior_padding": ((40,), lambda x: lax.pad(x, 0, [(0, 0, 2)])[::2][:40] + 1),
}


@pytest.mark.parametrize(("shape", "view"), CHAINS.values(), ids=CHAINS)
def test_chain_of_views_agrees_with_eager_execution(shape, view, monkeypatch):
    def apply_views(x):
        for _ in range(48):
            x = view(x)
        return x

    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    expected = apply_views(jnp.asarray(x))
    assert_array_equal(run_on_both_executors(apply_views, x, monkeypatch), expected)
