"""Every private name of JAX's that Ferro uses for the CPU."""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_plugins.ferro import _cost, _ragged_dot

_PLUGIN = "ferro_cpu"
# jaxlib registers these with XLA in C++, which bypasses the Python hooks. They keep no state and use only the C API.
_BUILT_IN_TARGETS = ("dce_sink", "xla_buffer_python_cpu_callback")
_TYPED_FFI = 1
_STABLEHLO_VERSION = "1.24.0"


def _serialize_portably(program: bytes) -> bytes:
    """Converts MLIR bytecode, whose encoding holds for one jaxlib only, to a StableHLO version that Ferro reads."""
    from jaxlib import _jax
    from jaxlib.mlir.dialects import stablehlo

    version = stablehlo.get_smaller_version(_STABLEHLO_VERSION, stablehlo.get_current_version())
    return bytes(_jax.mlir.serialize_portable_artifact(program, version, True))


class CostAnalysis:
    """JAX has no ``Lowered.cost_analysis`` for any PJRT plugin, and no hook for one."""

    def __init__(self) -> None:
        from jax._src.interpreters import pxla

        self._lowering_class: Any = pxla.MeshComputation
        self._analyze_other = pxla.MeshComputation.cost_analysis

    def install(self, plugin: object) -> None:
        @functools.wraps(self._analyze_other)
        def analyze(lowering: Any) -> dict[str, float]:
            if "ferro" not in getattr(lowering.compile_args["backend"], "platform_version", ""):
                return self._analyze_other(lowering)
            bytecode = io.BytesIO()
            lowering.stablehlo().operation.write_bytecode(bytecode)
            return _cost.analyze_cost(plugin, _serialize_portably(bytecode.getvalue()))

        self._lowering_class.cost_analysis = analyze


class CustomPartitioning:
    def __init__(self) -> None:
        from jaxlib import xla_client

        self._add_partitioner = xla_client.register_custom_call_partitioner

    def register(self, plugin: Any) -> None:
        """JAX's callback gives its program in an encoding that holds for one jaxlib only, so ours makes it portable."""

        def partition(*args: Any) -> tuple[Any, ...]:
            from jax._src import custom_partitioning

            program, *shardings = custom_partitioning._custom_partitioning_partition(*args)
            return _serialize_portably(program), *shardings

        def propagate_sharding(sharding: Any, *_: Any) -> Any:
            return sharding

        self._add_partitioner("CustomSPMDPartitioning", propagate_sharding, partition, lambda *_: None, True, plugin)


class RaggedDot:
    def __init__(self) -> None:
        from jax._src.lax import lax

        self._primitive, self._default_rule = lax.ragged_dot_general_p, lax._ragged_dot_general_lower

    def register_lowering(self) -> None:
        from jax.interpreters import mlir

        rule = _ragged_dot.lower_ragged_dot(self._default_rule, mlir.lower_fun)
        mlir.register_lowering(self._primitive, rule, platform="cpu")


class Jax:
    """Looks up all the names at once, so that a missing one raises before anything is changed."""

    def __init__(self) -> None:
        from jax._src import distributed, xla_bridge
        from jax._src.lib import _profiler
        from jaxlib import _jax, version, xla_client

        self._load_plugin = xla_client.load_pjrt_plugin_dynamically
        self._add_profiler = _profiler.register_plugin_profiler
        self._make_client = xla_bridge.make_pjrt_c_api_client
        self._make_xla_client = xla_bridge.make_cpu_client
        self._register_backend = xla_bridge.register_backend_factory
        self._device_count = xla_bridge.num_cpu_devices
        self._asynchronous = xla_bridge._CPU_ENABLE_ASYNC_DISPATCH
        self._on_target = xla_client.register_custom_call_handler
        self._on_type = xla_client.register_custom_type_handler
        self._xla_targets = _jax.custom_call_targets
        self._add_xla_target = _jax.register_custom_call_target
        self._add_xla_type = _jax.register_custom_type
        self.custom_partitioning = CustomPartitioning()
        self.cost_analysis = CostAnalysis()
        self.ragged_dot = RaggedDot()
        self._distributed_state = distributed.global_state
        # When a plugin rejects a view, these ask for a copy in a way that their own PJRT client rejects.
        self._cannot_copy_dlpack = version.__version_info__ < (0, 12, 2)

    def load_plugin(self, library: Path) -> object:
        """Returns a capsule of the plugin's function table."""
        plugin = self._load_plugin(_PLUGIN, str(library))
        self._add_profiler(plugin)
        return plugin

    def get_device_count(self) -> int | None:
        count: int = self._device_count.value
        return count if count >= 0 else None

    def get_process_count(self) -> int:
        count: int = self._distributed_state.num_processes
        return count

    def replace_cpu_backend(
        self, options: Callable[[], dict[str, Any]], report_error: Callable[[Exception], None]
    ) -> None:
        """If Ferro's client cannot be created in a job of one process, ``report_error`` is called and XLA is used."""

        def make_client() -> Any:
            try:
                settings = {"asynchronous": self._asynchronous.value, "copy_unaligned_views": self._cannot_copy_dlpack}
                return self._make_client(_PLUGIN, options() | settings)
            except Exception as error:
                if self.get_process_count() > 1:
                    # The other processes run Ferro, so XLA's client would wait for them until it timed out.
                    raise
                # JAX starts `cpu` for every program, so an exception here would stop those for GPUs and TPUs too.
                report_error(error)
                return self._make_xla_client()

        self._register_backend("xla_cpu", self._make_xla_client, priority=-10, fail_quietly=True)
        self._register_backend("cpu", make_client, priority=0, fail_quietly=False)

    def forward_ffi_targets(
        self, add_handler: Callable[[str, Any, str, int], None], add_type: Callable[[str, Any], None]
    ) -> None:
        """Forwards each FFI target and type for the CPU, past and future. XLA gets them first, and checks them."""

        def on_target(name: str | bytes, handler: Any, platform: str, api_version: int = 0, traits: int = 0) -> None:
            self._add_xla_target(name, handler, platform, api_version, traits)
            add_handler(name.decode() if isinstance(name, bytes) else name, handler, "Host", api_version)

        def on_type(name: str, registration: Any) -> None:
            self._add_xla_type(name, registration)
            add_type(name, registration)

        for name, handler in self._xla_targets("Host").items():
            if name in _BUILT_IN_TARGETS:
                add_handler(name, handler, "Host", _TYPED_FFI)
        self._on_type("cpu", on_type)
        self._on_target("cpu", on_target)
