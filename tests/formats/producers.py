#!/usr/bin/env python3
"""Run the StableHLO, HLO and TOSA programs under a directory on XLA:CPU and with the `ferro` command, and compare them.

The directory holds other projects' sources. A program is an HLO file, or a public function in an MLIR file, in the
FileCheck lines of one, or between backquotes in a Go or Markdown file. XLA reads no TOSA, so that is only run.
The exit status is 1 if Ferro rejects a program that XLA runs, or gives another result.
"""

import argparse
import math
import multiprocessing
import re
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from harnesses import agree, get_file_dtype, run_command, run_ferro, sides

MAX_DEVICE_COUNT = 64
MLIR_DTYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}


class Program(NamedTuple):
    name: str
    suffix: str
    code: bytes
    entry: str | None = None


def expand_check_lines(text: str) -> str:
    """Returns the output that the FileCheck lines in `text` expect, with a name for each variable."""
    lines = re.findall(r"// *CHECK(-[A-Z]+)?:(.*)", text)
    code = "".join(("" if kind == "-SAME" else "\n") + line.strip() for kind, line in lines if kind != "-NOT")
    code = re.sub(r"%?\[\[([A-Za-z]\w*)(:.*?)?\]\]", r"%\1", code)
    code = (
        re.sub(r"dense<\{\{\.\}\}(.*)\{\{\.\}\}>", r"dense<[\1]>", code)
        .replace(r"{{\[\[}}", "[[")
        .replace(r"{{\[}}", "[")
    )
    code = re.sub(r"\{\{\.\}\}(.*?)\{\{\.\}\}", r"[\1]", code)
    code = re.sub(r"^\s*(?:func(?:\.func)? )?@?(test\w+)", r"func.func @\1", code, flags=re.M)
    if "return" not in code:
        code += "".join(f"\nreturn {name} : {result}" for name, result in re.findall(r"(%\w+) = .* -> (.*)", code)[-1:])
    return code + "\n}" * (code.count("{") - code.count("}"))


def format_splat(constant: re.Match) -> str:
    shape, element_type = constant[0].split(" ")[0], constant[1]
    return f"{shape} broadcast({element_type}[] constant({0.01 if 'f' in element_type else 0})), dimensions={{}}"


def list_programs(path: Path) -> Iterator[Program]:
    if path.suffix == ".pb":
        yield Program(str(path), ".pb", path.read_bytes())
    elif path.suffix == ".hlo":
        # Each side would make up its own elements for a constant that the text leaves out.
        code = re.sub(r"\b(\w+)\[\S* constant\(\{\.\.\.\}\)", format_splat, path.read_text())
        yield Program(str(path), ".hlo", code.encode())
    elif path.suffix in (".mlir", ".go", ".md"):
        text = path.read_text(errors="replace")
        for index, module in enumerate(
            re.split(r"^// -----.*" if path.suffix == ".mlir" else r"`+(?:mlir)?", text, flags=re.M)
        ):
            if path.suffix == ".md":  # a block may have a command and its other output around the module
                module = re.sub(r"\A.*?^(module .*^\}).*", r"\1", module, flags=re.M | re.S)
            code = re.sub(r"//.*", "", module)
            if re.search(r"\bonnx\.[A-Z]", code):
                module = code = expand_check_lines(module)
            if re.search(r'= "?(stablehlo|tosa)\.', code):
                for entry in re.findall(r"func\.func (?:public )?@([\w.]+)", code):
                    yield Program(f"{path}:{index}:{entry}", ".mlir", module.encode(), entry)


def get_array_type(tensor_type) -> tuple[tuple[int, ...], np.dtype]:
    name = re.sub(
        r"^s|!quant.uniform<(\w+).*", lambda match: (match[1] or "").replace("u", "ui"), str(tensor_type.element_type)
    )
    name = MLIR_DTYPES.get(name) or re.sub(r"^(u?)i", r"\1int", re.sub(r"^f(\d+)$", r"float\1", name))
    return tuple(tensor_type.shape), np.dtype(getattr(ml_dtypes, name, name))


