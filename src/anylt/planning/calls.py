"""Plain calls: a bounded cache from what a call looks like to the executor of its plan."""

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

from anylt.arrays.base import LIBRARY_OF_TYPE
from anylt.arrays.presplit import values_of
from anylt.planning.executor import Executor
from anylt.planning.options import checked_number
from anylt.planning.plan import Plan, make_plan, name_arguments

MAX_CACHED_PLANS = 4096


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
    except (KeyError, TypeError, RuntimeError):
        # An array of a new type, or something that planning will refuse with the reason.
        key = entry = None

    if entry is None:
        generation = _generation
        arguments = name_arguments(linear, a, b, c, bias, residual, out)
        plan = make_plan(arguments, alpha, beta, activation, options, specs_allowed=False)
        if c is not None and beta == 0:
            del arguments["c"]
        arrays = tuple(arguments.values())
        entry = _Entry(plan.executor(LIBRARY_OF_TYPE[type(values_of(a))], arrays), plan)
        if key is not None:
            _remember(key, entry, generation)
    elif c is not None and beta == 0:
        arrays = arrays[:2] + arrays[3:]
    if not unscaled:
        alpha, beta = entry.plan.checked_scalars(alpha, beta)
    return entry.execute(arrays, alpha, beta)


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
