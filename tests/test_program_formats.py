"""The command on programs in the forms that other producers write.

A file in formats/programs gives its `Options`, and its `Expected` output lines or its `Error`, in comments.
"""

import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from numpy.testing import assert_allclose, assert_array_equal

sys.path.insert(0, str(Path(__file__).parent / "formats"))
from harnesses import COMMAND, run_command

PROGRAMS = sorted(Path(__file__).parent.glob("formats/programs/*"))
X = np.arange(32, dtype=np.float32).reshape(4, 8)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_a_program_gives_what_its_comments_expect(path):
    find_comments = lambda label: re.findall(rf"^// {label}: (.*)", path.read_text(), flags=re.M)
    options = " ".join(find_comments("Options")).split()
    process = subprocess.run([COMMAND, "run", path, *options], capture_output=True, text=True)
    errors = find_comments("Error")
    assert bool(process.returncode) == bool(errors) and all(error in process.stderr for error in errors), process.stderr
    assert process.stdout.splitlines() == find_comments("Expected")


def serialize_program(lowered, form: str) -> bytes:
    if form == "hlo_proto":
        return lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    if form == "hlo_text":
        return lowered.compiler_ir("hlo").as_hlo_text(print_large_constants=True).encode()
    if form == "stablehlo_text":
        return lowered.as_text().encode()
    artifact = _jax.mlir.serialize_portable_artifact(lowered.as_text(), "1.13.0", True)
    with mlir.make_ir_context():
        return str(ir.Module.parse(artifact)).encode()


FORMS = ["hlo_proto", "hlo_text", "stablehlo_text", "vhlo_text"]


def compute_mixed_ops(x):
    pooled = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2, 2), (1, 2), "SAME")
    looped = jax.lax.fori_loop(0, 3, lambda index, y: jax.lax.cond(index > 0, jnp.sin, jnp.cos, y), x)
    factor = jnp.linalg.cholesky(x @ x.T / 1000 + np.eye(4, dtype=np.float32))
    scattered = x.at[np.array([3, 0])].add(x[::2] * np.arange(8, dtype=np.float32))
    return pooled, looped, factor, scattered, jnp.fft.rfft(x), jnp.argsort(-x), jax.scipy.special.erf(x / 8)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_results_of_the_bytecode(form, tmp_path):
    function = jax.jit(compute_mixed_ops)
    (tmp_path / "program").write_bytes(serialize_program(function.lower(X), form))
    outputs = run_command(tmp_path / "program", [X])
    assert not isinstance(outputs, str), outputs
    for actual, expected in zip(outputs, function(X), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("uses_shardy", [True, False])
@pytest.mark.parametrize("form", FORMS[:3])
def test_a_sharded_program_takes_and_returns_global_arrays(form, uses_shardy, tmp_path):
    mesh = AbstractMesh((2, 2), ("rows", "columns"), (AxisType.Auto,) * 2)

    def compute(x, y):
        sum_rows = lambda block: jax.lax.psum(block, "rows") + jax.lax.axis_index("columns")
        z = jax.shard_map(sum_rows, mesh=mesh, in_specs=P("rows", "columns"), out_specs=P(None, "columns"))(x)
        return jax.lax.with_sharding_constraint(z * 2, NamedSharding(mesh, P("columns"))), x @ y.T

    shard = lambda *axes: NamedSharding(mesh, P(*axes))
    arguments = [jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=shard(*axes)) for axes in [("columns", "rows"), ()]]
    with jax._src.config.use_shardy_partitioner(uses_shardy):
        traced = jax.jit(compute, out_shardings=(shard(None, "rows"), shard(("columns", "rows")))).trace(*arguments)
        (tmp_path / "program").write_bytes(serialize_program(traced.lower(lowering_platforms=("cpu",)), form))
    outputs = run_command(tmp_path / "program", [X, X + 1])
    assert not isinstance(outputs, str), outputs
    assert_array_equal(outputs[0], (X[:2] + X[2:] + np.arange(8) // 4) * 2)
    assert_allclose(outputs[1], X @ (X + 1).T)
