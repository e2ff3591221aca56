"""Plain calls: a bounded cache from what a call looks like to the executor of its plan."""

import operator
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

from anylt.arrays.base import LIBRARY_OF_TYPE
from anylt.arrays.presplit import values_of
from anylt.equations import Equation
from anylt.errors import InvalidInput
from anylt.planning.arguments import Arguments, gather
from anylt.planning.contractions import Combination, Contraction, gather_contraction, named_operands
from anylt.planning.einsum_plan import make_einsum_plan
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
    form: bool | str | Equation | Combination,
    operands: tuple[Any, ...],
    c: Any,
    bias: Any,
    residual: Any,
    out: Any,
    alpha: Any,
    beta: Any,
    activation: Any,
    options: dict[str, Any],
) -> Any:
    """`form` says whether b is a weight, as in `linear`; or it has the equation."""
    arrays = operands
    unscaled = type(alpha) is int is type(beta) and alpha == 1 == beta
    try:
        key: Any
        if len(operands) == 2:
            a, b = operands
            key = (
                form,
                activation,
                LIBRARY_OF_TYPE[type(a)].fingerprint(a),
                LIBRARY_OF_TYPE[type(b)].fingerprint(b),
            )
        else:
            key = form, activation, *[LIBRARY_OF_TYPE[type(x)].fingerprint(x) for x in operands]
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
    if not isinstance(form, bool):
        converted = (*named_operands(operands).values(),)
        if not all(map(operator.is_, operands, converted)):
            return call(form, converted, c, bias, residual, out, alpha, beta, activation, options)
    generation = _generation
    terms = {"c": c, "bias": bias, "residual": residual, "alpha": alpha, "beta": beta}
    if not terms.keys().isdisjoint(options):
        parse_options(options)
    terms |= {"out": out, "activation": activation}
    if isinstance(form, bool):
        contraction, arguments = None, gather(form, operands[0], operands[1], **terms, **options)
    else:
        contraction, arguments = gather_contraction(form, operands, **terms, **options)
    arrays = tuple(arguments.arrays.values())
    # A function may do something else the next time.
    if key is None or options.get("epilogue") is not None:
        key = _key_of(contraction, arguments)
        entry = None if key is None else _entries.get(key)
    if entry is None:
        if contraction is None:
            plan = make_plan(arguments, specs_allowed=False)
        else:
            plan = make_einsum_plan(contraction, arguments, specs_allowed=False)
        entry = _Entry(plan.executor(LIBRARY_OF_TYPE[type(values_of(arrays[0]))], arrays), plan)
        if key is not None:
            _remember(key, entry, generation)
    return entry.execute(arrays, entry.plan.checked_scalars(arguments.scalars))


def _key_of(contraction: Contraction | None, arguments: Arguments) -> Hashable | None:
    form, arrays, function, scalars, _, options = arguments
    try:
        fingerprints = [LIBRARY_OF_TYPE[type(array)].fingerprint(array) for array in arrays.values()]
        zeros = scalars[0] == 0, scalars[1] == 0
        key = (
            function,
            contraction or form,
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
