"""Any string is either refused or read as NumPy reads it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anylt as lt

_EXTENTS = {"a": 2, "b": 3, "B": 4, "z": 1}
_TERMS = st.lists(st.sampled_from([*_EXTENTS, *_EXTENTS, "...", " "]), max_size=4).map("".join)


@st.composite
def _calls(draw):
    terms = draw(st.lists(_TERMS, min_size=1, max_size=3))
    equation = ",".join(terms) + draw(st.just("") | _TERMS.map("->".__add__))
    if draw(st.integers(0, 5)) == 5:
        at = draw(st.integers(0, len(equation)))
        equation = equation[:at] + draw(st.sampled_from(".,->1_(\t")) + equation[at:]
    operands = []
    for term in terms:
        lengths, shape = {x: draw(st.sampled_from([n] * 6 + [1, 5])) for x, n in _EXTENTS.items()}, []
        for label in term.replace("...", ".").replace(" ", ""):
            shape += (
                draw(st.sampled_from([(), (2,), (1,), (3, 2), (3, 1)])) if label == "." else [lengths[label]]
            )
        operands.append(np.random.default_rng(len(operands)).integers(-9, 9, shape).astype(float))
    return equation, operands


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(_calls())
def test_equations_mean_what_they_do_in_numpy(call):
    equation, operands = call
    try:
        expected = np.einsum(equation, *operands)
    except ValueError:
        with pytest.raises(lt.InvalidInput):
            lt.einsum(equation, *operands)
    else:
        np.testing.assert_array_equal(lt.einsum(equation, *operands), expected, strict=True)


def test_labels_go_beyond_numpys_52():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    for arguments in (
        ("ωÀ,À字", b.T, a.T),
        (a, [1000, 70], b, [70, 999]),
        (a, ["row", "k"], b, ["k", "col"]),
    ):
        np.testing.assert_array_equal(lt.einsum(*arguments), (a @ b).T, strict=True)
    np.testing.assert_array_equal(lt.plan(a, [0, ...], [..., 0])(a), a.T, strict=True)
