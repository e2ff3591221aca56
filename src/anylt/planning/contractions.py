"""Gathers the arguments of a call that has an equation."""

import numbers
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from anylt import dtypes
from anylt.arrays import library_of
from anylt.arrays.presplit import values_of
from anylt.equations import Equation, deinterleave, operand_name, parse
from anylt.errors import InvalidInput
from anylt.networks import Optimize, checked_optimize
from anylt.planning.arguments import Arguments, gather, plain_numbers
from anylt.planning.options import checked_count, checked_number, is_array
from anylt.spec import Spec
from anylt.tracing import MAX_ARRAYS, trace

_REDUCTIONS = ("sum", "product", "max", "min")
_REPLACED_BY_THE_FUNCTION = ("c", "alpha", "beta", "bias", "residual", "activation", "epilogue", "inputs")
_CONVERTED = (numbers.Number, np.generic, np.ndarray, list, tuple)
_NUMBER_DTYPES = {int: "int64", float: "float64", complex: "complex128"}


class Combination(NamedTuple):
    """A call of `elementwise` or `reduce`. Its function comes as the option `epilogue`."""

    equation: str
    #: "sum", "product", "max" or "min"; or None if nothing may be reduced.
    reduction: str | None
    #: Whether alpha is other than 1.
    is_scaled: bool = False


class Contraction(NamedTuple):
    """What is to be done with the operands, beside what `Arguments` has."""

    equation: Equation
    #: None if the operands are multiplied and summed.
    combination: Combination | None
    optimize: Optimize
    memory_limit: int | None


def named_operands(operands: Iterable[Any]) -> dict[str, Any]:
    """With numbers and lists made arrays."""
    named = {operand_name(index): values_of(operand) for index, operand in enumerate(operands)}
    arrays = {name: x for name, x in named.items() if is_array(x) and not isinstance(x, Spec)}
    loose = [name for name, x in named.items() if not is_array(x) and isinstance(x, _CONVERTED)]
    if not loose:
        return named
    if all(isinstance(x, np.ndarray) for x in arrays.values()):
        return named | {name: _as_numpy(named[name], name) for name in loose}
    first, example = next(iter(arrays.items()))
    library = library_of(example, first)
    common = reduce(library.promote, (dtypes.name_of(x.dtype, name) for name, x in arrays.items()))
    for name in loose:
        number = checked_number(named[name], name)
        own = _NUMBER_DTYPES[type(number)]
        # A number counts for its kind only, as in the library's own arithmetic.
        if dtypes.rank(own) > dtypes.rank(common) or common == "bool":
            dtype = dtypes.epilogue_dtype(common, "complex64") if own == "complex128" else own
        else:
            dtype = common
        try:
            named[name] = library.constant(number, dtype, example)
        except (OverflowError, RuntimeError, ValueError):
            raise InvalidInput(f"{name} is {number}, which {dtype} cannot hold; pass it as alpha") from None
    return named


def _as_numpy(operand: Any, name: str) -> Any:
    try:
        return np.asanyarray(operand)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInput(f"{name} cannot be made an array: {error}") from None


def checked_operands(*operands: Any) -> list[Any]:
    named = named_operands(operands)
    for name, array in named.items():
        library_of(array, name)
    return [*named.values()]


def checked_reduction(op: Any) -> str:
    if not isinstance(op, str) or op not in _REDUCTIONS:
        raise InvalidInput(f"op={op!r:.80} is not known; use one of {', '.join(_REDUCTIONS)}")
    return op


def with_function(options: dict[str, Any], function: Any) -> dict[str, Any]:
    """A combination's options."""
    if not options.keys().isdisjoint(_REPLACED_BY_THE_FUNCTION):
        name = next(name for name in _REPLACED_BY_THE_FUNCTION if name in options)
        raise InvalidInput(f"{name}= does not go with a function of the operands; compute it in the function")
    return options if function is None else options | {"epilogue": function}


def equation_among(a: Any, b: Any, others: tuple[Any, ...]) -> tuple[str | Equation, tuple[Any, ...]] | None:
    """With its operands, from the leading arguments of `plan` or `tune`. None if they are `matmul`'s."""
    if isinstance(a, str):
        return a, (b, *others) if others or b is not None else ()
    # A tuple of two arrays is a gate and a value.
    is_labels = isinstance(b, list | tuple) and not any(map(is_array, b))
    return deinterleave((a, b, *others)) if others or is_labels else None


def gather_contraction(
    form: str | Equation | Combination,
    operands: Sequence[Any],
    /,
    *,
    optimize: Any = None,
    memory_limit: Any = None,
    **others: Any,
) -> tuple[Contraction, Arguments]:
    """The arrays are the operands, and then those of the last step."""
    combination = form if isinstance(form, Combination) else None
    text = form.equation if isinstance(form, Combination) else form
    if not isinstance(text, str | Equation):
        raise InvalidInput(f"the equation must be a string, such as 'ij->i', not {text!r:.80}")
    equation = parse(text) if isinstance(text, str) else text
    if len(equation.inputs) != len(operands):
        raise InvalidInput(
            f"the equation has labels for {len(equation.inputs)} operand(s), and the call has {len(operands)}"
        )
    function = others.pop("epilogue", None) if combination else None
    arguments = gather(False, None, None, **others)
    if combination:
        arguments = _with_function(arguments, function, len(operands))
    terms = {name: array for name, array in arguments.arrays.items() if name not in ("a", "b")}
    limit = checked_count(memory_limit, "memory_limit must be a whole number of bytes", 0)
    contraction = Contraction(equation, combination, checked_optimize(optimize), limit)
    return contraction, arguments._replace(arrays=named_operands(operands) | terms)


def _with_function(arguments: Arguments, function: Any, count: int) -> Arguments:
    if function is None and count == 1:
        return arguments
    if not callable(function):
        raise InvalidInput(
            f"function must combine the {count} operand(s) with lt.ops; it is {function!r:.80}"
        )
    if count > 1 + MAX_ARRAYS:
        raise InvalidInput(f"the function has {count} operands; the limit is {1 + MAX_ARRAYS}")
    traced, found = trace(function, tuple(map(operand_name, range(1, count))), {}, by_position=True)
    return arguments._replace(function=traced, scalars=(*arguments.scalars, *plain_numbers(found)))
