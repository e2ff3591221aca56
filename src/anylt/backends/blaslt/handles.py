"""Which of a library's handles a call uses, and when one may be created."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import partial
from typing import Any

from anylt.arrays import current_streams
from anylt.backends.blaslt.library import Lt
from anylt.backends.blaslt.vendors import Vendor
from anylt.errors import Unsupported
from anylt.runtime.base import Gpu
from anylt.runtime.hip import STREAM_PER_THREAD

#: Kept ready for captures, during which none can be created.
SPARE_HANDLES = 2
#: A graph may be replayed at any time, so handles are never destroyed. This bounds their memory.
MAX_HANDLES = 64


class Handles(ABC):
    """A library's handles on one GPU."""

    def __init__(self, lt: Lt, gpu: Gpu) -> None:
        self.lt, self.gpu = lt, gpu

    @abstractmethod
    def for_queries(self) -> Any:
        """A handle for calls that launch nothing."""

    @abstractmethod
    def bind(self, function: Any, stream: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
        """`function(handle, *arguments)`, for work on `stream`. It is called with the GPU current."""

    def _create(self) -> Any:
        handle = c_void_p()
        with self.gpu.setting_up():
            self.lt.call("Create", byref(handle))
        return c_void_p.from_param(handle.value)


class _Shared(Handles):
    def __init__(self, lt: Lt, gpu: Gpu) -> None:
        super().__init__(lt, gpu)
        self._handle = self._create()

    def for_queries(self) -> Any:
        return self._handle

    def bind(self, function: Any, stream: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
        return partial(function, self._handle, *arguments)


class _Exclusive(Handles):
    """A handle for each stream, and for each stream of each capture, since a graph can replay on any stream.

    Creating one allocates and clears GPU memory, and ends the process if that fails, as it does during a capture.
    """

    def __init__(self, lt: Lt, gpu: Gpu) -> None:
        super().__init__(lt, gpu)
        self._all: list[Any] = []
        self._spare: list[Any] = []
        self._owned: dict[tuple[int, int | None, int], Any] = {}
        self._lock = threading.Lock()
        #: A capture has taken a spare one, which the next call outside a capture replaces.
        self._depleted = False

    def for_queries(self) -> Any:
        if not self._all:
            with self._lock:
                if (obstacle := self._stock(1)) and not self._all:
                    raise self._refusal(obstacle)
        return self._all[0]

    def bind(self, function: Any, stream: int, arguments: tuple[Any, ...]) -> Callable[[], int]:
        return partial(self._call, function, stream, arguments)

    def _call(self, function: Callable[..., int], stream: int, arguments: tuple[Any, ...]) -> int:
        capture = self.gpu.capture_of(stream)
        owner = stream, capture, threading.get_ident() if stream == STREAM_PER_THREAD else 0
        if owner not in self._owned or (self._depleted and capture is None):
            self._provide(owner, capturing=capture is not None)
        if capture is None:
            return function(self._owned[owner], *arguments)
        # The library loads each kernel when it is first launched.
        with self.gpu.setting_up():
            return function(self._owned[owner], *arguments)

    def _provide(self, owner: tuple[int, int | None, int], capturing: bool) -> None:
        with self._lock:
            needed = owner not in self._owned
            obstacle = _CAPTURING if capturing else self._stock(needed)
            self._depleted = obstacle == _CAPTURING
            if needed:
                if not self._spare:
                    raise self._refusal(obstacle)
                self._owned[owner] = self._spare.pop()

    def _stock(self, needed: int) -> str:
        """Create the `needed` handles and the spare ones. Returns what stopped that, if anything did."""
        streams = current_streams(self.gpu.device.location.ordinal)
        if any(self.gpu.capture_of(stream) is not None for stream in streams):
            return _CAPTURING
        while len(self._spare) < needed + SPARE_HANDLES:
            if len(self._all) == MAX_HANDLES:
                return f"{MAX_HANDLES} streams and graphs already have one each"
            if obstacle := self.gpu.allocation_obstacle(self.lt.vendor.handle_bytes):
                return obstacle
            self._all.append(self._create())
            self._spare.append(self._all[-1])
        return ""

    def _refusal(self, obstacle: str) -> Unsupported:
        return Unsupported(f"{self.lt.vendor.prefix} needs a new handle, and cannot create one: {obstacle}")


_CAPTURING = "a graph is being captured; call it once before each capture"
_opened: dict[tuple[str, Gpu], Handles] = {}
_opening = threading.Lock()


def open_library(vendor: Vendor, path: str, gpu: Gpu) -> Handles:
    """Loads the library, which must be known to support `gpu`."""
    with _opening:
        if (path, gpu) not in _opened:
            _opened[path, gpu] = (_Exclusive if vendor.handle_bytes else _Shared)(Lt(vendor, path), gpu)
        return _opened[path, gpu]
