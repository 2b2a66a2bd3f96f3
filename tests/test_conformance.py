"""The conformance harness of pypjrt, an independent client of the C API."""

import importlib.util
from pathlib import Path

import pytest
from pypjrt import Plugin, conform

PACKAGE_DIRECTORY = Path(importlib.util.find_spec("jax_plugins.ferro").origin).parent
# The harness asks for the TPU topology `v5e:2x2`.
TPU_CHECK = "topology.create_by_name"


@pytest.mark.parametrize(
    ("library", "options", "unsupported"),
    # Vulkan has no streams to share.
    [("cpu", None, [TPU_CHECK]), ("gpu", {"platform": "vulkan"}, [TPU_CHECK, "stream.external_ready_events"])],
)
def test_every_check_passes_unless_the_device_lacks_its_subject(library, options, unsupported):
    report = conform.run(Plugin(str(PACKAGE_DIRECTORY / f"libpjrt_{library}_plugin.so")), options)
    failures = [check["id"] for check in report.to_json()["checks"] if check["result"] not in ("pass", "skip")]
    assert failures == unsupported, conform.render(report, True)
    assert report.counts()["pass"] >= 54
