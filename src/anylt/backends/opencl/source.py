"""A kernel's source: what is written for its dtypes and its epilogue, followed by its file in `kernels`."""

import os
import struct
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

from anylt.backends.opencl import elements
from anylt.backends.opencl.elements import Symbol, Writer
from anylt.dtypes import COMPLEXES, parts_of, real_of
from anylt.epilogue import LEAVES, Epilogue, Node, Result
from anylt.operations import REDUCTIONS, operate

#: How many numbers come before the axes in a kernel's `layout`.
HEADER = 8
_STRUCT_CODES = {"float32": "f", "float64": "d", "int32": "i", "int64": "q"}


class Variant(NamedTuple):
    """All that a kernel is compiled for. It has no sizes, strides or names."""

    kernel: str
    #: Of the factors, the epilogue's inputs and its results.
    dtypes: tuple[str, ...]
    #: 0 if nothing is multiplied, and the sums are zero.
    factors: int
    nodes: tuple[Node, ...]
    #: One reduction, or none.
    results: tuple[Result, ...]
    sum_dtype: str
    epilogue_dtype: str
    #: Of the vectors in which the factors are read.
    width: int = 1
    #: The factors whose vectors are aligned.
    aligned: tuple[bool, bool] = (False, False)
    constants: tuple[tuple[str, int], ...] = ()

    def count(self, leaf: str) -> int:
        return 1 + max((node.operands[0] for node in self.nodes if node.op == leaf), default=0)

    @property
    def has_doubles(self) -> bool:
        return "float64" in map(real_of, (*self.dtypes, self.sum_dtype, self.epilogue_dtype))

    @property
    def call(self) -> struct.Struct:
        """The kernel's `call_t`."""
        numbers = self.count("scalar") * parts_of(self.epilogue_dtype)
        return struct.Struct(f"{len(self.dtypes)}q{numbers}{_STRUCT_CODES[real_of(self.epilogue_dtype)]}0q")


@cache
def file_of(kernel: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "kernels", f"{kernel}.cl")) as file:
        return file.read()


@lru_cache(1024)
def source_of(variant: Variant, has_fma: bool) -> str:
    written = (*_declarations(variant, has_fma), elements.HELPERS, *_readers(variant), *_epilogue(variant))
    return "\n".join((*written, file_of("common"), file_of(variant.kernel)))


def _declarations(variant: Variant, has_fma: bool) -> Iterator[str]:
    sums, computed, count = variant.sum_dtype, variant.epilogue_dtype, len(variant.dtypes)
    # Left to the compiler, what is fused, and so the rounding, could differ between kernels.
    yield "#pragma OPENCL FP_CONTRACT OFF"
    if variant.has_doubles:
        yield "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
    pointers = (
        f"__global {'const ' * (index < count - len(variant.results))}{elements.stored_type(dtype)} *x{index}"
        for index, dtype in enumerate(variant.dtypes)
    )
    is_fused = real_of(sums) == "float64" or (real_of(sums) == "float32" and has_fma)
    macros = {
        "INLINE": "static inline __attribute__((always_inline))",
        "PARAMETERS": ", ".join(pointers),
        "ARGUMENTS": ", ".join(f"x{index}" for index in range(count)),
        "MULTIPLY_ADD(x, y, z)": "fma(x, y, z)" if is_fused else "((x) * (y) + (z))",
        "SQRT_HALF": "M_SQRT1_2" if computed == "float64" else "M_SQRT1_2_F",
        "HEADER": HEADER,
        "ARRAYS": count,
        "FACTORS": variant.factors,
        "PARTS": parts_of(sums),
        "PLANES": parts_of(sums) * max(variant.count("sums"), variant.factors - 1),
        "WIDTH": variant.width,
        "REDUCES": int(variant.results[0].reduction is not None),
        "LEFT_ALIGNED": int(variant.aligned[0]),
        "RIGHT_ALIGNED": int(variant.aligned[1]),
        **dict(variant.constants),
    }
    yield from (f"#define {name} {text}" for name, text in macros.items())
    yield f"typedef {elements.sum_type(sums)} sum_t;"
    yield f"typedef {elements.value_type(computed)} value_t;"
    scalars = f"{elements.stored_type(computed)} scalars[{variant.count('scalar') * parts_of(computed)}]"
    yield f"typedef struct {{ long first[ARRAYS]; {scalars}; }} call_t;"


