"""What the formats share: named values, and the step from a logged GEMM to a `Case`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from anylt import dtypes
from anylt.bench.case import Case
from anylt.errors import InvalidInput

Value = TypeVar("Value")
Values = Mapping[str, str]

#: In each format's spelling, in lower case.
_DTYPES = {
    spelling: dtype
    for dtype, spellings in {
        "float16": "h f16_r r_16f half",
        "bfloat16": "b bf16_r r_16bf",
        "float32": "s f32_r r_32f float tf32",
        "float64": "d f64_r r_64f double",
        "complex64": "c f32_c c_32f c10::complex<float>",
        "complex128": "z f64_c c_64f c10::complex<double>",
    }.items()
    for spelling in (dtype, *spellings.split())
}
#: A conjugate transpose reads the same memory as a plain one.
_IS_TRANSPOSED = {"n": False, "t": True, "c": True, "op_n": False, "op_t": True, "op_c": True}
#: The vendors' GELU is the approximation by tanh.
ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh", "swish": "silu", "sigmoid": "sigmoid"}


def values_in(text: str) -> dict[str, str]:
    """Of the words that read name=value. The names are in lower case."""
    return {name.lower(): value for name, _, value in (word.partition("=") for word in text.split())}


def required(values: Values, name: str) -> str:
    if not values.get(name):
        raise InvalidInput(f"{name} is missing")
    return values[name]


def number(values: Values, name: str) -> int:
    digits = required(values, name)
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 18):
        raise InvalidInput(f"{name} is {digits[:40]!r}, which is not a whole number")
    return int(digits)


def optional_number(values: Values, name: str) -> int | None:
    return number(values, name) if values.get(name) else None


def is_nonzero(values: Values, name: str) -> bool:
    """Of a scalar, whose default is 0. A "?" is one that lay on the device, so that the log could not show it."""
    value = values.get(name) or "0"
    try:
        return value == "?" or any(map(float, value.strip("()[]").split(",")))
    except ValueError:
        raise InvalidInput(f"{name} is {value[:40]!r}, which is not a number") from None


def one_of(choices: Mapping[str, Value], word: str, what: str) -> Value:
    if word.lower() not in choices:
        raise InvalidInput(f"the benchmark has no {what} {word[:40]!r}")
    return choices[word.lower()]


def dtype_of(word: str) -> str:
    return one_of(_DTYPES, word, "type")


def is_transposed(word: str) -> bool:
    return one_of(_IS_TRANSPOSED, word, "transposition")


class Matrix(NamedTuple):
    """How one operand is stored."""

    dtype: str
    #: Whether its lines run the other way than the result's.
    transposed: bool
    #: The leading dimension; None if the lines are packed.
    pitch: int | None = None
    #: Whether one matrix serves the whole batch.
    shared: bool = False

    def padding(self, rows: int, columns: int) -> int:
        lines, length = (columns, rows) if self.transposed else (rows, columns)
        return max((self.pitch or 0) - length, 0) if lines > 1 else 0


def row_major(
    m: int, n: int, k: int, a: Matrix, b: Matrix, out_dtype: str, batch: int = 1, **fields: Any
) -> Case:
    if a.dtype != b.dtype:
        raise InvalidInput(f"the benchmark takes operands of one type, and these are {a.dtype} and {b.dtype}")
    if dtypes.real_of(a.dtype) != "float32":
        fields |= {"precision": "full", "peers_tf32": False}
    paddings = a.padding(m, k), b.padding(k, n)
    return Case(
        m,
        n,
        k,
        a.dtype,
        "".join("NT"[x.transposed] for x in (a, b)),
        batch,
        padding=paddings[0],
        b_padding=None if paddings[0] == paddings[1] else paddings[1],
        shared="".join(name for name, x in zip("ab", (a, b), strict=True) if x.shared and batch > 1),
        out_dtype=None if out_dtype == a.dtype else out_dtype,
        **fields,
    )


def column_major(
    m: int, n: int, k: int, a: Matrix, b: Matrix, out_dtype: str, batch: int = 1, **fields: Any
) -> Case:
    """The same memory holds the row-major product with the operands, and so m and n, swapped."""
    for name, size in (("m", m), ("n", n)):
        # The case would give each the other's name.
        if not size:
            raise InvalidInput(f"{name} must be 1 or more, not 0")
    return row_major(n, m, k, b, a, out_dtype, batch, **fields)


def at_tf32(wanted: bool) -> dict[str, Any]:
    """The fields of a product that the program ran in TF32."""
    return {"precision": "tf32", "peers_tf32": True} if wanted else {}
