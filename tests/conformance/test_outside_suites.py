"""Replays the calls of NumPy's and opt_einsum's own tests, and compares each with NumPy's result.

NumPy's arrays on `native` get one call of each kind, and other targets a sample, since they compile or interpret
kernels. ANYLT_TEST_CALLS=kinds or ANYLT_TEST_CALLS=all gives that to every target.
"""

import contextlib
import os
from collections import Counter
from functools import partial

import numpy as np
import pytest

import anylt as lt
from anylt.dtypes import ITEMSIZE
from support.contractions import expected_einsum, result_dtype
from support.layouts import poison
from support.outside_suites import numpy_calls, opt_einsum_calls
from support.reference import assert_matches
from support.targets import LT_BACKENDS, Size

#: With the least number of calls that must apply, and the size of a sample.
SUITES = {
    "numpy-einsum": (partial(numpy_calls, "einsum"), 1500, 24),
    "numpy-matmul": (partial(numpy_calls, "matmul"), 300, 12),
    "opt_einsum": (opt_einsum_calls, 100, 8),
}
_TINY = 1 << 13
_KNOWN_KEYWORDS = {"out", "dtype", "order", "casting", "optimize"}


def places_of_operands(call):
    count = len(call.arguments)
    if call.name == "matmul":
        return range(2)
    return range(1, count) if count and isinstance(call.arguments[0], str) else range(0, count - 1, 2)


def operands_of(call):
    """`dtype=` converts them."""
    operands = (np.asarray(call.arguments[place]) for place in places_of_operands(call))
    return [x.astype(call.keywords.get("dtype") or x.dtype, copy=False) for x in operands]


def with_operands(call, function, *operands, **keywords):
    arguments = [*call.arguments[: 2 if call.name == "matmul" else None]]
    for place, operand in zip(places_of_operands(call), operands, strict=True):
        arguments[place] = operand
    return function(*arguments, **keywords)


def why_not(call):
    """The calls that cannot apply. docs/einsum.md lists them."""
    keywords = call.keywords
    if call.is_refused and (keywords.keys() - {"optimize", "out"} or not call.arguments):
        return "a mistake in an argument that only NumPy has"
    if call.is_refused and any(type(x) is list and "52" in map(repr, x) for x in call.arguments):
        return "a label beyond NumPy's 52"
    dtypes = [np.asarray(call.arguments[place]).dtype for place in places_of_operands(call)]
    dtypes += [np.dtype(keywords["dtype"])] if keywords.get("dtype") else []
    if not call.is_refused and any(dtype.name not in ITEMSIZE for dtype in dtypes):
        return "objects or long doubles"
    if call.name == "matmul" and not call.is_refused and all(dtype.kind == "b" for dtype in dtypes):
        return "matmul of truth values"
    assert keywords.keys() <= _KNOWN_KEYWORDS
    return None