def generate_array(shape: tuple[int, ...], dtype: np.dtype, random: np.random.Generator) -> np.ndarray:
    """Integers are 0 or 1, which are valid indices. Floats are positive, and sums along the longest axis stay small."""
    if "float" not in dtype.name and dtype.kind != "c":
        return random.integers(0, 2, shape).astype(dtype)
    scale = min(1, 8 / max(shape, default=1) ** 0.5) if max(shape, default=1) else 1
    return np.asarray((random.random(shape, np.float32) * 0.9 + 0.1) * np.float32(scale)).astype(dtype)


def run_on_xla(program: Program, max_bytes: int) -> tuple[list[np.ndarray], list[np.ndarray]] | str:
    """Returns the arguments and the results, or the reason why there are none."""
    import jax
    from jax._src import compiler, sharding_impls
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax, xla_client
    from jaxlib import _hlo
    from jaxlib.mlir import ir

    code = program.code
    if program.suffix == ".hlo":
        code = _hlo.hlo_module_from_text(code.decode()).as_serialized_hlo_module_proto()
    if program.suffix != ".mlir":
        code = _jax.mlir.hlo_to_stablehlo(code)
    elif program.entry != "main":
        swap = lambda match: b"@main" if match[1] != b"main" else b"@" + program.entry.encode()
        code = re.sub(rb"(?<!custom_call )@(main|%s)(?![\w.])" % re.escape(program.entry.encode()), swap, code)
    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(code)
        main = ir.SymbolTable(module.operation)["main"]
        types, result_types = ([*map(get_array_type, types)] for types in (main.type.inputs, main.type.results))
        if any(extent < 0 for shape, _ in types + result_types for extent in shape):
            return "rejected by XLA: dynamic shapes"
        if sum(math.prod(shape) * dtype.itemsize for shape, dtype in types + result_types) > max_bytes:
            return "too large"
        text = program.code.decode(errors="replace")
        get_count = lambda name: int((re.findall(rf"mhlo\.num_{name} = (\d+)", text) or [1])[0])
        replica_count, partition_count = get_count("replicas"), get_count("partitions")
        if partition_count == 1 and re.search(
            r"^[^/\n]*= (sdy.manual_comp|\S+ @SPMDShardToFullShape)", text, flags=re.M
        ):
            meshes = [re.findall(r"=(\d+)", axes) for axes in re.findall(r"sdy.mesh @\w+ = <\[(.*?)\]", text)]
            meshes += [tiles.split(",") for tiles in re.findall(r"devices=\[(.*?)\]", text)]
            partition_count = max((math.prod(map(int, sizes)) for sizes in meshes), default=1)
        tables = re.findall(r"^[^/\n]*(?:replica_groups|source_target_pairs) = dense<(.*?)>", text, flags=re.M)
        if partition_count * replica_count == 1 and (ids := re.findall(r"\d+", " ".join(tables))):
            has_partition_ids = re.search(
                r"use_global_device_ids|(permute|broadcast|all_to_all)\W.*handle = [1-9]", text
            )
            replica_count, partition_count = (1, max(map(int, ids)) + 1)[:: 1 if has_partition_ids else -1]
        devices = tuple(jax.devices()[: replica_count * partition_count])
        options = compiler.get_compile_options(replica_count, partition_count, np.reshape(devices, (replica_count, -1)))
        options.executable_build_options.use_spmd_partitioning = partition_count > 1
        options.executable_build_options.use_shardy_partitioner = "sdy." in text
        executable = devices[0].client.compile_and_load(code, xla_client.DeviceList(devices), options)

    def list_shardings(protos, count):
        replicated = [sharding_impls.GSPMDSharding.get_replicated(devices)] * count
        return [sharding_impls.GSPMDSharding(devices, proto) for proto in protos] if protos else replicated

    random = np.random.default_rng(0)
    arguments = [generate_array(shape, dtype, random) for shape, dtype in types]
    shardings = list_shardings(executable.get_parameter_shardings(), len(types))
    buffers = [jax.device_put(array.copy(), sharding) for array, sharding in zip(arguments, shardings, strict=True)]
    shards = executable.execute_sharded(buffers).disassemble_into_single_device_arrays()
    if replica_count > 1:
        return arguments, [np.stack([np.asarray(array) for array in arrays]) for arrays in shards]
    shardings = list_shardings(executable.get_output_shardings(), len(shards))
    results = map(jax.make_array_from_single_device_arrays, [shape for shape, _ in result_types], shardings, shards)
    return arguments, [np.asarray(result) for result in results]


