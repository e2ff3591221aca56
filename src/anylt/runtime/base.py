"""What backends need from a GPU runtime."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

from anylt.device import Device, Location

GPU_RUNTIMES = ("cuda", "hip")


class TensorMapLayout(NamedTuple):
    """How a tensor-memory-accelerator descriptor sees an array; outermost axis first."""

    itemsize: int
    shape: tuple[int, ...]
    #: In elements; the last is 1.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: The compiler's code for the shared-memory swizzle.
    swizzle: int


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int
    #: The kernel waits by itself for the one before it, so it may start early.
    overlaps_previous: bool = False


class Gpu(ABC):
    """One GPU, in the context that the array libraries use."""

    device: Device

    @abstractmethod
    def is_current(self) -> bool:
        """Whether this GPU is current in the calling thread. It is cheap enough for every call."""

    @abstractmethod
    def current(self) -> AbstractContextManager[Any]:
        """Makes this GPU current in the calling thread for a while."""

    @abstractmethod
    def setting_up(self) -> AbstractContextManager[Any]:
        """As `current`, and allows one-off set-up while a stream is being captured."""

    @abstractmethod
    def load(self, binary: bytes, name: str, shared_bytes: int) -> int:
        """Load a kernel for good: a captured graph may outlive every plan that used it."""

    @abstractmethod
    def launcher(self, function: int, grid: Grid, parameters: Any) -> Callable[[int], None]:
        """A function of the stream that launches with what the `parameters` array then points to.

        It belongs to one thread.
        """

    @abstractmethod
    def driver_path(self) -> str:
        """The shared library through which this GPU is driven."""

    # Memory without an array library. These synchronise, so they are for a process of our own.

    @abstractmethod
    def upload(self, data: bytes) -> int:
        """The address of a new copy of `data` on the GPU, which is never freed."""

    @abstractmethod
    def download(self, address: int, nbytes: int) -> bytes:
        """Waits for the default stream."""

    # What only some runtimes have, or need.

    def capture_of(self, stream: int) -> int | None:
        """A number for the graph capture that `stream` is part of, or None if it is in none."""
        raise NotImplementedError(f"nothing on {self.device} depends on a capture")

    def allocation_obstacle(self, nbytes: int) -> str:
        """Why a library could not allocate and clear `nbytes` now; empty if it can."""
        raise NotImplementedError(f"libraries on {self.device} report such failures themselves")

    def tensor_map_encoder(self, layout: TensorMapLayout) -> Callable[[int], bytes]:
        """A function from an address to the 128 bytes of its descriptor."""
        raise NotImplementedError(f"{self.device} has no tensor memory accelerator")


@cache
def gpu_at(location: Location) -> Gpu:
    gpu: Gpu = importlib.import_module(f"anylt.runtime.{location.runtime}").open_gpu(location.ordinal)
    return gpu
