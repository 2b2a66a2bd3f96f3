"""The FFI handler behind ``jax.debug.print``, ``pure_callback`` and ``io_callback``.

jaxlib's handler needs state that only XLA can set up. JAX passes a program's callables as user data of each execution,
and the call's ``index`` attribute selects one. On a platform for which JAX passes none, the attribute is a key from
``register_callback``.
"""

import ctypes
import functools
import math
import secrets
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jax_plugins.ferro import _ffi

_TARGETS = [f"xla_ffi{kind}_python_{device}_callback" for kind in ("", "_partitioned") for device in ("cpu", "gpu")]
_TOKEN = 17
_DTYPE_NAMES = {
    1: "bool", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "uint8", 7: "uint16", 8: "uint32", 9: "uint64",
    10: "float16", 11: "float32", 12: "float64", 15: "complex64", 16: "bfloat16", 18: "complex128",
    19: "float8_e5m2", 20: "float8_e4m3fn", 21: "int4", 22: "uint4", 23: "float8_e4m3b11fnuz", 24: "float8_e5m2fnuz",
    25: "float8_e4m3fnuz", 26: "int2", 27: "uint2", 28: "float8_e4m3", 29: "float8_e3m4", 32: "float4_e2m1fn",
    33: "float8_e8m0fnu",
}  # fmt: skip
# The widths of the types that the FFI packs, with the first element in the lowest bits.
_PACKED_BITS = {21: 4, 22: 4, 26: 2, 27: 2, 32: 4}
_FIRST_KEY = 2**32
_ALIGNMENT, _MIN_ALIGNED_COPY_BYTES = 64, 1 << 16
_Callables = ctypes.POINTER(ctypes.py_object)

_callbacks_by_key: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()


def register_callback(callback: Callable[..., Any]) -> int:
    """Returns a key that is valid while ``callback`` is alive. It is random, so no other process's key matches."""
    key = _FIRST_KEY + secrets.randbits(62)
    _callbacks_by_key[key] = callback
    return key


def register_handler(host: _ffi.Host) -> None:
    for target in _TARGETS:
        host.add_function(target, _create_handler(host))


@functools.cache  # The plugin holds only an address, so the cache is what keeps the handler alive.
def _create_handler(host: _ffi.Host) -> Callable[[int, int, bytes, bytes], int]:
    def handle(callables: int, index: int, types: bytes, addresses: bytes) -> int:
        try:
            _run_callback(_find_callback(callables, index), *_decode_types(types), memoryview(addresses).cast("P"))
        except BaseException as error:
            if not isinstance(error, Exception) and threading.current_thread() is threading.main_thread():
                raise  # The plugin raises it again, once the program has stopped.
            return host.create_error(f"CpuCallback error calling callback: {traceback.format_exc()}")
        return 0

    return handle


def _find_callback(callables: int, index: int) -> Any:
    if index >= _FIRST_KEY:
        return _callbacks_by_key[index]
    if not callables:
        raise LookupError("the program was run without its callbacks")
    return _Callables.from_address(callables)[index]


class _BufferType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage: Any  # a ctypes array of as many bytes
    packed_bits: int | None

    def view(self, address: int) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, self.storage.from_address(address))


@functools.lru_cache(1024)
def _decode_types(types: bytes) -> tuple[list[_BufferType | None], list[_BufferType | None]]:
    """The types of the operands and of the results. That of a token is None."""
    words, decoded = iter(memoryview(types).cast("q")), list[_BufferType | None]()
    operand_count = next(words)
    for code in words:
        shape = tuple(next(words) for _ in range(next(words)))
        if code == _TOKEN:
            decoded.append(None)
        else:
            dtype = np.dtype(_DTYPE_NAMES[code])
            decoded.append(
                _BufferType(shape, dtype, ctypes.c_char * (math.prod(shape) * dtype.itemsize), _PACKED_BITS.get(code))
            )
    return decoded[:operand_count], decoded[operand_count:]


def _run_callback(
    callback: Any, operands: list[_BufferType | None], results: list[_BufferType | None], addresses: memoryview
) -> None:
    values = callback(*map(_read_operand, operands, addresses))
    for type_, address, value in zip(results, addresses[len(operands) :], values, strict=True):
        if type_:
            _write_result(type_, address, value)


def _read_operand(type_: _BufferType | None, address: int) -> np.ndarray | None:
    """Copies, since the callback may keep the array, and the program reuses the memory."""
    if not type_:
        return None
    view = type_.view(address)
    array = _copy_aligned(view) if view.nbytes > _MIN_ALIGNED_COPY_BYTES else view.copy()
    if bits := type_.packed_bits:
        fields = _view_bytes(view)[: math.ceil(view.size * bits / 8), None] >> _get_field_shifts(bits)
        _view_bytes(array)[:] = fields.ravel()[: view.size] & (2**bits - 1)
    array.setflags(write=False)
    return array


def _copy_aligned(view: np.ndarray) -> np.ndarray:
    """JAX puts each operand on a device, which copies it again unless it is aligned."""
    storage = np.empty(view.nbytes + _ALIGNMENT, np.uint8)
    array = np.ndarray(view.shape, view.dtype, storage, -storage.ctypes.data % _ALIGNMENT)
    array[...] = view
    return array


def _write_result(type_: _BufferType, address: int, value: Any) -> None:
    view = type_.view(address)
    view[...] = value
    if bits := type_.packed_bits:
        fields = np.pad(_view_bytes(view) & (2**bits - 1), (0, -view.size % (8 // bits))).reshape(-1, 8 // bits)
        _view_bytes(view)[: len(fields)] = np.bitwise_or.reduce(fields << _get_field_shifts(bits), axis=1)


def _view_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _get_field_shifts(bits: int) -> np.ndarray:
    return np.arange(0, 8, bits, dtype=np.uint8)
