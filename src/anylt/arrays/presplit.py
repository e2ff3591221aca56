"""A float32 weight together with the 16-bit pieces that each product would otherwise make of it."""

from collections.abc import Hashable
from typing import Any

from anylt.arrays import library_of
from anylt.arrays.base import LIBRARY_OF_TYPE


class Presplit:
    """An operand made by `presplit`. It holds a copy of the values, so later changes to the weight do not reach it."""

    __slots__ = ("_fingerprint", "_values", "pieces")

    def __init__(self, values: Any, pieces: int) -> None:
        """The pieces follow `values` in its allocation: see `Spec.pieces`."""
        self._values, self.pieces = values, pieces
        self._fingerprint: Hashable = pieces, library_of(values, "w").fingerprint(values)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._values.shape)

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def T(self) -> "Presplit":
        return Presplit(self._values.T, self.pieces)

    def __repr__(self) -> str:
        return f"<Presplit float32{list(self.shape)} with {self.pieces} pieces>"


def values_of(operand: Any) -> Any:
    return operand._values if type(operand) is Presplit else operand


class _Fingerprints:
    """Enough of a `Library` for the cache of plans."""

    @staticmethod
    def fingerprint(operand: Presplit) -> Hashable:
        return operand._fingerprint


LIBRARY_OF_TYPE[Presplit] = _Fingerprints  # type: ignore[assignment]
