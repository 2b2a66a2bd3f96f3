"""Programs from applied science and data processing. The first ten have working sets far above the cache."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from suite import Suite, normal, weights

WORKLOADS = Suite()
workload = WORKLOADS.add


def make_complex_noise(rng, *shape):
    return (normal(rng, *shape) + 1j * normal(rng, *shape)).astype(np.complex64)


@workload(tolerance=1e-3)
def genome_association(rng):
    def compute_statistics(genotypes, phenotype, covariates):
        is_missing = genotypes < 0
        means = jnp.where(is_missing, 0, genotypes).sum(1, dtype=jnp.float32) / (~is_missing).sum(1)
        dosages = jnp.where(is_missing, means[:, None], genotypes) - means[:, None]
        basis = jnp.linalg.qr(covariates)[0]
        residual = phenotype - basis @ (basis.T @ phenotype)
        variance = jnp.square(dosages).sum(1) - jnp.square(dosages @ basis).sum(1)
        return (dosages @ residual) ** 2 / (variance * residual.var())

    genotypes = rng.integers(-1, 3, (12_000, 4000), dtype=np.int8)
    return compute_statistics, (genotypes, normal(rng, 4000), normal(rng, 4000, 6))


@workload(tolerance=1e-3)
def parallel_mri_reconstruction(rng):
    def reconstruct(samples, sensitivities, mask):
        encode = lambda image: mask * jnp.fft.fft2(sensitivities * image, norm="ortho")
        decode = lambda data: (sensitivities.conj() * jnp.fft.ifft2(mask * data, norm="ortho")).sum(0)
        return lax.fori_loop(0, 3, lambda _, image: image - 0.02 * decode(encode(image) - samples), decode(samples))

    shape = (12, 6, 256, 240)
    return reconstruct, (make_complex_noise(rng, *shape), make_complex_noise(rng, *shape), rng.random(240) < 0.4)


@workload(tolerance=1e-3)
def matter_power_spectrum(rng):
    def estimate_spectrum(density):
        size = len(density)
        k = jnp.fft.fftfreq(size, 1 / size)
        radius = jnp.sqrt(k[:, None, None] ** 2 + k[:, None] ** 2 + jnp.fft.rfftfreq(size, 1 / size) ** 2)
        bins = jnp.digitize(radius, jnp.geomspace(1.1, size / 2 + 0.3, 24)).ravel()
        power = jnp.abs(jnp.fft.rfftn(density / density.mean() - 1)) ** 2
        return jnp.bincount(bins, power.ravel(), length=25) / jnp.maximum(jnp.bincount(bins, length=25), 1)

    return estimate_spectrum, (np.exp(normal(rng, 216, 216, 216)),)


@workload(tolerance=1e-3)
def sales_join_and_group(rng):
    def aggregate(product_keys, product_groups, keys, prices, days):
        order = jnp.argsort(product_keys)
        rows = order[jnp.minimum(jnp.searchsorted(product_keys[order], keys), len(order) - 1)]
        groups = jnp.where((product_keys[rows] == keys) & (days % 7 < 5), product_groups[rows], 200)
        return jax.ops.segment_sum(prices, groups, 200), jax.ops.segment_max(prices, groups, 200)

    count = 4_000_000
    products = rng.permutation(100_000)[:50_000].astype(np.int32), rng.integers(200, size=50_000, dtype=np.int32)
    keys, days = rng.integers(100_000, size=(2, count), dtype=np.int32)
    return aggregate, (*products, keys, rng.random(count, np.float32), days)


@workload(tolerance=1e-3)
def protein_triangle_update(rng):
    def update_pairs(pairs, projections, output_weights):
        normalized = jax.nn.standardize(pairs)
        left, left_gate, right, right_gate, gate = (normalized @ w for w in projections)
        mixed = jnp.einsum("ikc,jkc->ijc", left * jax.nn.sigmoid(left_gate), right * jax.nn.sigmoid(right_gate))
        return pairs + jax.nn.sigmoid(gate) * (jax.nn.standardize(mixed) @ output_weights)

    return update_pairs, (normal(rng, 320, 320, 64), [weights(rng, 64, 64) for _ in range(5)], weights(rng, 64, 64))


@workload(tolerance=1e-3)
def credit_portfolio_loss(rng):
    def compute_tail_loss(seed, loadings, default_rates, exposures):
        factor_key, noise_key = jax.random.split(jax.random.key(seed))
        systematic = jax.random.normal(factor_key, (8000, 5)) @ loadings
        noise = jax.random.normal(noise_key, systematic.shape) * jnp.sqrt(1 - jnp.square(loadings).sum(0))
        losses = jnp.where(systematic + noise < jax.scipy.stats.norm.ppf(default_rates), exposures, 0).sum(1)
        return jnp.where(losses >= jnp.quantile(losses, 0.99), losses, 0).mean()

    rates, exposures = rng.uniform(0.005, 0.1, (2, 2000)).astype(np.float32)
    return compute_tail_loss, (np.uint32(3), normal(rng, 5, 2000, scale=0.15), rates, exposures)


@workload(tolerance=1e-3)
def video_optical_flow(rng):
    def estimate_flow(frames):
        window = jnp.outer(jnp.hanning(7), jnp.hanning(7))
        smooth = jax.vmap(lambda image: jax.scipy.signal.convolve2d(image, window, mode="same"))
        (dy, dx), dt = jnp.gradient(frames[:-1], axis=(1, 2)), jnp.diff(frames, axis=0)
        xx, xy, yy, xt, yt = map(smooth, (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt))
        return jnp.stack([xy * yt - yy * xt, xy * xt - xx * yt], -1) / (xx * yy - xy * xy + 1)[..., None]

    return estimate_flow, (normal(rng, 4, 720, 1280),)


@workload(tolerance=1e-3)
def tensor_decomposition_sweep(rng):
    def update_factors(tensor, a, b, c):
        solve = lambda product, u, v: jnp.linalg.solve((u.T @ u) * (v.T @ v) + jnp.eye(12), product.T).T
        a = solve(jnp.einsum("ijk,jr,kr->ir", tensor, b, c), b, c)
        b = solve(jnp.einsum("ijk,ir,kr->jr", tensor, a, c), a, c)
        c = solve(jnp.einsum("ijk,ir,jr->kr", tensor, a, b), a, b)
        return a, b, c, jnp.linalg.norm(tensor - jnp.einsum("ir,jr,kr->ijk", a, b, c))

    return update_factors, (normal(rng, 300, 280, 260), *(normal(rng, size, 12) for size in (300, 280, 260)))


@workload(tolerance=1e-3)
def gravitational_wave_search(rng):
    def find_peaks(strain, chirp_masses):
        frequencies = jnp.fft.rfftfreq(len(strain), 1 / 2048)
        f = jnp.maximum(frequencies, 20)
        phases = 0.02 * (1e-4 * chirp_masses[:, None] * f) ** (-5 / 3)
        templates = jnp.where(frequencies > 20, f ** (-7 / 6), 0) * jnp.exp(1j * phases)
        ratios = jnp.abs(jnp.fft.ifft(jnp.fft.rfft(strain) * templates.conj(), len(strain)))
        return ratios.max(1) / ratios.std(1)

    return find_peaks, (normal(rng, 1 << 16), np.linspace(8, 40, 96, dtype=np.float32))


@workload(tolerance=1e-3)
def volume_wavelet_denoising(rng):
    def denoise(volume, level=3):
        if level == 0:
            return volume
        for axis in range(3):
            even, odd = (lax.slice_in_dim(volume, start, None, 2, axis) for start in (0, 1))
            volume = jnp.concatenate([even + odd, even - odd], axis) / np.float32(np.sqrt(2))
        corner = (slice(len(volume) // 2),) * 3
        shrunk = jnp.sign(volume) * jnp.maximum(jnp.abs(volume) - 0.3, 0)
        volume = shrunk.at[corner].set(denoise(volume[corner], level - 1))
        for axis in range(3):
            low, high = jnp.split(volume, 2, axis)
            volume = jnp.stack([low + high, low - high], axis + 1).reshape(volume.shape) / np.float32(np.sqrt(2))
        return volume

    return denoise, (normal(rng, 208, 208, 208),)


@workload(x64=True, tolerance=1e-6)
def household_savings_policy(rng):
    def solve_policy(assets, incomes, transitions):
        def iterate(state):
            consumption = (0.95 * 1.03 * transitions @ state[0] ** -2.0) ** -0.5
            endogenous_cash, cash = consumption + assets, 1.03 * assets + incomes[:, None]
            policy = jnp.minimum(jax.vmap(jnp.interp)(cash, endogenous_cash, consumption), cash)
            return policy, jnp.abs(policy - state[0]).max()

        start = 0.1 * assets + incomes[:, None]
        return lax.while_loop(lambda state: state[1] > 1e-8, iterate, (start, jnp.inf))[0]

    return solve_policy, (np.linspace(0, 7, 400) ** 2, np.geomspace(0.3, 3, 7), rng.dirichlet(np.ones(7), 7))


@workload(x64=True, tolerance=1e-6)
def power_grid_load_flow(rng):
    def solve_flow(admittance, injections):
        def compute_mismatch(state):
            angles, magnitudes = state.reshape(2, -1)
            voltages = jnp.concatenate([jnp.ones(1), magnitudes * jnp.exp(1j * angles)])
            error = (voltages * (admittance @ voltages).conj())[1:] - injections
            return jnp.concatenate([error.real, error.imag])

        step = lambda _, x: x - jnp.linalg.solve(jax.jacfwd(compute_mismatch)(x), compute_mismatch(x))
        return lax.fori_loop(0, 5, step, jnp.repeat(jnp.arange(2.0), len(injections)))

    lines = np.triu((rng.random((118, 118)) < 0.03) | np.eye(118, k=1, dtype=bool), 1) * (2 - 12j)
    lines = lines + lines.T
    return solve_flow, (np.diag(lines.sum(1)) - lines, 0.05 * (rng.standard_normal(117) - 0.3j))


@workload()
def boosted_tree_inference(rng):
    def predict(features, split_features, thresholds, leaves):
        def evaluate_tree(row, split_features, thresholds, leaves):
            descend = lambda _, node: 2 * node + 1 + (row[split_features[node]] > thresholds[node])
            return leaves[lax.fori_loop(0, 6, descend, 0) - 63]

        evaluate_row = lambda row: jax.vmap(evaluate_tree, (None, 0, 0, 0))(row, split_features, thresholds, leaves)
        return jax.nn.sigmoid(jax.vmap(evaluate_row)(features).sum(1))

    trees = rng.integers(30, size=(200, 63), dtype=np.int32), normal(rng, 200, 63), normal(rng, 200, 64, scale=0.1)
    return predict, (normal(rng, 2000, 30), *trees)


@workload(x64=True)
def lattice_polynomial_product(rng):
    modulus, size = 998_244_353, 1024

    def transform(x, twiddles):
        x = x[:, None, :]
        while x.shape[2] > 1:
            even, odd = jnp.split(x, 2, 2)
            odd = odd * twiddles[:: size // (2 * x.shape[1])][: x.shape[1], None] % modulus
            x = jnp.concatenate([even + odd, even + modulus - odd], 1) % modulus
        return x[:, :, 0]

    def multiply(a, b, twiddles, inverse_twiddles):
        product = transform(a, twiddles) * transform(b, twiddles) % modulus
        return transform(product, inverse_twiddles) * pow(size, -1, modulus) % modulus

    root = pow(3, (modulus - 1) // size, modulus)
    twiddles = [np.array([pow(root, sign * i, modulus) for i in range(size)], np.uint64) for sign in (1, -1)]
    return multiply, (*rng.integers(modulus, size=(2, 48, size), dtype=np.uint64), *twiddles)


@workload(tolerance=1e-3)
def point_cloud_registration(rng):
    def register(source, target):
        def add_sample(distances, _):
            point = source[distances.argmax()]
            return jnp.minimum(distances, jnp.square(source - point).sum(1)), point

        def align(points, _):
            matches = target[jnp.square(points[:, None] - target).sum(-1).argmin(1)]
            u, _, vt = jnp.linalg.svd((points - points.mean(0)).T @ (matches - matches.mean(0)))
            return (points - points.mean(0)) @ u @ vt + matches.mean(0), None

        return lax.scan(align, lax.scan(add_sample, jnp.full(len(source), jnp.inf), length=256)[1], length=8)[0]

    cloud = normal(rng, 4000, 3)
    return register, (cloud + np.float32(0.02), cloud)


@workload(tolerance=1e-3)
def mimo_receiver(rng):
    def compute_bit_ratios(channels, received, constellation, bits):
        def equalize(channel, y):
            gram = channel.conj().T @ channel + 0.1 * jnp.eye(4)
            symbols = jax.scipy.linalg.solve(gram, channel.conj().T @ y, assume_a="pos")
            scores = -(jnp.abs(symbols[..., None, None] - constellation) ** 2) / 0.1
            return jax.nn.logsumexp(scores, -1, where=bits) - jax.nn.logsumexp(scores, -1, where=~bits)

        return jax.vmap(equalize)(channels, received)

    levels = np.arange(-3, 4, 2) / np.sqrt(10)
    constellation = (levels[:, None] + 1j * levels).ravel().astype(np.complex64)
    bits = (np.arange(16) >> np.arange(4)[:, None]) % 2 == 1
    channels, received = make_complex_noise(rng, 600, 8, 4), make_complex_noise(rng, 600, 8, 14)
    return compute_bit_ratios, (channels, received, constellation, bits)


@workload(x64=True, tolerance=1e-6)
def satellite_conjunctions(rng):
    def find_closest_approaches(axes, eccentricities, inclinations, phases, times):
        def locate(axis, e, inclination, phase, time):
            mean = phase + time * axis**-1.5
            step = lambda _, anomaly: anomaly - (anomaly - e * jnp.sin(anomaly) - mean) / (1 - e * jnp.cos(anomaly))
            anomaly = lax.fori_loop(0, 5, step, mean)
            x, y = axis * (jnp.cos(anomaly) - e), axis * jnp.sqrt(1 - e * e) * jnp.sin(anomaly)
            return jnp.array([x, y * jnp.cos(inclination), y * jnp.sin(inclination)])

        locate_orbit = jax.vmap(locate, (None, None, None, None, 0))
        paths = jax.vmap(locate_orbit, (0, 0, 0, 0, None))(axes, eccentricities, inclinations, phases, times)
        return jnp.linalg.norm(paths[1:] - paths[0], axis=-1).min(1)

    elements = rng.uniform([1, 0, 0, 0], [1.3, 0.2, 3, 6], (300, 4)).T.copy()
    return find_closest_approaches, (*elements, np.linspace(0, 90, 360))


@workload(tolerance=2e-3)
def independent_components(rng):
    def separate_sources(signals, unmixing):
        def compute_inverse_root(matrix):
            values, vectors = jnp.linalg.eigh(matrix)
            return vectors * lax.rsqrt(values) @ vectors.T

        white = compute_inverse_root(jnp.cov(signals)) @ (signals - signals.mean(1, keepdims=True))

        def iterate(_, w):
            activations = jnp.tanh(w @ white)
            w = activations @ white.T / white.shape[1] - (1 - activations**2).mean(1, keepdims=True) * w
            return compute_inverse_root(w @ w.T) @ w

        return lax.fori_loop(0, 20, iterate, unmixing)

    sources = rng.laplace(size=(19, 15_000)).astype(np.float32)
    return separate_sources, (
        (np.eye(19, dtype=np.float32) + normal(rng, 19, 19, scale=0.1)) @ sources,
        np.eye(19, dtype=np.float32),
    )


@workload()
def connected_components(rng):
    def label_regions(mask):
        def propagate(state):
            labels = jnp.where(mask, lax.reduce_window(state[0], 0, lax.max, (3, 3), (1, 1), "SAME"), 0)
            return labels, (labels != state[0]).any()

        seeds = jnp.where(mask, jnp.arange(1, mask.size + 1).reshape(mask.shape), 0)
        labels = lax.while_loop(lambda state: state[1], propagate, (seeds, True))[0]
        return labels, jnp.unique(labels, return_counts=True, size=4096, fill_value=0)

    return label_regions, (rng.random((300, 400)) < 0.33,)


@workload(tolerance=2e-3)
def traffic_signal_gradient(rng):
    def compute_delay(offsets, demand):
        def advance(density, inputs):
            time, inflow = inputs
            green = jnp.ones_like(density).at[:, 9::10].set(jax.nn.sigmoid(4 * jnp.sin(time / 10 + offsets)))
            supply = jnp.pad(jnp.minimum(0.4 * (1 - density[:, 1:]), 0.25), ((0, 0), (0, 1)), constant_values=0.25)
            flow = green * jnp.minimum(0.9 * density, supply)
            return density - jnp.diff(flow, prepend=inflow[:, None]), (density - flow).sum()

        return lax.scan(advance, jnp.zeros((12, 80)), (jnp.arange(len(demand)), demand))[1].mean()

    return jax.value_and_grad(compute_delay), (normal(rng, 12, 8), rng.uniform(0, 0.1, (900, 12)).astype(np.float32))
