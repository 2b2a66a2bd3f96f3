"""Compares Ferro with ONNX Runtime."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from runner import ModelError, Runner, find_mismatch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto | Path
    inputs: Mapping[str, np.ndarray]
    tolerance: float = 1e-5
    """The largest error of an output, relative to its largest magnitude."""


def run_reference(model: onnx.ModelProto | Path, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Otherwise, products of u8 and i8 saturate at 16 bits on an x86 processor without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, dict(inputs))


def compare_cases(runner: Runner, cases: Iterable[Case], pattern: str = "") -> int:
    """Prints the error of each case whose name matches `pattern`, and returns the number of failures."""
    failure_count = 0
    for case in (case for case in cases if re.search(pattern, case.name)):
        expected = run_reference(case.model, case.inputs)
        try:
            actual = runner.run_model(case.model, case.inputs)
            scales = [np.abs(array.astype(np.float64)).max(initial=1e-30) for array in expected]
            triples = list(zip(actual, expected, scales, strict=True))
            mismatches = [find_mismatch([a], [b], 0, case.tolerance * scale) for a, b, scale in triples]
            failure = next((f"{text} (output {index})" for index, text in enumerate(mismatches) if text), None)
        except ModelError as error:
            failure = str(error)
        if failure:
            failure_count += 1
            print(f"FAILED {case.name}: {failure}", flush=True)
        else:
            error = max(np.abs(a.astype(np.float64) - b).max(initial=0) / scale for a, b, scale in triples)
            print(f"ok     {case.name}: {error:.1e}", flush=True)
    return failure_count
