"""The rows of PyTorch's TunableOp files, tuned or untuned."""

import re

from anylt.bench.case import Case
from anylt.bench.logs import gemm
from anylt.errors import InvalidInput

#: The first two cells, however a spreadsheet has quoted and separated them.
_CELLS = re.compile(r'[\s",;]*(\w*Gemm\w*TunableOp_[\w:<>]+)(?:["\s]*[,;\t]["\s,;]*(\w*)|["\s]*$)')
_OPERATION = re.compile(r"Gemm(AndBias|StridedBatched)?TunableOp_(.+)_[NTC]{2}")
_SIZES = re.compile(
    r"(?P<transa>[ntc])(?P<transb>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_\d+)?",
    re.IGNORECASE,
)


def essence(line: str) -> tuple[str, ...] | None:
    """The operation and its sizes; None if the line only mentions one."""
    return cells.groups("") if (cells := _CELLS.match(line)) else None


def read(cells: tuple[str, ...]) -> Case:
    if not (operation := _OPERATION.fullmatch(cells[0])):
        raise InvalidInput(f"the benchmark has no operation {cells[0][:80]!r}")
    if not (found := _SIZES.fullmatch(cells[1])):
        raise InvalidInput(f"the sizes {cells[1][:80]!r} are not like tn_4096_16_1024")
    sizes, dtype = found.groupdict(""), gemm.dtype_of(operation[2])
    a, b = (
        gemm.Matrix(dtype, gemm.is_transposed(sizes[f"trans{x}"]), gemm.optional_number(sizes, f"ld{x}"))
        for x in "ab"
    )
    m, n, k = (gemm.number(sizes, name) for name in "mnk")
    batch = gemm.number(sizes, "batch") if operation[1] == "StridedBatched" else 1
    fields = gemm.at_tf32(operation[2] == "tf32")
    return gemm.column_major(m, n, k, a, b, dtype, batch, bias=operation[1] == "AndBias", **fields)
