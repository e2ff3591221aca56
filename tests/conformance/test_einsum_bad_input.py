"""An equation that is malformed, or does not fit its operands, is refused by name before anything is written."""

import time

import numpy as np
import pytest

import anylt as lt
from anylt.equations import MAX_EQUATION_LENGTH, MAX_OPERANDS

pytestmark = pytest.mark.on(backend=("native", None))

#: Each takes arrays of shapes (2, 3) and (3, 4), and a (2, 4) array as `out`.
REFUSED = {
    "label 'j' has extent 3 in operand 0 and 4 in operand 1": lambda a, b, **o: lt.einsum(
        "ij,kj->ik", a, b, **o
    ),
    "label 1 has extent 3 in operand 0 and 4 in operand 1": lambda a, b, **o: lt.einsum(
        a, [0, 1], b, [2, 1], **o
    ),
    "label 'k' has extent 4 in operand 1 and 2 in operand 2": lambda a, b, **o: lt.einsum(
        "ij,jk,kl", a, b, a, **o
    ),
    r"axis -2 of '\.\.\.' has extent 2 in operand 0 and 3": lambda a, b, **o: lt.einsum("...,...", a, b, **o),
    "label 'j' has extents 3 and 4 in operand 1": lambda a, b, **o: lt.einsum("ij,jj->i", a, b, **o),
    "label 'i' has extents 1 and 3 in operand 0": lambda a, b, **o: lt.einsum("ii->i", a[:1], **o),
    r"operand 1 has shape \(3, 4\), which does not fit its labels 'j'": lambda a, b, **o: lt.einsum(
        "ij,j", a, b, **o
    ),
    "labels for 2 operand.*the call has 1": lambda a, b, **o: lt.einsum("ij,jk", a, **o),
    "operand 1 has the label '2'": lambda a, b, **o: lt.einsum("ij,j2", a, b, **o),
    "operand 1 has the label '-'": lambda a, b, **o: lt.einsum("ij,jk-ik", a, b, **o),
    "operand 0 has a '.' that is no part": lambda a, b, **o: lt.einsum("..j,jk", a, b, **o),
    "the output has more than one '...'": lambda a, b, **o: lt.einsum("...j,jk->...k...", a, b, **o),
    "more than one output": lambda a, b, **o: lt.einsum("ij,jk->ik->ki", a, b, **o),
    "the output has label 'z', which no operand has": lambda a, b, **o: lt.einsum("ij,jk->iz", a, b, **o),
    "the output has label 'i' more than once": lambda a, b, **o: lt.einsum("ij,jk->ii", a, b, **o),
    "the output lacks it": lambda a, b, **o: lt.einsum("...j,jk->k", a, b, **o),
    "the labels of operand 1 must be": lambda a, b, **o: lt.einsum(a, [0, 1], b, [1, -1], **o),
    "the labels of the output must be": lambda a, b, **o: lt.einsum(a, [0, 1], b, [1, 2], [0.5], **o),
    "give an equation": lambda a, b, **o: lt.einsum(a, **o),
    "operand 1 is a NoneType": lambda a, b, **o: lt.einsum("ij,jk", a, None, **o),
    "out has shape": lambda a, b, **o: lt.einsum("ij,jk,kl->li", a, b, b.T, **o),
    "c has shape": lambda a, b, **o: lt.einsum("ij,jk,lk->ik", a, b, b, c=b, **o),
    "alpha=1j is complex": lambda a, b, **o: lt.einsum("ij,jk,lk->ik", a, b, b, alpha=1j, **o),
    "did you mean out_dtype": lambda a, b, **o: lt.einsum("ij,jk", a, b, dtype="float32", **o),
    "optimize='best' is not one of": lambda a, b, **o: lt.einsum("ij,jk", a, b, optimize="best", **o),
    "optimize must be": lambda a, b, **o: lt.einsum("ij,jk", a, b, optimize=[0, 1], **o),
    r"step \(0, 2\) must name": lambda a, b, **o: lt.einsum("ij,jk", a, b, optimize=[(0, 2)], **o),
    "the path leaves 2": lambda a, b, **o: lt.einsum("ij,jk,lk->ik", a, b, b, optimize=[(0, 1)], **o),
    "memory_limit must be": lambda a, b, **o: lt.einsum("ij,jk", a, b, memory_limit=-1, **o),
    "axis 0 of operand 0 has extent 1, and axis 0": lambda a, b, **o: lt.tensordot(a[:1], b, (0, 0), **o),
    "a count from 0 to 2": lambda a, b, **o: lt.tensordot(a, b, 3, **o),
    "different axes of operand 1": lambda a, b, **o: lt.tensordot(a, b, ([0, 1], [0, -2]), **o),
    "as many axes": lambda a, b, **o: lt.tensordot(a, b, ([1], [0, 1]), **o),
    "axes must be integers": lambda a, b, **o: lt.transpose(a, (0.0, 1), **o),
    "must name each axis": lambda a, b, **o: lt.transpose(a, [0], **o),
    "op='mean' is not known": lambda a, b, **o: lt.reduce("ij->i", a, op="mean", **o),
    "the equation must be a string": lambda a, b, **o: lt.reduce(a, **o),
    "function must combine the 2": lambda a, b, **o: lt.reduce("ij,jk->ik", a, b, **o),
    "cannot take 2 operands": lambda a, b, **o: lt.reduce("ij,jk->ik", a, b, function=abs, **o),
    "must be one value": lambda a, b, **o: lt.reduce("ij,jk->ik", a, b, function=lambda x, y: (x, y), **o),
    "activation= does not go": lambda a, b, **o: lt.reduce("ij->i", a, activation="relu", **o),
    "the output lacks label 'j'": lambda a, b, **o: lt.elementwise("ij,jk->ik", lt.ops.maximum, a, b, **o),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(target, message):
    a, b, out = (target.arrays.upload(np.full(shape, 7, "float32")) for shape in ((2, 3), (3, 4), (2, 4)))
    with pytest.raises(lt.InvalidInput, match=message):
        REFUSED[message](a, b, out=out, backend=target.backend)
    assert (target.arrays.download(out) == 7).all()


@pytest.mark.on(library=("torch", "cupy"))
def test_operands_of_two_libraries(target):
    a = np.ones((2, 2), "float32")
    with pytest.raises(lt.InvalidInput, match=r"operand 0 is a .* array and operand 2 is a NumPy one"):
        lt.einsum("ij,jk,kl", target.arrays.upload(a), target.arrays.upload(a), a)


def _all_to_all(count):
    """No order has intermediates of less than 2^(count^2 / 4) elements."""
    terms = ([min(i, j) * count + max(i, j) for j in range(count) if j != i] for i in range(count))
    return [x for term in terms for x in (np.broadcast_to(1.0, (2,) * len(term)), term)]


_ONE = np.ones(1)
BEYOND_LIMITS = {
    "operands; the limit is": lambda: ("i," * MAX_OPERANDS + "i", *[_ONE] * (MAX_OPERANDS + 1)),
    f"has {10 * MAX_OPERANDS} operands": lambda: (_ONE, [0]) * (10 * MAX_OPERANDS),
    "characters; the limit is": lambda: (" " * MAX_EQUATION_LENGTH + "i", _ONE),
    "operand 0 has 65 labels": lambda: ("i" * 65, _ONE),
    "the output has 80 axes": lambda: (np.ones((1,) * 40), range(40), np.ones((1,) * 40), range(40, 80)),
    r"the result would have about 2\^80 elements": lambda: ("i,j", *[np.broadcast_to(1.0, 1 << 40)] * 2),
    "which no memory holds": lambda: _all_to_all(20),
}


@pytest.mark.parametrize("message", BEYOND_LIMITS)
def test_what_is_beyond_a_limit_is_refused_quickly(message):
    arguments, start = BEYOND_LIMITS[message](), time.process_time()
    with pytest.raises(lt.Error, match=message):
        lt.einsum(*arguments)
    assert time.process_time() - start < 1
