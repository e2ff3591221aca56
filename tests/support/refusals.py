"""Every valid problem that a forced backend may refuse. Any other refusal fails its test."""

from support.reference import is_integer


def allowed_refusal(backend, case, operands, result):
    """Why `backend` need not run `case`, given the dtypes of its promoted operands and its result; or None."""
    allowed = {
        ("triton", "real arrays beside complex ones"): "complex" in result
        and not all("complex" in x for x in (operands, *map(case.dtype_of, [*case.shapes][2:]))),
        ("cublaslt", "integers"): is_integer(operands),
        ("cublaslt", "an empty sum"): case.a[-1] == 0 or case.alpha == 0,
        ("hipblaslt", "complex dtypes"): "complex" in operands,
        ("hipblaslt", "integers other than int8"): is_integer(operands) and operands != "int8",
        ("hipblaslt", "an empty sum"): case.a[-1] == 0 or case.alpha == 0,
        # Only a copy can make such operands readable, and the copy is workspace.
        ("cublaslt", "strided operands without workspace"): case.needs_copies_without_workspace,
        ("hipblaslt", "strided operands without workspace"): case.needs_copies_without_workspace,
        ("triton", "strided operands without workspace"): case.needs_copies_without_workspace,
    }
    return next((what for (name, what), applies in allowed.items() if name == backend and applies), None)
