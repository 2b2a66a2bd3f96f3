"""Programs on several GPUs, in one process and in two. For pytest, like ``on_device.py``."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/tests"))
import execution_context
import process_worker
import test_processes

DEVICE_COUNT = jax.device_count() // 2 * 2
pytestmark = pytest.mark.skipif(DEVICE_COUNT == 0, reason="needs two GPUs")

# In reverse, so that ranks differ from device ordinals.
MESH = Mesh(np.array(jax.devices()[:DEVICE_COUNT][::-1]).reshape(2, -1), ("x", "y")) if DEVICE_COUNT else None
ALL_AXES = ("x", "y")
X = np.arange(DEVICE_COUNT * DEVICE_COUNT * 24, dtype=np.float32).reshape(2 * DEVICE_COUNT, 12 * DEVICE_COUNT) % 11 - 5


def put_sharded(array, *spec):
    return jax.device_put(array, NamedSharding(MESH, P(*spec)))


def shard_map(function):
    return jax.jit(jax.shard_map(function, mesh=MESH, in_specs=P("x", "y"), out_specs=P("x", "y"), check_vma=False))


def assert_matches_vmap(function, array):
    """`function` gets one device's shard."""
    shards = array.reshape(2, DEVICE_COUNT, DEVICE_COUNT // 2, -1)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(jax.vmap(jax.vmap(function, 1, 1, "y"), 0, 0, "x"))(shards)
    for result, stacked in zip(shard_map(function)(array), expected, strict=True):
        assert_array_equal(result, np.reshape(stacked, result.shape))


@pytest.mark.parametrize("axis", ["x", "y"])
def test_collectives(axis):
    def per_device(shard):
        return (
            lax.psum(shard, axis),
            lax.pmax(shard, axis),
            lax.all_gather(shard.astype(jnp.int8), axis, axis=1, tiled=True),
            lax.all_to_all(shard, axis, 0, 1, tiled=True),
            lax.psum_scatter(shard, axis, tiled=True),
            shard * 0 + lax.axis_index(axis),
        )

    assert_matches_vmap(per_device, X)


@pytest.mark.skipif(jax.devices()[0].device_kind != "Mock", reason="counts the mock driver's calls")
def test_a_group_within_the_process_has_blocking_communicators():
    assert_matches_vmap(lambda shard: [lax.psum(shard, "x")], X)
    assert ctypes.CDLL("libcuda.so.1").get_mock_call_count(b"non-blocking ncclGroupEnd") == 0


@pytest.mark.skipif(not execution_context.IS_SUPPORTED, reason=execution_context.REQUIREMENT)
def test_handlers_get_their_execution_context(tmp_path):
    execution_context.check_context(MESH, "gpu", tmp_path)


def test_all_reduce_of_each_dtype():
    types = (jnp.bfloat16, jnp.int32, jnp.int64, jnp.float64, jnp.complex64)
    with jax.enable_x64():
        assert_matches_vmap(lambda shard: [lax.psum(shard.astype(dtype), ALL_AXES) for dtype in types], X)


def test_a_device_without_a_source_gets_zeros():
    def per_device(shard):
        return lax.ppermute(shard, "x", [(0, 1)]), lax.ppermute(shard, "x", [(1, 1)])

    shifted, self_sent = shard_map(per_device)(X)
    assert_array_equal(shifted, np.pad(X[:DEVICE_COUNT], [(DEVICE_COUNT, 0), (0, 0)]))
    assert_array_equal(self_sent, np.pad(X[DEVICE_COUNT:], [(DEVICE_COUNT, 0), (0, 0)]))


def test_groups_may_have_different_trip_counts():
    def per_device(shard):
        return [lax.fori_loop(0, 2 + 3 * lax.axis_index("x"), lambda _, shard: lax.psum(shard, "y") % 5, shard)]

    assert_matches_vmap(per_device, X)


def test_replicas_in_groups_of_different_sizes():
    per_device = jax.pmap(lambda x: lax.psum(x, "i", axis_index_groups=[[0], [*range(1, DEVICE_COUNT)]]), "i")
    assert per_device(np.arange(DEVICE_COUNT) + 1).tolist() == [
        1,
        *[sum(range(2, DEVICE_COUNT + 1))] * (DEVICE_COUNT - 1),
    ]


def test_training_gives_the_weights_of_one_device():
    inputs, targets, *weights = (
        np.random.default_rng(0).normal(size=(4, 8 * DEVICE_COUNT, 8 * DEVICE_COUNT)).astype(np.float32) / 10
    )
    sharded = [put_sharded(weights[0], None, "y"), put_sharded(weights[1], "y")]
    for _ in range(4):
        weights, _ = process_worker.train_step(weights, inputs, targets)
        sharded, _ = process_worker.train_step(sharded, put_sharded(inputs, "x"), put_sharded(targets, "x"))
    assert sharded[1].sharding.is_equivalent_to(NamedSharding(MESH, P("y")), 2)
    assert_allclose(sharded, weights, atol=1e-5)


def test_a_copy_between_devices_outlives_its_source():
    first, second = jax.devices()[:2]
    copies = [jax.device_put(jax.device_put(X, first) + offset, second) for offset in range(20)]
    assert_array_equal(copies, [X + offset for offset in range(20)])


def test_threads_share_the_communicators():
    total = jax.jit(jnp.sum)
    with ThreadPoolExecutor(3) as pool:
        sums = list(pool.map(lambda offset: float(total(put_sharded(X + offset, ALL_AXES))), range(30)))
    assert sums == [(X + offset).sum() for offset in range(30)]


def test_a_callback_runs_once_and_a_failure_releases_the_others():
    recorded = []

    def callback(array):
        recorded.append(array.shape)
        return array + 1 // (2 - len(recorded))

    program = jax.jit(lambda x: jax.pure_callback(callback, x, x).sum())
    assert program(put_sharded(X, ALL_AXES)) == (X + 1).sum()
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="ZeroDivisionError"):
        program(put_sharded(X, ALL_AXES)).block_until_ready()
    assert recorded == [X.shape] * 2
    assert jax.jit(jnp.sum)(put_sharded(X, ALL_AXES)) == X.sum()


