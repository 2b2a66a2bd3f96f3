"""The client of runner.rs, and what the ONNX suites share."""

import argparse
import math
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

DTYPES = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"f8{name}": f"float8_{name.lower()}" for name in "E4M3FN E4M3FNUZ E5M2 E5M2FNUZ E8M0FNU".split()},
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "bf16": ml_dtypes.bfloat16,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


class ModelError(Exception):
    """Ferro rejected the model or its inputs."""


class Runner:
    """Runs models in one child process."""

    def __init__(self, executable: Path, backend: str) -> None:
        self.process = subprocess.Popen([executable, backend], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.directory = tempfile.TemporaryDirectory()

    def run_model(self, model: onnx.ModelProto | Path, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        path = model if isinstance(model, Path) else Path(self.directory.name) / "model.onnx"
        if not isinstance(model, Path):
            path.write_bytes(model.SerializeToString())
        request = [f"{path}\n{len(inputs)}\n".encode()]
        for name, array in inputs.items():
            header = " ".join([TYPE_NAMES[array.dtype], *map(str, array.shape)])
            request += [f"{name}\n{header}\n".encode(), array.tobytes()]
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        status = self.read_line()
        if status != "ok":
            raise ModelError(status)
        return [self.read_array() for _ in range(int(self.read_line()))]

    def read_line(self) -> str:
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the runner exited with status {self.process.wait()}")
        return line.decode().removesuffix("\n")

    def read_array(self) -> np.ndarray:
        _, (type_name, *extents) = self.read_line(), self.read_line().split()
        dtype, shape = np.dtype(DTYPES[type_name]), [int(extent) for extent in extents]
        return np.frombuffer(self.process.stdout.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("runner", type=Path, help="the example `onnx-runner`")
    parser.add_argument("--backend", choices=["cpu", "vulkan"], default="cpu")
    parser.add_argument("--filter", default="", help="a regular expression that selects cases by name")
    return parser


def find_mismatch(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray], rtol: float, atol: float) -> str | None:
    """Describes the first output that differs in type, in shape or beyond the tolerance. Integers must be equal."""
    for index, (array, reference) in enumerate(zip(actual, expected, strict=True)):
        if (array.dtype, array.shape) != (reference.dtype, reference.shape):
            return f"output {index} is {array.dtype}{list(array.shape)}, not {reference.dtype}{list(reference.shape)}"
        wide, wide_reference = array.astype(np.complex128), reference.astype(np.complex128)
        is_exact = "int" in array.dtype.name
        is_close = array == reference if is_exact else np.isclose(wide, wide_reference, rtol, atol, equal_nan=True)
        if not np.all(is_close):
            position = np.argmin(is_close)
            return (
                f"output {index} differs in {np.sum(~is_close)} of {array.size} elements; "
                f"element {position} is {array.flat[position]}, not {reference.flat[position]}"
            )
    return None
