"""Records what a user's function does to the values that stand for its arguments."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from anylt.errors import InvalidInput
from anylt.operations import COMPARISONS, LOGIC

#: Far more than fits a kernel's registers.
MAX_STEPS, MAX_ARRAYS = 2048, 16
#: What can only be returned.
FINAL = ("reduce", "operand_sum")
_LARGEST_UNROLLED_POWER = 8


def _binary(op: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: apply(op, other, self) if swapped else apply(op, self, other)


class Value:
    """Stands for each element of an array while an epilogue is traced."""

    __slots__ = ("detail", "op", "operands")

    def __init__(self, op: str, operands: tuple["Value", ...] = (), detail: Any = None) -> None:
        self.op, self.operands, self.detail = op, operands, detail

    @property
    def is_truth(self) -> bool:
        return self.op in COMPARISONS or self.op in LOGIC

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __and__, __rand__ = _binary("logical_and"), _binary("logical_and", True)
    __or__, __ror__ = _binary("logical_or"), _binary("logical_or", True)
    __rpow__ = _binary("power", True)

    def __neg__(self) -> "Value":
        return apply("negative", self)

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __invert__(self) -> "Value":
        return apply("logical_not", self)

    def __pow__(self, exponent: Any) -> "Value":
        if isinstance(exponent, Value) or exponent not in range(1, _LARGEST_UNROLLED_POWER + 1):
            return apply("power", self, exponent)
        return self if exponent == 1 else apply("multiply", self ** (exponent - 1), self)

    def __bool__(self) -> NoReturn:
        raise InvalidInput(
            "an epilogue cannot branch on a traced value, which stands for every element at once: in place of if, "
            "and, or, not, max and min, use lt.ops.where, &, |, ~, lt.ops.maximum and lt.ops.minimum"
        )

    def _refuse_foreign(self, *arguments: Any, **named: Any) -> NoReturn:
        raise InvalidInput(
            "a traced value is not a number or an array; use the functions of lt.ops on it, and give arrays in inputs="
        )

    __float__ = __int__ = __index__ = __complex__ = __array__ = __iter__ = __getitem__ = _refuse_foreign
    #: So that NumPy's scalars leave arithmetic to us.
    __array_priority__ = 1e6

    @classmethod
    def __torch_function__(cls, *arguments: Any, **named: Any) -> NoReturn:
        Value("")._refuse_foreign()


def value_of(given: Any, truth: bool = False) -> Value:
    """As a number, or as a truth value."""
    x: Value = given
    if type(given) is not Value:
        if type(given) not in (float, int) and not isinstance(given, numbers.Complex):
            raise InvalidInput(
                f"an epilogue met a {type(given).__name__}; it computes with its arguments and with numbers, so "
                "give an array in inputs=, and take it as a parameter of that name"
            )
        x = Value("constant", (), given)
    elif x.op in FINAL:
        raise InvalidInput(
            "an epilogue can only return a reduction, and not compute with it; make a second call"
        )
    if x.is_truth == truth:
        return x
    return apply("not_equal", x, 0) if truth else apply("where", x, 1, 0)


def apply(op: str, *operands: Any) -> Value:
    if op in LOGIC:
        return Value(op, tuple(value_of(x, True) for x in operands))
    if op == "where":
        return Value(op, (value_of(operands[0], True), *map(value_of, operands[1:])))
    return Value(op, tuple(map(value_of, operands)))


class Step(NamedTuple):
    op: str
    operands: tuple[int, ...]
    detail: Any


class Function(NamedTuple):
    """A traced function, without the values of its numbers: those are arguments of the kernel."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    returns_tuple: bool


def trace(
    function: Any, arrays: tuple[str, ...], named: Mapping[str, Any], by_position: bool = False
) -> tuple[Function, list[Any]]:
    """`arrays` are the names of the inputs that are not in `named`, the numbers. Those lead the returned numbers."""
    if not callable(function):
        raise InvalidInput(f"epilogue must be a function, not {function!r:.80}; give a name as activation=")
    arguments = {name: Value("array", (), name) for name in arrays}
    arguments |= {name: Value("number", (), place) for place, name in enumerate(named)}
    leading, by_name = ([*arguments.values()], {}) if by_position else ([], arguments)
    try:
        returned = function(Value("argument"), *leading, **by_name)
    except TypeError:
        _check_parameters(function, 1 + len(leading), by_name)
        raise
    returns_tuple = isinstance(returned, tuple | list)
    outputs = tuple(returned) if returns_tuple else (returned,)
    if not 0 < len(outputs) <= MAX_ARRAYS or any(type(x) is not Value for x in outputs):
        raise InvalidInput(
            f"an epilogue must return a traced value, or a tuple of up to {MAX_ARRAYS}, not {returned!r:.80}"
        )
    found = [*named.values()]
    # A truth value is stored as bool.
    stored = [Value("cast", (value_of(x),), "bool") if x.is_truth else x for x in outputs]
    places: dict[int, int] = {}
    steps: list[Step] = []
    pending = stored[::-1]
    while pending:
        x = pending[-1]
        if waiting := [operand for operand in x.operands if id(operand) not in places]:
            pending += waiting[::-1]
            if len(pending) + len(steps) > 2 * MAX_STEPS:
                break
        elif id(pending.pop()) not in places:
            places[id(x)] = len(steps)
            if x.op == "constant":
                steps.append(Step("number", (), len(found)))
                found.append(x.detail)
            else:
                steps.append(Step(x.op, tuple([places[id(operand)] for operand in x.operands]), x.detail))
    if pending or len(steps) > MAX_STEPS:
        raise InvalidInput(f"the epilogue has more than {MAX_STEPS} operations; split it over several calls")
    return Function(tuple(steps), tuple(places[id(x)] for x in stored), returns_tuple), found


def _check_parameters(function: Any, leading: int, arguments: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*[None] * leading, **arguments)
    except TypeError as error:
        wanted = f"{leading} operands" if leading > 1 else f"the product and inputs {list(arguments)} by name"
        raise InvalidInput(f"the epilogue cannot take {wanted}: {error}") from None


def reduced(function: Function, kind: str, axes: tuple[int, ...]) -> Function:
    """With one of `REDUCTIONS` after it."""
    (last, *others), steps = function.outputs, function.steps
    if others or function.returns_tuple or steps[last].op in FINAL:
        raise InvalidInput(
            "the equation reduces what the function returns, which must be one value, unreduced"
        )
    return Function((*steps, Step("reduce", (last,), (kind, axes))), (len(steps),), False)
