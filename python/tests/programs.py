"""Compiles and runs StableHLO that did not come from tracing."""

import jax
from jax.extend.backend import get_compile_options
from jaxlib.xla_client import DeviceList


def compile_text(text):
    device = jax.devices()[0]
    return device.client.compile_and_load(text, DeviceList((device,)), get_compile_options(1, 1))


def execute(executable, *arguments):
    return [shards[0] for shards in executable.execute_sharded(arguments).disassemble_into_single_device_arrays()]
