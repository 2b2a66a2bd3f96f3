"""The command on what JAX exports: symbolic shapes, quantized types and stored machine code."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jaxlib.mlir.dialects import stablehlo

COMMAND = Path(importlib.util.find_spec("jax_plugins.ferro").origin).with_name("ferro")
WEIGHTS = np.random.default_rng(0).standard_normal((4, 512)).astype(np.float32)

FUNCTIONS = {
    "weights": lambda x: jax.nn.softmax(jax.nn.gelu(x @ WEIGHTS, approximate=False) @ WEIGHTS.T / 512),
    "reshape": lambda x: (x.reshape(-1, 2).T / x.shape[0], jnp.concatenate([x, x[1:]]), jnp.tile(x, (2, 1))),
    "mask": lambda x: jnp.where(jnp.tri(x.shape[0], dtype=bool), x @ x.T, -1.0),
    "pad": lambda x: jnp.pad(x[::2], ((x.shape[0], 1), (0, 0))),
    "gather": lambda x: (x[jnp.argmax(x, 0)], x.at[jnp.argmin(x, 0)].add(1.0), jnp.sort(x, 0)),
    "slice": lambda x: lax.dynamic_slice_in_dim(x, jnp.argmax(x[:, 0]), x.shape[0] - 1),
    "cumsum": lambda x: (jnp.cumsum(x, 0), lax.cummax(x, 0, reverse=True), lax.top_k(x.T, x.shape[0] - 1)),
    "loop": lambda x: lax.scan(lambda c, row: (c * 0.5 + row + jnp.arange(x.shape[0])[:, None], c.sum()), x, x),
    "branch": lambda x: lax.cond(x[0, 0] > 0, lambda: x.reshape(-1), lambda: jnp.ones(x.size)),
    "convolution": lambda x: lax.conv(x[None, None], WEIGHTS[None, None, :2, :2], (1, 2), "SAME"),
    "random": lambda x: x + jax.random.uniform(jax.random.key(1), x.shape),
    "linalg": lambda x: (jnp.linalg.cholesky(x @ x.T + jnp.eye(x.shape[0])), jnp.abs(jnp.fft.rfft(x))),
}


def run_ferro(directory, *arguments, **variables):
    result = subprocess.run(
        [COMMAND, *arguments], cwd=directory, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout


def export_function(directory, function, shape="n, 4", **options):
    spec = jax.ShapeDtypeStruct(export.symbolic_shape(shape, constraints=["n >= 2"]), np.float32)
    exported = export.export(jax.jit(function), **options)(spec)
    (directory / "model.bin").write_bytes(exported.serialize())
    (directory / "model.mlir").write_text(exported.mlir_module())


def check_outputs(directory, program, function, row_count):
    x = np.random.default_rng(row_count).standard_normal((row_count, 4)).astype(np.float32)
    np.savez(directory / "x.npz", x=x)
    run_ferro(directory, "run", program, "x.npz", "-o", "y.npz")
    outputs = np.load(directory / "y.npz")
    for actual, expected in zip(outputs.values(), jax.tree.leaves(jax.jit(function)(x)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    return list(outputs)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_symbolic_export_matches_jit(tmp_path, name):
    export_function(tmp_path, FUNCTIONS[name])
    check_outputs(tmp_path, "model.bin", FUNCTIONS[name], 3)
    check_outputs(tmp_path, "model.mlir", FUNCTIONS[name], 6)


def test_export_for_several_platforms_has_named_outputs(tmp_path):
    def function(x):
        return {"sum": x.sum(0), "value": lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)}

    export_function(tmp_path, function, platforms=["tpu", "cpu"])
    assert check_outputs(tmp_path, "model.bin", function, 5) == ["result['sum']", "result['value']"]
    with pytest.raises(RuntimeError, match=r"takes \(x: f32\[\?,4\]\)"):
        run_ferro(tmp_path, "run", "model.bin")


def test_violated_shape_constraint_reports_the_values(tmp_path):
    export_function(tmp_path, lambda x: x + 1, "n, n")
    with pytest.raises(RuntimeError, match=r"args\[0\].shape\[1\] \(= 4\).*\(= 3\)"):
        check_outputs(tmp_path, "model.bin", None, 3)


@pytest.mark.parametrize("is_bytecode", [False, True])
def test_quantized_dot_matches_numpy(tmp_path, is_bytecode):
    x_type = "tensor<2x3x!quant.uniform<u8:f32, 0.25:128>>"
    w_type = "tensor<3x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.125}>>"
    y_type = "tensor<2x2x!quant.uniform<i8<-100:100>:f32, 0.5:-3>>"
    text = f"""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {{
      %q = stablehlo.uniform_quantize %x : (tensor<2x3xf32>) -> {x_type}
      %w = stablehlo.constant() {{value = dense<[[1, -2], [3, 4], [-5, 60]]> : tensor<3x2xi8>}} : () -> {w_type}
      %y = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0] : ({x_type}, {w_type}) -> {y_type}
      %z = stablehlo.uniform_dequantize %y : ({y_type}) -> tensor<2x2xf32>
      return %z : tensor<2x2xf32>
    }}"""
    program = stablehlo.serialize_portable_artifact_str(text, "1.9.0") if is_bytecode else text.encode()
    (tmp_path / "model").write_bytes(program)
    x = np.array([[0.3, -1.125, 2.0], [-40.0, 7.7, 9.0]], np.float32)
    np.save(tmp_path / "x.npy", x)
    run_ferro(tmp_path, "run", "model", "x.npy", "-o", "y.npy")
    rounded = (np.clip(np.round(x / 0.25 + 128), 0, 255) - 128) * 0.25
    y = rounded @ (np.array([[1, -2], [3, 4], [-5, 60]]) * [0.5, 0.125])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), (np.clip(np.round(y / 0.5 - 3), -100, 100) + 3) * 0.5)


def list_compiler_spans(directory, program):
    """Runs `program`, and returns its output and which executors had to compile a kernel."""
    output = run_ferro(directory, "run", program, "x.npz", "--profile", "trace.json", FERRO_EXECUTOR="auto")
    events = json.loads((directory / "trace.json").read_text())["traceEvents"]
    return output, {event["name"] for event in events} & {"LLVM", "interpreter"}


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_compiled_program_runs_stored_code(tmp_path, is_symbolic):
    # The sine of a large argument calls a function of the runtime, whose address differs between processes.
    def function(x):
        return jnp.sin(x * 1e12).sum(0), x @ WEIGHTS

    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    export_function(tmp_path, function)
    if not is_symbolic:
        (tmp_path / "model.mlir").write_text(export.export(jax.jit(function))(x).mlir_module())
    np.savez(tmp_path / "x.npz", x=x)
    run_ferro(tmp_path, "compile", "model.mlir", "--shape", "x=3x4", "-o", "saved", FERRO_EXECUTOR="auto")
    expected, spans = list_compiler_spans(tmp_path, "model.mlir")
    assert spans and list_compiler_spans(tmp_path, "saved") == (expected, set())
    if is_symbolic:
        check_outputs(tmp_path, "saved", function, 5)


def test_persistent_cache_holds_machine_code(tmp_path):
    program = """
import sys, jax, numpy as np
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
with jax.profiler.trace(sys.argv[1]):
    print(jax.jit(lambda x: jax.numpy.tanh(x).sum())(np.arange(100.0)))
"""
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program, name], cwd=tmp_path, env=os.environ | {"FERRO_EXECUTOR": "auto"}
        )
        for name in ("miss", "hit")
    ]
    miss, hit = (next((tmp_path / name).rglob("*.xplane.pb")).read_bytes() for name in ("miss", "hit"))
    assert outputs[0] == outputs[1] and b"LLVM" in miss
    assert b"LLVM" not in hit and b"interpreter" not in hit
