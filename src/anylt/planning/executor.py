"""Runs a chosen launcher on checked arrays: allocates the results, and keeps aliased operands intact."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anylt.arrays.base import Library
from anylt.backends.base import Launcher, Scalars
from anylt.binding import Binding
from anylt.device import HOST, Location
from anylt.errors import InvalidInput
from anylt.spec import FULL_ALIGNMENT, Spec

#: (arrays in the binding's order, scalars) -> the result, or None if an address is less aligned than planned.
Executor = Callable[[tuple[Any, ...], Scalars], Any]


class Bound(NamedTuple):
    binding: Binding
    location: Location
    #: Takes the caller's arrays.
    launch: Launcher


def allocating(bound: Bound, library: Library) -> Executor:
    """An executor for calls without `out`."""
    (binding, location, launch), address = bound, library.address
    specs, count = tuple(binding.specs.values()), len(binding.outputs)
    allocators = [library.allocator(spec.shape, spec.dtype, location) for spec in specs[-count:]]
    allocate, is_single, on_host = allocators[0], binding.outputs[0].name == "out", location == HOST
    accepted: set[tuple[int, ...]] = set()

    def execute(inputs: tuple[Any, ...], scalars: Scalars) -> Any:
        if is_single:
            result = allocate()
            arrays = (*inputs, result)
        else:
            result = tuple([each() for each in allocators])
            arrays = inputs + result
        addresses = () if on_host else tuple(map(address, arrays))
        if addresses not in accepted:
            if not (on_host or _aligned(specs, addresses)):
                return None
            _remember(accepted, addresses)
        launch(library, arrays, addresses, scalars)
        return result

    return execute


def writing(
    bound: Bound, library: Library, example: tuple[Any, ...], in_place: bool, dense: Callable[[], Launcher]
) -> Executor:
    """An executor for calls with `out`, whose arrays are laid out like those of `example`.

    `in_place` is the candidate's. `dense` gives the launcher for contiguous outputs.
    """
    (binding, location, launch), address, mark_written = bound, library.address, library.mark_written
    names, specs = tuple(binding.specs), tuple(binding.specs.values())
    first, is_single = len(specs) - len(binding.outputs), binding.outputs[0].name == "out"
    ranges = tuple(map(library.byte_range, example, specs))
    viewed = {view.name for view in binding.views}
    used = [index for index, name in enumerate(names) if name in viewed or index >= first]
    may_coincide = _read_only_where_written(binding) if in_place else set()
    accepted: set[tuple[int, ...]] = set()

    def overlap(addresses: tuple[int, ...], other: int, out: int) -> bool:
        distance, (low, high), (out_low, out_high) = (
            addresses[out] - addresses[other],
            ranges[other],
            ranges[out],
        )
        return low - out_high < distance < high - out_low and not (
            distance == 0 and names[other] in may_coincide
        )

    def needs_temporaries(addresses: tuple[int, ...]) -> bool:
        outs = range(first, len(specs))
        for one, other in itertools.combinations(outs, 2):
            if addresses[one] == addresses[other] and overlap(addresses, one, other):
                raise InvalidInput(f"{names[one]} and {names[other]} are the same memory; give each its own")
        return any(overlap(addresses, other, out) for out in outs for other in used if other < out)

    def execute_aliased(arrays: tuple[Any, ...], scalars: Scalars) -> None:
        temporaries = [library.temporary(spec.shape, spec.dtype, location) for spec in specs[first:]]
        staged = (*arrays[:first], *temporaries)
        dense()(library, staged, tuple(map(address, staged)), scalars)
        for out, temporary in zip(arrays[first:], temporaries, strict=True):
            library.assign(out, temporary)

    def execute(arrays: tuple[Any, ...], scalars: Scalars) -> Any:
        addresses = tuple(map(address, arrays))
        if addresses not in accepted:
            if location != HOST and not _aligned(specs, addresses):
                return None
            if needs_temporaries(addresses):
                execute_aliased(arrays, scalars)
                return arrays[-1] if is_single else arrays[first:]
            _remember(accepted, addresses)
        launch(library, arrays, addresses, scalars)
        if mark_written:
            mark_written(arrays[first:])
        return arrays[-1] if is_single else arrays[first:]

    return execute


def chained(
    inner: Sequence[Bound],
    sources: Sequence[tuple[int, ...]],
    count: int,
    library: Library,
    last_for: Callable[[tuple[Any, ...]], Executor],
) -> Callable[[Scalars, tuple[Any, ...], Scalars], Any]:
    """An executor of several steps that takes the scalars of the `inner` ones first.

    Each step's `sources` are among the first `count` arrays, followed by the results of the steps before it. The last
    step also gets the remaining arrays, and `last_for` makes its executor from an example of them all.
    """
    location, temporary, address = inner[0].location, library.temporary, library.address
    program = [
        (at, x.launch, own, x.binding.specs["out"].shape, x.binding.specs["out"].dtype)
        for at, (x, own) in enumerate(zip(inner, sources, strict=False), count)
    ]
    on_host = location == HOST
    last: Executor | None = None

    def execute(inner_scalars: Scalars, arrays: tuple[Any, ...], scalars: Scalars) -> Any:
        nonlocal last
        alive = dict(enumerate(arrays[:count]))
        for at, launch, places, shape, dtype in program:
            # This lets go of the sources of the step before, ahead of the next allocation.
            own = tuple(map(alive.pop, places))
            alive[at] = temporary(shape, dtype, location)
            own += (alive[at],)
            launch(library, own, () if on_host else tuple(map(address, own)), inner_scalars)
        own = (*map(alive.pop, sources[-1]), *arrays[count:])
        last = last or last_for(own)
        return last(own, scalars)

    return execute


def _read_only_where_written(binding: Binding) -> set[str]:
    """The inputs that may be `out` itself, since each element is read only by the thread that then writes it."""
    request = binding.request
    if len(request.epilogue.results) > 1 or len(binding.outputs) > 1 or request.epilogue.reductions:
        return set()
    problem = request.problem
    return {name for name, operand in problem.inputs.items() if operand == problem.out}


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
