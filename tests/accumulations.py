"""Reductions, scans, windows, scatters and contractions that are long or depend on their order, for agree.py.

Every expected value comes from NumPy in f64 or from a closed form, since XLA loses precision on some of these.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CASES, EXPECTED, TOLERANCES = {}, {}, {}
F32, BF16, F16, C64 = np.float32, jnp.bfloat16, np.float16, np.complex64
RELATIVE_ERRORS = {F32: 4e-5, C64: 4e-5, BF16: 1e-2, F16: 2e-3}


def add_exact_case(name, function, make_arguments, compute_expected):
    CASES[name] = lambda: jax.jit(function)(*make_arguments())
    EXPECTED[name] = lambda: compute_expected(*make_arguments())
    TOLERANCES[name] = 1e-30


def add_ratio_case(name, function, dtype, shape, count, addend=0.3, tolerance=None):
    """Each element of `function` of an array of `addend` must be `count` addends. `count` may be an array."""

    def compute_ratio():
        result = np.asarray(jax.jit(function)(np.full(shape, addend, dtype))).astype(np.complex128)
        ratio = result / (count() if callable(count) else count) / np.complex128(dtype(addend))
        return np.abs(ratio - 1).max()

    name = f"{name}_{np.dtype(dtype).name}"
    CASES[name], EXPECTED[name] = compute_ratio, lambda: np.float64(0)
    TOLERANCES[name] = tolerance or RELATIVE_ERRORS[dtype]


def make_ties(shape, nan_fraction, dtype=F32):
    generator = np.random.RandomState(sum(shape))
    values = generator.choice([-np.inf, -1, -0.0, 0, 1], shape)
    return (np.where(generator.rand(*shape) < nan_fraction, np.nan, values).astype(dtype),)


def find_extrema(x, axis):
    return x.argmax(axis).astype(np.int32), x.argmin(axis).astype(np.int32), (x.T + 1).argmax().astype(np.int32)


def keep_first_nonzero(a, b):
    return jnp.where(a != 0, a, b)


def compose_affine(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


def make_affine_maps(shape):
    generator = np.random.RandomState(sum(shape))
    return (
        generator.randint(0, 1 << 31, shape).astype(np.uint32) | 1,
        generator.randint(0, 99, shape).astype(np.uint32),
    )


def compose_in_order(scales, offsets, axes):
    result_shape = [extent for axis, extent in enumerate(scales.shape) if axis not in axes]
    scales, offsets = (np.moveaxis(x, axes, range(len(axes))).reshape(-1, *result_shape) for x in (scales, offsets))
    suffixes = np.cumprod(scales[::-1], 0, np.uint32)[::-1]
    later_scales = np.concatenate([suffixes[1:], np.ones_like(suffixes[:1])])
    return suffixes[0], (offsets * later_scales).sum(0, np.uint32)


def keep_last_maximum(left, right):
    takes_left = left[0] > right[0]
    return jnp.where(takes_left, left[0], right[0]), jnp.where(takes_left, left[1], right[1])


for shape, axis in [((37,), 0), ((5000,), 0), ((70_001,), 0), ((40, 300), 1), ((300, 40), 0), ((3, 20_000), 1)]:
    suffix = f"{'x'.join(map(str, shape))}_axis_{axis}"
    for dtype, nan_fraction in [(F32, 0), (F32, 0.02), (BF16, 0.02)]:
        add_exact_case(
            f"argmax_{np.dtype(dtype).name}_{suffix}_nan_{nan_fraction}",
            partial(find_extrema, axis=axis),
            partial(make_ties, shape, nan_fraction, dtype),
            lambda x, axis=axis: find_extrema(x.astype(F32), axis),
        )
    add_exact_case(
        f"last_argmax_{suffix}",
        lambda x, axis=axis: lax.reduce(
            (x, lax.broadcasted_iota(np.int32, x.shape, axis)), (-np.inf, 0), keep_last_maximum, (axis,)
        )[1],
        partial(make_ties, shape, 0),
        lambda x, axis=axis: (x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)).astype(np.int32),
    )

for shape, axes in [((100,), (0,)), ((70_001,), (0,)), ((9, 700), (1,)), ((700, 9), (0,)), ((3, 5, 1111), (0, 2))]:
    add_exact_case(
        f"compose_affine_{'x'.join(map(str, shape))}",
        lambda *maps, axes=axes: lax.reduce(maps, (np.uint32(1), np.uint32(0)), compose_affine, axes),
        partial(make_affine_maps, shape),
        partial(compose_in_order, axes=axes),
    )

add_exact_case(
    "window_of_first_nonzero",
    lambda x: lax.reduce_window(x, np.int32(0), keep_first_nonzero, (1000,), (500,), "VALID"),
    lambda: (np.arange(3000, dtype=np.int32) * (np.arange(3000) % 7 == 3),),
    lambda x: np.array([next(filter(None, x[start:])) for start in range(0, 2001, 500)], np.int32),
)


def slide_window(x, reduce, identity, size, stride, padding, base_dilation, dilation):
    dilated = np.full((len(x) - 1) * base_dilation + 1, identity, x.dtype)
    dilated[::base_dilation] = x
    padded = np.pad(dilated, np.maximum(padding, 0), constant_values=identity)[max(-padding[0], 0) :]
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size - 1) * dilation + 1)
    return reduce(windows[::stride, ::dilation], 1).astype(x.dtype)


for geometry in [(211, 1, (0, 0), 1, 1), (1000, 7, (300, 40), 1, 1), (150, 3, (-5, 9), 2, 3), (997, 997, (0, 0), 1, 1)]:
    size, stride, padding, base_dilation, dilation = geometry
    for combiner, reduce, identity in [(lax.add, np.sum, 0), (lax.max, np.max, -(2**31))]:
        add_exact_case(
            f"window_{reduce.__name__}_of_{size}",
            partial(
                lax.reduce_window,
                init_value=identity,
                computation=combiner,
                window_dimensions=(size,),
                window_strides=(stride,),
                padding=[padding],
                base_dilation=(base_dilation,),
                window_dilation=(dilation,),
            ),
            lambda: (np.random.RandomState(0).randint(-(10**6), 10**6, 4000).astype(np.int32),),
            lambda x, arguments=(reduce, identity, *geometry): slide_window(x, *arguments),
        )


def sum_windows(x, window, strides):
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, window, strides, "VALID")


def scatter_to_origin(updates, length):
    """The indices depend on the data, so that the compiler cannot see that they collide."""
    indices = (updates.reshape(len(updates), -1)[:, 0].real < 0).astype(np.int32)
    return jnp.zeros((length, *updates.shape[1:]), updates.dtype).at[indices].add(updates)[0]


def scatter_overlapping_windows(updates):
    indices = (updates[:, :1] < 0).astype(np.int32)
    return lax.scatter_add(jnp.zeros(8, updates.dtype), indices, updates, lax.ScatterDimensionNumbers((1,), (), (0,)))[
        :2
    ]


def sum_pairs(x):
    zero = np.zeros((), x.dtype)
    return jnp.stack(lax.reduce((x, x), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,)))


def compute_filter_gradient(x):
    convolve = partial(lax.conv, x, window_strides=(1, 1), padding="VALID")
    return jax.grad(lambda kernel: convolve(kernel).sum())(jnp.ones((4, x.shape[1], 1, 1), x.dtype))


for dtype, length in [(F32, 1_000_000), (C64, 300_000), (BF16, 100_000), (F16, 100_000)]:
    add_case = partial(add_ratio_case, dtype=dtype)
    counts = partial(np.arange, 1, length + 1)
    add_case("sum_of_long_rows", jnp.sum, shape=(2, length // 2), count=length)
    add_case("sum_of_columns", lambda x: x.sum(0), shape=(length, 3), count=length)
    add_case("sum_of_pairs", sum_pairs, shape=length, count=length)
    add_case("cumsum", jnp.cumsum, shape=length, count=counts)
    add_case("cumsum_of_columns", lambda x: lax.cumsum(x, 0).T, shape=(length, 3), count=counts)
    add_case("reverse_cumsum", lambda x: lax.cumsum(x, 0, reverse=True)[::-1].T, shape=(length, 2), count=counts)
    add_case("moving_sum", partial(sum_windows, window=(length,), strides=(1,)), shape=length + 999, count=length)
    add_case(
        "box_sum",
        partial(sum_windows, window=(length // 500, 500), strides=(1, 1)),
        shape=(length // 500 + 9, 509),
        count=length,
    )
    add_case("scatter_to_small_array", partial(scatter_to_origin, length=3), shape=length, count=length)
    add_case("scatter_to_large_array", partial(scatter_to_origin, length=length // 2), shape=length, count=length)
    add_case(
        "scatter_of_rows",
        partial(scatter_to_origin, length=9000),
        shape=(length // 10 + 60_000, 4),
        count=length // 10 + 60_000,
    )
    add_case("dot_of_vectors", lambda x: x @ (x / x), shape=length, count=length)
    add_case("matrix_times_vector", lambda x: (x[:, 0] / x[:, 0]) @ x, shape=(length, 20), count=length)
    add_case("gram_matrix", lambda x: (x / x).T @ x, shape=(length, 20), count=length)
    if dtype != C64:
        add_case("scatter_of_overlapping_windows", scatter_overlapping_windows, shape=(70_000, 2), count=70_000)
        add_case("filter_gradient", compute_filter_gradient, shape=(length // 10_000, 4, 100, 100), count=length)
        add_case(
            "long_convolution",
            lambda x: jnp.convolve(x, (x / x)[:-63], "valid"),
            shape=length + 63,
            count=length,
        )

for dtype in (BF16, F16):
    add_ratio_case("scatter_to_sparse_array", partial(scatter_to_origin, length=2_000_000), dtype, 5000, 5000)
add_ratio_case("scatter_past_2_to_the_24", partial(scatter_to_origin, length=1), F32, 30_000_000, 30_000_000, addend=1)
add_ratio_case("cumsum_of_long_row", lambda x: jnp.cumsum(x)[-1], F32, 30_000_000, 30_000_000)
