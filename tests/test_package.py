"""The installed package: which backend JAX gets, and what the plugin's library needs and offers."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import jax, jax.numpy as jnp
device = jax.devices()[0]
print(device.platform, int(jax.jit(lambda x: (x * x).sum())(jnp.arange(4))), device.client.platform_version)
"""


def get_output(*command: str | Path, **variables: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name not in ("JAX_FERRO", "JAX_PLATFORMS")}
    process = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def library() -> Path:
    return Path(importlib.util.find_spec("jax_plugins.ferro").origin).with_name("libpjrt_cpu_plugin.so")


@pytest.mark.parametrize(
    ("variables", "is_ferro"),
    [({}, True), ({"JAX_FERRO": "cpu"}, True), ({"JAX_PLATFORMS": "cpu"}, True), ({"JAX_FERRO": "off"}, False)],
    ids=str,
)
def test_ferro_is_the_cpu_backend_unless_it_is_off(variables, is_ferro):
    platform, result, version = get_output(sys.executable, "-c", PROGRAM, **variables).split(maxsplit=2)
    assert (platform, result, "ferro" in version) == ("cpu", "14", is_ferro)


@pytest.mark.parametrize(
    ("change_to_jax", "cause"),
    [
        ("xla_bridge.make_pjrt_c_api_client = lambda: None", "TypeError"),
        ("del xla_bridge.make_pjrt_c_api_client", "AttributeError"),
        ("xla_bridge._options_from_jax_configs = lambda _: {'isa': 'unknown'}", "`isa` is `unknown`"),
    ],
)
def test_a_failure_to_start_warns_and_falls_back_to_xla(change_to_jax, cause):
    prelude = f"import sys; sys.stderr = sys.stdout; from jax._src import xla_bridge; {change_to_jax}"
    *warning, result = get_output(sys.executable, "-c", prelude + PROGRAM).splitlines()
    assert result.startswith("cpu 14") and "ferro" not in result
    assert cause in warning[0] and "JAX_FERRO=off" in warning[0]


def test_library_exports_only_the_entry_point(library):
    assert get_output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split() == ["GetPjrtApi"]


def test_library_needs_only_system_libraries(library):
    resolution = get_output("ldd", "--function-relocs", library)
    assert "libc.so" in resolution
    for forbidden in ("undefined symbol", "not found", "libLLVM", "libpython", "jaxlib"):
        assert forbidden not in resolution


def test_a_kernel_that_llvm_has_no_memory_for_warns_once_and_is_interpreted():
    program = """
import os, resource, jax, numpy as np
os.dup2(1, 2)
x = jax.device_put(np.arange(4))
function = jax.jit(lambda x: x * 3 + 1).lower(x).compile()
virtual_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (virtual_bytes + (16 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
print([function(x).tolist()[3] for _ in range(3)])
"""
    warning, result = get_output(sys.executable, "-c", program, FERRO_EXECUTOR="llvm", FERRO_LOG="").splitlines()
    assert warning.startswith("[WARN ferro_engine::native::queue] too little memory")
    assert result == "[10, 10, 10]"
