"""Plain calls: a bounded cache from what a call looks like to the executor of its plan."""

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

from anylt.arrays.base import LIBRARY_OF_TYPE
from anylt.arrays.presplit import values_of
from anylt.errors import InvalidInput
from anylt.planning.arguments import Arguments, gather
from anylt.planning.executor import Executor
from anylt.planning.options import checked_number, parse_options
from anylt.planning.plan import Plan, make_plan

MAX_CACHED_PLANS = 4096
_UNSCALED = (1, 1)


class _Entry(NamedTuple):
    execute: Executor
    plan: Plan


_entries: dict[Hashable, _Entry] = {}
_evicting = threading.Lock()
#: Counts the calls of `forget`, so that a plan which was being made during one is not kept.
_generation = 0


def call(
    linear: bool,
    a: Any,
    b: Any,
    c: Any,
    bias: Any,
    residual: Any,
    out: Any,
    alpha: Any,
    beta: Any,
    activation: Any,
    options: dict[str, Any],
) -> Any:
    arrays: tuple[Any, ...] = (a, b)
    unscaled = type(alpha) is int is type(beta) and alpha == 1 == beta
    try:
        key: Any = (
            linear,
            activation,
            LIBRARY_OF_TYPE[type(a)].fingerprint(a),
            LIBRARY_OF_TYPE[type(b)].fingerprint(b),
        )
        if not (c is None and bias is None and residual is None and out is None):
            for place, array in enumerate((c, bias, residual, out)):
                if array is not None:
                    key += (place, LIBRARY_OF_TYPE[type(array)].fingerprint(array))
                    arrays += (array,)
        if options:
            # The types keep apart values that are equal, such as 1 and True, of which only one may be valid.
            key += (*options.items(), *map(type, options.values()))
        if not unscaled:
            key += (checked_number(alpha, "alpha") == 0, checked_number(beta, "beta") == 0)
        entry = _entries.get(key)
    except (KeyError, TypeError, RuntimeError, InvalidInput):
        # An array of a new type, a tuple, inputs, or something that planning will refuse with the reason.
        key = entry = None

    if entry is not None:
        return entry.execute(arrays, _UNSCALED if unscaled else entry.plan.checked_scalars((alpha, beta)))
    generation = _generation
    terms = {"c": c, "bias": bias, "residual": residual, "alpha": alpha, "beta": beta}
    if not terms.keys().isdisjoint(options):
        parse_options(options)
    arguments = gather(linear, a, b, out=out, activation=activation, **terms, **options)
    # A function may do something else the next time.
    if key is None or options.get("epilogue") is not None:
        key = _key_of(arguments)
        entry = None if key is None else _entries.get(key)
    arrays = tuple(arguments.arrays.values())
    if entry is None:
        plan = make_plan(arguments, specs_allowed=False)
        entry = _Entry(plan.executor(LIBRARY_OF_TYPE[type(values_of(a))], arrays), plan)
        if key is not None:
            _remember(key, entry, generation)
    return entry.execute(arrays, entry.plan.checked_scalars(arguments.scalars))


def _key_of(arguments: Arguments) -> Hashable | None:
    form, arrays, function, scalars, _, options = arguments
    try:
        fingerprints = [LIBRARY_OF_TYPE[type(array)].fingerprint(array) for array in arrays.values()]
        zeros = scalars[0] == 0, scalars[1] == 0
        key = (
            function,
            form,
            *zeros,
            *arrays,
            *fingerprints,
            *options.items(),
            *map(type, options.values()),
        )
        hash(key)
    except (KeyError, TypeError, RuntimeError):
        return None
    return key


def _remember(key: Hashable, entry: _Entry, generation: int) -> None:
    with _evicting:
        if generation != _generation:
            return
        if len(_entries) >= MAX_CACHED_PLANS:
            del _entries[next(iter(_entries))]
        _entries[key] = entry


def forget() -> None:
    """Have later calls planned again, since the tunings have changed."""
    global _generation
    with _evicting:
        _generation += 1
        _entries.clear()
