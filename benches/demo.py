#!/usr/bin/env python3
"""Train a small model and solve a differential equation in plain JAX, on XLA and then on Ferro."""

import math
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sides

TOLERANCE = 1e-2


class JobResult(NamedTuple):
    metrics: dict[str, float]
    first_seconds: float
    warm_seconds: float


def build_classifier():
    """Train a network on two spirals, for 1,000 steps of Adam"""
    import jax
    import jax.numpy as jnp

    def compute_logits(params, x):
        for w, b in params[:-1]:
            x = jnp.tanh(x @ w + b)
        return (x @ params[-1][0] + params[-1][1])[:, 0]

    def train(params, x, y):
        loss = lambda params: jax.nn.softplus(-y * compute_logits(params, x)).mean()

        def step(state, _):
            params, m, v = state
            grads = jax.grad(loss)(params)
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
            return (jax.tree.map(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), params, m, v), m, v), None

        zeros = jax.tree.map(jnp.zeros_like, params)
        params = jax.lax.scan(step, (params, zeros, zeros), length=1000)[0][0]
        return {"loss": loss(params), "accuracy": (y * compute_logits(params, x) > 0).mean()}

    rng = np.random.default_rng(0)
    angle, y = rng.uniform(1, 8, 256), rng.choice([-1.0, 1.0], 256)
    x = (y * angle * np.stack([np.cos(angle), np.sin(angle)])).T / 4 + rng.normal(0, 0.05, (256, 2))
    params = [(rng.normal(0, a**-0.5, (a, b)), np.zeros(b)) for a, b in pairwise([2, 32, 32, 1])]
    return train, (params, x, y)


def build_oscillators():
    """Solve a ring of 16 Van der Pol oscillators in 10,000 Runge-Kutta steps, and differentiate the solution"""
    import jax
    import jax.numpy as jnp

    def compute_mean_square(damping, y, dt=2e-3):
        def compute_derivative(y):
            position, speed = y
            coupling = jnp.roll(position, 1) + jnp.roll(position, -1) - 2 * position
            return jnp.stack([speed, damping * (1 - position**2) * speed - position + coupling])

        def step(y, _):
            k1 = compute_derivative(y)
            k2 = compute_derivative(y + dt / 2 * k1)
            k3 = compute_derivative(y + dt / 2 * k2)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + compute_derivative(y + dt * k3)), y[0]

        return jnp.square(jax.lax.scan(step, y, length=10_000)[1]).mean()

    def solve(damping, y):
        value, slope = jax.value_and_grad(compute_mean_square)(damping, y)
        return {"mean square": value, "its derivative": slope}

    return solve, (np.float32(1.5), np.stack([np.linspace(0.5, 1.5, 16), np.zeros(16)]))


JOBS = (build_classifier, build_oscillators)


def run_jobs(backend: sides.Backend) -> list[JobResult]:
    """Runs in a process of its own, since a process has one backend."""
    backend.set_environment()
    import jax

    backend.initialize()
    results = []
    for job in JOBS:
        function, args = job()
        function, args, seconds = jax.jit(function), jax.device_put(args), []
        for _ in range(6):
            start = time.perf_counter()
            metrics = jax.block_until_ready(function(*args))
            seconds.append(time.perf_counter() - start)
        results.append(JobResult({name: float(value) for name, value in metrics.items()}, seconds[0], min(seconds[1:])))
    return results


def print_report(title: str, xla: JobResult, ferro: JobResult) -> None:
    print(f"\n{title}\n{'':26}{'XLA':>12}{'Ferro':>12}")
    for name, value in xla.metrics.items():
        print(f"  {name:24}{value:12.5g}{ferro.metrics[name]:12.5g}")
    for name, xla_seconds, ferro_seconds in (
        ("trace, compile and run", xla.first_seconds, ferro.first_seconds),
        ("run again", xla.warm_seconds, ferro.warm_seconds),
    ):
        print(f"  {name:24}{xla_seconds * 1e3:9.1f} ms{ferro_seconds * 1e3:9.1f} ms{xla_seconds / ferro_seconds:8.1f}x")


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
        runs = list(executor.map(run_jobs, [sides.Backend("xla", "cpu"), sides.Backend("ferro", "cpu")]))
    for job, xla, ferro in zip(JOBS, *runs, strict=True):
        print_report(job.__doc__, xla, ferro)
        if not all(math.isclose(value, ferro.metrics[name], rel_tol=TOLERANCE) for name, value in xla.metrics.items()):
            sys.exit("The results disagree.")


if __name__ == "__main__":
    main()
