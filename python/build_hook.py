"""Builds the plugins and the command with cargo and puts them in the wheel, which supports any Python version."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_CARGO = ("cargo", "build", "--no-default-features", "--message-format=json-render-diagnostics")


def _get_platform_tag() -> str:
    target = os.environ.get("CARGO_BUILD_TARGET", "")
    if "-linux-" in target:
        return f"linux_{target.split('-')[0]}"
    if sys.platform == "darwin":  # Python's own tag may be `universal2`, and names the macOS that Python was built for.
        return f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


class CargoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # In a working copy, `cargo xtask develop` puts them in the package.
        for file in self._build(os.environ.get("FERRO_FEATURES", self.config["features"])):
            build_data["force_include"][file] = f"jax_plugins/ferro/{Path(file).name}"
        build_data.update(pure_python=False, tag=f"py3-none-{_get_platform_tag()}")

    def _build(self, features: str) -> list[str]:
        if not shutil.which("cargo"):
            raise RuntimeError("building jax-ferro needs Rust, and cargo is not on the PATH; see https://rustup.rs")
        command = (*_CARGO, f"--profile={os.environ.get('FERRO_PROFILE', 'release')}", f"--features={features}")
        report = subprocess.run(command, cwd=self.root, check=True, stdout=subprocess.PIPE, text=True).stdout
        artifacts = [
            artifact for artifact in map(json.loads, report.splitlines()) if artifact["reason"] == "compiler-artifact"
        ]
        return [
            artifact["filenames"][0] for artifact in artifacts if artifact["target"]["kind"] in (["cdylib"], ["bin"])
        ]
