#!/usr/bin/env python3
"""Compile workloads for an H100 with Ferro and with XLA:GPU, without a device, and compare the plans.

    gpu_plans.py --xla-results xla.json
    gpu_plans.py --only sort,top_k

It needs NVRTC, and for XLA these wheels on PYTHONPATH: jax-cuda13-plugin, jax-cuda13-pjrt, nvidia-cuda-nvcc,
nvidia-nvvm, nvidia-cuda-runtime, nvidia-nvjitlink and nvidia-cuda-crt. Neither side autotunes or has a cache.

    launches     kernels, library calls and copies, with each loop body counted once
    temporary    the memory that a run needs besides its arguments and results, without library workspaces on Ferro
    compile      CPU time of the compilation, child processes included
    host steps   operations that run on the host
    host reads   loops and branches whose condition the host reads
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sides

CORE_COUNT = 132
# An H100 SXM, as XLA's `GpuTargetConfigProto`.
XLA_TARGET = f"""
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: {CORE_COUNT} fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  driver_version: "13.0.0" runtime_version: "13.0.0" dnn_version: "9.10.0" cub_version: "3.1.2"
}}
"""
COLUMNS = ("launches", "temporary MB", "compile s", "host steps", "host reads")


def count_xla_steps(hlo: str) -> dict[str, int]:
    """Counts in the entry computation of `hlo`, and in those that its control flow calls."""
    computations = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", hlo, re.M | re.S))
    pending, lines = re.findall(r"^ENTRY %(\S+)", hlo, re.M), []
    while pending:
        for line in computations[pending.pop()].splitlines():
            lines.append(line)
            if re.search(r" (while|conditional|call|\w+-start)\(", line):
                pending += [name for name in re.findall(r"%([\w.-]+)", line) if name in computations]
    return {
        "launches": sum(bool(re.search(r" (fusion|custom-call|copy|sort)\(", line)) for line in lines),
        "host steps": 0,
        "host reads": sum(" while(" in line and "known_trip_count" not in line for line in lines),
    }


def count_ferro_steps(listing: str) -> dict[str, int]:
    return {
        "launches": len(re.findall(r"^ *\d+: (kernel_|library|copy|call)", listing, re.M)),
        "host steps": len(re.findall(r"^ *\d+: host", listing, re.M)),
        "host reads": int(re.search(r"(\d+) conditions are read on the host", listing)[1]),
    }


def compile_workloads(engine: str, suite: str, only: list[str]) -> dict[str, dict[str, float]]:
    """Runs in a process of its own, since JAX reads these variables once."""
    os.environ |= {"JAX_FERRO": "cuda" if engine == "ferro" else "off", "JAX_PLATFORMS": "cpu"}
    os.environ |= {"JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    os.environ["FERRO_KERNEL_CACHE"] = "off"
    import jax
    from jax.experimental import topologies

    jax.devices()
    if engine == "ferro":
        topology = topologies.get_topology_desc("sm_90", "cuda", core_count=CORE_COUNT, use_libraries=True)
    else:
        topology = topologies.get_topology_desc("h100", "cuda", target_config=XLA_TARGET, topology="1x1x1")
    sharding = jax.NamedSharding(jax.sharding.Mesh(topology.devices, "devices"), jax.P())
    results = {}
    for name, workload in sides.load_module(suite).WORKLOADS.items():
        if not any(part in name for part in only):
            continue
        with jax.enable_x64(workload.x64), tempfile.TemporaryDirectory() as dump_directory:
            os.environ["FERRO_DUMP"] = dump_directory
            function, arguments = workload.build(np.random.default_rng(0))
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
            lowered, start = jax.jit(function).lower(*shapes), sum(os.times()[:4])
            compiled = lowered.compile()
            results[name] = {"compile s": sum(os.times()[:4]) - start}
            results[name]["temporary MB"] = compiled.memory_analysis().temp_size_in_bytes / 2**20
            if engine == "ferro":
                results[name] |= count_ferro_steps(next(Path(dump_directory).glob("*.plan")).read_text())
            else:
                results[name] |= count_xla_steps(compiled.as_text())
    return results


def run_engine(engine: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(compile_workloads, engine, options.suite, options.only.split(",")).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", default=str(Path(__file__).with_name("large_workloads.py")))
    parser.add_argument("--only", default="", help="comma-separated substrings of workload names")
    parser.add_argument("--xla-results", type=Path, help="a JSON file of XLA's figures, which is written if absent")
    options = parser.parse_args()
    if options.xla_results and options.xla_results.exists():
        xla = json.loads(options.xla_results.read_text())
    else:
        xla = run_engine("xla", options)
        if options.xla_results:
            options.xla_results.write_text(json.dumps(xla, indent=1))
    ferro = run_engine("ferro", options)
    print(f"{'XLA / Ferro':26}", *(f"{column:>17}" for column in COLUMNS))
    for name in ferro:
        cells = (f"{round(xla[name][column], 2):g} / {round(ferro[name][column], 2):g}" for column in COLUMNS)
        print(f"{name:26}", *(f"{cell:>17}" for cell in cells))
    ratios = [xla[name]["compile s"] / max(ferro[name]["compile s"], 0.01) for name in ferro]
    print(f"XLA's compile time over Ferro's: {statistics.geometric_mean(ratios):.2f} (geometric mean)")


if __name__ == "__main__":
    main()
