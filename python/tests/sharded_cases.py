"""Sharded programs against the same programs on one device. ``test_sharding.py`` runs this with six devices."""

import functools
import random

import execution_context
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

MESH = Mesh(np.array(jax.devices()).reshape(2, 3), ("x", "y"))
X = np.arange(72, dtype=np.float32).reshape(12, 6) % 7 - 3


def put_sharded(array, *spec):
    return jax.device_put(array, NamedSharding(MESH, P(*spec)))


def shard_map(function, in_specs, out_specs, **options):
    return jax.jit(jax.shard_map(function, mesh=MESH, in_specs=in_specs, out_specs=out_specs, **options))


def to_row_indices(array):
    return jnp.abs(array).astype(jnp.int32) % 6


def convolve(images, kernel, groups):
    kernel = kernel[:3, : 6 // groups]
    return lax.conv_general_dilated(images, kernel, [1], "SAME", None, None, ("NWC", "WIO", "NWC"), groups)


def pool(images):
    return lax.reduce_window(images, -np.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID")


def make_gradient(function):
    return jax.grad(lambda a, b: (function(a, b) ** 2).sum(), argnums=(0, 1))


# Each takes two arrays of 6 by 12 by 6 small integers, so that the order of a sum does not matter.
OPS = {
    "elementwise": lambda a, b: jnp.where(a > b, a * 2, b + jnp.arange(6.0)),
    "views": lambda a, b: (a.transpose(2, 1, 0)[::-1, 1:7] + b[:, ::2], jnp.pad(a, [(0, 0), (1, 5), (0, 0)])),
    "reshape": lambda a, b: (a.reshape(4, 108) + b.reshape(4, 108), a.reshape(3, 2, 72), b.reshape(36, 2, 6).ravel()),
    "concatenate": lambda a, b: jnp.concatenate([a, b], 1) + 1,
    "reduce": lambda a, b: (a.sum(), a.max((0, 1)), b.argmax(1), (a > b).all(0), lax.reduce(a, 5.0, lax.add, [1])),
    "narrow": lambda a, b: (
        jnp.float32(a.astype(jnp.bfloat16).sum(0)),
        b.astype(jnp.int8).sum(1, dtype=jnp.int8),
        (a + 1j).sum(1),
    ),
    "dot": lambda a, b: (jnp.einsum("ijk,ljk->il", a, b), jnp.einsum("ijk,ilk->ijl", a, b)),
    "convolution": make_gradient(lambda a, b: convolve(a, b, 1)),
    "grouped": make_gradient(lambda a, b: convolve(a, b, 2)),
    "pool": make_gradient(lambda a, b: pool(a * b)),
    "gather": make_gradient(lambda a, b: a[to_row_indices(b[:, :, 0])]),
    "batched_gather": make_gradient(lambda a, b: jnp.take_along_axis(a, to_row_indices(b), 1)),
    "scatter": lambda a, b: (a.at[to_row_indices(b[:, 0, 0])].add(b), a.at[to_row_indices(b[:, 0, 0])].max(b)),
    "dynamic": lambda a, b: lax.dynamic_update_slice_in_dim(
        a, lax.dynamic_slice_in_dim(b, to_row_indices(a.max()), 6, 1), 2, 1
    ),
    "order": lambda a, b: (jnp.sort(a, 1), lax.top_k(b, 3), jnp.cumsum(a, 0)),
    "loop": make_gradient(lambda a, b: lax.scan(lambda carry, row: (carry + row * b[0], carry.sum(0)), b[1], a)[1]),
    "branch": lambda a, b: lax.cond(a.sum() > b.sum(), lambda: a @ b[0, :6], lambda: b - a.sum(1, keepdims=True)),
    "library": lambda a, b: (jnp.fft.fft(a).real, jnp.linalg.solve(a[:, :6] + 30 * jnp.eye(6), b[:, 6:])),
    "random": lambda a, b: a + jax.random.uniform(jax.random.key(1), a.shape),
    "barrier": make_gradient(lambda a, b: jax.checkpoint(jnp.multiply)(*lax.optimization_barrier((a + 1, b.sum(0))))),
}


def draw_sharding(generator, meshes, shape):
    mesh, spec = generator.choice(meshes), [()] * len(shape)
    for name in generator.sample(["x", "y"], 2):
        axis = generator.randrange(len(shape) + 1)
        if axis < len(shape) and shape[axis] % mesh.shape[name] == 0:
            spec[axis] += (name,)
    return NamedSharding(mesh, P(*spec))


@pytest.mark.parametrize("name", OPS)
def test_any_shardings_give_the_same_values(name):
    generator = random.Random(name)
    arrays = list(np.random.default_rng(0).integers(-3, 4, (2, 6, 12, 6)).astype(np.float32))
    expected = jax.jit(OPS[name])(*arrays)
    for trial in range(9):
        # A third of the trials give no `out_shardings`, and a third mix meshes that have no axis in common.
        meshes = [MESH, Mesh(MESH.devices.reshape(3, 2), ("x", "y"))] if trial % 3 == 2 else [MESH]
        inputs, outputs = jax.tree.map(lambda x, on=meshes: draw_sharding(generator, on, x.shape), (arrays, expected))
        sharded = jax.jit(OPS[name], in_shardings=inputs, out_shardings=outputs if trial % 3 else None)
        jax.tree.map(functools.partial(assert_allclose, atol=1e-5), jax.device_get(sharded(*arrays)), expected)


def train(weights, batch):
    def loss(weights):
        return jnp.mean((jnp.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2)

    return [weight - 0.1 * gradient for weight, gradient in zip(weights, jax.grad(loss)(weights), strict=True)]


@pytest.mark.parametrize(
    ("batch_spec", "weight_specs"),
    [
        pytest.param([("x", "y")], [[], []], id="data"),
        pytest.param([], [[None, ("x", "y")], [("x", "y")]], id="tensor"),
        pytest.param(["x"], [[None, "y"], ["y"]], id="both"),
        pytest.param([("x", "y")], [[("x", "y")], [("x", "y")]], id="fully sharded"),
    ],
)
def test_training_partitions_its_flops_and_keeps_its_shardings(batch_spec, weight_specs):
    batch, *weights = np.random.default_rng(0).normal(size=(3, 120, 120)).astype(np.float32) / 10
    sharded = [put_sharded(weight, *spec) for weight, spec in zip(weights, weight_specs, strict=True)]
    unsharded = jax.jit(train).lower(weights, batch).compile()
    partitioned = jax.jit(train).lower(sharded, put_sharded(batch, *batch_spec)).compile()
    assert partitioned.cost_analysis()["flops"] < 1.05 * unsharded.cost_analysis()["flops"] / 6
    for new, old, expected in zip(
        partitioned(sharded, put_sharded(batch, *batch_spec)), sharded, unsharded(weights, batch), strict=True
    ):
        assert new.sharding.is_equivalent_to(old.sharding, 2)
        assert_allclose(new, expected, atol=1e-6)


def test_the_compiled_text_shows_shards_and_collectives():
    def loop(x):
        return lax.fori_loop(0, x[0, 0].astype(int), lambda _, x: x - x.sum(0), x)

    text = jax.jit(loop, out_shardings=NamedSharding(MESH, P("y"))).lower(put_sharded(X, "x", "y")).compile().as_text()
    assert all(fragment in text for fragment in ("f32[6,2]", " all-reduce(", " all-gather(", " all-to-all("))


def test_collectives():
    def per_device(shard):
        return (
            lax.psum(shard, "x"),
            lax.pmax(shard, "y"),
            lax.all_gather(shard, "y", axis=1, tiled=True),
            lax.all_to_all(shard, "y", 0, 1, tiled=True),
            lax.psum_scatter(shard, "x", scatter_dimension=1, tiled=True),
        )

    def shift(shard):
        return lax.ppermute(shard, "y", [(0, 1), (1, 2)]), shard * 0 + lax.axis_index("y")

    actual = shard_map(lambda shard: per_device(shard) + shift(shard), P("x", "y"), P("x", "y"), check_vma=False)(X)
    shards = X.reshape(2, 6, 3, 2)
    expected = jax.vmap(jax.vmap(per_device, 1, 1, "y"), 0, 0, "x")(shards)
    for result, stacked in zip(actual, expected, strict=False):
        assert_array_equal(result, stacked.reshape(result.shape))
    assert_array_equal(actual[5], np.pad(X, [(0, 0), (2, 0)])[:, :6])
    assert_array_equal(actual[6][0], [0, 0, 1, 1, 2, 2])


def test_groups_of_different_sizes():
    groups = [[4], [0, 2], [1, 3, 5]]
    per_device = jax.pmap(lambda x: [op(x, "i", axis_index_groups=groups) for op in (lax.psum, lax.pmax)], "i")
    assert_array_equal(per_device(np.arange(6.0)), [[2, 9, 2, 9, 4, 9], [2, 5, 2, 5, 4, 5]])


def test_a_partly_manual_region_is_partitioned_along_the_other_axes():
    result = shard_map(lambda shard: lax.psum(shard @ shard.T, "x"), P("x"), P(), axis_names={"x"})(
        put_sharded(X, "x", "y")
    )
    assert_array_equal(result, X[:6] @ X[:6].T + X[6:] @ X[6:].T)


def test_a_callback_runs_once_on_unsharded_arrays():
    recorded = []

    def callback(array):
        recorded.append(array.shape)
        return array + 1

    assert_array_equal(jax.jit(lambda x: jax.pure_callback(callback, x, x) * 2)(put_sharded(X, "x", "y")), 2 * X + 2)
    assert recorded == [X.shape]


def test_a_failure_on_one_device_releases_the_others():
    def fail_on_one(index):
        if index == 1:
            raise ValueError("only here")
        return index

    def per_device():
        index = lax.axis_index(("x", "y"))
        return lax.psum(jax.pure_callback(fail_on_one, index, index), ("x", "y"))

    with pytest.raises(jax.errors.JaxRuntimeError, match="only here"):
        shard_map(per_device, (), P(), check_vma=False)().block_until_ready()
    assert put_sharded(X, "x", "y").sum() == X.sum()


def test_donated_shards_are_updated_in_place():
    array = put_sharded(X, "x", "y") + 0
    address = array.addressable_data(4).unsafe_buffer_pointer()
    result = jax.jit(lambda x: x - x.sum(), donate_argnums=0)(array)
    assert_array_equal(result, X - X.sum())
    assert result.addressable_data(4).unsafe_buffer_pointer() == address


def test_inspection_sees_the_propagated_sharding():
    recorded = []
    jax.jit(lambda x: jax.debug.inspect_array_sharding(jnp.sin(x).T, callback=recorded.append))(
        put_sharded(X, "x", "y")
    )
    assert [sharding.is_equivalent_to(NamedSharding(MESH, P("y", "x")), 2) for sharding in recorded] == [True]


def test_custom_partitioning():
    @custom_partitioning
    def row_sums(x):
        return x.sum(1)

    def partition(mesh, operands, result):
        assert result.sharding.spec == P("x")
        return mesh, lambda shard: lax.psum(shard.sum(1), "y"), result.sharding, (operands[0].sharding,)

    row_sums.def_partition(partition=partition, sharding_rule="i j -> i", reduction_factors=("j",))
    with jax.set_mesh(MESH):
        assert_array_equal(jax.jit(row_sums)(put_sharded(X, "x", "y")), X.sum(1))


@pytest.mark.skipif(not execution_context.IS_SUPPORTED, reason=execution_context.REQUIREMENT)
def test_handlers_get_their_execution_context(tmp_path):
    execution_context.check_context(Mesh(MESH.devices[::-1], MESH.axis_names), "cpu", tmp_path)


def test_the_cost_of_a_lowered_program_is_global_except_in_manual_regions():
    x = put_sharded(X, "x", "y")
    assert jax.jit(lambda x: x + x).lower(x).cost_analysis()["flops"] == X.size
    assert shard_map(lambda x: x + x, P("x", "y"), P("x", "y")).lower(x).cost_analysis()["flops"] == X.size / MESH.size
