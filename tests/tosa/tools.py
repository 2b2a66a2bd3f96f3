"""Arm's TOSA tools, from the package tosa-tools: the reference model, the verifier and the translator."""

import json
import subprocess
from pathlib import Path

import tosa_tools

PACKAGE = Path(tosa_tools.__path__[0])


def run(tool, *arguments, **options):
    """Returns what the tool prints, and raises RuntimeError with that if it fails."""
    program = tool.resolve() if isinstance(tool, Path) else PACKAGE / "bin" / tool
    process = subprocess.run([program, *arguments], capture_output=True, text=True, check=False, **options)
    if process.returncode != 0:
        raise RuntimeError(f"{program.name}: {(process.stderr + process.stdout).strip()[-600:]}")
    return process.stdout


def read_description(test):
    return json.loads((test / "desc.json").read_text())


def run_reference_model(test, *options):
    """Writes the reference model's results into the directory of the test."""
    run("tosa_reference_model", "--test_desc", test / "desc.json", *options)
