"""Writes `programs/`, one program for each decision of the scheduler. Each docstring says what its plan must show."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# A program keeps its constants, which JAX would otherwise pass as arguments.
jax.config.update("jax_embedded_constants_max_bytes", 1 << 20)

DIRECTORY = Path(__file__).with_name("programs")


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def i32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def program(*arguments, donate=()):
    def write_program(function):
        text = jax.jit(function, donate_argnums=donate).lower(*arguments).as_text()
        (DIRECTORY / f"{function.__name__}.mlir").write_text(f"// {function.__doc__}\n{text}")

    return write_program


@program(f32(1000), f32(1000))
def fuse_elementwise_chain(x, y):
    """A chain of elementwise ops is one kernel, in which the multiply contracts into the add."""
    return jnp.tanh(x * y + 1)


@program(f32(1000), f32(1000))
def keep_difference_of_products(x, y):
    """`a*b - c*d` has no FMA, and the repeated product is computed once."""
    return x * y - (x + 1) * y, x * y


@program(f32(64, 100))
def fuse_producer_into_reduction(x):
    """The producer of a reduction is not stored."""
    return jnp.exp(x).sum(1)


@program(f32(100), f32(100, 100))
def materialize_expensive_broadcast(x, y):
    """A transcendental that is broadcast is stored, and not computed for each row."""
    return jnp.exp(x) * y


@program(f32(1001))
def recompute_cheap_producer(x):
    """A cheap producer with two shifted uses is computed in both."""
    y = x + 1
    return y[1:] - y[:-1]


@program(f32(1001))
def materialize_expensive_producer(x):
    """An expensive producer with two shifted uses is stored."""
    y = jnp.sin(x)
    return y[1:] - y[:-1]


@program(f32(1000))
def fuse_sibling_maps(x):
    """Two maps of one array are one kernel."""
    return jnp.sin(x), jnp.cos(x)


@program(f32(64, 200))
def fuse_sibling_reductions(x):
    """Two reductions along one axis are one kernel."""
    return x.sum(1), x.max(1)


@program(f32(64, 200))
def separate_crossed_reductions(x):
    """Reductions along different axes are separate kernels."""
    return x.sum(1), x.sum(0)


@program(f32(1000))
def stop_fusion_at_barrier(x):
    """The operand of a barrier is stored."""
    return lax.optimization_barrier(jnp.sin(x)) + 1


@program(f32(1000, 3))
def unroll_short_reduction(x):
    """A reduction of three elements is part of its consumer's map."""
    return jnp.sqrt((x * x).sum(1))


@program(f32(1 << 20))
def split_long_reduction(x):
    """A long sum is a sum of chunks."""
    return x.sum()


@program(f32(5000))
def vectorize_argmax(x):
    """argmax does not commute, but runs in lanes."""
    return x.argmax()


@program(i32(5000))
def keep_reduction_order(x):
    """A combiner that does not commute runs in order within each chunk."""
    return lax.reduce(x, 0, lambda a, b: jnp.where(a != 0, a, b), (0,))


@program(f32(100_000))
def split_moving_sum(x):
    """A long window is a window of block totals."""
    return lax.reduce_window(x, 0.0, lax.add, (10_000,), (1,), "VALID")


@program(f32(10_000, 4))
def block_long_scan(x):
    """A long scan along a leading axis is scans of chunks."""
    return jnp.cumsum(x, 0)


@program(f32(8, 1000))
def call_scan_library(x):
    """A scan along the last axis is a library call."""
    return jnp.cumsum(x, 1)


@program(f32(1024, 512))
def tile_softmax(x):
    """The kernels of a large softmax are one tiled fusion, with no temporary of the full size."""
    return jax.nn.softmax(x)


@program(f32(16, 128))
def keep_small_softmax_untiled(x):
    """Arrays that fit in the cache are not tiled."""
    return jax.nn.softmax(x)


@program(f32(1024, 512))
def keep_column_softmax_untiled(x):
    """Rows that depend on each other are not tiled."""
    return x / x.sum(0)


