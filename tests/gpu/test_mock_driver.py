"""Choices and warnings that depend on the installation, each in a process of its own on the mock driver."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
import ctypes, jax, numpy as np
def count_calls(name):
    return ctypes.CDLL("libcuda.so.1").get_mock_call_count(name.encode())
"""
DOUBLE = "result = jax.jit(lambda x: x * 2)(np.arange(3)); print(result.device.platform, result.sum().item())"
# A library of NVRTC 12 for sm_70. Its other functions are those of the mock driver, which it links.
NVRTC_12 = """
extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 9, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, 0; }
int nvrtcGetSupportedArchs(int* architectures) { return *architectures = 70, 0; }
int nvrtcCompileProgram() { return 0; }
}
"""


@pytest.fixture(scope="module")
def mock_variables(tmp_path_factory):
    spec = importlib.util.spec_from_file_location("mock_driver", Path(__file__).with_name("mock_driver.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.build_mock(tmp_path_factory.mktemp("mock"))


@pytest.fixture
def run_program(mock_variables):
    def run(program, **variables):
        inherited = {name: value for name, value in os.environ.items() if name not in ("JAX_PLATFORMS", "FERRO_LOG")}
        environment = inherited | mock_variables | {"JAX_FERRO": "cuda"} | variables
        command = [sys.executable, "-c", PRELUDE + program]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr
        return process

    return run


def get_warning(process):
    (warning,) = (line for line in process.stderr.splitlines() if line.startswith("[WARN"))
    return warning


def prepend_wheel(mock_variables, site_directory):
    """Returns a library directory that is searched before the mock's, and the PYTHONPATH for that."""
    library_directory = site_directory / "nvidia/other/lib"
    library_directory.mkdir(parents=True)
    return library_directory, f"{site_directory}{os.pathsep}{mock_variables['PYTHONPATH']}"


def test_a_gpu_older_than_every_nvrtc_leaves_jax_on_the_cpu(run_program):
    process = run_program(DOUBLE, MOCK_DRIVER_ARCHITECTURE="30")
    assert process.stdout.split() == ["cpu", "6"]
    assert "no installed NVRTC supports sm_30 (NVRTC 13" in process.stderr


def test_an_older_nvrtc_is_used_if_only_it_supports_the_gpu(run_program, mock_variables, tmp_path):
    library_directory, python_path = prepend_wheel(mock_variables, tmp_path)
    output = ["-Wl,--no-as-needed", mock_variables["NCCL_LIBRARY"], "-o", library_directory / "libnvrtc.so.12"]
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", *output], input=NVRTC_12, text=True, check=True)
    process = run_program(DOUBLE, MOCK_DRIVER_ARCHITECTURE="70", PYTHONPATH=python_path)
    assert (process.stdout.split(), "WARN" in process.stderr) == (["gpu", "6"], False)


def test_a_gpu_newer_than_every_nvrtc_runs_ptx(run_program):
    process = run_program(DOUBLE, MOCK_DRIVER_ARCHITECTURE="990")
    assert process.stdout.split() == ["gpu", "6"]
    assert "from PTX for compute_" in get_warning(process)


def test_a_cached_kernel_that_does_not_load_is_recompiled(run_program, tmp_path):
    program = "print(jax.jit(lambda x: x * 2)(np.arange(3)).tolist()[2], count_calls('nvrtcCompileProgram'))"
    assert run_program(program, FERRO_KERNEL_CACHE=str(tmp_path)).stdout.split() == ["4", "1"]
    process = run_program(program, FERRO_KERNEL_CACHE=str(tmp_path), MOCK_DRIVER_FAILURES="first cuModuleLoadData")
    assert process.stdout.split() == ["4", "1"]
    assert "is recompiled: cuModuleLoadData" in get_warning(process)


def test_the_kernel_cache_distinguishes_installations_of_hiprtc(run_program, mock_variables, tmp_path):
    if b"hiprtcVersion" not in Path(mock_variables["NCCL_LIBRARY"]).read_bytes():
        pytest.skip("the mock was built without HIP's headers")
    program = """
from jax.experimental import topologies
jax.devices()
mesh = jax.sharding.Mesh(topologies.get_topology_desc("gfx942", "rocm").devices, "x")
shape = jax.ShapeDtypeStruct((8,), "float32", sharding=jax.NamedSharding(mesh, jax.P()))
jax.jit(lambda x: x * 2).lower(shape).compile()
"""
    library_directory, python_path = prepend_wheel(mock_variables, tmp_path)
    library = shutil.copy(mock_variables["NCCL_LIBRARY"], library_directory / "libhiprtc.so.7")
    variables = {"JAX_FERRO": "rocm", "JAX_PLATFORMS": "cpu", "FERRO_KERNEL_CACHE": str(tmp_path / "cache")}
    entry_counts = []
    for modification_time in (1000, 1000, 2000):
        os.utime(library, (modification_time, modification_time))
        run_program(program, PYTHONPATH=python_path, **variables)
        entry_counts.append(len(list((tmp_path / "cache").iterdir())))
    assert entry_counts == [1, 1, 2]


def test_a_library_that_cannot_be_loaded_warns_once_for_all_devices(run_program, mock_variables, tmp_path):
    mock_directory = tmp_path / "mock"
    shutil.copytree(mock_variables["MOCK_DRIVER_DIRECTORY"], mock_directory, True, shutil.ignore_patterns("libcufft*"))
    (mock_directory / "libcuda.so.1").unlink()
    (mock_directory / "libcuda.so.1").symlink_to(mock_variables["NCCL_LIBRARY"])
    (mock_directory / "nvidia/mock_driver/lib/libcufft.so.12").write_bytes(b"")
    program = """
for device in jax.devices()[:2]:
    print(np.asarray(jax.numpy.fft.fft(jax.device_put(np.ones(4, np.complex64), device)))[0].real)
print(ctypes.CDLL(None).dlopen(b"libcufft.so.12", 6))  # RTLD_NOW | RTLD_NOLOAD
"""
    process = run_program(program, PYTHONPATH=str(mock_directory), LD_LIBRARY_PATH=str(mock_directory))
    *values, installed_library = process.stdout.split()
    if installed_library != "0":
        pytest.skip("cuFFT is installed")
    assert values == ["4.0", "4.0"]
    assert "libcufft.so.12 is unusable" in get_warning(process)
    assert "file too short" in get_warning(process)


def test_a_graph_that_cannot_be_captured_warns_once(run_program):
    program = """
x = jax.device_put(np.arange(5000, dtype=np.int32))
for _ in range(2):
    function = jax.jit(lambda x: jax.numpy.sort(-x))
    print({np.asarray(function(x))[0].item() for _ in range(3)})
"""
    process = run_program(program, MOCK_DRIVER_FAILURES="cuStreamBeginCapture", FERRO_LOG="ferro_gpu::sequence=debug")
    assert process.stdout.split() == ["{-4999}"] * 2
    assert "cannot capture a graph" in get_warning(process)
    assert "cuStreamBeginCapture" in get_warning(process)
    assert "[DEBUG ferro_gpu::sequence] cannot capture a graph" in process.stderr


DENSE_LAYER = """
x, w = (np.arange(rows * 96, dtype=np.float32).reshape(rows, 96) % 7 - 3 for rows in (80, 95))
x[1, 1] = np.nan
layer = jax.jit(lambda x, w: jax.nn.relu(x[:, 1:] @ w)).lower(x, w).compile()
tuning_count, arrays = count_calls("cublasLtMatmul"), jax.device_put((x, w))
for _ in range(3):
    np.testing.assert_array_equal(layer(*arrays), np.maximum(x[:, 1:] @ w, 0))
print(tuning_count > 0, count_calls("cublasLtMatmul") > tuning_count)
"""


@pytest.mark.parametrize(
    ("failure", "is_library_used", "warning"),
    [
        ("every GEMM is wrong", False, "where the generated kernel gives"),
        ("cublasLtMatmul", False, "is dropped: cublasLtMatmul failed"),
        ("unaligned heuristic", False, "runs without its library from now on"),
        ("ReLU drops NaN", True, None),
    ],
)
def test_a_library_that_fails_or_disagrees_is_replaced(run_program, failure, is_library_used, warning):
    process = run_program(DENSE_LAYER, MOCK_DRIVER_FAILURES=failure)
    assert process.stdout.split()[1] == str(is_library_used)
    assert warning in get_warning(process) if warning else "WARN" not in process.stderr


def test_the_candidate_that_agrees_is_chosen_and_cached(run_program, tmp_path):
    program = DENSE_LAYER.replace("x[:, 1:]", "x[:, :95]")
    variables = {"MOCK_DRIVER_FAILURES": "the first GEMM is wrong", "FERRO_KERNEL_CACHE": str(tmp_path)}
    first, second = run_program(program, **variables), run_program(program, **variables)
    assert "candidate 0 of cuBLASLt" in get_warning(first)
    assert (first.stdout.split(), second.stdout.split()) == (["True", "True"], ["False", "True"])


def test_tensor_cores_that_disagree_are_not_used(run_program):
    program = """
x = (np.arange(64 * 64).reshape(64, 64) % 3).astype(np.float16)
np.testing.assert_array_equal(jax.jit(lambda x: x @ x)(x), x @ x)
"""
    assert "do not use tensor cores" in get_warning(run_program(program, MOCK_DRIVER_FAILURES="tensor cores are wrong"))


def test_dependent_launch_is_used_on_request(run_program):
    process = run_program(DOUBLE + "; print(count_calls('cuLaunchKernelEx') > 0)", FERRO_GPU_DEPENDENT_LAUNCH="1")
    assert process.stdout.split() == ["gpu", "6", "True"]


def test_a_factorization_whose_library_fails_runs_on_the_host(run_program):
    program = """
from jax_plugins import ferro
print(np.asarray(jax.lax.linalg.cholesky(4 * np.eye(200, dtype=np.float32))).trace(), *ferro.host_ops())
"""
    process = run_program(program, MOCK_DRIVER_FAILURES="cusolver")
    assert process.stdout.split() == ["400.0", "cholesky"]
    assert "runs without its library" in get_warning(process)


def test_a_loop_that_cannot_be_captured_runs_from_the_host(run_program):
    program = """
loop = jax.jit(lambda x: jax.lax.while_loop(lambda x: x[0] < 70, lambda x: x[::-1] + 1, x))
print(np.asarray(loop(np.zeros(70_001, np.int32)))[0])
"""
    process = run_program(program, MOCK_DRIVER_FAILURES="cuGraphAddNode")
    assert process.stdout.split() == ["70"]
    assert "the host reads its condition: cuGraphAddNode" in get_warning(process)


@pytest.mark.parametrize(("level", "warning_count"), [("", 1), ("off", 0)])
def test_a_kernel_that_cannot_be_compiled_warns_once(run_program, level, warning_count):
    program = """
for factor in (2, 3):
    try:
        jax.jit(lambda x: x * factor)(np.arange(3))
    except jax.errors.JaxRuntimeError as error:
        print(error)
"""
    process = run_program(program, MOCK_DRIVER_FAILURES="nvrtcCompileProgram", FERRO_LOG=level)
    assert process.stdout.count("status 6") == 2
    assert process.stderr.count("cannot compile a kernel: nvrtc 13") == warning_count


def test_copies_without_peer_access_warn_once(run_program):
    program = (
        "x = jax.device_put(np.arange(3)); print([jax.device_put(x, each).tolist()[2] for each in jax.devices()[:3]])"
    )
    process = run_program(program, MOCK_DRIVER_FAILURES="cuCtxEnablePeerAccess")
    assert process.stdout.strip() == "[2, 2, 2]"
    assert "has no peer access" in get_warning(process)


def test_a_rank_that_cannot_initialize_fails_the_collective(run_program):
    program = """
try:
    jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones(2, np.float32)).block_until_ready()
except Exception as error:
    print(error)
"""
    assert "NCCL: misuse" in run_program(program, MOCK_DRIVER_FAILURES="ncclCommInitRankConfig").stdout


def test_a_trace_has_kernels_when_thread_ids_cannot_be_set(run_program, tmp_path):
    program = f"""
import pathlib
jax.devices()
with jax.profiler.trace({str(tmp_path)!r}):
    jax.jit(lambda x: x * 2)(np.arange(3)).block_until_ready()
planes = jax.profiler.ProfileData.from_file(str(next(pathlib.Path({str(tmp_path)!r}).rglob("*.xplane.pb")))).planes
print(*(plane.name for plane in planes if any(list(line.events) for line in plane.lines)))
"""
    assert "/device:GPU:0" in run_program(program, MOCK_DRIVER_FAILURES="cuptiSetThreadIdType").stdout


@pytest.mark.parametrize(("allocator", "is_pooled"), [("vmm", True), ("address", False)])
def test_every_allocator_of_jax_is_accepted(run_program, allocator, is_pooled):
    program = """
jax.device_put(np.ones(999)).block_until_ready().delete()
print(jax.devices()[0].memory_stats()["pool_bytes"] > 0)
"""
    process = run_program(program, XLA_PYTHON_CLIENT_ALLOCATOR=allocator, JAX_PLATFORMS="cuda")
    assert process.stdout.strip() == str(is_pooled)


def test_the_lowering_rules_of_other_libraries_are_kept_in_any_import_order(run_program):
    program = """
from jax.extend.core import Primitive
from jax.interpreters import mlir

def print_targets(primitives):
    for primitive in primitives:
        print(jax.jit(primitive.bind).lower(np.ones(2)).as_text().split("custom_call @")[1].split("(")[0])

def define_primitive(*platforms):
    primitive = Primitive("library")
    primitive.def_abstract_eval(lambda x: x)
    for platform in platforms:
        mlir.register_lowering(primitive, jax.ffi.ffi_lowering(f"on_{platform}"), platform=platform)
    return primitive

vendor_rule = mlir._platform_specific_lowerings["cuda"][jax.lax.linalg.lu_p].rule
cases = [("cpu", "cuda"), (None, "cuda"), (None, "cpu")]
print_targets([define_primitive(*platforms) for platforms in cases])
print_targets([define_primitive(*platforms) for platforms in cases])

# As if the JAX module that registers this rule were imported now.
mlir.register_lowering(jax.lax.linalg.lu_p, vendor_rule, platform="cuda")
print("lapack" in jax.jit(jax.lax.linalg.lu).lower(np.ones((2, 2))).as_text())
"""
    assert run_program(program).stdout.split() == ["on_cuda", "on_cuda", "on_None"] * 2 + ["True"]


def test_pypjrt_conformance_lacks_only_tpu_topologies(run_program):
    program = """
from jax_plugins.ferro import _GPU_LIBRARY
from pypjrt import Plugin, conform
checks = conform.run(Plugin(str(_GPU_LIBRARY)), {"platform": "cuda"}).to_json()["checks"]
print(*(check["id"] for check in checks if check["result"] not in ("pass", "skip")))
"""
    assert run_program(program).stdout.split() == ["topology.create_by_name"]
