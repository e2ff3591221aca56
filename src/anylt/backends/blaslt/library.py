"""A loaded Lt library and its descriptors, through ctypes."""

import ctypes
import functools
import weakref
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from anylt.backends.blaslt.vendors import Vendor
from anylt.errors import BackendNotFound, Unsupported


class Lt:
    def __init__(self, vendor: Vendor, path: str) -> None:
        self.vendor = vendor
        try:
            self.symbols = ctypes.CDLL(path)
        except OSError as error:
            raise BackendNotFound(f"{vendor.prefix} cannot be loaded ({error}); reinstall it") from None

    def function(self, name: str) -> Any:
        return getattr(self.symbols, self.vendor.prefix + name)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.function(name)(*arguments):
            raise Unsupported(f"{self.vendor.prefix}{name} returned status {status}")


class Descriptor:
    """One of the library's objects, which lives as long as this does."""

    def __init__(self, lt: Lt, kind: str, *arguments: Any) -> None:
        self.pointer = c_void_p()
        lt.call(f"{kind}Create", byref(self.pointer), *arguments)
        weakref.finalize(self, lt.function(f"{kind}Destroy"), self.pointer).atexit = False
        self._set = functools.partial(lt.call, f"{kind}SetAttribute", self.pointer)
        #: The pointer as ctypes passes it fastest.
        self.argument = c_void_p.from_param(self.pointer.value)

    def set(self, attribute: int, value: int, nbytes: int = 4) -> None:
        self._set(attribute, value.to_bytes(nbytes, "little"), c_size_t(nbytes))
