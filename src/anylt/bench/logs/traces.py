"""The Trace lines of cuBLASLt and hipBLASLt."""

import re

from anylt.bench.case import Case
from anylt.bench.logs import gemm
from anylt.bench.logs.gemm import Matrix, Values, number
from anylt.errors import InvalidInput

_FUNCTION = re.compile(r"\[Trace\]\[(?:cublas|rocblas|hipblas)[Ll]t(\w*)\]")
_DESCRIPTORS = re.compile(
    r"Adesc=\[([^]]*)\][^]]*?Bdesc=\[([^]]*)\].*?Ddesc=\[([^]]*)\] *computeDesc=\[([^]]*)\]"
)
_POINTER = re.compile(r"=0[xX]\w+")
_EPILOGUE = re.compile(r"EPILOGUE(?:_DEFAULT|_(RELU|GELU|SWISH|SIGMOID))?(_BIAS)?(?:_EXT)?")
_IS_BY_ROWS = {"order_col": False, "order_row": True}


def essence(line: str) -> tuple[str, ...] | None:
    """A product's line without what changes from call to call: the descriptors of A, B, D and the operation, and beta.

    None for a line of another function.
    """
    if not (function := _FUNCTION.search(line)):
        return None
    if not (found := _DESCRIPTORS.search(line, function.end())):
        if function[1].lower().endswith("matmul"):
            raise InvalidInput("its descriptors of A, B, D and the operation are not all there")
        return None
    if "Algo" in function[1]:
        return None
    a, b, d, operation = found.groups()
    beta = line.partition(" beta=")[2].partition(" ")[0].strip()
    return a, b, d, _POINTER.sub("", operation), beta


def _is_by_rows(descriptor: Values) -> bool:
    return gemm.one_of(_IS_BY_ROWS, descriptor.get("order", "ORDER_COL"), "order")


def _batching(descriptor: Values) -> tuple[int, int]:
    """The count and the stride, whose names differ between the libraries. A default is left out of the log."""
    count = next((name for name in descriptor if name.replace("_", "") == "batchcount"), None)
    stride = next((name for name in descriptor if "stride" in name), None)
    return number(descriptor, count) if count else 1, number(descriptor, stride) if stride else 0


def _operand(name: str, descriptor: Values, d: Values, operation: Values) -> tuple[Matrix, tuple[int, int]]:
    """With its shape in the product."""
    flipped = gemm.is_transposed(operation.get(f"trans{name}", "OP_N"))
    rows, columns = number(descriptor, "rows"), number(descriptor, "cols")
    count, stride = _batching(descriptor)
    matrix = Matrix(
        gemm.dtype_of(gemm.required(descriptor, "type")),
        flipped ^ _is_by_rows(descriptor) ^ _is_by_rows(d),
        gemm.optional_number(descriptor, "ld"),
        count == 1 or (not stride and _batching(d)[1] > 0),
    )
    return matrix, (columns, rows) if flipped else (rows, columns)


def read(parts: tuple[str, ...]) -> Case:
    """From an `essence`."""
    *descriptors, d, operation = map(gemm.values_in, parts[:4])
    (a, a_shape), (b, b_shape) = (_operand(*x, d, operation) for x in zip("ab", descriptors, strict=True))
    m, n, k = number(d, "rows"), number(d, "cols"), a_shape[1]
    if (a_shape, b_shape) != ((m, k), (k, n)):
        raise InvalidInput(f"the shapes {a_shape} and {b_shape} do not multiply to D's, {(m, n)}")
    named = operation.get("epilogue", "EPILOGUE_DEFAULT")
    if not (epilogue := _EPILOGUE.fullmatch(named)):
        raise InvalidInput(f"the benchmark has no epilogue {named[:40]!r}")
    if epilogue[2] and _is_by_rows(d):
        raise InvalidInput("the benchmark has no bias down the rows of a row-major result")
    return (gemm.row_major if _is_by_rows(d) else gemm.column_major)(
        m,
        n,
        k,
        a,
        b,
        gemm.dtype_of(gemm.required(d, "type")),
        _batching(d)[0],
        bias=bool(epilogue[2]),
        c=gemm.is_nonzero({"beta": parts[4]}, "beta"),
        activation=gemm.ACTIVATIONS[(epilogue[1] or "none").lower()],
        **gemm.at_tf32(operation.get("computetype", "").endswith(("TF32", "XF32"))),
    )
