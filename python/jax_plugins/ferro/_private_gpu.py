"""Every private name of JAX's that Ferro uses for GPUs."""

import dataclasses
import functools
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_plugins.ferro._lowering import RuleTable
from jax_plugins.ferro._private import CostAnalysis, CustomPartitioning

_PLUGIN = "ferro_gpu"
_PRIORITY = 500
_CUDNN_VERSION = 91100


class Jax:
    """Looks up all the names at once, so that a missing one raises before anything is changed."""

    def __init__(self) -> None:
        from jax._src import callback, hardware_utils, xla_bridge
        from jax._src.cudnn import fused_attention_stablehlo
        from jax._src.interpreters import mlir
        from jax._src.lib import _profiler
        from jax._src.numpy import array_constructors
        from jaxlib import xla_client

        self._load_plugin = xla_client.load_pjrt_plugin_dynamically
        self._add_profiler = _profiler.register_plugin_profiler
        self._make_client = xla_bridge.make_pjrt_c_api_client
        self._make_topology = xla_client.make_c_api_device_topology
        self._memory_options = xla_client.generate_pjrt_gpu_plugin_options
        self._configured_options = xla_bridge._options_from_jax_configs
        self._register_backend = xla_bridge.register_backend_factory
        self._after_discovery = xla_bridge._plugin_callbacks
        self._on_target = xla_client.register_custom_call_handler
        self._on_type = xla_client.register_custom_type_handler
        self._handlers = (xla_client._custom_callback_handler, xla_client._custom_type_id_handler)
        self._generic_rules = mlir._lowerings
        self._rules: Any = mlir._platform_specific_lowerings
        self._donating_platforms = mlir._platforms_with_donation
        self._callbacks: Any = callback
        self._emit_callback = callback.emit_python_callback
        self.custom_partitioning = CustomPartitioning()
        self.cost_analysis = CostAnalysis()
        self._fused_attention: Any = fused_attention_stablehlo
        self._array_constructors = array_constructors
        self.has_visible_nvidia_gpu = hardware_utils.has_visible_nvidia_gpu

    def load_plugin(self, library: Path) -> object:
        """Returns a capsule of the plugin's function table."""
        plugin = self._load_plugin(_PLUGIN, str(library))
        self._add_profiler(plugin)
        return plugin

    def make_client(self, platform: str) -> Any:
        options = {**self._memory_options(), **self._configured_options(platform), "platform": platform}
        return self._make_client(_PLUGIN, _get_library_options() | {"inspect_sharding": True} | options)

    def add_backend(self, platform: str, plugin: Any, make_client: Callable[[], Any]) -> None:
        def make_topology(name: str = "", **options: Any) -> Any:
            return self._make_topology(plugin, name, **_get_library_options() | options)

        def register(**_: object) -> None:
            self._register_backend(platform, make_client, priority=_PRIORITY, make_topology=make_topology)

        register()
        # A vendor's own plugin may be found after ours, and take the name.
        self._after_discovery.append(register)

    def install_lowering_rules(self, platform: str) -> None:
        self._rules[platform] = RuleTable(self._rules[platform], self._rules["cpu"], self._generic_rules)

    def allow_array_interface(self, platform: str, get_device_ordinal: Callable[[int], int]) -> None:
        """JAX asks its vendor's plugin which device holds an array with a ``__cuda_array_interface__``."""
        extension = types.SimpleNamespace(get_device_ordinal=get_device_ordinal)
        setattr(self._array_constructors, f"{platform}_plugin_extension", extension)

    def allow_cudnn_attention(self) -> None:
        """JAX asks NVIDIA's plugin for cuDNN's version. Ferro implements the calls itself, as that version does."""
        if self._fused_attention.cuda_versions is None:
            self._fused_attention.cuda_versions = types.SimpleNamespace(cudnn_get_version=lambda: _CUDNN_VERSION)

    def forward_ffi_targets(
        self, platform: str, add_handler: Callable[[str, Any, str, int], None], add_type: Callable[[str, Any], None]
    ) -> None:
        """Forwards each FFI target and type for the platform, past and future."""

        def on_target(name: str | bytes, handler: Any, _: str, api_version: int = 0, traits: int = 0) -> None:
            add_handler(name.decode() if isinstance(name, bytes) else name, handler, platform, api_version)

        for name in (platform, platform.upper()):
            # JAX keeps the first handler, which is a vendor's if it found that plugin before ours.
            for handlers in self._handlers:
                handlers.pop(name, None)
            self._on_type(name, add_type)
            self._on_target(name, on_target)

    def allow_donation_and_callbacks(self, platforms: list[str], register_callback: Callable[[Any], int]) -> None:
        """JAX disables both on a platform whose name it does not know."""

        @functools.wraps(self._emit_callback)
        def emit(context: Any, *args: Any, **options: Any) -> Any:
            module = context.module_context
            if len(module.platforms) == 1 and module.platforms[0] in platforms:
                cpu_context = _CallbackModuleContext(module, register_callback)
                context = dataclasses.replace(context, module_context=cpu_context)
            return self._emit_callback(context, *args, **options)

        if platforms:
            self._donating_platforms.extend(platforms)
            self._callbacks.emit_python_callback = emit


def _get_library_options() -> dict[str, Any]:
    return {"site_packages": os.pathsep.join(sys.path)}


class _CallbackModuleContext:
    """A module context that reports the platform ``cpu`` while one callback is lowered, and makes its key its index."""

    platforms = ("cpu",)

    def __init__(self, module: Any, register_callback: Callable[[Any], int]) -> None:
        self._module, self._register_callback = module, register_callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def add_host_callback(self, callback: Any) -> None:
        self._module.add_host_callback(callback)
        self._module.add_keepalive(callback)
        # JAX takes the last index of this list as the callback's index.
        self.host_callbacks = range(self._register_callback(callback) + 1)