@program(f32(2048, 128), f32(128, 256), f32(256, 64))
def tile_mlp(x, w1, w2):
    """Two matmuls and the activation between them are one tiled fusion."""
    return jax.nn.relu(x @ w1) @ w2


@program(f32(256, 2048), f32(2048, 2048))
def keep_large_weights_untiled(x, w):
    """A matmul whose weights exceed the cache is not tiled."""
    return jax.nn.relu(x @ w)


@program(f32(8, 128, 32), f32(8, 128, 32), f32(8, 128, 32))
def tile_attention(q, k, v):
    """The score matrix exists one tile at a time."""
    return jax.nn.softmax(q @ k.mT) @ v


@program(f32(8, 8), f32(8, 8))
def generate_small_matmul(a, b):
    """A small matmul is generated code."""
    return a @ b


@program(f32(512, 128), f32(128, 3))
def generate_narrow_matmul(a, b):
    """A matmul of three columns is generated code where they would fill at most 3/8 of a register."""
    return a @ b


@program(f32(96, 128), f32(96, 64))
def pass_transpose_as_strides(a, b):
    """The transpose of a matmul's operand is not copied."""
    return a.T @ b


@program(f32(512, 256))
def split_gram_matrix(x):
    """`x.T @ x` computes only the blocks on and below the diagonal."""
    return x.T @ x


@program(f32(256, 256))
def call_transpose_library(x):
    """A large transpose is a library call."""
    return x.T


@program(f32(3, 4096))
def shuffle_few_channels(x):
    """A transpose of three channels is fused with its consumer."""
    return x.T + 1


@program(f32(4, 32, 32, 16), f32(3, 3, 16, 32))
def tile_convolution(x, w):
    """A convolution is a library call, tiled with its activation."""
    return jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")))


@program(f32(1, 32, 14, 14), f32(32, 32, 3, 3), f32(32, 32, 3, 3))
def propagate_convolution_layout(x, first, second):
    """Only the input and the result of NCHW layers are transposed. The filters are cached operands."""
    hidden = jax.nn.relu(lax.conv(x, first, (1, 1), "SAME")) + x
    return lax.conv(
        lax.reduce_window(hidden, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "SAME"), second, (1, 1), "SAME"
    )


@program(f32(200, 200))
def keep_transpose_in_cycle(x):
    """No layout removes the transpose of an array that is also used as it is."""
    return x + x.T


@program(f32(1, 256), f32(16, 256), jax.ShapeDtypeStruct((1024, 256), jnp.int8), f32(2, 1024, 1))
def fuse_dequantization(vector, rows, values, scales):
    """Dequantised weights stay in registers for one row, and in tiles for several."""
    return vector @ (values * scales[0]).T, rows @ (values * scales[1]).T


@program(f32(256, 64), f32(65536, 64))
def select_by_column_blocks(queries, points):
    """The top-k of a wide matmul runs on each tile."""
    return lax.top_k(queries @ points.T, 4)


@program(f32(64, 24))
def pack_constant_once(x):
    """A constant second operand is packed by an initializer."""
    return x @ (np.arange(40 * 24, dtype=np.float32) % 7).reshape(40, 24).T


@program(f32(8, 256), f32(256, 256))
def pack_weights_outside_loop(x, w):
    """A loop-invariant second operand is packed before the loop."""
    return lax.fori_loop(0, 10, lambda _, x: jnp.tanh(x @ w.T), x)


@program(f32(16, 256), f32(6, 256, 256))
def view_layer_weights(x, layers):
    """The weights of each layer are passed by address."""
    return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, layers)[0]


@program(f32(2000), f32(2000))
def hoist_invariant(x, y):
    """`exp(y)` is computed before the loop."""
    return lax.while_loop(lambda x: x[0] < 100, lambda x: x + jnp.exp(y), x)


@program(f32(64), f32(200, 64), f32(64, 64), f32(64, 64))
def batch_loop_prologue(h, xs, w_input, w_state):
    """The input projections of a recurrent network are one matmul before the loop."""
    return lax.scan(lambda h, x: (jnp.tanh(x @ w_input + h @ w_state), None), h, xs)[0]


