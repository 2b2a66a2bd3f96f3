#!/usr/bin/env python3
"""Check Ferro on a GPU, and compare it with XLA.

    run.py                          # every part, on cuda
    run.py runtime faults           # some parts
    run.py harnesses --every 20 --device vulkan

Each part's output is also kept in a file under --out.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIN_HARNESS_PASS_RATE = "0.98"


def get_commands(options: argparse.Namespace) -> dict[str, list[str]]:
    """Returns the command of each part, quickest first."""
    python, device = sys.executable, ["--device", options.device, *(["--peer-on-cpu"] if options.peer_on_cpu else [])]
    agree = [python, "tests/agree.py", *device]
    pytest = [python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
    runtime = [*pytest, "tests/gpu/on_device.py"]
    only = ["--only", options.only] if options.only else []
    commands = {
        "runtime": runtime,
        "libraries": [*pytest, "tests/gpu/library_calls.py"],
        "faults": [*agree, "tests/reported_faults.py", *only],
        "kernels": [*agree, "tests/gpu/kernels.py", *only],
        "hard-inputs": [*agree, "tests/hard_inputs.py", *only],
        "accumulations": [*agree, "tests/accumulations.py", *only],
        "compare": [python, "benches/compare.py", *device, *only],
        "harnesses": [*agree, "harnesses", "--every", options.every, "--at-least", MIN_HARNESS_PASS_RATE, *only],
    }
    if options.device in ("cuda", "rocm"):
        commands["several"] = [*pytest, "-rs", "tests/gpu/several.py"]
        streams = ["env", "FERRO_GPU_EXECUTION=streams"]
        commands |= {f"{name}-streams": [*streams, *commands[name]] for name in ("runtime", "faults", "compare")}
    if options.device == "cuda":
        commands["tensor-cores"] = [*pytest, "tests/gpu/tensor_cores.py"]
        dependent_launch = ["env", "FERRO_GPU_DEPENDENT_LAUNCH=1"]
        commands |= {f"{name}-dependent": [*dependent_launch, *commands[name]] for name in ("runtime", "compare")}
        commands["large"] = [*commands["compare"], "--suite", "benches/large_workloads.py"]
        # With a pool, an access past one array could hit a cached block and go undetected.
        sanitizer = ["env", "XLA_PYTHON_CLIENT_ALLOCATOR=platform", "compute-sanitizer", "--error-exitcode=1"]
        commands["sanitizer"] = [*sanitizer, *runtime, "tests/gpu/library_calls.py", "-k", "not memory"]
    return commands


def run_logged(command: list[str], device: str, log: Path) -> bool:
    directories = [os.environ.get("PYTHONPATH"), ROOT / "python", ROOT / "vendor"]
    variables = {
        "JAX_FERRO": device,
        "JAX_PLATFORMS": f"{device},cpu",
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, directories))),
        "PYTHONUNBUFFERED": "1",
        # Two processes share the device.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, **output) as process, log.open("w", 1) as file:
        for line in process.stdout:
            print(line, end="", flush=True)
            file.write(line)
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = "runtime, libraries, faults, kernels, hard-inputs, accumulations, compare, harnesses, several, large,\n"
    names += "tensor-cores, sanitizer, PART-streams, PART-dependent"
    parser.add_argument("parts", nargs="*", help=names)
    parser.add_argument("--device", default="cuda", choices=["cuda", "rocm", "vulkan", "metal"])
    parser.add_argument("--peer-on-cpu", action="store_true", help="compare with XLA:CPU, not with XLA:GPU")
    parser.add_argument("--every", default="1", help="run one harness in this many")
    parser.add_argument("--only", default="", help="as for agree.py and compare.py")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    options = parser.parse_args()
    commands = get_commands(options)
    if unknown := [name for name in options.parts if name not in commands]:
        parser.error(f"on {options.device} the parts are {', '.join(commands)}, not {', '.join(unknown)}")

    options.out.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for name in options.parts or commands:
        start = time.monotonic()
        passed = run_logged(commands[name], options.device, options.out / f"{name}.log")
        outcomes.append((passed, f"{'ok' if passed else 'FAILED':6} {time.monotonic() - start:5.0f} s  {name}"))
    print("", *(line for _, line in outcomes), sep="\n")
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
