"""Runs every self-checking program in the subdirectories, on every configuration that this machine has."""

import os
import subprocess
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
FERRO = TEST_DIRECTORY.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "ferro"

# The back end, the options of its client, and the number of threads.
CONFIGURATIONS = {
    "llvm-host": ("cpu", ["executor=llvm"], 2),
    "llvm-generic": ("cpu", ["executor=llvm", "isa=generic", "routines=false"], 2),
    "portable": ("portable", [], 2),
    "portable-one-thread": ("portable", [], 1),
    "portable-no-routines": ("portable", ["routines=false"], 2),
    "portable-one-thread-no-routines": ("portable", ["routines=false"], 1),
    "vulkan": ("vulkan", [], 2),
    "metal": ("metal", [], 2),
    "cuda-streams": ("cuda", ["execution=streams"], 2),
    "cuda-graphs": ("cuda", ["execution=graphs"], 2),
    "hip": ("rocm", [], 2),
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_every_file_passes(name):
    backend, options, thread_count = CONFIGURATIONS[name]

    def run_ferro(*arguments):
        command = [FERRO, *arguments, "--backend", backend, *(f"--option={option}" for option in options)]
        return subprocess.run(
            command, env={**os.environ, "FERRO_THREADS": str(thread_count)}, capture_output=True, text=True
        )

    if backend not in ("cpu", "portable") and (probe := run_ferro("devices")).returncode == 1:
        pytest.skip(probe.stderr.strip().removeprefix("error: "))
    report = run_ferro("check", TEST_DIRECTORY)
    failures = [line for line in report.stdout.splitlines() if not line.endswith("... ok")]
    assert report.returncode == 0, "\n".join([*failures, report.stderr])
