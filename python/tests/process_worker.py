"""One process of a job on this machine, for ``test_processes.py``: ``SCENARIO PORT PROCESSES [PROCESS]``."""

import os
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal


def put_sharded(array, *spec):
    sharding = NamedSharding(Mesh(jax.devices(), "devices"), P(*spec))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


@jax.jit
def train_step(weights, inputs, targets):
    def compute_loss(weights):
        return jnp.mean((jnp.tanh(inputs @ weights[0]) @ weights[1] - targets) ** 2)

    loss, gradients = jax.value_and_grad(compute_loss)(weights)
    return [weight - 10 * gradient for weight, gradient in zip(weights, gradients, strict=True)], loss


def train(kill_step=None):
    samples = np.random.default_rng(0).normal(size=(3, 192, 192)).astype(np.float32) / 10
    weights, inputs, targets = (
        [put_sharded(samples[0]), put_sharded(samples[1])],
        put_sharded(samples[2] * 10, "devices"),
        samples[2][:, ::-1],
    )
    for step_index in range(30):
        if step_index == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)
        weights, loss = train_step(weights, inputs, put_sharded(targets * 10, "devices"))
        last_loss = float(loss)
    return last_loss


def check_collectives():
    """The groups span local and remote devices, and the arrays are large enough to be sent in chunks."""
    device_count = jax.device_count()
    full_array = np.arange(device_count * device_count * 50_001, dtype=np.int32).reshape(device_count, device_count, -1)

    def run_collectives(shard_data):
        ring = [(source, (source + 1) % device_count) for source in range(device_count)]
        return (
            lax.psum(shard_data, "devices"),
            lax.all_to_all(shard_data, "devices", 1, 1),
            lax.ppermute(shard_data, "devices", ring),
        )

    sharded = put_sharded(full_array, "devices")
    mesh, spec = sharded.sharding.mesh, sharded.sharding.spec
    results = jax.jit(jax.shard_map(run_collectives, mesh=mesh, in_specs=spec, out_specs=spec))(sharded)
    expected = (
        np.broadcast_to(full_array.sum(0), full_array.shape),
        full_array.swapaxes(0, 1),
        np.roll(full_array, 1, 0),
    )
    for result, values in zip(results, expected, strict=True):
        for shard in result.addressable_shards:
            assert_array_equal(shard.data, values[shard.index])
    return device_count


def run_scenario(scenario, process_id, process_count):
    is_last = process_id == process_count - 1
    if scenario == "absent" and is_last:
        signal.pause()
    try:
        return (
            check_collectives() if scenario == "collectives" else train(3 if scenario == "killed" and is_last else None)
        )
    except RuntimeError as error:
        return error


def main():
    scenario, port, process_count, *optional_arguments = sys.argv[1:]
    process_id, address = (
        int(optional_arguments[0] if optional_arguments else os.environ["PMI_RANK"]),
        f"127.0.0.1:{port}",
    )
    if int(process_count) > 1:
        jax.distributed.initialize(address, int(process_count), process_id, coordinator_bind_address=address)
    os.write(
        1, f"{run_scenario(scenario, process_id, int(process_count))}\n".encode()
    )  # one write, as stdout may be shared
    if scenario in ("absent", "killed"):
        # JAX would wait for the missing process before it exits, and terminate the others if this one exited first.
        signal.pause()


if __name__ == "__main__":
    main()
