"""Gathers a call's arguments under their names, and turns its arrays into specs, one library and one device."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from anylt import ops
from anylt.arrays import library_named, library_of
from anylt.arrays.base import Library
from anylt.arrays.presplit import Presplit, values_of
from anylt.binding import Form, base_name
from anylt.composing import activation_function, input_name
from anylt.device import Location
from anylt.errors import InvalidInput
from anylt.planning.options import checked_number, is_array
from anylt.request import operand_names
from anylt.spec import Spec
from anylt.tracing import MAX_ARRAYS, Function, trace

_FACTORS = ("a", "b", "x", "w")
_PAIRS = ("b", "w", "bias")


class Arguments(NamedTuple):
    #: Whether b is a weight, as in `linear`; or a contraction's labels.
    form: Form
    #: With an index for those in a tuple. The outputs are last.
    arrays: dict[str, Any]
    function: Function
    #: alpha and beta, 1 where they are arrays; the numbers among the inputs; the function's constants.
    scalars: tuple[Any, ...]
    #: Of those inputs.
    number_names: tuple[str, ...]
    options: dict[str, Any]


def named_factors(form: Form, a: Any, b: Any) -> dict[str, Any]:
    left, right = operand_names(form is True)
    return {left: a, right: b} if isinstance(form, bool) or "b" in dict(form.labels) else {left: a}


def named_arrays(factors: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Of `others`, those that are None are left out."""
    arrays: dict[str, Any] = {}
    for name, given in (*factors.items(), *others.items()):
        if type(given) is tuple and name in (*_PAIRS, "out"):
            if name != "out" and len(given) != 2:
                raise InvalidInput(
                    f"{name} is a tuple of {len(given)}; it can be an array, or a gate's and a value's"
                )
            arrays |= {f"{name}[{index}]": array for index, array in enumerate(given)}
        elif given is not None or name in factors:
            arrays[name] = given
    return arrays


def split_inputs(inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the numbers, each in the order of their names."""
    if inputs is None:
        return {}, {}
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        raise InvalidInput(f"inputs must be a dict of arrays and numbers by name, not {inputs!r:.80}")
    arrays = {name: inputs[name] for name in sorted(inputs) if is_array(inputs[name])}
    if len(arrays) > MAX_ARRAYS:
        raise InvalidInput(f"inputs has {len(arrays)} arrays; an epilogue takes at most {MAX_ARRAYS}")
    named = {name: checked_number(inputs[name], input_name(name)) for name in sorted(inputs.keys() - arrays)}
    return arrays, named


def gather(
    form: Form,
    /,
    a: Any,
    b: Any = None,
    *,
    c: Any = None,
    bias: Any = None,
    residual: Any = None,
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    activation: Any = None,
    epilogue: Any = None,
    inputs: Any = None,
    **options: Any,
) -> Arguments:
    others = {"c": c, "bias": bias, "residual": residual}
    scalars: list[complex] = [1, 1]
    for index, (name, given) in enumerate((("alpha", alpha), ("beta", beta))):
        if not is_array(given):
            scalars[index] = checked_number(given, name)
        elif name == "alpha" or c is not None:
            others[name] = given
    arrays, named = split_inputs(inputs)
    if epilogue is None:
        if arrays or named:
            raise InvalidInput("inputs= holds the arguments of a function; give that as epilogue=")
        function = activation_function(None if activation is None else ops.checked_activation(activation))
    elif activation is not None:
        raise InvalidInput("epilogue= takes the place of activation=; call lt.ops.activate in the function")
    else:
        # At every call, so that the function's globals and closure count as they are now.
        function, found = trace(epilogue, tuple(arrays), named)
        scalars += plain_numbers(found)
    others |= {input_name(name): array for name, array in arrays.items()} | {"out": out}
    arrays = named_arrays(named_factors(form, a, b), others)
    return Arguments(form, arrays, function, tuple(scalars), tuple(named), options)


def plain_numbers(constants: Iterable[Any]) -> list[complex]:
    return [
        x if isinstance(x, int | float) else checked_number(x, "a constant of the epilogue")
        for x in constants
    ]


class Described(NamedTuple):
    specs: dict[str, Spec]
    #: None if every argument is a Spec.
    library: Library | None
    location: Location | None

    @property
    def promote(self) -> Callable[[str, str], str]:
        return (self.library or library_named("numpy")).promote


def describe(arguments: Mapping[str, Any], *, specs_allowed: bool) -> Described:
    specs = {}
    first, library, location = "", None, None
    for name, array in arguments.items():
        if specs_allowed and isinstance(array, Spec):
            specs[name] = array
            continue
        pieces = 0
        if type(array) is Presplit:
            if base_name(name) not in _FACTORS:
                raise InvalidInput(f"{name} is presplit, which only the two factors of a product may be")
            pieces, array = array.pieces, values_of(array)
        own = library_of(array, name)
        specs[name] = replace(own.spec(array, name), pieces=pieces) if pieces else own.spec(array, name)
        if library is None:
            first, library, location = name, own, own.location(array)
        elif own is not library:
            raise InvalidInput(
                f"{first} is a {library.name} array and {name} is a {own.name} one; use one library"
            )
        elif own.location(array) != location:
            raise InvalidInput(
                f"{first} is on {location} and {name} is on {own.location(array)}; move them to one device"
            )
    return Described(specs, library, location)
