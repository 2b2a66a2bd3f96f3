"""Measures how independent work shares the cores: within one program, and between two threads that call programs.

Run it on an idle machine with at least two cores. `JAX_FERRO=off` gives XLA's figures.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SECONDS = 0.5
ROUND_COUNT = 3
Call = Callable[[], object]


def iterate_map(x: jax.Array) -> Any:
    return lax.fori_loop(0, 100_000, lambda _, x: jnp.sin(x[::-1]) + 0.1, x)


def iterate_until_threshold(x: jax.Array) -> Any:
    return lax.while_loop(lambda x: x[0] < 1e4, lambda x: x + 0.1 + 0.01 * jnp.sin(x[::-1]), x)


def prepare_call(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Call:
    rng = np.random.default_rng(0)
    arguments = jax.device_put([rng.standard_normal(shape, np.float32) for shape in shapes])
    compiled = jax.jit(function).lower(*arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments))


def time_calls(call: Call) -> list[float]:
    """Returns the duration of each call in `SECONDS`."""
    durations: list[float] = []
    deadline = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < deadline:
        call()
        durations.append(time.perf_counter() - start)
    return durations


def compare_pair_with_one(name: str, function: Callable[[jax.Array], Any], shape: tuple[int, ...]) -> None:
    calls = prepare_call(function, shape), prepare_call(lambda x, y: (function(x), function(y)), shape, shape)
    rounds = [[min(time_calls(call)) for call in calls] for _ in range(ROUND_COUNT)]
    one, two = np.min(rounds, 0)
    print(f"{name:24} one {1e3 * one:7.2f} ms, two in one program {1e3 * two:7.2f} ms: {two / one:.2f}x")


def compare_threads_with_alone(name: str, *calls: Call) -> None:
    def measure_rate(call: Call) -> float:
        return 1 / float(np.mean(time_calls(call)))

    alone = np.max([list(map(measure_rate, calls)) for _ in range(ROUND_COUNT)], 0)
    with ThreadPoolExecutor(len(calls)) as executor:
        together = max((list(executor.map(measure_rate, calls)) for _ in range(ROUND_COUNT)), key=np.prod)
    print(
        f"{name:24} on two threads: {' and '.join(f'{share:.0%}' for share in together / alone)} of their rates alone"
    )


def main() -> None:
    compare_pair_with_one("counted loop", iterate_map, (3,))
    compare_pair_with_one("conditional loop", iterate_until_threshold, (3,))
    compare_pair_with_one("eigh", jnp.linalg.eigh, (100, 100))
    compare_pair_with_one("schur", jax.scipy.linalg.schur, (100, 100))
    matmul = prepare_call(jnp.matmul, (768, 768), (768, 768))
    short_steps = prepare_call(lambda x: lax.fori_loop(0, 100, lambda _, x: jnp.tanh(x - x.mean()), x), (100_000,))
    compare_threads_with_alone("matmul, short steps", matmul, short_steps)
    compare_threads_with_alone("matmul, sequential loop", matmul, prepare_call(iterate_map, (3,)))


if __name__ == "__main__":
    main()