def serve_requests(pipe, max_bytes: int) -> None:
    sides.Backend("xla", "cpu").set_environment()
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", MAX_DEVICE_COUNT)
    for program in iter(pipe.recv, None):
        try:
            pipe.send(run_on_xla(program, max_bytes))
        except Exception as error:
            pipe.send("rejected by XLA: " + " ".join(str(error).split()))


class XlaWorker:
    """Runs XLA in a subprocess, which is replaced after a crash or a timeout."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.process = options, None

    def run_program(self, program: Program) -> tuple[list[np.ndarray], list[np.ndarray]] | str:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, child = context.Pipe()
            self.process = context.Process(
                target=serve_requests, args=(child, self.options.max_megabytes << 20), daemon=True
            )
            self.process.start()
            child.close()
        self.pipe.send(program)
        try:
            if self.pipe.poll(self.options.timeout):
                return self.pipe.recv()
            failure = "too slow on XLA"
        except EOFError:
            failure = "rejected by XLA: it crashed"
        self.stop()
        return failure

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
        self.process = None


def check_program(program: Program, worker: XlaWorker, directory: Path) -> str:
    """Returns the outcome, and any details after a colon."""
    path = directory / f"program{program.suffix}"
    path.write_bytes(program.code)
    options = ("--entry", program.entry) if program.entry else ()
    if re.search(rb'^[^/\n]*= "?tosa\.', program.code, flags=re.M):
        error = run_ferro(["bench", path, "--seconds=0", "--min-runs=1", *options])
        if error and "MLIR 22 cannot read" in error:
            return f"TOSA that MLIR does not parse: {error}"
        return f"TOSA rejected: {error}" if error else "TOSA run"
    reference = worker.run_program(program)
    if isinstance(reference, str):
        return reference
    arguments, expected = reference
    if any(get_file_dtype(array.dtype) != array.dtype for array in arguments + expected):
        error = run_ferro(["bench", path, "--seconds=0", "--min-runs=1", *options])
        return f"FAILED: {error}" if error else "run but not compared: a dtype that .npy lacks"
    actual = run_command(path, arguments, options)
    if isinstance(actual, str):
        return f"FAILED: {actual}"
    difference = next(agree.find_differences(actual, expected, None), None)
    if difference and re.search(rb"stablehlo\.rng\b| rng\(", program.code):
        return "run but not compared: random numbers"
    # A reduction may apply its initial value any number of times, which matters if that is not an identity.
    if difference and re.search(rb"(%\w+): tensor<\w+>.* init: \1\)", program.code, flags=re.S):
        return "run but not compared: an arbitrary initial value"
    return f"FAILED: {difference}" if difference else "agreed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="has a subdirectory for each project")
    parser.add_argument("--only", default="", help="regular expression for a program's name")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for XLA to compile and run a program")
    parser.add_argument("--max-megabytes", type=int, default=4000, help="of a program's arguments and results")
    options = parser.parse_args()

    counts, worker = defaultdict(Counter), XlaWorker(options)
    with tempfile.TemporaryDirectory() as directory:
        for path in sorted(filter(Path.is_file, options.directory.rglob("*"))):
            for program in (program for program in list_programs(path) if re.search(options.only, program.name)):
                outcome = check_program(program, worker, Path(directory))
                counts[path.relative_to(options.directory).parts[0]][outcome.partition(":")[0]] += 1
                if outcome not in ("agreed", "TOSA run"):
                    print(f"{program.name}: {outcome[:400]}", flush=True)
    worker.stop()
    for project, project_counts in counts.items():
        print(f"{project}: " + ", ".join(f"{count} {outcome}" for outcome, count in project_counts.most_common()))
    return int(any(project_counts["FAILED"] for project_counts in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
