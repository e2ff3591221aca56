"""Turns a call's arrays into specs, one library and one device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from anylt.arrays import library_of
from anylt.arrays.base import Library
from anylt.arrays.presplit import Presplit, values_of
from anylt.device import Location
from anylt.errors import InvalidInput
from anylt.spec import Spec

_FACTORS = ("a", "b", "x", "w")


class Described(NamedTuple):
    specs: dict[str, Spec]
    #: None if every argument is a Spec.
    library: Library | None
    location: Location | None


def describe(arguments: Mapping[str, Any], *, specs_allowed: bool) -> Described:
    specs = {}
    first, library, location = "", None, None
    for name, array in arguments.items():
        if specs_allowed and isinstance(array, Spec):
            specs[name] = array
            continue
        pieces = 0
        if type(array) is Presplit:
            if name not in _FACTORS:
                raise InvalidInput(f"{name} is presplit, which only the two factors of a product may be")
            pieces, array = array.pieces, values_of(array)
        own = library_of(array, name)
        specs[name] = replace(own.spec(array, name), pieces=pieces) if pieces else own.spec(array, name)
        if library is None:
            first, library, location = name, own, own.location(array)
        elif own is not library:
            raise InvalidInput(
                f"{first} is a {library.name} array and {name} is a {own.name} one; use one library"
            )
        elif own.location(array) != location:
            raise InvalidInput(
                f"{first} is on {location} and {name} is on {own.location(array)}; move them to one device"
            )
    return Described(specs, library, location)
