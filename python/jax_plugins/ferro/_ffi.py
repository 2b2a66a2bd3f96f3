"""The plugin's XLA FFI host, through ctypes. The structs are those of XLA's ``c_api.h``, as far as we use them."""

from collections.abc import Callable, Mapping
from ctypes import Structure, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from jax_plugins.ferro._extension import Function, Sized, Version, find_extension, get_address

# The type of the PJRT extension through which the plugin exposes its FFI host.
_HOST_EXTENSION = 0x0FE2_2000
_INTERNAL = 13
# The trait by which the plugin knows that a handler is a Python function.
_IS_FUNCTION = 1 << 30
# The trait of a handler of the untyped API, whose `api_version` JAX gives as 0.
_IS_UNTYPED = 1 << 29
_STAGES = ("instantiate", "prepare", "initialize", "execute", "record")


class _Api(Sized):
    _fields_ = (
        ("version", Version),
        ("internal_api", c_void_p),
        ("create_error", Function),
        ("describe_error", Function),
        ("destroy_error", Function),
        ("register_handler", Function),
        ("get_stream", Function),
        ("register_type", Function),
    )


class _Span(Structure):
    _fields_ = (("start", c_char_p), ("length", c_size_t))


class _CreateError(Sized):
    _fields_ = (("message", c_char_p), ("code", c_int))


class _ErrorDetails(Sized):
    _fields_ = (("error", c_void_p), ("message", c_char_p), ("code", c_int))


class _RegisterHandler(Sized):
    _fields_ = (("name", _Span), ("platform", _Span), ("stages", c_void_p * len(_STAGES)), ("traits", c_int))


class _RegisterType(Sized):
    _fields_ = (("name", _Span), ("type_id", c_void_p), ("type_info", c_void_p))


class Host:
    def __init__(self, plugin: object) -> None:
        self._api = _Api.from_address(find_extension(plugin, _HOST_EXTENSION))

    def add_handler(self, name: str, handler: Any, platform: str = "Host", api_version: int = 1) -> None:
        """Takes a capsule, or a mapping from stages to capsules."""
        stages = handler if isinstance(handler, Mapping) else {"execute": handler}
        addresses = tuple(get_address(stages[stage]) if stage in stages else None for stage in _STAGES)
        traits = _IS_UNTYPED if api_version == 0 else 0
        request = _RegisterHandler(
            name=_create_span(name), platform=_create_span(platform), stages=addresses, traits=traits
        )
        self._call(self._api.register_handler, request)

    def add_function(self, name: str, function: Callable[[int, int, bytes, bytes], int]) -> None:
        """Takes the function that ``runtime/ffi/src/python.rs`` describes, which the caller must keep alive."""
        stages = tuple(id(function) if stage == "execute" else None for stage in _STAGES)
        request = _RegisterHandler(
            name=_create_span(name), platform=_create_span("Host"), stages=stages, traits=_IS_FUNCTION
        )
        self._call(self._api.register_handler, request)

    def add_type(self, name: str, registration: Mapping[str, object]) -> None:
        capsules = {key: get_address(registration[key]) for key in ("type_id", "type_info") if key in registration}
        self._call(self._api.register_type, _RegisterType(name=_create_span(name), **capsules))

    def create_error(self, message: str) -> int:
        """Returns the address of an error, for a failing handler to return."""
        return int(
            self._api.create_error(byref(_CreateError(message=message.encode(errors="replace"), code=_INTERNAL)))
        )

    def _call(self, function: Any, args: Sized) -> None:
        if error := function(byref(args)):
            details = _ErrorDetails(error=error)
            self._api.describe_error(byref(details))
            message = details.message.decode()
            self._api.destroy_error(byref(details))
            raise RuntimeError(message)


def _create_span(text: str) -> _Span:
    encoded = text.encode()
    return _Span(encoded, len(encoded))
