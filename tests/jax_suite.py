#!/usr/bin/env python3
"""Run JAX's own tests on Ferro, and list those that fail although they pass on XLA.

    jax_suite.py ~/jax                        # the files that cover what a backend does
    jax_suite.py ~/jax lax_test linalg_test   # only these

The tests are not in JAX's wheel, so this takes a checkout. They need `absl-py`, `hypothesis` and `pytest-xdist`.
XLA runs only what fails on Ferro. JAX_NUM_GENERATED_CASES and JAX_ENABLE_X64 mean what they do to JAX.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import sides

FILES = [
    "api_test",
    "array_interoperability_test",
    "ffi_test",
    "fft_test",
    "lax_autodiff_test",
    "lax_control_flow_test",
    "lax_numpy_indexing_test",
    "lax_numpy_reducers_test",
    "lax_numpy_test",
    "lax_scipy_special_functions_test",
    "lax_test",
    "linalg_test",
    "nn_test",
    "python_callback_test",
    "random_test",
]
MIN_PASS_RATE = 0.995


def run_test_file(engine: str, file: Path, selection: list[str]) -> tuple[list[str], dict[str, str]]:
    """The tests of `file` that pass, and the messages of those that fail. A worker process absorbs any crash."""
    sides.Backend(engine, "cpu").set_environment()
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        options = ["--numprocesses=1", "--max-worker-restart=100", "--tb=short", "-p", "no:cacheprovider"]
        targets = [f"{file.name}::{test}" for test in selection] or [file.name]
        command = [sys.executable, "-m", "pytest", *options, f"--junitxml={report.name}", *targets]
        process = subprocess.run(command, cwd=file.parent, capture_output=True, text=True)
        if process.returncode > 1 or "ERROR collecting" in process.stdout:
            sys.exit(f"pytest could not run {file}:\n{process.stdout}{process.stderr}")
        cases = ElementTree.parse(report.name).iter("testcase")
    passed, failed = [], {}
    for case in cases:
        name = f"{case.attrib['classname'].rpartition('.')[2]}::{case.attrib['name']}"
        if failures := [*case.iter("failure"), *case.iter("error")]:
            failed[name] = " ".join(failures[0].attrib["message"].split())
        elif case.find("skipped") is None:
            passed.append(name)
    return passed, failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of JAX")
    parser.add_argument("files", nargs="*", default=FILES, help="names of files under its tests/, without .py")
    options = parser.parse_args()
    os.environ.setdefault("JAX_NUM_GENERATED_CASES", "1")

    total_passed = total_failed = 0
    crashed = False
    for name in options.files:
        file = options.checkout / "tests" / f"{name}.py"
        passed, failed = run_test_file("ferro", file, [])
        ferro_only = run_test_file("xla", file, list(failed))[0] if failed else []
        for test in ferro_only:
            print(f"    {test}: {failed[test][:400]}")
            crashed |= "crashed while running" in failed[test]
        counts = f"{len(passed)} passed, {len(ferro_only)} failed, {len(failed) - len(ferro_only)} fail on XLA too"
        print(f"{name}: {counts}", flush=True)
        total_passed += len(passed)
        total_failed += len(ferro_only)
    print(f"{total_passed} passed, {total_failed} failed")
    return 0 if total_passed >= MIN_PASS_RATE * (total_passed + total_failed) and not crashed else 1


if __name__ == "__main__":
    sys.exit(main())
