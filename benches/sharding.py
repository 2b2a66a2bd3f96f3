#!/usr/bin/env python3
"""Time collectives and a sharded training step on Ferro, and on XLA:CPU with Gloo.

Every measurement is a fresh job on loopback, of two devices in one process or in two. A time is the best median of a
few batches of calls, each awaited. `no exchange` is the same program without its collective: a lower bound for the
row above. `one device` is the same step with nothing sharded.
"""

import argparse
import functools
import json
import os
import socket
import statistics
import subprocess
import sys
import time

from sides import Backend

BATCH_COUNT = 15
BATCH_SECONDS = 0.02


def create_cases(process_count):
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh, generator = Mesh(jax.devices(), "x"), np.random.default_rng(0)

    def create_array(shape, *spec):
        values = generator.random(shape, np.float32) / shape[0]
        return jax.make_array_from_callback(shape, NamedSharding(mesh, PartitionSpec(*spec)), values.__getitem__)

    def shard_map(function):
        return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=PartitionSpec("x"), out_specs=PartitionSpec("x")))

    def loss(weights, inputs, labels):
        for weight in weights[:-1]:
            inputs = jax.nn.gelu(inputs @ weight)
        return -jnp.mean(labels * jax.nn.log_softmax(inputs @ weights[-1]))

    @jax.jit
    def step(weights, inputs, labels):
        return jax.tree.map(
            lambda old, gradient: old - 0.1 * gradient, weights, jax.grad(loss)(weights, inputs, labels)
        )

    for name, size in [("4 KB", 4 << 10), ("64 MB", 64 << 20)] if process_count > 1 else []:
        operand = create_array((2 * size // 4,), "x")
        yield f"all-reduce of {name}", shard_map(lambda shard: jax.lax.psum(shard, "x")), (operand,)
        yield f"  no exchange, {name}", shard_map(lambda shard: shard + shard), (operand,)
    for batch, width in [(256, 128), (512, 512)]:
        weights = [create_array(shape) for shape in [(width, width)] * 3 + [(width, 10)]]
        arguments = weights, create_array((batch, width), "x"), create_array((batch, 10), "x")
        yield f"training step, batch {batch}, width {width}", step, arguments
        if process_count == 1:
            yield f"  one device, width {width}", step, jax.device_put(jax.device_get(arguments))


def time_call(function, arguments):
    import jax
    from jax.experimental import multihost_utils

    def time_once():
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start

    # All processes must make equally many calls.
    call_count = int(
        multihost_utils.broadcast_one_to_all(max(3, int(BATCH_SECONDS / min(time_once() for _ in range(5)))))
    )
    return min(statistics.median(time_once() for _ in range(call_count)) for _ in range(BATCH_COUNT))


def run_worker(engine, port, process_count, process_id):
    backend = Backend(engine, "cpu")
    backend.set_environment()
    os.environ |= {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    import jax
    from jaxlib import _jax

    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2 // process_count)
    if process_count > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, process_count, process_id, coordinator_bind_address=address)
    backend.initialize()
    print(
        json.dumps({name: time_call(function, arguments) for name, function, arguments in create_cases(process_count)})
    )


def run_job(engine, process_count):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    commands = (
        [sys.executable, __file__, "--work", json.dumps([engine, port, process_count, n])] for n in range(process_count)
    )
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    outputs = [worker.communicate()[0] for worker in workers]
    return json.loads(outputs[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    if arguments := parser.parse_args().work:
        run_worker(*arguments)
        return
    print(f"{'':40} {'processes':>9} {'Ferro µs':>10} {'XLA µs':>10} {'ratio':>6}")
    for process_count in (1, 2):
        ferro_times, xla_times = run_job("ferro", process_count), run_job("xla", process_count)
        for name in ferro_times:
            ferro, xla = ferro_times[name] * 1e6, xla_times[name] * 1e6
            print(f"{name:40} {process_count:9} {ferro:10.1f} {xla:10.1f} {xla / ferro:6.2f}")


if __name__ == "__main__":
    main()
