"""A misspelt capability would never be found, and its kernel would silently never run."""

import ast
from pathlib import Path

from anylt.backends import triton
from anylt.backends.triton import hopper, portable
from anylt.probe.capabilities import FEATURES
from support import interpreter


def names_looked_up():
    """Each "name" of a `"name" in features` or `"name" not in features` in the backend."""
    for path in Path(triton.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [where]):
                    if "features" in ast.unparse(where):
                        yield name


def test_kernels_ask_only_for_capabilities_that_are_probed():
    looked_up = set(names_looked_up())
    assert looked_up, "the search has stopped finding them"
    declared = {*hopper.NEEDS, *filter(None, portable.MATRIX_FEATURES.values()), *interpreter.FEATURES}
    assert (looked_up | declared) - FEATURES.keys() == set()
