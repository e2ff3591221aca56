"""Times the streaming kernel, or fits its constants: `python -m calibration.contractions measure|fit FILE`."""

import json
import math
import random
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from anylt import timing
from anylt.backends.base import Algorithm
from anylt.backends.triton import estimate_streaming, streams
from anylt.backends.triton.estimate_streaming import Load
from anylt.backends.triton.tiling import Tile
from anylt.bench.check import Reference
from anylt.bench.contraction import EinsumCase
from anylt.bench.measure import checked
from anylt.bench.session import open_session
from anylt.binding import bind
from anylt.cost import Rates
from anylt.device import Device
from anylt.subscripts import Subscripts
from anylt.tuning.contest import compiling_pool

_CASES, _EACH, _FAR = 48, 8, 1.7
_FEWEST_BYTES, _MOST_BYTES = 2e7, 4e8


def cases(seed: int = 0) -> Iterator[EinsumCase]:
    """A tensor times a small matrix, or two small tensors that have a large product; in any order of the modes."""
    draw, count = random.Random(seed), _CASES
    while count:
        rows, columns = draw.choice((("abc", "x"), ("abcd", "x"), ("ab", "x"), ("abc", "xyz"), ("ab", "xy")))
        extents = {label: 4 * round(math.exp(draw.uniform(1.2, 4.4))) for label in rows + columns + "k"}
        extents |= {label: 4 * draw.randint(3, draw.choice((10, 32))) for label in "xk"}
        a, b, out = ("".join(draw.sample(x, len(x))) for x in (rows + "k", columns + "k", rows + columns))
        case = EinsumCase.of(f"{a},{b}->{out}", extents, dtype=("bfloat16", "float32")[count % 2])
        if _FEWEST_BYTES < case.nbytes < _MOST_BYTES and case.flops < 120 * case.nbytes / (
            1 + 3 * (count % 2)
        ):
            count -= 1
            yield case.made_odd() if count % 3 == 0 else case


def _worth_timing(case: EinsumCase, device: Device, draw: random.Random) -> list[tuple[Algorithm, Load, int]]:
    """The best few by the present constants, and others that are not far behind."""
    labels = tuple((name, tuple(map(ord, term))) for name, term in zip("ab", case.inputs, strict=True))
    specs, subscripts = (
        dict(zip("ab", case.specs(), strict=True)),
        Subscripts(labels, (*map(ord, case.output),)),
    )
    request, rates = bind(specs, linear=False, subscripts=subscripts, promote=max).request, Rates.of(device)
    found: dict[Algorithm, tuple[Load, int]] = {}
    for stream in streams.streams(request, device):
        load = Load.of(stream)
        for waves, parts in load.shares(rates.units):
            own = stream.algorithm(waves)
            found[replace(own, knobs=(*own.knobs, ("grouped", True)))] = load, parts
    times = {name: estimate_streaming.microseconds(*rest, rates) for name, rest in found.items()}
    ranked = sorted(
        (name for name in found if times[name] < _FAR * min(times.values())), key=times.__getitem__
    )
    best, others = ranked[: _EACH // 2], ranked[_EACH // 2 : 6 * _EACH]
    return [(x, *found[x]) for x in best + draw.sample(others, min(len(others), _EACH // 2))]


def measure(contractions: Iterable[EinsumCase], file: TextIO) -> None:
    session, draw = open_session(None, ["torch"], {}, 0, 0), random.Random(0)
    rig, device = session.rig, session.device
    with session.active():
        with compiling_pool() as pool:
            jobs: list[tuple[EinsumCase, list[Any]]] = []
            for case, plan in pool.map(lambda case: (case, case.plan(backend="triton")), contractions):
                entrants = _worth_timing(case, device, draw)
                jobs.append((case, [(pool.submit(plan.with_algorithm, x), *rest) for x, *rest in entrants]))
        for case, built in filter(lambda job: job[1], jobs):
            rig.timer.reclaim()
            sets, samplers = rig.operands(case, session.operand_sets(case)), {}
            reference = Reference(rig, case, sets[0])
            for index, (future, _, _) in enumerate(built):
                calls = [partial(future.result(), *operands) for operands in sets]
                if not checked(rig, case, reference, calls[0]).right:
                    print(f"{case}: {future.result().algorithm}: wrong result", file=sys.stderr)
                samplers[index] = rig.timer.sampler(calls)
            times = timing.interleave(samplers, 0.005)
            timed = [
                (str(x.result().algorithm), *rest, 1e6 * times[at]) for at, (x, *rest) in enumerate(built)
            ]
            print(
                json.dumps({"case": case.facts(), "rates": Rates.of(device), "timed": timed}),
                file=file,
                flush=True,
            )


def _fit_family(family: str, entries: Sequence[tuple[int, Load, int, Rates, float]]) -> None:
    from calibration.fit import adjust, ranking_residuals

    cases_of, measured = (np.array([entry[at] for entry in entries]) for at in (0, -1))
    best = np.array([measured[cases_of == case].min() for case in cases_of])

    def estimated() -> Any:
        return np.array([estimate_streaming.microseconds(*entry[1:4]) for entry in entries])

    adjust(
        family, partial(ranking_residuals, estimated, measured, (best / measured) ** 2, cases_of), steps=40
    )
    now = estimated()
    chosen = (np.argmin(np.where(cases_of == case, now, np.inf)) for case in set(cases_of))
    error = np.abs(np.log(now / measured)).mean()
    loss = statistics.geometric_mean(measured[at] / best[at] for at in chosen)
    print(f"{family}: a mean error of {error:.1%}; the choice takes {loss:.3f}x the fastest time")


def fit(paths: Sequence[str]) -> None:
    from calibration.fit import save

    entries = []
    for case, line in enumerate(line for path in paths for line in Path(path).read_text().splitlines()):
        record = json.loads(line)
        for _, (family, tile, *rest), parts, microseconds in record["timed"]:
            entries.append(
                (case, Load(family, Tile(*tile), *rest), parts, Rates(*record["rates"]), microseconds)
            )
    for family in sorted({entry[1].family for entry in entries}):
        _fit_family(family, [entry for entry in entries if entry[1].family == family])
    save()


if __name__ == "__main__":
    if sys.argv[1] == "fit":
        fit(sys.argv[2:])
    else:
        with open(sys.argv[2], "a") as output:
            measure(cases(), output)
