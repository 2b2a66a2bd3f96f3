#!/usr/bin/env python3
"""Convert JAX's primitive harnesses to HLO with jaxlib, run that with the `ferro` command, and compare the results.

proto      the serialised module, against Ferro's results for the StableHLO
text       the printed module, against the same
optimized  the text of the module that XLA:CPU compiled, against XLA's results
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
import agree
import sides

COMMAND = Path(__file__).parents[2] / "python/jax_plugins/ferro/ferro"


def get_file_dtype(dtype: np.dtype) -> np.dtype:
    """Returns a dtype that a .npy file can hold, and that represents every value of `dtype`."""
    return dtype if dtype.type.__module__ == "numpy" or dtype == ml_dtypes.bfloat16 else np.dtype(np.float32)


def run_ferro(arguments: list) -> str | None:
    """Returns the error message if the command fails."""
    try:
        process = subprocess.run(
            [COMMAND, *arguments], capture_output=True, text=True, errors="replace", timeout=agree.CASE_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "hung"
    return " ".join(process.stderr.split()) or f"exit status {process.returncode}" if process.returncode else None


def run_command(program: Path, arguments: list[np.ndarray], options: tuple[str, ...] = ()) -> list[np.ndarray] | str:
    """Returns the outputs of `ferro run`, or its error message."""
    with tempfile.TemporaryDirectory() as directory:
        inputs, outputs = Path(directory, "inputs.npz"), Path(directory, "outputs.npz")
        np.savez(inputs, *arguments)
        if error := run_ferro(["run", program, inputs, "-o", outputs, *options]):
            return error
        with np.load(outputs) as archive:
            return [array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array for array in archive.values()]


def lower_harness(harness):
    """Returns the lowering of `harness` with a flat signature of file dtypes, and its arguments."""
    import jax

    leaves, tree = jax.tree.flatten(harness.dyn_args_maker(np.random.RandomState(0)))
    is_key = lambda leaf: jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
    to_array = lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else jax.numpy.asarray(leaf)
    encode = lambda leaf: to_array(leaf).astype(get_file_dtype(to_array(leaf).dtype))

    def decode(array, leaf):
        return (
            jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
            if is_key(leaf)
            else array.astype(jax.typeof(leaf).dtype)
        )

    def run_flat(*arrays):
        results = harness.dyn_fun(*jax.tree.unflatten(tree, map(decode, arrays, leaves)))
        return [encode(leaf) for leaf in jax.tree.leaves(results) if leaf.dtype != jax.dtypes.float0]

    arguments = [np.asarray(encode(leaf)) for leaf in leaves]
    return jax.jit(run_flat, keep_unused=True).lower(*arguments), arguments


def serialize_module(lowered, compiled, form: str) -> bytes:
    from jaxlib import _hlo

    if form == "proto":
        return lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    if form == "text":
        return lowered.compiler_ir("hlo").get_hlo_module().to_string(options).encode()
    return compiled.runtime_executable().hlo_modules()[0].to_string(options).encode()


def check_harness(harness, form: str, program: Path) -> str:
    """Returns "identical", "close", "skipped" or the failure."""
    try:
        lowered, arguments = lower_harness(harness)
        compiled = lowered.compile()
        expected = [np.asarray(result) for result in compiled(*arguments)]
        program.write_bytes(serialize_module(lowered, compiled, form))
    except Exception:
        return "skipped"
    actual = run_command(program, arguments)
    if isinstance(actual, str):
        return actual
    if difference := next(agree.find_differences(actual, expected, None), None):
        return difference
    return "identical" if all(a.tobytes() == b.tobytes() for a, b in zip(actual, expected, strict=True)) else "close"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("form", choices=["proto", "text", "optimized"])
    parser.add_argument("--only", default="", help="substring of a harness's name")
    parser.add_argument("--every", type=int, default=1, help="run one harness in this many")
    parser.add_argument("--first", type=int, default=0, help="the harness to start at")
    options = parser.parse_args()

    backend = sides.Backend("xla" if options.form == "optimized" else "ferro", "cpu")
    backend.set_environment()
    import jax

    jax.config.update("jax_enable_x64", True)
    np.random.seed(0)  # some harnesses draw their inputs as they are imported
    backend.initialize()
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    harnesses = [harness for harness in all_harnesses if harness.filter("cpu") and options.only in harness.fullname]
    if backend.engine == "xla":
        excluded = agree.NOT_UNIQUE | agree.UNSPECIFIED_RESULTS
        harnesses = [harness for harness in harnesses if not {harness.group_name, harness.fullname} & excluded]
    counts = Counter(identical=0, close=0, failed=0, skipped=0)
    with tempfile.TemporaryDirectory() as directory:
        for harness in harnesses[options.first :: options.every]:
            outcome = check_harness(harness, options.form, Path(directory, "program"))
            if outcome != "identical":
                print(f"{harness.fullname[:120]}: {outcome[:300]}", flush=True)
            counts[outcome if outcome in counts else "failed"] += 1
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return int(counts["failed"] > 0 or counts["skipped"] >= 0.02 * counts.total())


if __name__ == "__main__":
    sys.exit(main())
