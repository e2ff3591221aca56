"""The suite's own checks fail on the faults that they are there to catch."""

from dataclasses import dataclass

import numpy as np
import pytest

from support.cases import Case, check
from support.reference import ACTIVATIONS
from support.targets import Size, Target


@dataclass(frozen=True)
class Imitation(Target):
    """Computes with `product` instead of anylt."""

    product: object = None

    def matmul(self, a, b, out=None, **options):
        out = np.empty((len(a), b.shape[1]), a.dtype) if out is None else out
        out[...] = self.product(a.astype(np.float32), b.astype(np.float32), out)
        return out


def imitation(product):
    return Imitation("numpy", "cpu", None, Size.MEDIUM, product=product)


def _tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def _write_past_the_end(a, b, out):
    np.lib.stride_tricks.as_strided(out, (out.size + 1,), (out.itemsize,))[-1] = 0
    return a @ b


def _skip_an_element(a, b, out):
    product = a @ b
    product[-1, -1] = out[-1, -1]
    return product


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_right_product_passes(dtype):
    check(imitation(lambda a, b, out: a @ b), Case(dtype=dtype))


_FAULTS = {
    "tf32": (Case(dtype="float32"), lambda a, b, out: _tf32(a) @ _tf32(b)),
    "rounded-twice": (Case(), lambda a, b, out: (a[:, :40] @ b[:40]).astype(out.dtype) + a[:, 40:] @ b[40:]),
    "dropped-term": (Case((4, 30000), (30000, 4), "float32"), lambda a, b, out: a[:, 1:] @ b[1:]),
    "other-gelu": (Case(activation="gelu"), lambda a, b, out: ACTIVATIONS["gelu_tanh"](a @ b)),
    "stray-write": (Case(), _write_past_the_end),
    "skipped-element": (Case(), _skip_an_element),
}


@pytest.mark.parametrize(("problem", "product"), _FAULTS.values(), ids=_FAULTS.keys())
def test_a_fault_fails(problem, product):
    with pytest.raises(AssertionError, match=r"elements are wrong|written outside"):
        check(imitation(product), problem)
