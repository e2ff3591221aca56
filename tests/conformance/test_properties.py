"""Random shapes and strides. The examples are the same on every run."""

import itertools

import numpy as np
import pytest

from anylt.epilogue import BARE
from anylt.problem import Operand, Problem
from anylt.spec import Spec
from support.cases import Call, Case
from support.layouts import Layout
from support.targets import OWN_BACKENDS, Size

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies


def examples(count):
    unchecked = list(hypothesis.HealthCheck)
    return hypothesis.settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=unchecked
    )


@st.composite
def layouts(draw, rank, library, writable=False):
    axes = st.sets(st.integers(0, rank - 1), max_size=1).map(tuple) if rank else st.just(())
    return Layout(
        order=tuple(draw(st.permutations(range(rank)))),
        pad=draw(st.integers(0, 2)),
        offset=draw(st.integers(0, 2)),
        step=draw(st.integers(1, 2)),
        gaps=draw(st.booleans()),
        repeated=() if writable else draw(axes),
        reversed=() if library == "torch" else draw(axes),
    )


@st.composite
def broadcastable(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([length, length, 1])) for length in kept)


@st.composite
def random_cases(draw, library):
    batch = tuple(draw(st.lists(st.sampled_from([2, 3, 1, 2, 3, 0]), max_size=3)))
    m, n, k = (draw(st.sampled_from([3, 1, 2, 5, 8, 17, 0])) for _ in range(3))
    a = draw(st.sampled_from([(*draw(broadcastable(batch)), m, k)] * 4 + [(k,)]))
    b = draw(st.sampled_from([(*draw(broadcastable(batch)), k, n)] * 4 + [(k,)]))
    out = (np.zeros(a) @ np.zeros(b)).shape
    linear = draw(st.booleans())
    inputs = draw(st.sets(st.sampled_from(["bias", "residual" if linear else "c"])))
    shapes = {"a": a, "b": b} | {name: draw(broadcastable(out)) for name in sorted(inputs)}
    return Case(
        **shapes,
        dtype=draw(st.sampled_from(["float32", "float16", "bfloat16", "float64", "int8", "int64"])),
        alpha=1 if linear else draw(st.sampled_from([1, -2, 0])),
        beta=1 if linear else draw(st.sampled_from([1, 3, 0])),
        activation=draw(st.sampled_from([None, "relu"])),
        linear=linear,
        layouts={name: draw(layouts(len(shape), library)) for name, shape in shapes.items()}
        | {"out": draw(layouts(len(out), library, writable=True))},
    )


@pytest.mark.size(Size.MEDIUM)
@pytest.mark.on(device="cpu")
@examples(300)
@hypothesis.given(data=st.data())
def test_random_calls(target, data):
    Call(target, data.draw(random_cases(target.library)), whole=True).check()


@pytest.mark.slow
@pytest.mark.on(backend=OWN_BACKENDS)
@pytest.mark.parametrize("transposed", [False, True])
@examples(15)
@hypothesis.given(sizes=st.tuples(*[st.integers(1, 60)] * 3), batch=st.integers(2, 3))
def test_random_odd_sizes(target, transposed, sizes, batch):
    # Only the sizes vary, so that the examples share their kernels.
    m, n, k = (2 * size + 1 for size in sizes)
    case = Case((batch, m, k), (batch, k, n), layouts={"b": Layout(transposed=transposed)})
    Call(target, case, whole=True).check()


@st.composite
def problems(draw):
    batch = tuple(draw(st.lists(st.integers(1, 3), max_size=4)))
    m, n, k = (draw(st.integers(1, 3)) for _ in range(3))
    operands = []
    for matrix in [(m, k), (k, n), (m, n), (m, n)]:
        shape, rank = (*batch, *matrix), len(batch) + 2
        # Mostly dense or shared, so that modes do merge and fold.
        layout = Layout(
            order=draw(st.sampled_from([None] * 4 + [tuple(draw(st.permutations(range(rank))))])),
            repeated=tuple(range(draw(st.integers(0, len(batch))))) if len(operands) < 3 else (),
        )
        sign = draw(st.sampled_from([1, 1, -1]))
        *outer, row, column = (sign * s * (n > 1) for n, s in zip(shape, layout.strides(shape), strict=True))
        operands.append(Operand("float16", tuple(outer), row, column, 16))
    return Problem(batch, m, n, k, tuple(operands), BARE._replace(inputs=("c",)), "float32", "float32")


def multiplications(problem, addresses=(0, 0, 0, 0)):
    """The addresses of a, b, c and out in each multiplication."""
    found = []
    for *batch, i, j, p in itertools.product(*map(range, (*problem.batch, problem.m, problem.n, problem.k))):
        places = zip(addresses, problem.operands, [(i, p), (p, j), (i, j), (i, j)], strict=True)
        found.append(
            tuple(
                start + x.itemsize * sum(map(int.__mul__, (*batch, *place), (*x.batch, x.row, x.column)))
                for start, x, place in places
            )
        )
    return sorted(found)


@examples(300)
@hypothesis.given(problems())
def test_the_canonical_problem_addresses_the_same_elements(problem):
    canonical = problem.canonical()
    assert multiplications(canonical) == multiplications(problem)
    assert 1 not in canonical.batch
    assert canonical.canonical() == canonical


@examples(200)
@hypothesis.given(problems(), st.integers(0, 2))
def test_a_split_batch_addresses_the_same_elements(problem, modes):
    inner, loop = problem.split_batch(modes)
    launches = list(loop.addresses((0, 0, 0, 0)))
    assert len(inner.batch) <= modes
    assert len(launches) == loop.launches
    assert sorted(x for start in launches for x in multiplications(inner, start)) == multiplications(problem)
    for start in launches:
        assert all(address % x.alignment == 0 for address, x in zip(start, inner.operands, strict=True))


@examples(200)
@hypothesis.given(st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12)), max_size=3))
def test_a_spec_knows_which_bytes_it_reaches(axes):
    spec = Spec([length for length, _ in axes], "float32", [stride for _, stride in axes])
    offsets = [4 * sum(steps) for steps in itertools.product(*([i * s for i in range(n)] for n, s in axes))]
    assert spec.byte_range() == (min(offsets), max(offsets) + 4)
    assert spec.may_overlap_itself() or len(set(offsets)) == len(offsets)
