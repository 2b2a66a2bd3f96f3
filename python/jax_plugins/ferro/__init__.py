"""Registers Ferro as the backend of the platforms that ``JAX_FERRO`` lists: ``cpu`` by default, and none for ``off``.

JAX finds this module and calls :func:`initialize` before it starts a backend. When Ferro replaces ``cpu``, XLA
remains available as ``jax.devices("xla_cpu")``.
"""

import os
import re
import sys
import warnings
from pathlib import Path

_LIBRARY_SUFFIX = "dylib" if sys.platform == "darwin" else "so"
_LIBRARY = Path(__file__).with_name(f"libpjrt_cpu_plugin.{_LIBRARY_SUFFIX}")
_GPU_LIBRARY = Path(__file__).with_name(f"libpjrt_gpu_plugin.{_LIBRARY_SUFFIX}")
_GPU_PLATFORMS = ("cuda", "rocm", "vulkan", "metal")
_TESTED_JAX_VERSIONS = "0.10.2 to 0.12.2"


def initialize() -> None:
    requested = _get_requested_platforms()
    if "cpu" in requested:
        try:
            _register_cpu_backend()
        except Exception as error:
            _warn_of_cpu_failure(error)
    if gpus := [platform for platform in _GPU_PLATFORMS if platform in requested]:
        _register_gpu_backends(gpus)


def host_ops() -> dict[str, int]:
    """Returns how often each kind of op in this process's GPU programs has fallen back to the host."""
    from jax_plugins.ferro import _gpu

    return _gpu.get_host_op_counts(_GPU_LIBRARY)


def _register_gpu_backends(platforms: list[str]) -> None:
    from jax_plugins.ferro import _gpu

    try:
        _gpu.register_backends(_GPU_LIBRARY, platforms, _warn_of_failure)
    except Exception as error:
        _warn_of_failure(f"cannot register {', '.join(platforms)}: {error}")


def _register_cpu_backend() -> None:
    # Imported late, so that a Ferro that is switched off costs nothing and cannot fail.
    from jax_plugins.ferro import _callback, _ffi, _private

    jax = _private.Jax()
    plugin = jax.load_plugin(_LIBRARY)
    host = _ffi.Host(plugin)
    _callback.register_handler(host)
    jax.forward_ffi_targets(host.add_handler, host.add_type)
    jax.custom_partitioning.register(plugin)
    jax.cost_analysis.install(plugin)
    jax.ragged_dot.register_lowering()

    def get_options() -> dict[str, object]:
        mpi = _get_mpi_options() if jax.get_process_count() > 1 else {}
        return {
            "cpu_device_count": jax.get_device_count() or _get_flag_device_count() or 1,
            "inspect_sharding": True,
            **mpi,
        }

    jax.replace_cpu_backend(get_options, _warn_of_cpu_failure)


def _warn_of_cpu_failure(error: Exception) -> None:
    _warn_of_failure(f"cannot start cpu, so XLA is used instead: {type(error).__name__}: {error}")


def _warn_of_failure(message: str) -> None:
    _warn(f"{message}. It is tested with JAX {_TESTED_JAX_VERSIONS}. Set JAX_FERRO=off to run without it.")


def _get_mpi_options() -> dict[str, str]:
    """Locates the library of the package ``mpich``, which is not on the loader's path."""
    from importlib import metadata

    files = (file for package in metadata.distributions(name="mpich") for file in package.files or ())
    library = next((file for file in files if file.name in ("libmpi_abi.so.1", "libmpi_abi.1.dylib")), None)
    return {"mpi_library": str(library.locate())} if library else {}


def _get_requested_platforms() -> set[str]:
    names = {name.strip() for name in (os.environ.get("JAX_FERRO") or "cpu").lower().split(",")}
    if unknown := names - {"cpu", "off", *_GPU_PLATFORMS}:
        _warn(
            f"has no plugin for {', '.join(sorted(unknown))}; JAX_FERRO takes cpu, {', '.join(_GPU_PLATFORMS)} or off"
        )
    return names


def _get_flag_device_count() -> int | None:
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(counts[-1]) if counts else None


def _warn(message: str) -> None:
    warnings.warn(f"jax-ferro {message}", RuntimeWarning, stacklevel=2)