def placed(target, x):
    """With the same strides, as far as the library has them."""
    if target.library == "numpy" and target.backend == "native":
        return x
    if not x.size or not x.dtype.isnative or any(stride < 0 or stride % x.itemsize for stride in x.strides):
        return target.arrays.upload(x.astype(x.dtype.newbyteorder("=")))
    strides = [stride // x.itemsize for stride in x.strides]
    flat = poison((1 + sum((n - 1) * s for n, s in zip(x.shape, strides, strict=True)),), x.dtype.name)
    np.ndarray(x.shape, x.dtype, flat, 0, x.strides)[...] = x
    return target.arrays.view(target.arrays.upload(flat), 0, x.shape, strides)


def replay(target, call):
    ours = partial(getattr(lt, call.name), backend=target.backend)
    if "optimize" in call.keywords:
        ours = partial(ours, optimize=call.keywords["optimize"])
    out = call.keywords.get(
        "out", call.arguments[2] if call.name == "matmul" and call.arguments[2:] else None
    )
    if call.is_refused:
        with pytest.raises(lt.Error):
            ours(*call.arguments, out=out)
        return
    values = operands_of(call)
    numpys = partial(with_operands, call, getattr(np, call.name))
    if len(values) > 2:
        numpys = partial(numpys, optimize=("greedy", 1 << 40))
    try:
        dtype = result_dtype(target.arrays, [x.dtype.name for x in values])
    except RuntimeError:  # PyTorch promotes few unsigned dtypes
        with pytest.raises(lt.InvalidInput, match="no common dtype"):
            with_operands(call, ours, *(placed(target, x) for x in values))
        return
    if isinstance(out, np.ndarray) and out.dtype.name == dtype and out.flags.writeable and len(values) > 1:
        ours = partial(ours, out=placed(target, out))
    result = target.arrays.download(with_operands(call, ours, *(placed(target, x) for x in values)))
    if len(values) == 1 and result.dtype.name == values[0].dtype.name and result.size * (dtype == "int32"):
        # Only a sum widens 8-bit integers.
        assert values[0].itemsize > 1 or np.array_equal(result, numpys(values[0].astype("int32")))
        dtype = result.dtype.name
    assert_matches(result, expected_einsum(numpys, values, dtype))


def kind_of(call):
    """NumPy's tests repeat each call for many lengths, and with and without `optimize`."""
    if call.is_refused:
        return id(call)
    places = places_of_operands(call)
    labels = (
        repr(x) for place, x in enumerate(call.arguments) if place not in places and call.name == "einsum"
    )
    arrays = ((x.dtype, x.flags.c_contiguous, *(min(n, 2) for n in x.shape)) for x in operands_of(call))
    return (*labels, *arrays, "out" in call.keywords)


def sample_of(calls, count):
    """Evenly among the equations, each with another of its calls."""
    groups = {}
    for call in calls:
        shapes = tuple(np.ndim(call.arguments[place]) for place in places_of_operands(call))
        groups.setdefault((shapes, *(x for x in call.arguments if isinstance(x, str))), []).append(call)
    kinds = [*groups.values()]
    chosen = (kinds[index * len(kinds) // count] for index in range(count))
    return [group[(7 * index + len(group) // 2) % len(group)] for index, group in enumerate(chosen)]


def may_refuse(target, call):
    """A vendor's library only multiplies floats, and our kernels neither reduce complex numbers nor mix in reals."""
    operands = operands_of(call)
    if target.backend in LT_BACKENDS.values():
        return call.name == "einsum" or any(x.dtype.kind != "f" or not x.size for x in operands)
    kinds = {x.dtype.kind == "c" for x in operands}
    return target.backend not in (None, "native") and True in kinds and (len(kinds) > 1 or len(operands) == 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("suite", SUITES)
def test_every_call_gives_numpys_result(target, suite):
    record, fewest, sample_size = SUITES[suite]
    calls = [call for call in record() if why_not(call) is None]
    assert len(calls) >= fewest, Counter(map(why_not, record()))
    is_native = target.backend == "native"
    # Refusals do not depend on the backend.
    calls = [call for call in calls if is_native or not call.is_refused]
    if target.largest == Size.TINY:
        calls = [call for call in calls if call.is_refused or max(x.size for x in operands_of(call)) <= _TINY]
    wanted = os.environ.get("ANYLT_TEST_CALLS", "kinds" if is_native and target.library == "numpy" else None)
    if wanted == "kinds":
        calls = [*{kind_of(call): call for call in calls}.values()]
    elif wanted != "all":
        calls = sample_of([call for call in calls if not call.is_refused], sample_size * (1 + 9 * is_native))
    served = 0
    for call in calls:
        allowed = [lt.Unsupported] if not call.is_refused and may_refuse(target, call) else []
        try:
            with contextlib.suppress(*allowed):
                replay(target, call)
                served += 1
        except BaseException as error:
            error.add_note(f"in {call!r:.1000}")
            raise
    assert served >= len(calls) // 8
