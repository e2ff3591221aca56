"""A process's view of the stand-in runtime: NumPy's arrays count as a GPU's, and launches are recorded."""

import contextlib
import ctypes
import dataclasses
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from anylt.arrays.numpy_arrays import LIBRARY
from anylt.device import Location
from anylt.runtime.hip import PATH_VARIABLE
from anylt.spec import FULL_ALIGNMENT, alignment_of
from rocm import code_objects


class _RawLaunch(ctypes.Structure):
    _fields_ = (
        *(("kernel", c_uint64), ("blocks", c_uint64 * 3)),
        *((name, c_uint64) for name in ("threads", "shared_bytes", "stream", "device", "loaded_on")),
        *(("parameters", POINTER(c_void_p)), ("packed", c_void_p), ("packed_bytes", c_uint64)),
    )


class Launched(NamedTuple):
    #: The code object's metadata.
    kernel: dict
    #: The bytes of each argument that the metadata lists, as the runtime would read them.
    arguments: list[bytes]
    blocks: tuple[int, int, int]
    threads: int
    shared_bytes: int
    stream: int
    #: The GPU that was current at the launch, and when the kernel was loaded.
    device: int
    loaded_on: int

    @property
    def name(self):
        return self.kernel[".name"]


def _arguments(kernel, raw):
    listed = [entry for entry in kernel[".args"] if not entry[".value_kind"].startswith("hidden")]
    if raw.parameters:
        return [ctypes.string_at(raw.parameters[i], entry[".size"]) for i, entry in enumerate(listed)]
    packed = ctypes.string_at(raw.packed, raw.packed_bytes)
    return [packed[entry[".offset"] :][: entry[".size"]] for entry in listed]


class Machine:
    def __init__(self, execute=None):
        """`execute(launched)` acts as the kernel."""
        self.runtime = ctypes.CDLL(os.environ[PATH_VARIABLE])
        #: Where arrays are said to be, and the current stream.
        self.ordinal = self.stream = 0
        self.execute, self.library = execute, LIBRARY
        self._kernels, self._launches, self._failures, self._callbacks = [], [], [], []
        self._on("find_kernel", self._find_kernel, c_char_p, c_void_p, c_char_p)
        self._on("on_launch", self._record, POINTER(_RawLaunch))
        self._adopt_numpy()

    def _on(self, event, function, *types):
        def guarded(*arguments):
            try:
                return function(*arguments) or 0
            except Exception as error:  # It cannot pass through C.
                self._failures.append(error)
                return -1

        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(guarded))
        self.variable(c_void_p, event).value = ctypes.cast(self._callbacks[-1], c_void_p).value

    def _find_kernel(self, file, image, name):
        kernels = code_objects.kernels_at(image) if image else code_objects.kernels_in_file(file.decode())
        if name.decode() not in kernels:
            return -1
        self._kernels.append(kernels[name.decode()])
        return self._kernels.index(kernels[name.decode()])

    def _record(self, pointer):
        raw = pointer.contents
        kernel, facts = self._kernels[raw.kernel], (getattr(raw, field) for field in Launched._fields[3:])
        launched = Launched(kernel, _arguments(kernel, raw), tuple(raw.blocks), *facts)
        self._launches.append(launched)
        if self.execute:
            self.execute(launched)

    def _adopt_numpy(self):
        spec, fingerprint = LIBRARY.spec, LIBRARY.fingerprint
        LIBRARY.location = lambda array: Location("hip", self.ordinal)
        LIBRARY.stream = LIBRARY.stream_if_started = lambda ordinal: self.stream
        LIBRARY.spec = lambda x, name: dataclasses.replace(
            spec(x, name), alignment=alignment_of(x.ctypes.data)
        )
        LIBRARY.fingerprint = lambda x: (fingerprint(x), x.ctypes.data % FULL_ALIGNMENT, self.ordinal)

    def variable(self, kind, name):
        return kind.in_dll(self.runtime, f"stand_in_{name}")

    def take_launches(self):
        if self._failures:
            raise self._failures[0]
        launches, self._launches = self._launches, []
        return launches

    @property
    def broken_captures(self):
        """How many calls were made that would have ruined a real capture."""
        return self.variable(c_int, "broken_captures").value

    def set_free_bytes(self, nbytes):
        self.variable(c_size_t, "free_bytes").value = nbytes

    def current_device(self):
        device = c_int()
        self.runtime.hipGetDevice(ctypes.byref(device))
        return device.value

    @contextlib.contextmanager
    def capturing(self, stream, *, current=True):
        previous = self.stream
        self.stream = stream if current else previous
        self.runtime.stand_in_capture(c_void_p(stream), True)
        try:
            yield
        finally:
            self.runtime.stand_in_capture(c_void_p(stream), False)
            self.stream = previous
