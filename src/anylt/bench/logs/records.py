"""The lines that `planning.recording` writes."""

from anylt.bench.contraction import AnyCase, EinsumCase, parse_extents
from anylt.bench.logs import gemm
from anylt.bench.logs.gemm import Values, number, required
from anylt.binding import TERMS
from anylt.dtypes import ITEMSIZE
from anylt.epilogue import CUSTOM
from anylt.errors import InvalidInput
from anylt.spec import FULL_ALIGNMENT


def _einsum(values: Values, dtype: str, precision: str) -> EinsumCase:
    if values.get("activation") or values.get("terms") or values.get("reduction", "sum") != "sum":
        raise InvalidInput("the benchmark times contractions that only sum, with no epilogue")
    if any(gemm.dtype_of(values.get(name, dtype)) != dtype for name in ("b_type", "out_type")):
        raise InvalidInput("the benchmark times contractions whose arrays are all of one type")
    extents = parse_extents(values.get("extents", ""))
    return EinsumCase.of(required(values, "equation"), extents, dtype=dtype, precision=precision)


def read(line: str) -> AnyCase:
    values = gemm.values_in(line)
    if values.get("activation") == CUSTOM:
        raise InvalidInput("its epilogue is a user's function, which a record does not hold")
    # It comes last, so a line that was cut short lacks it.
    precision, dtype = required(values, "precision"), gemm.dtype_of(required(values, "a_type"))
    if "equation" in values:
        return _einsum(values, dtype, precision)
    a, b = (
        gemm.Matrix(
            gemm.dtype_of(required(values, f"{x}_type")),
            gemm.is_transposed(required(values, f"trans{x}")),
            number(values, f"ld{x}"),
            x in values.get("shared", ""),
        )
        for x in "ab"
    )
    m, n, k, batch, alignment = (number(values, name) for name in ("m", "n", "k", "batch", "alignment"))
    terms = values.get("terms", "").split(",")
    return gemm.row_major(
        m,
        n,
        k,
        a,
        b,
        gemm.dtype_of(required(values, "out_type")),
        batch,
        activation=values.get("activation") or None,
        offset=alignment % FULL_ALIGNMENT // ITEMSIZE[dtype],
        precision=precision,
        **{name: name in terms for name in TERMS},
    )
