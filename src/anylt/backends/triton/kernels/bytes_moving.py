"""Loads and stores at addresses that each thread works out for itself, which Gluon has only for global memory."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.kernels.common import instruction
from anylt.backends.triton.kernels.own_memory import effect


@gluon.constexpr_function
def _words(count: int, first: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


@gluon.constexpr_function
def _access(nbytes: int) -> str:
    return {2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[nbytes]


@gluon.constexpr_function
def _repeated(item: object, count: int) -> object:
    return item * count if isinstance(item, str) else (item,) * count


@gluon.jit
def start_copy(shared: tensor, source: tensor) -> None:
    """Of 16 aligned bytes."""
    effect("cp.async.cg.shared.global [$1], [$2], 16;", "r,l", (shared, source))


@gluon.jit
def close_copies() -> None:
    instruction("cp.async.commit_group;")


@gluon.jit
def await_copies(UNFINISHED_GROUPS: constexpr) -> None:
    text: constexpr = f"cp.async.wait_group {UNFINISHED_GROUPS};"
    instruction(text)


@gluon.jit
def start_bulk_store(address: tensor, shared: tensor, count: tensor) -> None:
    """Of aligned pieces, unless the count of bytes is zero."""
    copy: constexpr = "cp.async.bulk.global.shared::cta.bulk_group [$1], [$2], $3;"
    text: constexpr = f"{{ .reg .pred p; setp.ne.b32 p, $3, 0; @p {copy} }}"
    effect(text, "l,r,r", (address, shared, count))


@gluon.jit
def close_bulk_stores() -> None:
    instruction("cp.async.bulk.commit_group;")


@gluon.jit
def await_bulk_reads() -> None:
    instruction("cp.async.bulk.wait_group.read 0;")


@gluon.jit
def gather(shared: tensor, DTYPE: constexpr) -> tensor:
    if DTYPE.primitive_bitwidth == 16:
        text: constexpr = (
            "{ .reg .b16 l, h; ld.shared.b16 l, [$1]; ld.shared.b16 h, [$2]; mov.b32 $0, {l, h}; }"
        )
        return gl.inline_asm_elementwise(text, "=r,r,r", [shared], DTYPE.value, False, 2)
    else:
        return gl.inline_asm_elementwise("ld.shared.b32 $0, [$1];", "=r,r", [shared], DTYPE.value, False, 1)


@gluon.constexpr_function
def _scattering(bits: int, paired: bool) -> str:
    if bits == 32:
        return (
            "st.shared.v2.b32 [$2], {$4, $5};"
            if paired
            else "st.shared.b32 [$2], $4; st.shared.b32 [$3], $5;"
        )
    apart = "{ .reg .b16 l, h; mov.b32 {l, h}, $4; st.shared.b16 [$2], l; st.shared.b16 [$3], h; }"
    return "st.shared.b32 [$2], $4;" if paired else apart


@gluon.jit
def scatter(shared: tensor, values: tensor, PAIRED: constexpr) -> None:
    """If PAIRED, each odd element lies right after the one before it, and the two are aligned."""
    bits: constexpr = values.dtype.primitive_bitwidth
    constraints: constexpr = "=r,=r,r,r,r" if bits == 16 else "=r,=r,r,r,r,r"
    gl.inline_asm_elementwise(_scattering(bits, PAIRED), constraints, [shared, values], gl.int32, False, 2)


@gluon.jit
def write_pair(shared: tensor, first: tensor, second: tensor) -> None:
    effect("st.shared.v2.b32 [$1], {$2, $3};", "r,r,r", (shared, first, second))


@gluon.jit
def read(shared: tensor, BYTES: constexpr) -> "tuple[tensor, ...]":
    """As 32-bit words."""
    count: constexpr = (BYTES + 3) // 4
    text: constexpr = f"ld.shared.{_access(BYTES)} {_words(count, 0)}, [${count}];"
    constraints: constexpr = f"{_repeated('=r,', count)}r"
    return gl.inline_asm_elementwise(text, constraints, [shared], _repeated(gl.int32, count), False, 1)  # type: ignore[no-any-return]


@gluon.jit
def write_global(address: tensor, words: "tuple[tensor, ...]", wanted: tensor, BYTES: constexpr) -> None:
    store: constexpr = f"st.global.{_access(BYTES)} [$1], {_words(len(words), 3)};"
    text: constexpr = f"{{ .reg .pred p; setp.ne.b32 p, $2, 0; @p {store} }}"
    constraints: constexpr = f"l,r{_repeated(',r', len(words))}"
    effect(text, constraints, (address, wanted.to(gl.int32)) + words)  # noqa: RUF005