def test_custom_partitioning_and_inspection():
    recorded, double = [], custom_partitioning(lambda x: x * 2)
    double.def_partition(
        partition=lambda mesh, operands, result: (mesh, lambda x: x + x, result.sharding, (operands[0].sharding,)),
        sharding_rule="i j -> i j",
    )

    def program(x):
        jax.debug.inspect_array_sharding(x.T, callback=recorded.append)
        return double(x)

    with jax.set_mesh(MESH):
        assert_array_equal(jax.jit(program)(put_sharded(X, "x")), 2 * X)
    assert [sharding.is_equivalent_to(NamedSharding(MESH, P(None, "x")), 2) for sharding in recorded] == [True]


def test_other_libraries_get_the_ordinal_of_a_device():
    select_device = f"import jax; jax.config.update('jax_{os.environ['JAX_FERRO']}_visible_devices', '1')"
    program = f"{select_device}; print(jax.devices()[0].id, jax.numpy.ones(2).__dlpack_device__()[1])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0", "1"]


def run_two_processes(scenario, output_count=None, **environment):
    """Each has half of the devices, or two if that is more."""
    devices_per_process = min(DEVICE_COUNT // 2, 2)

    def get_process_variables(process):
        return {
            "JAX_LOCAL_DEVICE_IDS": ",".join(
                str(process * devices_per_process + device) for device in range(devices_per_process)
            )
        }

    platforms = os.environ["JAX_PLATFORMS"]
    return test_processes.run_job(
        scenario,
        2,
        output_count,
        get_process_variables,
        JAX_PLATFORMS=platforms,
        NCCL_SOCKET_IFNAME="lo",
        **environment,
    )


def test_collectives_between_two_processes():
    assert run_two_processes("collectives") == [str(min(DEVICE_COUNT, 4))] * 2


def test_the_other_process_gets_an_error_when_one_is_killed():
    (line,) = run_two_processes("killed", 1, FERRO_PEER_TIMEOUT="10")
    # NCCL may notice by itself, before the timeout.
    assert "did not answer within 10 s" in line or "NCCL: remote process exited" in line
    assert "restart the job" in line


def test_a_job_without_nccl_reports_what_to_install():
    for line in run_two_processes("collectives", NCCL_LIBRARY="libabsent.so"):
        assert "libabsent.so" in line
        assert "NCCL_LIBRARY" in line
