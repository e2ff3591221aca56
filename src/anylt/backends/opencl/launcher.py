"""Builds a design's kernels in a context, and queues them on pyopencl arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from anylt.arrays.base import Library
from anylt.backends.base import Scalars
from anylt.backends.opencl.launches import Design, Launch
from anylt.backends.opencl.source import source_of
from anylt.device import Location
from anylt.dtypes import COMPLEXES, ITEMSIZE
from anylt.errors import Unsupported
from anylt.probe.opencl import Properties, listing
from anylt.runtime import opencl

#: NVIDIA's compiler takes all the registers it likes, and two work-groups then no longer share a compute unit.
_REGISTERS_OF_A_UNIT, _LARGE_GROUP = 1 << 16, 256


def _options(launch: Launch, properties: Properties) -> str:
    options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * properties.rounds_division
    if properties.has("cl_nv_compiler_options") and launch.group == _LARGE_GROUP:
        options.append(f"-cl-nv-maxrregcount={_REGISTERS_OF_A_UNIT // (2 * launch.group)}")
    return " ".join(options)


class _Step:
    """A launch, ready in one context."""

    def __init__(self, launch: Launch, properties: Properties, context: Any, device: Any) -> None:
        variant = launch.variant
        source = source_of(variant, properties.has_fma)
        self._kernel = opencl.kernel_of(context, device, source, _options(launch, properties))
        if self._kernel.largest_group < launch.group:
            raise Unsupported(
                f"it takes {launch.group} work-items, and the driver allows it {self._kernel.largest_group}"
            )
        self._launch, self._layout = launch, opencl.buffer_of(context, np.array(launch.layout, np.int64))
        self._sizes = [ITEMSIZE[dtype] for dtype in variant.dtypes]
        self._pack, self._scalars = variant.call.pack, variant.count("scalar")
        self._is_complex = variant.epilogue_dtype in COMPLEXES

    def enqueue(self, queue: Any, memory: list[tuple[Any, int]], scalars: Scalars, after: list[Any]) -> Any:
        launch, numbers = self._launch, scalars[: self._scalars]
        if self._is_complex:
            numbers = tuple(part for x in numbers for part in (x.real, x.imag))
        buffers, offsets = zip(*[memory[place] for place in launch.places], strict=True)
        call = self._pack(*map(int.__floordiv__, offsets, self._sizes), *numbers)
        return self._kernel.enqueue(queue, launch.groups, launch.group, [self._layout, call, *buffers], after)


class Launcher:
    def __init__(self, design: Design, location: Location, results: int) -> None:
        """Raises Unsupported if the driver cannot build a kernel."""
        self._design, self._results = design, results
        self._properties = listing().devices[location.ordinal]
        #: The steps for the queue that was used last.
        self._ready: tuple[Any, list[_Step]] = None, []
        context = opencl.likely_context(location)
        self._steps_in(context, next(x for x in context.devices if opencl.location_of(x) == location))

    def _steps_in(self, context: Any, device: Any) -> list[_Step]:
        return [_Step(launch, self._properties, context, device) for launch in self._design.launches]

    def __call__(
        self, library: Library, arrays: Sequence[Any], addresses: tuple[int, ...], scalars: Scalars
    ) -> None:
        queue, arrays, (last_queue, steps) = opencl.current_queue(), [*arrays], self._ready
        if last_queue is None or queue != last_queue:
            steps = self._steps_in(queue.context, queue.device)
            self._ready = queue, steps
        memory = [(array.base_data, int(array.offset)) for array in arrays]
        memory += [(opencl.empty_buffer(queue.context, nbytes), 0) for nbytes in self._design.scratch]
        # Each launch waits for the last, since a queue may be out of order.
        after = [event for array in arrays for event in array.events]
        for step in steps:
            after = [step.enqueue(queue, memory, scalars, after)]
        # Another queue may only wait for what has been submitted.
        queue.flush()
        for result in arrays[-self._results :]:
            # `add_event` would wait for old events, and so would dropping one that guards host memory.
            result.events[:] = [
                x for x in result.events if isinstance(x, cl.NannyEvent) and _is_pending(x)
            ] + after


def _is_pending(event: Any) -> bool:
    return bool(event.command_execution_status > cl.command_execution_status.COMPLETE)
