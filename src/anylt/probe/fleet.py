"""What a search for one vendor's GPUs found."""

from typing import NamedTuple

from anylt.device import Device


class Entry(NamedTuple):
    device: Device
    #: What every answer about this GPU must disclose.
    caveat: str = ""


class Fleet(NamedTuple):
    gpus: tuple[Entry, ...] = ()
    #: Why there are no GPUs, or fewer than the machine has.
    note: str = ""
    #: False if the search failed in part, so that the runtime may see more.
    complete: bool = True
