"""What tests of streams and captured graphs share."""

import contextlib

from support.cases import Call, Case, K, M, N
from support.layouts import Layout

#: Between them, these need every kind of scratch memory: none, partial sums, and copies of operands.
SCRATCH_CASES = {
    "plain": Case(),
    "deep": Case((16, 8200), (8200, 32)),
    "unaligned": Case((M - 3, K - 3), (K - 3, N - 3), bias=(N - 3,), activation="relu"),
    "stepped": Case(layouts={"a": Layout(step=2), "b": Layout(transposed=True, step=3)}),
}


@contextlib.contextmanager
def bystanders(arrays):
    """Takes the memory that the allocator holds to be free, which nothing may then write."""
    taken = [arrays.empty((1 << bits,), "uint8") for bits in range(9, 23) for _ in range(2)]
    for array in taken:
        array[...] = 7
    arrays.synchronize()
    yield
    assert int(sum((array != 7).sum() for array in taken)) == 0


def check_replay(call, result, replay):
    """The graph computes from its inputs as they are now, and touches no memory that it does not own."""
    arrays, later = call.arrays, Call(call.target, call.case, seed=7, whole=True)
    for name, array in call.inputs.items():
        array[...] = later.inputs[name]
    with bystanders(arrays):
        for _ in range(2):
            result[...] = later.out.array
            arrays.synchronize()
            replay()
            arrays.synchronize()
            later.verify(result)