@program(f32(4, 128), f32(100, 4, 128))
def batch_loop_epilogue(h, xs):
    """A total of outer products is one matmul after the loop."""

    def step(carry, x):
        h = jnp.tanh(carry[0] + x)
        return (h, carry[1] + h.T @ x), None

    return lax.scan(step, (h, jnp.zeros((128, 128))), xs)[0][1]


@program(f32(4096))
def parallelize_batched_loop(x):
    """Each block of independent rows runs the whole loop, stacked outputs included."""
    return lax.scan(lambda x, _: (jnp.sin(x) * 0.9, x), x, length=100)


@program(f32(4096))
def keep_coupled_loop_sequential(x):
    """A loop whose rows read their neighbours is not batch-parallel. Its state is double-buffered."""
    return lax.fori_loop(0, 100, lambda _, x: jnp.sin(jnp.roll(x, 1)), x)


@program(f32(3))
def fuse_small_loop(x):
    """A loop of tiny steps is one function."""
    return lax.fori_loop(0, 10_000, lambda _, x: x + 0.01 * jnp.sin(x[::-1]), x)


@program(f32())
def fuse_conditional_loop(x):
    """A tiny loop with a condition is one function."""
    return lax.while_loop(lambda x: x < 1000, lambda x: x * x + 1, x)


@program(f32(12), f32(12), f32(500, 12))
def carry_repeated_force(position, momentum, weights):
    """A leapfrog step evaluates its force once, because the previous step has the other."""
    compute_force = lambda position: jnp.tanh(weights @ position) @ weights

    def step(_, state):
        momentum = state[1] - 0.01 * compute_force(state[0])
        position = state[0] + 0.02 * momentum
        return position, momentum - 0.01 * compute_force(position)

    return lax.fori_loop(0, 100, step, (position, momentum))


@program(f32(3), f32(5))
def run_loops_concurrently(x, y):
    """Two independent loops are the branches of one step, and their results are combined after it."""
    iterate = lambda x: lax.fori_loop(0, 10_000, lambda _, x: x + 0.01 * jnp.sin(x[::-1]), x / x.sum())
    return iterate(x).sum() + iterate(y).sum()


@program(f32(3), f32(5))
def keep_unbalanced_loops_in_order(x, y):
    """A short loop saves too little time as a branch beside a long one, so both run in the order written."""
    iterate = lambda x, count: lax.fori_loop(0, count, lambda _, x: x + 0.01 * jnp.sin(x[::-1]), x / x.sum())
    return iterate(x, 100_000).sum() + iterate(y, 2000).sum()


@program(f32(16), i32())
def fuse_small_steps(x, index):
    """Consecutive tiny kernels and a branch are one function."""
    return lax.switch(index, [lambda x: jnp.cumsum(x[:12])[::-1].sum() * x, lambda x: x / x.sum()], x - x.mean())


@program(f32(1000, 64), f32(64), i32(), donate=0)
def update_in_place(array, row, index):
    """An update of a donated array copies nothing."""
    return lax.dynamic_update_slice(array, row[None], (index, 0))


@program(f32(1000, 64), f32(64), i32())
def copy_before_update(array, row, index):
    """An update of a parameter that is not donated copies it first."""
    return lax.dynamic_update_slice(array, row[None], (index, 0))


@program(i32(200_000))
def privatize_histogram(indices):
    """A scatter of many updates to a small array has private copies."""
    return jnp.zeros(256, jnp.int32).at[indices].add(1)


@program(i32(2000), f32(2000, 256))
def split_scatter_rows(indices, updates):
    """A scatter of long rows is parallel over strips of those."""
    return jnp.zeros((5000, 256)).at[indices].add(updates)


@program(i32(1000), f32(1000))
def keep_short_scatter(indices, updates):
    """A scatter of few updates is one serial kernel."""
    return jnp.zeros(256).at[indices].add(updates)
