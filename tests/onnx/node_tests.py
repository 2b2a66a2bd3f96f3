"""Runs the node tests that the `onnx` package generates. Each must pass, or be listed in docs/onnx.md and fail."""

import fnmatch
import re
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from runner import ModelError, Runner, find_mismatch, make_parser

MANUAL = Path(__file__).parents[2] / "docs/onnx.md"
# The relative tolerance that ONNX's own backend runner gives to bfloat16.
BFLOAT16_RTOL = 2**-6


def read_listed_patterns(heading: str) -> list[str]:
    """The patterns of test names in the first column of the manual's table under `heading`."""
    section = MANUAL.read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("|")]
    return [f"test_{pattern}" for cell in cells for pattern in re.findall("`(.+?)`", cell)]


def to_array(value: onnx.TensorProto | np.ndarray) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def has_numeric_interface(graph: onnx.GraphProto) -> bool:
    types = [value.type for value in [*graph.input, *graph.output]]
    return all(ty.HasField("tensor_type") and ty.tensor_type.elem_type != onnx.TensorProto.STRING for ty in types)


def find_failure(runner: Runner, case: TestCase) -> str | None:
    for inputs, outputs in case.data_sets:
        arrays = {value.name: to_array(array) for value, array in zip(case.model.graph.input, inputs, strict=False)}
        expected = [to_array(output) for output in outputs]
        rtol = max(case.rtol, BFLOAT16_RTOL) if expected[0].dtype == ml_dtypes.bfloat16 else case.rtol
        try:
            if mismatch := find_mismatch(runner.run_model(case.model, arrays), expected, rtol, case.atol):
                return mismatch
        except ModelError as error:
            return str(error)
    return None


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--every", type=int, default=1, help="run one test in this many")
    parser.add_argument("--corpus", type=Path, help="a directory that also receives the models, as seeds for fuzzing")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in collect_testcases() if re.search(options.filter, case.name)][:: options.every]
    runner, patterns = Runner(options.runner, options.backend), read_listed_patterns("Node tests that fail")
    pass_count, problem_count = 0, 0
    numeric_cases = [case for case in cases if has_numeric_interface(case.model.graph)]
    for case in numeric_cases:
        if options.corpus:
            onnx.save(case.model, options.corpus / f"{case.name}.onnx")
        failure = find_failure(runner, case)
        pass_count += failure is None
        if (failure is not None) != any(fnmatch.fnmatchcase(case.name, pattern) for pattern in patterns):
            problem_count += 1
            print(f"{case.name}: {failure or 'passes, but the manual lists it'}", flush=True)
    print(f"{pass_count} of {len(cases)} pass; {len(cases) - len(numeric_cases)} have strings, sequences or optionals")
    return 1 if problem_count else 0


if __name__ == "__main__":
    sys.exit(main())
