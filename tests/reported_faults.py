"""Kinds of program that users have seen XLA or a PJRT plugin get wrong, for agree.py.

Inputs are passed as arguments, so that constant folding cannot hide a fault.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CASES, EXPECTED = {}, {}
F32, I32 = np.float32, np.int32


def register_case(expected=None):
    def register(fn):
        CASES[fn.__name__] = fn
        if expected is not None:
            EXPECTED[fn.__name__] = expected
        return fn

    return register


def make_ramp(*shape, dtype=F32):
    """Distinct small integers, so a misplaced element is visible."""
    return (np.arange(int(np.prod(shape))) + 1).reshape(shape).astype(dtype)


def make_noise(seed, *shape):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(F32)


def run_jit(fn, *args):
    return jax.jit(fn)(*args)


def slice_clamped(v, start, size):
    start = min(max(start, 0), len(v) - size)
    return v[start : start + size]


def _make_views():
    a = make_ramp(4, 6, 5)
    return [
        a.transpose(2, 0, 1),
        a[::2, 1:, ::3],
        a[::-1, :, ::-2],
        np.asfortranarray(a),
        np.broadcast_to(a[0, 0], (3, 5)),
        np.frombuffer(b"\0" * 4 + a.tobytes(), F32, offset=4),
    ]


@register_case(lambda: [(v, v + v) for v in _make_views()])
def strided_host_arrays():
    return [(jax.device_put(v), run_jit(lambda t: t + t, v)) for v in _make_views()]


_SCALARS = [np.bool_(True), np.int8(-7), np.uint32(4_000_000_000), np.float16(0.375), F32(-2.5), np.complex64(2 - 3j)]


@register_case(lambda: [(s, s) for s in _SCALARS])
def rank0_round_trip():
    return [(jax.device_put(s), run_jit(lambda t: t, s)) for s in _SCALARS]


@register_case()
def empty_arrays():
    def f(e, x):
        return dict(
            total=e.sum(0),
            top=jnp.max(e, axis=0, initial=-9.0),
            gram=e.T @ e,
            glued=jnp.concatenate([e, x]),
            ordered=jnp.sort(e, axis=0),
            no_steps=lax.scan(lambda c, r: (c + r, c), x[0], e),
            no_updates=x.at[jnp.zeros(0, I32)].add(e),
        )

    return run_jit(f, np.zeros((0, 3), F32), make_ramp(2, 3))


@register_case(lambda: (np.array([1.0, 3.0]) * (1 + 2.0**-40), np.array([5, -5]) + 2**53))
def wide_constants():
    with jax.enable_x64(True):
        return run_jit(lambda x, n: (x * (1 + 2.0**-40), n + 2**53), np.array([1.0, 3.0]), np.array([5, -5], np.int64))


@register_case(lambda: (make_ramp(6)[::-1] + 1, make_ramp(6), make_ramp(6), make_ramp(6)))
def donation_and_repeated_outputs():
    original = jnp.asarray(make_ramp(6))
    flipped = jax.jit(lambda t: t[::-1] + 1, donate_argnums=0)(jnp.array(original, copy=True))
    a, b = run_jit(lambda t: (t, t), original)
    return flipped, a, b, original


_STARTS = [0, 4, 5, 99]


@register_case(lambda: [slice_clamped(make_ramp(7), s, 3) for s in _STARTS])
def dynamic_slice_clamps():
    f = jax.jit(lambda v, s: lax.dynamic_slice_in_dim(v, s, 3))
    return [f(make_ramp(7), I32(s)) for s in _STARTS]


_PICK = np.array([[4, 0], [1, 1], [3, 2]], I32)


@register_case(lambda: np.take_along_axis(make_ramp(3, 5), _PICK, 1))
def batched_gather():
    return run_jit(lambda t, p: jnp.take_along_axis(t, p, axis=1), make_ramp(3, 5), _PICK)


@register_case()
def scatter_window_shapes():
    def f(cache, step, m):
        d = jnp.arange(3)
        return (
            cache.at[step].set(jnp.full((1, 3), 0.5, cache.dtype)),
            m.at[:, 1:].set(-4),
            m.at[..., d, d].add(100),
            m.at[::-1, ::2, 1].multiply(3),
        )

    return run_jit(f, make_ramp(5, 1, 3, dtype=jnp.bfloat16), I32(3), make_ramp(2, 3, 3))


@register_case()
def scatter_collisions_with_nan():
    def f(base, where, v):
        at = base.at[where]
        return at.multiply(v), at.max(v), at.min(v), at.add(v)

    return run_jit(f, make_ramp(4), np.array([2, 0, 2, 2, 0, 3], I32), np.array([2, 3, np.nan, 4, -1, 8], F32))


@register_case()
def interior_and_negative_padding():
    def f(x):
        return (
            lax.pad(x, F32(-1), [(1, -1, 2), (-2, 3, 1)]),
            lax.associative_scan(jnp.maximum, x * jnp.cos(x), axis=1),
            jax.grad(lambda t: (t[::2, 1::3] ** 2).sum())(x),
        )

    return run_jit(f, make_ramp(3, 7))


@register_case()
def loops_index_captured_table():
    def f(table, limit):
        walk = lax.while_loop(lambda s: s[1] < limit, lambda s: (s[0] + 1, s[1] + table[s[0], 2]), (I32(0), F32(0)))
        rolled = lax.scan(
            lambda q, r: (jnp.concatenate([q[2:], table[r, :2]]), q[-1]), jnp.zeros(6), jnp.array([3, 0, 2, 2])
        )
        return walk, rolled, lax.scan(lambda c, r: (c, r), limit, table)

    return run_jit(f, make_ramp(4, 3), F32(15))


@register_case()
def branch_chosen_by_branch():
    def tick(v, k):
        route = lax.cond(k % 2 == 0, lambda: k - 2, lambda: 5 - k)  # leaves [0, 2] on purpose
        v = lax.switch(
            route,
            [lambda t: t + 1, lambda t: t[::-1], lambda t: lax.cond(t[0] > 3, jnp.negative, lambda u: 2 * u, t)],
            v,
        )
        return v, v

    return run_jit(lambda v, ks: lax.scan(tick, v, ks), make_ramp(3), np.arange(9, dtype=I32))


_HALVES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609.0], F32)


@register_case(lambda: (np.rint(_HALVES), np.array([-3, -2, -1, 1, 2, 3, 0, 8388609], F32)))
def rounding_ties():
    return run_jit(lambda x: (jnp.round(x), lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)), _HALVES)


@register_case()
def integer_bit_ops():
    def f(a, n):
        return (
            lax.shift_left(a, n),
            lax.shift_right_logical(a, n),
            lax.shift_right_arithmetic(a, n),
            lax.population_count(a),
            lax.clz(a),
            lax.rem(a, n + 1),
            a % (n + 1),
        )

    return [run_jit(f, np.array([-128, -9, 0, 77, 127], t), np.array([1, 3, 7, 8, 40], t)) for t in (np.int8, I32)]


@register_case()
def log1p_expm1_near_zero():
    x = np.array([1e-30, -1e-12, 3e-8, -2e-5, 1e-2], F32)
    return run_jit(lambda t: (jnp.log1p(t) / t, jnp.expm1(t) / t), x)


@register_case()
def convolution_variants_and_grads():
    def conv(x, k, **kw):
        def f(x, k):
            y = lax.conv_general_dilated(x, k, **kw)
            return (y * y).sum(), y

        return run_jit(jax.grad(f, (0, 1), has_aux=True), x, k)

    return [
        conv(
            make_noise(1, 2, 3, 5, 4),
            make_noise(2, 2, 3, 2, 3),
            window_strides=(1, 1),
            padding=[(2, 0), (1, 2)],
            lhs_dilation=(3, 2),
        ),
        conv(make_noise(3, 2, 3, 11), make_noise(4, 4, 3, 3), window_strides=(2,), padding="SAME"),
        conv(
            make_noise(5, 2, 4, 7, 6),
            make_noise(6, 8, 1, 3, 2),
            window_strides=(2, 1),
            padding="VALID",
            rhs_dilation=(1, 2),
            feature_group_count=4,
        ),
    ]


@register_case()
def dot_odd_ranks():
    def f(s, v, t):
        return (
            lax.dot_general(s, t, (((), ()), ((), ()))),
            t @ v,
            lax.dot_general(t, t, (((0,), (0,)), ((2,), (2,)))),
            v.astype(I32) @ v.astype(I32),
        )

    return run_jit(f, F32(3), make_ramp(4), make_ramp(2, 3, 4))


@register_case()
def sort_special_values_and_many_keys():
    def f(x, keys):
        return (
            jnp.argsort(x),
            jnp.argsort(x, descending=True),
            jnp.sort(x > 0),
            jnp.argmax(x),
            lax.top_k(keys[0], 4),
            jnp.lexsort(keys),
        )

    x = np.array([0.0, np.nan, -0.0, 2, -np.inf, 2, np.inf, np.nan, -1], F32)
    return run_jit(f, x, np.random.RandomState(0).randint(0, 2, (20, 9)).astype(I32))


@register_case()
def linalg_on_transposed_input():
    def f(m):
        m = m.swapaxes(1, 2)
        spd = m @ m.swapaxes(1, 2) + jnp.eye(4)
        q, r = jnp.linalg.qr(m)  # signs are free, so only sign-free results are returned
        return (
            jnp.linalg.cholesky(spd),
            jnp.linalg.solve(spd, m),
            jnp.linalg.eigvalsh(spd),
            jnp.linalg.svd(m, compute_uv=False),
            q @ r,
            jnp.abs(r),
            jnp.linalg.slogdet(spd)[1],
            jnp.sort(jnp.abs(jnp.linalg.eigvals(m))),
            jnp.isnan(jnp.linalg.cholesky(-spd)).any(),
        )

    return run_jit(f, make_noise(7, 3, 4, 4))


@register_case()
def annotations_are_identity():
    mesh = jax.sharding.Mesh(np.array(list(jnp.zeros(1).devices())), ("d",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("d"))
    cube = lax.composite(lambda t: t * t * t, name="lab.cube")

    def f(x):
        x = lax.optimization_barrier(lax.with_sharding_constraint(x, sharding))
        return cube(x), jax.grad(jax.checkpoint(lambda t: jnp.sin(t).sum()))(x)

    return run_jit(f, make_ramp(4))


@register_case()
def random_streams():
    key = jax.random.key(11)
    a, b, c = jax.random.split(jax.random.fold_in(key, 5), 3)
    return (
        jax.random.key_data(a),
        jax.random.bits(a, (7,)),
        jax.random.randint(b, (7,), -3, 40),
        jax.random.permutation(c, 13),
        jax.random.normal(b, (7,)),
    )


@register_case(lambda: np.cumsum(make_ramp(5) * 2) + 1)
def host_callback():
    def f(x):
        return jax.pure_callback(lambda t: np.cumsum(np.asarray(t)), jax.ShapeDtypeStruct(x.shape, x.dtype), x * 2) + 1

    return run_jit(f, make_ramp(5))


_PAIRS = [(2, 1), (20, 0), (1, 9), (20, 9)]


@register_case(lambda: [slice_clamped(slice_clamped(make_ramp(12), a, 5), b, 2) for a, b in _PAIRS])
def slice_of_slice_out_of_range():
    f = jax.jit(lambda v, a, b: lax.dynamic_slice_in_dim(lax.dynamic_slice_in_dim(v, a, 5), b, 2))
    return [f(make_ramp(12), I32(a), I32(b)) for a, b in _PAIRS]


_R7 = (2, 1, 3, 2, 6, 8, 8)


@register_case(
    lambda: (
        (make_ramp(*_R7) % 7 * (make_ramp(*_R7) % 5)).sum(3),
        (make_ramp(*[2] * 11).transpose([*range(1, 11), 0]) * 2).sum((2, 7)),
    )
)
def high_rank_multiply_reduce():
    return (
        run_jit(lambda a, b: (a * b).sum(3), make_ramp(*_R7) % 7, make_ramp(*_R7) % 5),
        run_jit(lambda t: (jnp.moveaxis(t, 0, -1) * 2).sum((2, 7)), make_ramp(*[2] * 11)),
    )


@register_case(lambda: [np.array([False, True, False])] * 4)
def nan_survives_simplification():
    def f(x):
        return [jnp.isnan(y) for y in (1 + 0 * x, x - x, jnp.maximum(x, 0), lax.clamp(F32(0), x, F32(1)))]

    return run_jit(f, np.array([2, np.nan, -2], F32))


_TINY = np.array([3e-39, 7e-42, 0.0], F32)


@register_case(lambda: (_TINY > 0, np.log(_TINY[:2]), np.array([2, 1, 0], I32)))
def subnormal_inputs():
    return run_jit(lambda t: (t > 0, jnp.log(t[:2]), jnp.argsort(t)), _TINY)


@register_case(lambda: (F32(np.inf), F32(np.inf)))
def overflow_hiding_rewrites():
    return run_jit(lambda a, b: (jnp.log(jnp.exp(a)), jnp.sqrt(b * b)), F32(120), F32(-4e25))
