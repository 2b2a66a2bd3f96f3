"""Workloads at the sizes that people run on a data-centre GPU, for compare.py and gpu_plans.py.

The tolerances allow for JAX's default matmul precision, which is TF32 on NVIDIA's GPUs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from suite import Suite, conv, normal, weights
from workloads import cross_entropy, layer_norm, rk4

WORKLOADS = Suite()
workload = WORKLOADS.add


def to_bf16(tree):
    return jax.tree.map(lambda array: array.astype(jnp.bfloat16), tree)


def normalize_in_f32(x):
    return layer_norm(x.astype(jnp.float32)).astype(x.dtype)


@workload(tolerance=2e-3)
def nn_matmul_f32(rng):
    return jnp.matmul, (normal(rng, 4096, 4096), normal(rng, 4096, 4096))


@workload(tolerance=1e-2)
def nn_matmul_bf16(rng):
    return jnp.matmul, to_bf16((normal(rng, 4096, 4096), normal(rng, 4096, 4096)))


@workload(tolerance=5e-2)
def nn_gpt_train_bf16(rng):
    def compute_loss(params, tokens):
        table, blocks = to_bf16(params)
        x = table[tokens[:, :-1]]
        for block in blocks:
            q, k, v = jnp.split((normalize_in_f32(x) @ block["qkv"]).reshape(*x.shape[:2], 36, 64), 3, 2)
            x = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ block["out"]
            x = x + jax.nn.gelu(normalize_in_f32(x) @ block["up"]) @ block["down"]
        return cross_entropy((normalize_in_f32(x) @ table.T).astype(jnp.float32), tokens[:, 1:])

    shapes = {"qkv": (768, 2304), "out": (768, 768), "up": (768, 3072), "down": (3072, 768)}
    blocks = [{name: weights(rng, *shape) for name, shape in shapes.items()} for _ in range(4)]
    params = normal(rng, 16384, 768, scale=0.05), blocks
    return jax.value_and_grad(compute_loss), (params, rng.integers(16384, size=(8, 1025), dtype=np.int32))


@workload(tolerance=5e-2)
def nn_attention_train_bf16(rng):
    def compute_loss(q, k, v):
        return jnp.square(jax.nn.dot_product_attention(q, k, v, is_causal=True).astype(jnp.float32)).sum()

    return jax.grad(compute_loss, (0, 1, 2)), to_bf16(tuple(normal(rng, 2, 4096, 8, 128) for _ in range(3)))


@workload(tolerance=5e-2)
def nn_llama_decode_bf16(rng):
    def decode(table, blocks, caches, tokens):
        def step(caches, position):
            x, updated_caches = table[tokens[position]], []
            for block, (keys, values) in zip(blocks, caches, strict=True):
                q, k, v = jnp.split((normalize_in_f32(x) @ block["qkv"]).reshape(24, 128), [16, 20])
                keys, values = keys.at[position].set(k), values.at[position].set(v)
                scores = jnp.einsum("grd,tgd->grt", q.reshape(4, 4, 128), keys).astype(jnp.float32) / 11
                probabilities = jax.nn.softmax(jnp.where(jnp.arange(1024) <= position, scores, -1e9)).astype(x.dtype)
                x = x + jnp.einsum("grt,tgd->grd", probabilities, values).ravel() @ block["out"]
                gate, up = jnp.split(normalize_in_f32(x) @ block["up"], 2)
                x = x + (jax.nn.silu(gate) * up) @ block["down"]
                updated_caches.append((keys, values))
            return updated_caches, table @ normalize_in_f32(x)

        return lax.scan(step, caches, jnp.arange(32))[1]

    shapes = {"qkv": (2048, 3072), "out": (2048, 2048), "up": (2048, 11264), "down": (5632, 2048)}
    blocks = [{name: weights(rng, *shape) for name, shape in shapes.items()} for _ in range(3)]
    caches = [(np.zeros((1024, 4, 128), np.float32),) * 2 for _ in range(3)]
    arrays = to_bf16((normal(rng, 8192, 2048, scale=0.05), blocks, caches))
    return decode, (*arrays, rng.integers(8192, size=32, dtype=np.int32))


@workload(tolerance=5e-2)
def nn_resnet_train(rng):
    def apply_block(x, w, stride=1):
        x = conv(x, w, stride)
        return jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))

    def compute_loss(params, x, labels):
        x = lax.reduce_window(apply_block(x, params[0], 2), -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = x + apply_block(apply_block(x, params[1]), params[2])
        x = apply_block(x, params[3], 2)
        x = x + apply_block(apply_block(x, params[4]), params[5])
        return cross_entropy(x.mean((1, 2)) @ params[6], labels)

    shapes = [(7, 7, 3, 64), (3, 3, 64, 64), (3, 3, 64, 64), (3, 3, 64, 128), *[(3, 3, 128, 128)] * 2, (128, 100)]
    inputs = normal(rng, 64, 224, 224, 3), rng.integers(100, size=64, dtype=np.int32)
    return jax.value_and_grad(compute_loss), ([weights(rng, *shape) for shape in shapes], *inputs)


@workload(tolerance=1e-2)
def nn_lstm_train(rng):
    def compute_loss(w, xs):
        def step(state, x):
            i, f, g, o = jnp.split(jnp.concatenate([x, state[0]], -1) @ w, 4, -1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return jnp.square(lax.scan(step, (jnp.zeros((128, 512)),) * 2, xs)[1]).mean()

    return jax.value_and_grad(compute_loss), (weights(rng, 768, 2048), normal(rng, 128, 128, 256))


@workload(tolerance=1e-2)
def nn_graph_train(rng):
    def compute_loss(layers, x, senders, receivers):
        for w in layers:
            x = jnp.tanh(jax.ops.segment_sum(x[senders], receivers, len(x)) / 10 @ w)
        return jnp.square(x).mean()

    edges = rng.integers(200_000, size=(2, 2_000_000), dtype=np.int32)
    layers = [weights(rng, 128, 128) for _ in range(3)]
    return jax.value_and_grad(compute_loss), (layers, normal(rng, 200_000, 128), *edges)


@workload(tolerance=1e-2)
def sim_rl_rollout(rng):
    def run_episode(policy, state):
        def step(state, _):
            x, speed, angle, spin = state
            force = jnp.tanh(jnp.tanh(jnp.tanh(state @ policy[0]) @ policy[1]) @ policy[2])[0]
            torque = -9.8 * jnp.sin(angle) - force * jnp.cos(angle) - 2 * spin
            return state + 0.02 * jnp.stack([speed, force - speed - x, spin, torque]), jnp.cos(angle)

        return lax.scan(step, state, length=500)[1].sum()

    policy = weights(rng, 4, 64), weights(rng, 64, 64), weights(rng, 64, 1)
    return jax.vmap(run_episode, (None, 0)), (policy, normal(rng, 8192, 4, scale=0.3))


@workload(tolerance=1e-3)
def sim_ode_ensemble(rng):
    def integrate(rates):
        field = lambda y: jnp.stack([rates[0] * y[0] - y[0] * y[1], y[0] * y[1] - rates[1] * y[1]])
        return lax.fori_loop(0, 2000, lambda _, y: rk4(field, y, 2e-3), jnp.ones(2))

    return jax.vmap(integrate), (rng.uniform(0.5, 2, (100_000, 2)).astype(np.float32),)


@workload(x64=True, tolerance=1e-4)
def sim_adaptive_ode_ensemble(rng):
    from jax.experimental.ode import odeint

    field = lambda y, t, damping: jnp.array([y[1], -damping * y[1] - jnp.sin(y[0])])
    solve = lambda damping: odeint(field, jnp.array([2.0, 0.0]), jnp.linspace(0, 20, 20), damping)
    return jax.vmap(solve), (rng.uniform(0.05, 1, 20_000),)


@workload(tolerance=1e-3)
def sim_nbody(rng):
    def compute_forces(position, mass):
        offset = position[None] - position[:, None]
        return (offset * (mass * lax.rsqrt(jnp.square(offset).sum(-1) + 0.01) ** 3)[..., None]).sum(1)

    return compute_forces, (normal(rng, 16384, 3), np.abs(normal(rng, 16384)))


@workload()
def sim_stencil_3d(rng):
    step = lambda _, u: u + 0.1 * (sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in range(3)) - 6 * u)
    return lambda u: lax.fori_loop(0, 20, step, u), (normal(rng, 320, 320, 320),)


@workload(x64=True, tolerance=1e-6)
def sim_conjugate_gradient(rng):
    operator = lambda u: 4.01 * u - sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
    solve = lambda b: jax.scipy.sparse.linalg.cg(operator, b, tol=1e-30, maxiter=200)[0]
    return solve, (rng.standard_normal((1024, 1024)),)


@workload(tolerance=1e-3)
def sim_spectral(rng):
    def integrate(u):
        wavenumber_squared = jnp.fft.fftfreq(2048)[:, None] ** 2 + jnp.fft.rfftfreq(2048) ** 2
        step = lambda _, u: jnp.fft.irfft2(jnp.fft.rfft2(u + 0.1 * (u - u**3)) * jnp.exp(-5 * wavenumber_squared))
        return lax.fori_loop(0, 20, step, u)

    return integrate, (normal(rng, 2048, 2048, scale=0.3),)


@workload(tolerance=1e-3)
def sim_monte_carlo(rng):
    def price_option(seed):
        paths = jnp.exp(jnp.cumsum(0.02 * jax.random.normal(jax.random.key(seed), (500_000, 252)), 1))
        return jnp.maximum(paths.mean(1) - 1, 0).mean()

    return price_option, (np.uint32(1),)


@workload(x64=True, tolerance=1e-6)
def sim_gaussian_process(rng):
    def compute_loss(scale, x, y):
        kernel = jnp.exp(-jnp.square((x[:, None] - x) * scale).sum(-1)) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(kernel)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(compute_loss), (np.ones(4), rng.standard_normal((4096, 4)), rng.standard_normal(4096))


@workload()
def op_elementwise(rng):
    function = lambda x, y: jnp.log1p(jnp.exp(x)) * jnp.sin(y) + jax.scipy.special.erf(x * y)
    return function, tuple(normal(rng, 2, 1 << 25))


@workload()
def op_softmax_norm(rng):
    return lambda x: jax.nn.softmax(layer_norm(x)), (normal(rng, 16384, 4096),)


@workload()
def op_reductions(rng):
    return lambda x: (x.sum(0), x.max(1), x.argmin(1), x.std()), (normal(rng, 8192, 8192),)


@workload()
def op_transpose(rng):
    return lambda x: x.transpose(0, 3, 1, 2), (normal(rng, 64, 112, 112, 64),)


@workload(tolerance=1e-3)
def op_cumsum(rng):
    return lambda x: (jnp.cumsum(x, 1), jnp.cumsum(jnp.abs(x).ravel())), (normal(rng, 4096, 8192),)


@workload()
def op_sort(rng):
    return lambda x, rows: (jnp.sort(x), jnp.argsort(rows)), (normal(rng, 1 << 24), normal(rng, 4096, 1000))


@workload()
def op_top_k(rng):
    return lambda x: lax.top_k(x, 50)[0], (normal(rng, 256, 128_000),)


@workload(tolerance=1e-2)
def op_batched_linalg(rng):
    def factorize(a, b):
        spd = a @ a.mT + 16 * jnp.eye(16)
        return jnp.linalg.solve(spd, b), jnp.linalg.cholesky(spd), jnp.linalg.eigvalsh(spd)

    return factorize, (normal(rng, 20_000, 16, 16), normal(rng, 20_000, 16, 1))


@workload(tolerance=1e-2)
def op_dense_linalg(rng):
    def factorize(a):
        return jnp.linalg.svd(a[:1024, :1024], compute_uv=False), jnp.linalg.inv(a + 100 * jnp.eye(2048))

    return factorize, (normal(rng, 2048, 2048),)
