"""Programs for agree.py that are just large enough to reach each kind of kernel, with extents that leave remainders."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CASES = {}
F, H, B, N, C = np.float32, np.float16, jnp.bfloat16, np.int32, np.complex64


def make_array(rng, dtype, *shape):
    if jnp.issubdtype(dtype, jnp.integer):
        return rng.integers(-3, 60, shape).astype(dtype)
    components = rng.standard_normal((2, *shape))
    return (components[0] + 1j * components[1] if dtype == C else components[0]).astype(dtype)


def add_case(name, function, *types):
    def run():
        rng = np.random.default_rng(0)
        with jax.enable_x64(any(ty[0] in (np.float64, np.int64) for ty in types)):
            return jax.jit(function)(*(make_array(rng, *ty) for ty in types))

    CASES[name] = run


def norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def conv(x, w):
    return lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def make_positive_definite(a):
    return a @ a.conj().mT + 3 * jnp.eye(a.shape[-1], dtype=a.dtype)


def step_spring(state, force):
    x, v = state
    return (x + 0.01 * v, v - 0.01 * x + 0.001 * force), x


def run_recurrence(w, xs):
    return lax.scan(lambda h, x: (jax.nn.softmax(h @ w + x),) * 2, xs[0], xs)[1]


def attend(q, k, v, transform=lambda scores: scores):
    return jax.nn.softmax(transform(q @ k.mT / 4)) @ v


def with_gradients(function):
    def run(*arrays):
        output, pull_back = jax.vjp(function, *arrays)
        return output, pull_back(jnp.cos(output))

    return run


def reconstruct_hermitian(a):
    values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
    return values, vectors * values[..., None, :] @ vectors.conj().mT + 1, vectors.conj().mT @ vectors + 1


def reconstruct_singular(a):
    """One column is zero and two are equal."""
    u, values, vt = jnp.linalg.svd(a.at[..., 0].set(0).at[..., 1].set(a[..., 2]))
    product = u[..., : values.shape[-1]] * values[..., None, :] @ vt[..., : values.shape[-1], :]
    return values + 1, product + 1, u.conj().mT @ u + 1, vt @ vt.conj().mT + 1


def collatz(n):
    def step(state):
        return lax.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

    return lax.while_loop(lambda s: s[0] > 1, step, (n + 27, 0))


add_case("map", lambda x, y: (jnp.exp(x) * y, x > y), (F, 40, 1000), (F, 1000))
add_case("map_narrow", lambda x, y, n: (x + x, y * 3, n // 3), (B, 40, 1000), (H, 40, 1000), (np.int8, 40, 1000))
add_case("map_odd", lambda x, n: (x > 0, n + 1), (F, 40001), (np.int16, 40001))
add_case("map_views", lambda x: jnp.pad(x[1:, ::-1], 2) + jnp.roll(jnp.pad(x[:-1], 2), 3, 1), (F, 200, 204))
add_case(
    "map_wide", lambda x, n: (jnp.sin(x * 1e30), jnp.exp(x), x * 1e40 % 3, n << 40), (np.float64, 300), (np.int64, 300)
)
add_case(
    "map_slow_path",
    lambda x: (jnp.sin(x * 1e20), jnp.cos(x * 1e7), jnp.tan(x * 1e37), lax.rem(x * 1e20, x[::-1])),
    (F, 500),
)
add_case("map_widening", lambda n, m, wide: wide * n + m, (N, 50), (np.int8, 50), (np.int64, 50))
add_case("map_arguments", lambda *xs: sum(x * n for n, x in enumerate(xs)), *[(N, 50)] * 40)
add_case("rows", lambda x: (x.sum(1), x.argmax(1), (x > 3).any(1)), (F, 70, 1000))
add_case("rows_long", lambda x: (x.max(1), jnp.abs(x).sum()), (F, 3, 50001))
add_case("rows_few_chunks", lambda x: jnp.sqrt(jnp.square(x).sum()), (F, 32768))
add_case("rows_short", lambda x: jnp.square(x[:, None] - x).sum(1), (F, 130, 3))
add_case("columns", lambda x: (x.sum(0), x.argmin(0)), (F, 1001, 70))
add_case("columns_complex", lambda x: x.sum((0, 2)), (C, 50, 7, 90))
add_case("matrix_vector", lambda a, x, y: (a @ x, y @ a), (F, 300, 500), (F, 500), (F, 300))
add_case("softmax", lambda x: jax.nn.softmax(norm(x)), (F, 96, 1000))
add_case("softmax_short", jax.nn.log_softmax, (F, 3000, 10))
add_case("window", lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (4, 5), (2, 2), "SAME"), (F, 150, 151))
add_case("matmul", lambda a, b: jnp.tanh(a) @ b.T, (F, 70, 50), (F, 45, 50))
add_case("matmul_large", jnp.matmul, (F, 2, 260, 40), (F, 2, 40, 300))
add_case("matmul_deep", jnp.matmul, (N, 17, 20001), (N, 20001, 18))
add_case("matmul_narrow", jnp.matmul, (B, 33, 64), (B, 64, 40))
add_case("matmul_bytes", lambda a, b: jnp.einsum("bik,bk->bi", a, b), (np.uint8, 7, 3, 4), (np.uint8, 7, 4))
add_case(
    "convolution", jax.grad(lambda x, w: jnp.square(conv(x, w)).sum(), (0, 1)), (F, 2, 13, 11, 17), (F, 3, 3, 17, 20)
)
add_case(
    "attention_grouped",
    with_gradients(partial(jax.nn.dot_product_attention, is_causal=True)),
    (F, 1, 100, 4, 16),
    *[(F, 1, 100, 2, 16)] * 2,
)
add_case(
    "attention_window",
    partial(jax.nn.dot_product_attention, local_window_size=(20, 3)),
    *[(H, 1, 200, 1, 16)] * 3,
)
add_case(
    "attention_biased",
    lambda q, k, v, bias: attend(q, k, v, lambda scores: 9 * jnp.tanh(scores) + jnp.where(bias > -1, bias, -jnp.inf)),
    (F, 2, 40, 7),
    (F, 2, 70, 7),
    (F, 2, 70, 20),
    (F, 40, 70),
)
# The first 3 queries have no key, so they average all the values, and no tile may be skipped for them.
add_case(
    "attention_empty_rows",
    with_gradients(partial(attend, transform=lambda scores: jnp.where(jnp.tri(130, k=-3), scores, -1e9))),
    *[(F, 130, 8)] * 3,
)
add_case("transpose", lambda x, n: (x.transpose(0, 3, 1, 2), n[1:].T), (C, 2, 9, 5, 50), (np.int8, 70, 45))
add_case("scan", lambda x, n: (jnp.cumsum(jnp.abs(x), 1), lax.cummax(n, reverse=True)), (F, 5, 3001), (N, 1000, 3))
add_case(
    "scan_rows",
    lambda x, n: (jnp.exp(jnp.cumsum(x / 9, 1)).mean(1), jnp.cumprod(n | 1, 1)),
    (F, 600, 252),
    (np.int8, 9, 77),
)
add_case(
    "scan_long",
    lambda n, x: (jnp.cumsum(n), lax.cumsum(n, reverse=True), lax.cummin(n[1:]), jnp.cumsum(x)),
    (N, 24576),
    (C, 300),
)
add_case("sort", lambda x, n: (jnp.sort(x), jnp.argsort(n, descending=True)), (F, 9000), (N, 30, 50))
add_case("sort_long", lambda n: jnp.argsort(n), (N, 2, 53001))
add_case("sort_merged", lambda n: jnp.argsort(n), (N, 2, 20001))
add_case("sort_long_wide", jnp.argsort, (np.float64, 33000))
add_case("sort_wide", lambda x: jnp.argsort(x, 0), (np.float64, 2500, 2))
add_case("top_k", partial(lax.top_k, k=20), (N, 3, 20001))
add_case("top_k_twice", lambda x, y: (lax.top_k(x, 200), lax.top_k(y, 1)), (B, 2, 8200), (np.float64, 5, 1030))
add_case("scatter_atomic", lambda n: jnp.zeros(50, N).at[n].add(n, mode="drop"), (N, 5000))
add_case("scatter_sorted", lambda x, n: jnp.ones((50, 6)).at[n].add(x * x), (F, 3000, 6), (N, 3000))
add_case(
    "scatter_wide",
    lambda x, n: (jnp.ones(50).at[n].add(x * x), jnp.zeros(50, int).at[n].add(n << 33)),
    (np.float64, 900),
    (np.int64, 900),
)
add_case("scatter_narrow", lambda x, n: jnp.ones((50, 3), B).at[n].add(jnp.sign(x)), (B, 900, 3), (N, 900))
add_case("scatter_set_sparse", lambda n: jnp.zeros(90000, N).at[n * 2000].set(n), (N, 100))
add_case(
    "scatter_windows",
    lambda x, n: lax.scatter_add(x, n % 50 + 9, jnp.tile(x[:70], (2, 1)), lax.ScatterDimensionNumbers((1,), (), (0,))),
    (N, 200),
    (N, 2, 1),
)
add_case(
    "scatter_batched", jax.vmap(lambda x, n: jnp.zeros((40, 50)).at[n[0], n[1]].max(x)), (F, 3, 500), (N, 3, 2, 500)
)
add_case("scatter_set", lambda n: jnp.zeros(50, np.int8).at[n].set(n.astype(np.int8)), (N, 500))
add_case("scatter_serial", lambda n: jnp.zeros(50, N).at[n].subtract(n), (N, 70000))
add_case("fft", lambda x, y: (jnp.fft.fft(x), jnp.fft.irfft2(jnp.fft.rfft2(y) * 2, y.shape)), (C, 3, 67), (F, 24, 35))
add_case("solve", lambda a, b: jnp.linalg.solve(a + 4 * jnp.eye(5)[::-1], b), (F, 300, 5, 5), (F, 300, 5, 2))
add_case("cholesky", lambda a: jnp.linalg.cholesky(make_positive_definite(a)), (C, 4, 9, 9))
add_case("qr", lambda a, b: (jnp.linalg.qr(a), jnp.linalg.qr(b, "complete")), (C, 20, 4, 6), (F, 7, 3))
add_case("eigh", reconstruct_hermitian, (F, 70, 8, 8))
add_case("eigh_complex", reconstruct_hermitian, (C, 5, 5))
add_case("svd", reconstruct_singular, (F, 40, 7, 4))
add_case("svd_wide", reconstruct_singular, (C, 3, 5))
add_case("loop_scalars", lambda forces: lax.scan(step_spring, (1.0, 0.0), forces)[1], (F, 20001))
add_case(
    "loop_rows", lambda a, x: lax.fori_loop(0, 101, lambda _, x: jax.nn.softmax(x[::-1] * a), x), (F, 200), (F, 200)
)
add_case("loop_batched", jax.vmap(lambda forces: lax.scan(step_spring, (1.0, 0.0), forces)), (F, 6000, 30))
add_case("loop_batched_rows", jax.vmap(run_recurrence, (None, 0)), (F, 24, 24), (F, 150, 9, 24))
add_case(
    "loop_batched_gradient",
    jax.grad(lambda w, xs: jax.vmap(run_recurrence, (None, 0))(w, xs)[..., 0].sum(), 1),
    (F, 24, 24),
    (F, 150, 9, 24),
)
add_case(
    "loop_batched_swaps", lambda x: lax.fori_loop(0, 7, lambda i, x: jnp.roll(x, 1, 1) + i, x), (np.int8, 3000, 35)
)
add_case("loop_condition", collatz, (N,))
add_case("loop_batched_condition", jax.vmap(collatz), (N, 5000))
add_case(
    "loop_batched_nested_condition",
    jax.vmap(lambda ns: lax.scan(lambda total, n: (total + collatz(n + total % 9)[1],) * 2, 0, ns)),
    (N, 3000, 3),
)
