"""Rewrites the expected values in tests/e2e/tosa_ops with those of the TOSA reference model.

To add a test, write a function whose checks expect `dense<>`, and run this on its file. It needs mlir-opt-22.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tools
from tosa_tools import tosa_reference_model

FUNCTION = re.compile(r"^func\.func @\w+\(\) \{\n(.*?)^  return\n\}", re.MULTILINE | re.DOTALL)
INPUT = re.compile(r"util\.unfoldable_constant (dense<[^>]*>) : (\S+)")
CHECK = re.compile(r"  check\.(\w+)\((%[\w#]+), dense<[^>]*> : (\S+)\) : \S+\n")
LINE_WIDTH = 120


def evaluate_checks(body):
    """Returns the reference model's value for each operand that `body` checks."""
    _, names, types = (", ".join(column) for column in zip(*CHECK.findall(body), strict=True))
    body = INPUT.sub(r'"tosa.const"() <{values = \1 : \2}> : () -> \2', CHECK.sub("", body))
    program = f"func.func @main() -> ({types}) {{\n{body}  return {names} : {types}\n}}"
    generic = subprocess.check_output(["mlir-opt-22", "--mlir-print-op-generic"], input=program, text=True)
    with tempfile.TemporaryDirectory() as directory:
        graph = Path(directory, "test.tosa")
        tools.run("tosa-translate", "--serialize", "-o", graph, input=generic)
        values, status = tosa_reference_model.run(graph.read_bytes(), [])
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise RuntimeError(f"the reference model finds {status} in\n{program}")
    return values


def format_element(value):
    if isinstance(value, np.floating):
        is_finite = np.isfinite(value)
        return np.format_float_positional(value, trim="0") if is_finite else f"0x{value.tobytes()[::-1].hex().upper()}"
    return str(value).lower()


def format_dense(array, indent):
    """Nested lists, with a line for each entry of those that are too long for one."""
    if array.ndim == 0:
        return format_element(array[()])
    entries = [format_dense(np.asarray(entry), indent + 1) for entry in array]
    is_short = indent + len(", ".join(entries)) < LINE_WIDTH - 40 or array.ndim == 1
    return "[" + (", " if is_short else ",\n" + " " * (indent + 1)).join(entries) + "]"


def update_function(function):
    values = iter(evaluate_checks(function[1]))

    def update_check(match):
        kind, name, declared = match.groups()
        data = format_dense(next(values).reshape([int(extent) for extent in re.findall(r"(\d+)x", declared)]), 4)
        data = f"\n    {data}\n  " if len(data) > 30 else data
        return f"  check.{kind}({name}, dense<{data}> : {declared}) : {declared}\n"

    return CHECK.sub(update_check, function[0])


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        file.write_text(FUNCTION.sub(update_function, file.read_text()))
