"""Small real jobs on JAX's libraries, for agree.py. They need the packages in libraries.txt."""

import numpy as np

CASES, TOLERANCES = {}, {}


def register_job(tolerance=1e-3):
    """Samplers and adaptive solvers branch on rounding, so they ask for a wider tolerance."""

    def register(fn):
        CASES[fn.__name__], TOLERANCES[fn.__name__] = fn, tolerance
        return fn

    return register


def _make_normal(seed, *shape):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def _make_fixed_weights(shapes):
    """NumPy weights for a tree of shapes: keeps the job from timing RNG compiles."""
    import jax

    leaves, tree = jax.tree.flatten(shapes)
    return tree.unflatten([0.2 * _make_normal(i, *s.shape) for i, s in enumerate(leaves)])


@register_job()
def flax_transformer_train():
    import flax.linen as nn
    import jax
    import optax

    class TinyLM(nn.Module):
        @nn.compact
        def __call__(self, ids):
            h = nn.Embed(50, 32)(ids)
            for _ in range(2):
                h += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(h), mask=nn.make_causal_mask(ids))
                h += nn.Dense(32)(nn.gelu(nn.Dense(64)(nn.LayerNorm()(h))))
            return nn.Dense(50)(h)

    ids = np.random.RandomState(0).randint(0, 50, (4, 17)).astype(np.int32)
    model, opt = TinyLM(), optax.sgd(0.05, momentum=0.9)
    params = _make_fixed_weights(jax.eval_shape(model.init, jax.random.key(0), ids[:, :-1]))

    @jax.jit
    def step(params, state, ids):
        def loss(p):
            logits = model.apply(p, ids[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, ids[:, 1:]).mean()

        value, grads = jax.value_and_grad(loss)(params)
        updates, state = opt.update(grads, state)
        return optax.apply_updates(params, updates), state, value

    state, losses = jax.jit(opt.init)(params), []
    for _ in range(5):
        params, state, value = step(params, state, ids)
        losses.append(value)
    return losses


@register_job()
def optax_adamw_and_lbfgs():
    import jax
    import jax.numpy as jnp
    import optax

    x = _make_normal(0, 64, 6)
    y = (x @ _make_normal(1, 6) > 0).astype(np.float32)

    def loss(w):
        return optax.sigmoid_binary_cross_entropy(x @ w, y).mean() + 0.05 * w @ w

    def fit(opt, steps):
        def one(carry, _):
            w, state = carry
            value, grad = jax.value_and_grad(loss)(w)
            update, state = opt.update(grad, state, w, value=value, grad=grad, value_fn=loss)
            return (w + update, state), None

        return jax.jit(lambda w: jax.lax.scan(one, (w, opt.init(w)), length=steps)[0][0])(jnp.zeros(6))

    adamw = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 100)))
    return fit(adamw, 100), fit(optax.lbfgs(), 8)


@register_job()
def equinox_gru_grad():
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    k1, k2 = jax.random.split(jax.random.key(0))
    model = _make_fixed_weights(
        eqx.filter_eval_shape(lambda: (eqx.nn.GRUCell(3, 16, key=k1), eqx.nn.Linear(16, 1, key=k2)))
    )

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(model, xs, ys):
        cell, head = model

        def predict(seq):
            return head(jax.lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros(16), seq)[0])

        return jnp.mean((jax.vmap(predict)(xs) - ys) ** 2)

    value, grads = loss(model, _make_normal(0, 8, 40, 3), _make_normal(1, 8, 1))
    return value, jax.tree.leaves(grads)


@register_job(0.01)
def diffrax_adaptive_grad():
    import diffrax as dx
    import jax
    import jax.numpy as jnp

    def sir(t, y, rates):
        infected, recovered = rates[0] * y[0] * y[1], rates[1] * y[1]
        return jnp.stack([-infected, infected - recovered, recovered])

    def burden(rates):
        sol = dx.diffeqsolve(
            dx.ODETerm(sir),
            dx.Tsit5(),
            0.0,
            30.0,
            0.1,
            jnp.array([0.99, 0.01, 0.0]),
            rates,
            saveat=dx.SaveAt(ts=jnp.linspace(0, 30, 8)),
            max_steps=256,
            stepsize_controller=dx.PIDController(rtol=1e-5, atol=1e-7),
        )
        return sol.ys[:, 1].sum(), sol.ys

    return jax.jit(jax.grad(burden, has_aux=True))(jnp.array([0.6, 0.15]))


@register_job(0.1)
def numpyro_nuts():
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    x = _make_normal(0, 60)
    y = 1.5 * x - 0.5 + 0.3 * _make_normal(1, 60)

    def model():
        w = numpyro.sample("w", dist.Normal(0, 2).expand([2]))
        noise = numpyro.sample("noise", dist.Gamma(2.0, 4.0))
        numpyro.sample("y", dist.Normal(w[0] * x + w[1], noise), obs=y)

    @jax.jit
    def posterior_mean(key):
        mcmc = MCMC(NUTS(model), num_warmup=150, num_samples=300, progress_bar=False)
        mcmc.run(key)
        return jax.tree.map(lambda draws: draws.mean(0), mcmc.get_samples())

    return posterior_mean(jax.random.key(0))


@register_job()
def lineax_solvers():
    import jax
    import lineax as lx

    m = _make_normal(0, 12, 12)

    @jax.jit
    def solve(a, b):
        op = lx.MatrixLinearOperator(a, lx.positive_semidefinite_tag)
        solvers = [lx.LU(), lx.QR(), lx.SVD(), lx.Cholesky(), lx.CG(1e-5, 1e-5), lx.GMRES(1e-5, 1e-5)]
        band = lx.TridiagonalLinearOperator(a.diagonal(), a.diagonal(-1), a.diagonal(1))
        return [lx.linear_solve(op, b, s).value for s in solvers], lx.linear_solve(band, b).value

    return solve(m @ m.T / 12 + 2 * np.eye(12, dtype=np.float32), _make_normal(1, 12))


MJX_SCENE = """<mujoco><option timestep="0.004" iterations="2" ls_iterations="4"/><worldbody>
  <geom type="plane" size="3 3 .1"/>
  <body pos="0 0 .06"><joint axis="0 1 0"/><geom pos=".3 0 0" size=".05"/></body>
</worldbody></mujoco>"""  # a hinged ball that swings down onto the floor


@register_job()
def mjx_rollout():
    import jax
    import mujoco
    from mujoco import mjx

    host = mujoco.MjModel.from_xml_string(MJX_SCENE)
    model, data, step = mjx.put_model(host), mjx.make_data(host), jax.jit(mjx.step)
    for _ in range(40):
        data = step(model, data)
    return data.qpos, data.qvel


@register_job()
def keras_cnn_fit():
    import os

    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    zero = dict(kernel_initializer="zeros")  # replaced by fixed weights below
    net = keras.Sequential(
        [
            keras.Input((12, 12, 1)),
            layers.Conv2D(8, 3, activation="relu", **zero),
            layers.MaxPool2D(),
            layers.DepthwiseConv2D(3, depthwise_initializer="zeros"),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dropout(0.1, seed=1),
            layers.Dense(4, **zero),
        ]
    )
    for i, w in enumerate(net.trainable_weights):
        w.assign(0.3 * _make_normal(i, *w.shape))
    net.compile(keras.optimizers.SGD(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    x, y = _make_normal(0, 32, 12, 12, 1), np.arange(32) % 4
    history = net.fit(x, y, batch_size=16, epochs=3, shuffle=False, verbose=0)
    return np.array(history.history["loss"], np.float32), net.predict(x[:4], verbose=0)
