"""Decides what a library does for a request: which terms it fuses, and what is copied before or finished after."""

from typing import NamedTuple

from anylt import dtypes
from anylt.backends.blaslt.gemm import Gemm, Places, matrix
from anylt.backends.blaslt.vendors import Vendor
from anylt.backends.staging import Staging
from anylt.epilogue import Epilogue
from anylt.errors import Unsupported
from anylt.problem import BatchLoop, Problem
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT, Spec


class Lowered(NamedTuple):
    staging: Staging
    gemm: Gemm
    #: The library's a is the request's b: it computes the transposed product.
    swapped: bool
    loop: BatchLoop
    #: The epilogue input that serves as the library's c, if any.
    addend: str | None
    #: None if the library runs the whole epilogue; else the sums that it writes, for the array library to finish.
    sums: Spec | None

    @property
    def places(self) -> Places:
        names = self.staging.request.names
        return Places(
            a=int(self.swapped),
            b=int(not self.swapped),
            c=names.index(self.addend or "out"),
            d=names.index("out"),
            bias=names.index("bias") if "bias" in self.gemm.fused else None,
            beta=None if self.addend == "c" else int(self.addend is not None),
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
    in_out = request.out.dtype == request.sum_dtype == request.epilogue_dtype
    for sums in [request.out] * in_out + [Spec(request.out.shape, request.sum_dtype)]:
        bare = Request(
            (*request.specs[:2], sums), Epilogue(), request.linear, True, request.dtype, request.constraints
        )
        if lowered := _fused(bare, vendor):
            return lowered._replace(sums=sums)
    raise Unsupported("a size or a stride does not fit in 31 bits")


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
    if request.out.dtype not in allowed or request.epilogue_dtype != request.sum_dtype:
        return None
    staging = _staging(request)
    problem, swapped, loop = _column_major(staging.request)
    a, b = (matrix(problem.operands[i], *problem.shape_of(i)) for i in range(2))
    d = matrix(problem.out, problem.m, problem.n, transposable=False)
    if a is None or b is None or d is None:
        return None

    inputs, activation = problem.inputs, request.epilogue.activation
    fused: tuple[str, ...] = ()
    if (bias := inputs.get("bias")) and request.dtype in (*dtypes.HALVES, "float32"):
        plain = (bias.dtype, bias.row, bias.column, bias.negated) == (d.dtype, 1, 0, False)
        # No preference tells the heuristic that the bias is misaligned.
        if plain and not any(bias.batch) and bias.alignment == FULL_ALIGNMENT:
            fused += ("bias",)
            del inputs["bias"]
    if activation:
        # The libraries' activations are fast approximations, good enough for a 16-bit result only.
        if "residual" in inputs or d.dtype not in dtypes.HALVES:
            return None
        fused += (activation,)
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
    c = matrix(inputs[addend], problem.m, problem.n, transposable=False) if addend else d
    if c is None or c.dtype != d.dtype:
        return None
    tf32 = request.constraints.precision == "tf32" and "tf32" in vendor.compute_types
    gemm = Gemm(a, b, c, d, problem.batch_size, request.sum_dtype, fused, tf32)
    return Lowered(staging, gemm, swapped, loop, addend, None)
