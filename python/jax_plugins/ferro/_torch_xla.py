"""Ferro's plugins for PyTorch/XLA, which finds these classes through the entry points ``torch_xla.plugins``.

``PJRT_DEVICE`` selects one by its entry point's name, such as ``FERRO`` or ``FERRO_VULKAN``. JAX is not imported.
"""

import os

from torch_xla.experimental.plugins import DevicePlugin

from jax_plugins.ferro import _GPU_LIBRARY, _LIBRARY


class CpuPlugin(DevicePlugin):  # type: ignore[misc]
    """All devices are in one process, so ``torch_xla.launch`` runs a thread for each."""

    def library_path(self) -> str:
        return str(_LIBRARY)

    def client_create_options(self) -> dict[str, object]:
        # PyTorch/XLA's own CPU client reads the same variable.
        return {"cpu_device_count": int(os.environ.get("CPU_NUM_DEVICES", "1"))}

    def configure_single_process(self) -> None:
        pass


class GpuPlugin(CpuPlugin):
    def library_path(self) -> str:
        return str(_GPU_LIBRARY)

    def client_create_options(self) -> dict[str, object]:
        return {"platform": os.environ["PJRT_DEVICE"].removeprefix("FERRO_").lower()}
