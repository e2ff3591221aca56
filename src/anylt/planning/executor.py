"""Runs a chosen launcher on checked arrays: allocates the result, and keeps aliased operands intact."""

from collections.abc import Callable
from typing import Any

from anylt.arrays.base import Library
from anylt.device import HOST
from anylt.planning.selection import Choice, Selection
from anylt.spec import FULL_ALIGNMENT, Spec

#: (arrays in the request's order, alpha, beta) -> the result, or None if an address is less aligned than planned.
Executor = Callable[[tuple[Any, ...], Any, Any], Any]


def allocating(selection: Selection, choice: Choice, library: Library) -> Executor:
    """An executor for calls without `out`."""
    request, location, launch = selection.request, selection.device.location, choice.launch
    allocate = library.allocator(request.out.shape, request.out.dtype, location)
    address = library.address

    def execute_on_host(inputs: tuple[Any, ...], alpha: Any, beta: Any) -> Any:
        out = allocate()
        launch(library, (*inputs, out), (), alpha, beta)
        return out

    def execute(inputs: tuple[Any, ...], alpha: Any, beta: Any) -> Any:
        out = allocate()
        arrays = (*inputs, out)
        addresses = tuple(map(address, arrays))
        if addresses not in accepted:
            if not _aligned(request.specs, addresses):
                return None
            _remember(accepted, addresses)
        launch(library, arrays, addresses, alpha, beta)
        return out

    accepted: set[tuple[int, ...]] = set()
    return execute_on_host if location == HOST else execute


def writing(selection: Selection, choice: Choice, library: Library, example: tuple[Any, ...]) -> Executor:
    """An executor for calls with `out`, whose arrays are laid out like those of `example`."""
    request, location, launch = selection.request, selection.device.location, choice.launch
    address, mark_written = library.address, library.mark_written
    *ranges, (out_low, out_high) = map(library.byte_range, example, request.specs)
    out = request.problem.out
    # An input may be `out` itself if each element is read only by the thread that then writes it.
    may_coincide = [
        choice.candidate.in_place and index >= 2 and operand == out
        for index, operand in enumerate(request.problem.operands[:-1])
    ]
    through_temporary: list[Choice] = []
    accepted: set[tuple[int, ...]] = set()

    def overlaps(addresses: tuple[int, ...]) -> bool:
        distances = [addresses[-1] - start for start in addresses]
        return any(
            low - out_high < distance < high - out_low and not (distance == 0 and allowed)
            for distance, (low, high), allowed in zip(distances, ranges, may_coincide, strict=False)
        )

    def execute_aliased(arrays: tuple[Any, ...], alpha: Any, beta: Any) -> None:
        dense = Spec(request.out.shape, request.out.dtype)
        if not through_temporary:
            through_temporary.append(choice if dense == request.out else _choose_for(selection, dense))
        staged = (*arrays[:-1], library.temporary(dense.shape, dense.dtype, location))
        through_temporary[0].launch(library, staged, tuple(map(address, staged)), alpha, beta)
        library.assign(arrays[-1], staged[-1])

    def execute(arrays: tuple[Any, ...], alpha: Any, beta: Any) -> Any:
        addresses = tuple(map(address, arrays))
        if addresses not in accepted:
            if location != HOST and not _aligned(request.specs, addresses):
                return None
            if overlaps(addresses):
                execute_aliased(arrays, alpha, beta)
                return arrays[-1]
            _remember(accepted, addresses)
        launch(library, arrays, addresses, alpha, beta)
        if mark_written:
            mark_written(arrays[-1:])
        return arrays[-1]

    return execute


def _choose_for(selection: Selection, out: Spec) -> Choice:
    request = selection.request.with_specs({len(selection.request.specs) - 1: out})
    return Selection(request, selection.device, selection.forced, selection.workspace_limit).choose()


def _aligned(specs: tuple[Spec, ...], addresses: tuple[int, ...]) -> bool:
    combined = 0
    for address in addresses:
        combined |= address
    return combined % FULL_ALIGNMENT == 0 or all(
        address % spec.alignment == 0 or 0 in spec.shape
        for spec, address in zip(specs, addresses, strict=True)
    )


def _remember(accepted: set[tuple[int, ...]], addresses: tuple[int, ...]) -> None:
    """Caching allocators hand out the same addresses again and again, and a lookup is cheaper than the checks."""
    if len(accepted) >= 64:
        accepted.clear()
    accepted.add(addresses)
