"""Operands at the very start and end of their memory, with nothing mapped beyond: a stray read is a fault."""

import ctypes
import math
import struct
from ctypes import byref, c_size_t, c_uint64
from types import SimpleNamespace

import pytest

import anylt as lt
from support.processes import assert_succeed, start

_PAGE, _FENCE = 2 << 20, 1 << 30
_PINNED = _ON_DEVICE = 1
_READ_WRITE = 3
#: Shapes of a and b. Some boxes of each lie wholly or partly outside the operand.
CASES = {
    "rows-left-over": ((3, 197, 197), (3, 197, 64)),
    "few-short-rows": ((3, 37), (37, 24)),
}


def _fenced_page():
    import torch

    torch.zeros(1, device="cuda")
    driver, reserved, memory = ctypes.CDLL("libcuda.so.1"), c_uint64(), c_uint64()
    size, none = c_size_t(_PAGE), c_uint64()
    assert not driver.cuMemAddressReserve(byref(reserved), c_size_t(2 * _FENCE), none, none, none)
    assert not driver.cuMemCreate(byref(memory), size, struct.pack("4i16x", _PINNED, 0, _ON_DEVICE, 0), none)
    page = c_uint64(reserved.value + _FENCE)
    assert not driver.cuMemMap(page, size, none, memory, none)
    assert not driver.cuMemSetAccess(page, size, struct.pack("3i", _ON_DEVICE, 0, _READ_WRITE), c_size_t(1))
    interface = {"shape": (_PAGE // 2,), "typestr": "<f2", "data": (page.value, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def _run_against_the_fences(shapes):
    import torch

    pages = [_fenced_page().random_(-2, 3) for _ in shapes]
    for at_end in (False, True):
        cuts = [slice(-math.prod(x), None) if at_end else slice(math.prod(x)) for x in shapes]
        a, b = (page[cut].view(shape) for page, cut, shape in zip(pages, cuts, shapes, strict=True))
        plan, exact = lt.plan(a, b, backend="triton"), (a.double() @ b.double()).half()
        kinds = {
            (x.kernel, *(v for k, v in x.knobs if k in ("packed", "tile"))): x for x in plan.algorithms()
        }
        for algorithm in kinds.values():
            print(at_end, algorithm, flush=True)
            assert torch.equal(plan.with_algorithm(algorithm)(a, b), exact)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.on(library="torch", runtime="cuda", backend="triton")
@pytest.mark.parametrize("shapes", CASES.values(), ids=CASES)
def test_nothing_outside_the_operands_is_read(target, shapes):
    assert_succeed(start(_run_against_the_fences, shapes))
