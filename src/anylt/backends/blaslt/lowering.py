"""Decides what a library does for a request: which terms it fuses, and what is copied before."""

from typing import NamedTuple

from anylt import dtypes
from anylt.backends.base import NotFused
from anylt.backends.blaslt.gemm import Gemm, Places, matrix
from anylt.backends.blaslt.vendors import Vendor
from anylt.backends.staging import Staging
from anylt.epilogue import terms_of
from anylt.errors import Unsupported
from anylt.problem import BatchLoop, Operand, Problem
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT


class Lowered(NamedTuple):
    staging: Staging
    gemm: Gemm
    #: The library's a is the request's b: it computes the transposed product.
    swapped: bool
    loop: BatchLoop
    #: The epilogue input that serves as the library's c, if any.
    addend: str | None
    bias: str | None
    #: Whether beta scales the addend.
    scaled: bool

    @property
    def places(self) -> Places:
        names = self.staging.request.names
        return Places(
            a=int(self.swapped),
            b=int(not self.swapped),
            c=names.index(self.addend) if self.addend else len(names) - 1,
            d=len(names) - 1,
            bias=names.index(self.bias) if self.bias else None,
            beta=None if self.scaled else int(self.addend is not None),
        )


def lower(request: Request, vendor: Vendor) -> Lowered:
    if request.constraints.batch_invariant:
        raise Unsupported(
            "it does not promise batch_invariant=True: its kernels change with the number of rows"
        )
    if request.constraints.compute_units:
        raise Unsupported("it takes compute_units as a hint at most")
    if request.dtype not in vendor.data_types or request.dtype == "int32":
        raise Unsupported(f"it has no {request.dtype} product")
    if request.sum_dtype not in vendor.compute_types:
        raise Unsupported(f"it cannot keep sums in {request.sum_dtype}")
    if not request.problem.k:
        raise Unsupported("there is nothing to multiply")
    if lowered := _fused(request, vendor):
        return lowered
    raise NotFused(f"it cannot store {request.epilogue} as {request.out}")


def _column_major(request: Request) -> tuple[Problem, bool, BatchLoop]:
    problem, loop = request.problem.split_batch(1)
    swapped = matrix(problem.out.transposed(), problem.n, problem.m, transposable=False) is not None
    return problem.transposed() if swapped else problem, swapped, loop


def _staging(request: Request) -> Staging:
    """Copying an operand can change how the batch folds, and so what the other one must look like."""
    reasons: dict[int, str] = {}
    while True:
        staging = Staging(request, reasons)
        problem, swapped, _ = _column_major(staging.request)
        before = len(reasons)
        for index, operand in enumerate(problem.operands[:2]):
            if operand.dtype != request.dtype:
                reasons[index ^ swapped] = f"converted from {operand.dtype} to {request.dtype}"
            elif matrix(operand, *problem.shape_of(index)) is None:
                reasons[index ^ swapped] = "made contiguous, since the library cannot read it as it is"
        if len(reasons) == before:
            return staging


def _fused(request: Request, vendor: Vendor) -> Lowered | None:
    """The request as one call of the library for each batch, if it can be."""
    allowed = (request.sum_dtype, request.dtype) if request.dtype in dtypes.HALVES else (request.sum_dtype,)
    terms = terms_of(request.epilogue)
    if not terms or request.out.dtype not in allowed or request.epilogue_dtype != request.sum_dtype:
        return None
    staging = _staging(request)
    problem, swapped, loop = _column_major(staging.request)
    a, b = (matrix(problem.operands[i], *problem.shape_of(i)) for i in range(2))
    d = matrix(problem.out, problem.m, problem.n, transposable=False)
    if a is None or b is None or d is None:
        return None

    def is_bias(x: Operand) -> bool:
        plain = (x.dtype, x.row, x.column, x.negated) == (d.dtype, 1, 0, False) and not any(x.batch)
        # No preference tells the heuristic that the bias is misaligned.
        return plain and x.alignment == FULL_ALIGNMENT and request.dtype in (*dtypes.HALVES, "float32")

    inputs = list(terms.added)
    if bias := next((name for name in inputs if is_bias(problem.inputs[name])), None):
        inputs.remove(bias)
    inputs += filter(None, [terms.scaled])
    fused = ("bias",) * bool(bias) + tuple(filter(None, [terms.activation]))
    # The libraries' activations are fast approximations, good enough for a 16-bit result only.
    if terms.activation and d.dtype not in dtypes.HALVES:
        return None
    if len(inputs) > 1 or fused not in vendor.epilogues:
        return None
    # Some kernels for misaligned matrices round the product before they add to it.
    if (
        (inputs or fused)
        and d.dtype in dtypes.HALVES
        and min(x.alignment for x in (a, b, d)) < FULL_ALIGNMENT
    ):
        return None
    addend = next(iter(inputs), None)
    c = matrix(problem.inputs[addend], problem.m, problem.n, transposable=False) if addend else d
    if c is None or c.dtype != d.dtype:
        return None
    tf32 = request.constraints.precision == "tf32" and "tf32" in vendor.compute_types
    gemm = Gemm(a, b, c, d, problem.batch_size, request.sum_dtype, fused, tf32)
    return Lowered(staging, gemm, swapped, loop, addend, bias, terms.scaled is not None)
