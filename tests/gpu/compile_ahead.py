#!/usr/bin/env python3
"""Run a suite on one GPU platform, and compile each of its programs for GPUs that are not installed.

    compile_ahead.py harnesses --every 50
    compile_ahead.py benches/workloads.py --targets sm_90 --only softmax

A suite is as for agree.py or compare.py; workloads and harnesses are compiled and not run.
The distinct kernels of all programs are gathered first, and compile_dump.py compiles them.
NVRTC and hiprtc must be installed.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import compile_dump
import numpy as np

sys.path.extend(str(Path(__file__).resolve().parents[2] / directory) for directory in ("tests", "benches"))
import agree
import sides

TARGETS = "sm_80,sm_90,gfx90a,gfx942,metal"


class HarnessCompiled(Exception):
    """Ends a harness, whose one program need not run."""


def collect_programs(suite) -> dict:
    import jax

    def compile_workload(workload) -> None:
        with jax.enable_x64(workload.x64):
            function, arguments = workload.build(np.random.default_rng(0))
            jax.jit(function).lower(*arguments).compile()

    workloads = getattr(suite, "WORKLOADS", {}).items()
    return getattr(suite, "CASES", {}) | {
        name: lambda workload=workload: compile_workload(workload) for name, workload in workloads
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--targets", default=TARGETS)
    parser.add_argument("--only", default="", help="substring of a case's name")
    parser.add_argument("--every", type=int, default=1, help="run one case in this many")
    parser.add_argument("--dump", help="a directory in which to keep the kernels")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["FERRO_DUMP"] = directory = options.dump or temporary
        targets = options.targets.split(",")
        outcomes = [dump_kernels(options, targets)]
        outcomes += [compile_dump.compile_all(Path(directory), target) for target in targets if target != "metal"]
    return 0 if all(outcomes) else 1


def dump_kernels(options: argparse.Namespace, names: list[str]) -> bool:
    """Writes the source of the kernels, which is the same for a vendor's GPUs, and translates those for Metal."""
    sides.Backend("ferro", options.device).set_environment()
    import jax
    from jax._src import compiler, xla_bridge
    from jaxlib import xla_client

    jax.devices()
    targets = {
        name: xla_bridge.make_pjrt_topology(options.device, name, compile_kernels=name == "metal")
        for name in {name[:3]: name for name in names}.values()
    }
    devices = {name: topology._make_compile_only_devices() for name, topology in targets.items()}
    outcomes, compile_for_device = Counter(), compiler.backend_compile_and_load

    def compile_for_all(backend, module, device_list, compile_options, *callbacks):
        for target, (device,) in devices.items() if backend.platform == options.device else ():
            try:
                compile_for_device(device.client, module, xla_client.DeviceList((device,)), compile_options, ())
                outcomes[target, "programs"] += 1
            except jax.errors.JaxRuntimeError as error:
                is_unsupported = "UNIMPLEMENTED" in str(error) and "this device has no" in str(error)
                outcomes[target, "with an unsupported type" if is_unsupported else "FAILED"] += 1
                if not is_unsupported:
                    print(f"{case[:120]} on {target}: {str(error)[:400]}", flush=True)
        if str(module.operation.attributes["sym_name"]) == '"jit_dyn_fun"':
            raise HarnessCompiled
        return compile_for_device(backend, module, device_list, compile_options, *callbacks)

    compiler.backend_compile_and_load = compile_for_all
    cases = collect_programs(agree.load_suite(options.suite))
    for case in [name for name in cases if options.only in name][:: options.every]:
        try:
            cases[case]()
        except HarnessCompiled:
            pass
        except Exception as error:
            outcomes[options.device, "FAILED"] += 1
            print(f"{case[:120]} stopped early: {str(error)[:200]}", flush=True)
    for (target, outcome), count in sorted(outcomes.items()):
        print(f"{target}: {count} {outcome}")
    return bool(outcomes) and all(outcome != "FAILED" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
