"""What one run measures with: the device, the array libraries that reach it, and the peers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anylt import timing
from anylt.bench.contenders import PEERS
from anylt.bench.contraction import AnyCase
from anylt.bench.rigs import RIGS, Rig
from anylt.device import HOST, Device
from anylt.errors import BackendNotFound, InvalidInput
from anylt.measuring.scratch import GPU_HINT, GPU_LIBRARIES, reaches
from anylt.planning.options import parse_options
from anylt.probe.live import device_at, resolve_location


@dataclass
class Session:
    device: Device
    #: By library. The first holds our operands, and its own product is the vendor's.
    rigs: dict[str, Rig]
    #: The vendor comes first.
    peers: list[str]
    #: Of our calls. Those that are not given are left out.
    options: dict[str, Any]
    #: Spent sampling one case.
    seconds: float
    notes: list[str]

    @property
    def rig(self) -> Rig:
        return self.rigs[self.vendor]

    @property
    def vendor(self) -> str:
        return self.peers[0]

    @property
    def on_gpu(self) -> bool:
        return self.device.location != HOST

    @property
    def default_dtype(self) -> str:
        return {"torch": "bfloat16", "cupy": "float16", "numpy": "float32"}[self.vendor]

    def operand_sets(self, case: AnyCase) -> int:
        return timing.operand_sets(case.nbytes, self.device.l2_bytes)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for rig in self.rigs.values():
                stack.enter_context(rig.active())
            yield


def open_session(
    device: int | str | None, peers: Sequence[str], options: Mapping[str, Any], seconds: float, seed: int
) -> Session:
    """With no `peers`, every installed one that starts quickly. The vendor is always among them."""
    parse_options(options)
    for name in peers:
        if name not in PEERS:
            raise InvalidInput(f"--peers: {name!r} is not a peer; use {', '.join(PEERS)}")
    location, notes = resolve_location(device), []
    vendor = "numpy"
    if location != HOST:
        vendor = next((name for name in GPU_LIBRARIES if reaches(name, location)), vendor)
        if vendor == "numpy":
            if device is not None:
                raise BackendNotFound(f"no array library here reaches {location}; {GPU_HINT}")
            notes.append(f"Ran on the CPU, since no array library here reaches {location}; {GPU_HINT}.")
            location = HOST

    chosen = [vendor]
    for name in peers or [name for name, peer in PEERS.items() if peer.by_default]:
        if reaches(PEERS[name].module, location):
            chosen.append(name)
        elif peers:
            raise BackendNotFound(
                f"--peers: {name} needs {PEERS[name].module}, which is missing or does not run on {location}"
            )
    chosen = list(dict.fromkeys(chosen))
    libraries = dict.fromkeys(PEERS[name].rig or vendor for name in chosen)
    rigs = {name: RIGS[name](location, seed) for name in libraries}
    return Session(
        device_at(location),
        rigs,
        chosen,
        {name: value for name, value in options.items() if value},
        seconds,
        notes,
    )
