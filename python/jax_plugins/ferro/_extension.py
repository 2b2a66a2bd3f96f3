"""Finds the extensions of a PJRT plugin, through ctypes."""

import ctypes
from ctypes import Structure, c_char_p, c_int, c_size_t, c_void_p, py_object
from typing import Any, ClassVar

_get_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class Sized(Structure):
    _fields_: ClassVar[Any] = (("struct_size", c_size_t), ("extension_start", c_void_p))

    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Version(Sized):
    _fields_ = (("major", c_int), ("minor", c_int))


class _Extension(Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int), ("next", c_void_p), ("first_field", c_void_p))


def get_address(capsule: object) -> int:
    return int(_get_capsule_pointer(capsule, _get_capsule_name(capsule)))


def find_extension(plugin: object, extension_type: int) -> int:
    """Returns the first field of an extension. ``plugin`` is a capsule of the plugin's function table."""
    address = Sized.from_address(get_address(plugin)).extension_start
    while address:
        extension = _Extension.from_address(address)
        if extension.type == extension_type:
            return int(extension.first_field)
        address = extension.next
    raise RuntimeError(f"the plugin has no extension of type {extension_type:#x}")
