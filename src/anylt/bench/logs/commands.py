"""hipblaslt-bench and rocblas-bench commands, as those libraries log them and as people type them."""

import re
from collections.abc import Sequence

from anylt.bench.case import Case
from anylt.bench.logs import gemm
from anylt.bench.logs.gemm import Matrix, Values, number, optional_number
from anylt.errors import InvalidInput

#: Documents turn hyphens into dashes.
_FLAG = re.compile(r"[-\N{EN DASH}\N{EM DASH}]{1,2}([A-Za-z][\w-]*)(?:=(.*))?")
_SYNONYMS = {"sizem": "m", "sizen": "n", "sizek": "k", "f": "function", "r": "precision"} | {
    "transposea": "transa",
    "transposeb": "transb",
    "batch": "batch_count",
}
_ROCBLAS_GEMM = re.compile(r"gemm(_strided)?(_batched)?(_ex\d?)?")
#: These ask for work that a case cannot express, unless they are 0.
_REFUSED = {
    **dict.fromkeys(("scalea", "scaleb", "scalec", "scaled", "scalealpha_vector"), "scaled operands"),
    **dict.fromkeys(("amaxscalea", "amaxscaleb", "amaxd"), "largest magnitude as an output"),
    **dict.fromkeys(("swizzlea", "swizzleb"), "swizzled operands"),
    "use_e": "auxiliary matrix",
    "gradient": "gradient epilogue",
    "grouped_gemm": "grouped GEMM",
}
#: Those that decide which product it is.
PRODUCT_FLAGS = {
    *("m", "n", "k", "batch_count", "precision", "beta", "betai", "bias_vector", "activation_type"),
    *("transa", "transb", "lda", "ldb", "compute_type", "math_mode"),
    *(f"{x}_type" for x in "abcd"),
    *(f"stride_{x}" for x in "abcd"),
    *_REFUSED,
}


def flags_in(words: Sequence[str]) -> dict[str, str]:
    """By their names in lower case. A flag that takes no value has an empty one."""
    pairs: list[list[str]] = []
    for word in words:
        if flag := _FLAG.fullmatch(word):
            pairs.append([_SYNONYMS.get(flag[1].lower(), flag[1].lower()), flag[2] or ""])
        elif pairs and not pairs[-1][1]:
            pairs[-1][1] = word
    flags: dict[str, str] = {}
    for name, word in pairs:
        value = word.strip("\"';,")
        if flags.setdefault(name, value) != value and name in PRODUCT_FLAGS:
            raise InvalidInput(
                f"{name} has two values, as in a grouped GEMM or two commands that ran together"
            )
    return flags


def _is_on(flags: Values, name: str) -> bool:
    return flags.get(name, "0").lower() not in ("0", "false")


def _product(flags: Values, default_type: str) -> Case:
    def dtype(*names: str) -> str:
        return gemm.dtype_of(next(filter(None, map(flags.get, (*names, "precision"))), default_type))

    # With no stride for the result, a 0 stands for the usual one.
    is_strided = any(optional_number(flags, f"stride_{x}") for x in "cd")
    a, b = (
        Matrix(
            dtype(f"{x}_type"),
            gemm.is_transposed(flags.get(f"trans{x}", "N")),
            optional_number(flags, f"ld{x}"),
            is_strided and optional_number(flags, f"stride_{x}") == 0,
        )
        for x in "ab"
    )
    for name, feature in _REFUSED.items():
        if _is_on(flags, name):
            raise InvalidInput(f"the benchmark has no {feature} (--{name})")
    return gemm.column_major(
        number(flags, "m"),
        number(flags, "n"),
        number(flags, "k"),
        a,
        b,
        dtype("d_type", "c_type"),
        number(flags, "batch_count") if "batch_count" in flags else 1,
        bias=_is_on(flags, "bias_vector"),
        c=gemm.is_nonzero(flags, "beta") or gemm.is_nonzero(flags, "betai"),
        activation=gemm.one_of(gemm.ACTIVATIONS, flags.get("activation_type", "none"), "activation"),
        **gemm.at_tf32(flags.get("compute_type") in ("x", "xf32_r") or flags.get("math_mode") == "1"),
    )


def hipblaslt_product(flags: Values) -> Case:
    return _product(flags, "f16_r")


def read(command: str) -> Case | None:
    """None for another function of rocBLAS."""
    program, *words = command.split()
    flags = flags_in(words)
    if program.startswith("hipblaslt"):
        return hipblaslt_product(flags)
    return _product(flags, "f32_r") if _ROCBLAS_GEMM.fullmatch(flags.get("function", "")) else None
