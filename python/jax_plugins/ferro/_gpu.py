"""Registers the GPU plugin for JAX's platforms ``cuda``, ``rocm``, ``vulkan`` and ``metal``."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_plugins.ferro import _callback, _ffi, _private_gpu

# The platforms that JAX knows, and so passes callbacks and FFI targets to.
_JAX_PLATFORMS = ("cuda", "rocm")
# CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL and HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL.
_DEVICE_ORDINAL_ATTRIBUTE = 9
_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64)


def register_backends(library: Path, platforms: list[str], warn: Callable[[str], None]) -> None:
    if not library.exists():
        raise RuntimeError(f"this installation has no {library.name}")
    jax = _private_gpu.Jax()
    plugin = jax.load_plugin(library)
    host = _ffi.Host(plugin)
    _callback.register_handler(host)
    jax.custom_partitioning.register(plugin)
    jax.cost_analysis.install(plugin)

    def make_client(platform: str) -> Any:
        try:
            return jax.make_client(platform)
        except Exception as error:
            # JAX continues with its other platforms, and does not report the error.
            warn(f"cannot start {platform}: {error}")
            raise

    for platform in platforms:
        jax.add_backend(platform, plugin, functools.partial(make_client, platform))
        jax.install_lowering_rules(platform)
        if platform in _JAX_PLATFORMS:
            jax.forward_ffi_targets(platform, host.add_handler, host.add_type)
            jax.allow_array_interface(platform, functools.partial(_get_device_ordinal, library, platform))
    jax.allow_donation_and_callbacks(
        [platform for platform in platforms if platform not in _JAX_PLATFORMS], _callback.register_callback
    )
    if "cuda" in platforms:
        jax.allow_cudnn_attention()
    if "cuda" in platforms and not jax.has_visible_nvidia_gpu():
        warn("cannot start cuda: JAX sees no NVIDIA GPU")


def _get_device_ordinal(library: Path, platform: str, address: int) -> int:
    """Returns the ordinal of the device that holds ``address``, which is 0 for an empty array."""
    import jax

    if not address:
        return int(jax.local_devices(backend=platform)[0].local_hardware_id)
    if platform == "cuda":
        query = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
    else:
        query = ctypes.CDLL(str(library)).hipPointerGetAttribute  # The plugin links HIP.
    ordinal = ctypes.c_int()
    if status := query(ctypes.byref(ordinal), _DEVICE_ORDINAL_ATTRIBUTE, ctypes.c_void_p(address)):
        raise ValueError(f"address {address:#x} is not in a {platform} device's memory: the driver returned {status}")
    return ordinal.value


def get_host_op_counts(library: Path) -> dict[str, int]:
    counts = {}

    def visit(name: int, length: int, count: int) -> None:
        counts[ctypes.string_at(name, length).decode()] = count

    ctypes.CDLL(str(library)).FerroHostOps(_Visitor(visit))
    return counts
