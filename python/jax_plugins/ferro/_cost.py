"""The cost of a program before it is compiled, from the extension in ``pjrt-plugin/src/c/cost.rs``."""

import ctypes
from ctypes import byref, c_char_p, c_double, c_size_t, c_void_p

from jax_plugins.ferro._extension import Function, Sized, Version, find_extension, get_address

_COST_EXTENSION = 0x0FE2_2001


class _Api(Sized):
    _fields_ = (("version", Version), ("destroy_error", Function), ("describe_error", Function))


class _ErrorArgs(Sized):
    _fields_ = (("error", c_void_p), ("message", c_void_p), ("message_size", c_size_t))


class _AnalyzeArgs(Sized):
    _fields_ = (
        ("code", c_char_p),
        ("code_size", c_size_t),
        ("flops", c_double),
        ("transcendentals", c_double),
        ("bytes_accessed", c_double),
    )


def analyze_cost(plugin: object, code: bytes) -> dict[str, float]:
    """Raises ``NotImplementedError``, JAX's signal for an unavailable analysis, if Ferro cannot read ``code``."""
    args = _AnalyzeArgs(code=code, code_size=len(code))
    if error := Function(find_extension(plugin, _COST_EXTENSION))(byref(args)):
        api, details = _Api.from_address(get_address(plugin)), _ErrorArgs(error=error)
        api.describe_error(byref(details))
        message = ctypes.string_at(details.message, details.message_size).decode()
        api.destroy_error(byref(details))
        raise NotImplementedError(message)
    return {"flops": args.flops, "transcendentals": args.transcendentals, "bytes accessed": args.bytes_accessed}
