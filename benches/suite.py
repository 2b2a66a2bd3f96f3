"""Types and helpers for suites of workloads. compare.py reads a suite's `WORKLOADS`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import lax


class Workload(NamedTuple):
    build: Callable  # NumPy generator -> (function, arguments)
    x64: bool
    tolerance: float  # on the norm of the error, relative to the result's


class Suite(dict[str, Workload]):
    def add(self, x64: bool = False, tolerance: float = 1e-4) -> Callable:
        """A decorator that adds a workload under its function's name."""

        def register(build: Callable) -> Callable:
            self[build.__name__] = Workload(build, x64, tolerance)
            return build

        return register


def normal(rng, *shape, scale=1.0):
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(scale)


def weights(rng, *shape):
    return normal(rng, *shape, scale=np.prod(shape[:-1]) ** -0.5)


def conv(x, w, stride=1, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )
