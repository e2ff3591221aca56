"""How long a point of our design space takes."""

from anylt.backends.triton.space import Point
from anylt.device import Device


def seconds(point: Point, device: Device, features: frozenset[str]) -> float:
    t = point.tiling
    s = t.schedule
    steps = -(-s.whole_tiles // s.workers) * s.depth + -(-s.shared // s.sharers)
    tile = t.tile
    step = max(tile.m * tile.n * tile.k / 2048, (tile.m + tile.n) * tile.k / 24) / 1.6e9
    return (
        2e-6
        + steps * step * (1 if point.kernel == "hopper" else 3)
        + 2e-6 * (s.shared > 0)
        + sum(2e-6 + p.nbytes / 1.2e12 for p in point.packings)
    )
