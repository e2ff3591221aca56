"""Turns a call's arrays into specs, one library and one device."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from anylt.arrays import library_of
from anylt.arrays.base import Library
from anylt.device import Location
from anylt.errors import InvalidInput
from anylt.spec import Spec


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
        own = library_of(array, name)
        specs[name] = own.spec(array, name)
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