def _readers(variant: Variant) -> Iterator[str]:
    """Factors are converted as they are read, so that none is ever copied for its dtype."""
    vector = f"{elements.sum_type(variant.sum_dtype)}{variant.width}"
    if variant.width > 1:
        yield f"typedef {vector} vector_t;"
    for index, dtype in enumerate(variant.dtypes[: variant.factors]):
        place = f"__global const {elements.stored_type(dtype)} *x, long at"
        yield f"INLINE sum_t read{index}({place}, int part) {{ return {elements.read(dtype, 'x', 'at', 'part')}; }}"
        if variant.width > 1 and index < 2:
            stored = elements.read_vector(real_of(dtype), "x + at", variant.width, variant.aligned[index])
            yield f"INLINE vector_t read_vector{index}({place}) {{ return convert_{vector}({stored}); }}"


def _leaf(variant: Variant, writer: Writer, op: str, which: int) -> Symbol:
    if op == "scalar":
        at = which * parts_of(writer.dtype)
        return writer.value(f"call->scalars[{at}]", f"call->scalars[{at + 1}]")
    if op == "sums":
        signed, at = elements.stored_type(variant.sum_dtype), which * parts_of(variant.sum_dtype)
        imaginary = f"sums[{at + 1}]" if variant.sum_dtype in COMPLEXES else "0"
        return writer.value(f"as_{signed}(sums[{at}])", imaginary)
    index = variant.factors + which
    return writer.value(*(elements.read(variant.dtypes[index], f"x{index}", f"at[{index}]", x) for x in "01"))


def _epilogue(variant: Variant) -> Iterator[str]:
    """`finish` stores an element of each result, or returns the element that is to be reduced."""
    computed, writer = variant.epilogue_dtype, Writer(variant.epilogue_dtype)
    leaves = {
        leaf: [_leaf(variant, writer, leaf, which) for which in range(variant.count(leaf))]
        for leaf in LEAVES
        if any(node.op == leaf for node in variant.nodes)
    }
    values = Epilogue(variant.nodes, variant.results).evaluate(partial(operate, writer.do), leaves)
    first = len(variant.dtypes) - len(variant.results)
    write = partial(elements.write, computed=computed)
    parameters = "PARAMETERS, const call_t *call, const long *at, const sum_t *sums"
    if (kind := variant.results[0].reduction) is None:
        stores = [
            write(variant.dtypes[index], f"x{index}", f"at[{index}]", values[node].name)
            for index, (node, _) in enumerate(variant.results, first)
        ]
        yield _function(f"void finish({parameters})", *writer.lines, *stores)
        return
    yield _function(
        f"value_t finish({parameters})", *writer.lines, f"return {values[variant.results[0].node].name};"
    )
    joiner = Writer(computed)
    joined = joiner.do(REDUCTIONS[kind].joins, Symbol(joiner, "x"), Symbol(joiner, "y"))
    yield _function("value_t join(value_t x, value_t y)", *joiner.lines, f"return {joined.name};")
    store = write(variant.dtypes[first], f"x{first}", "at", "total")
    yield _function("void store_total(PARAMETERS, long at, value_t total)", store)
    yield f"#define IDENTITY {elements.literal(REDUCTIONS[kind].identity_in(computed), computed)}"


def _function(signature: str, *statements: str) -> str:
    return "\n    ".join((f"INLINE {signature} {{", *statements)) + "\n}"
