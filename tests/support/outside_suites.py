"""Runs the tests that NumPy and opt_einsum install, and records the calls that they make."""

import importlib
import itertools
import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest

_MODULES = {"einsum": "test_einsum", "matmul": "test_multiarray"}


class Recorded(NamedTuple):
    #: "einsum" or "matmul".
    name: str
    #: Arrays are copies, with the strides that they had.
    arguments: tuple
    keywords: dict
    #: Whether NumPy raised.
    is_refused: bool


def _description(x):
    return (x.shape, x.strides, x.dtype.str) if isinstance(x, np.ndarray) else repr(x)


def _copy_with_strides(x):
    if not isinstance(x, np.ndarray) or x.dtype.hasobject or not x.size:
        return x
    low, high = np.lib.array_utils.byte_bounds(x)
    copy = np.ndarray(x.shape, x.dtype, np.zeros(high - low, np.uint8), x.ctypes.data - low, x.strides)
    copy[...] = x
    return copy


def _recording(calls, function):
    """Of calls that differ only in their values, the last is kept: the first often has zeros."""

    def record(*arguments, **keywords):
        key = (*map(_description, arguments), *keywords, *map(_description, keywords.values()))
        copies = tuple(map(_copy_with_strides, arguments))
        calls[key] = Recorded(function.__name__, copies, keywords, True)
        result = function(*arguments, **keywords)
        calls[key] = calls[key]._replace(is_refused=False)
        return result

    return record


def _runs(test):
    """`test` with each choice of its parameters."""
    tables = []
    for mark in getattr(test, "pytestmark", []):
        if mark.name == "parametrize":
            names = [name.strip() for name in mark.args[0].split(",")]
            rows = ([row] if len(names) == 1 else row for row in mark.args[1])
            tables.append([dict(zip(names, row, strict=True)) for row in rows])
    for rows in itertools.product(*tables):
        yield partial(test, **{name: value for row in rows for name, value in row.items()})


def _run_tests(owner, swapped):
    for name in dir(owner):
        if name.startswith("test_"):
            for run in _runs(getattr(owner, name)):
                run(**{key: swapped[1] for key, value in run.keywords.items() if value is swapped[0]})


@cache
def numpy_calls(name):
    calls, original = {}, getattr(np, name)
    record = _recording(calls, original)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # NumPy's tests have marks that ours do not declare.
        patch.setattr(pytest.mark, "_config", None)
        module = importlib.import_module(f"numpy._core.tests.{_MODULES[name]}")
        patch.setattr(np, name, record)
        if name == "einsum":
            owners = [module.TestEinsum(), module.TestEinsumPath(), module]
        else:
            patch.setattr(module.TestMatmul, "matmul", staticmethod(record))
            owners = [module.TestMatmul()]
        for owner in owners:
            _run_tests(owner, (original, record))
    return [*calls.values()]


@cache
def opt_einsum_calls():
    from opt_einsum.testing import build_shapes, rand_equation
    from opt_einsum.tests import test_blas, test_contract, test_input

    equations = [*test_contract.tests, *(f"{','.join(x)}->{out}" for (x, out, _), _ in test_blas.blas_tests)]
    rng = np.random.default_rng(0)
    problems = [(equation, *map(rng.random, build_shapes(equation))) for equation in equations]
    for equation in (run.keywords["string"] for run in _runs(test_input.test_compare)):
        problems.append((equation, *(rng.random(x.shape) for x in test_input.build_views(equation))))
    for count, has_batch in itertools.product((4, 5), (False, True)):
        equation, shapes = rand_equation(count, 3, 2, d_max=5, seed=count, global_dim=has_batch)
        problems.append((equation, *map(rng.random, shapes)))
    return [Recorded("einsum", problem, {}, False) for problem in problems]
