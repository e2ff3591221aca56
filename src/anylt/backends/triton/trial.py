"""What a self-test runs in its subprocess: a family's kernels on small integers, checked exactly by NumPy."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from anylt import dtypes
from anylt.arrays.numpy_arrays import LIBRARY as _NUMPY
from anylt.backends.base import Algorithm
from anylt.backends.triton import backend, space, streaming, streams
from anylt.backends.triton.arguments import Launch
from anylt.backends.triton.self_test import Family
from anylt.binding import bind
from anylt.device import Device, Location
from anylt.probe import capabilities
from anylt.probe.live import device_at
from anylt.request import Constraints, Request, operand_names
from anylt.runtime.base import Gpu, gpu_at
from anylt.spec import Spec
from anylt.subscripts import Subscripts

#: Sizes that end inside a tile, with rows that keep every alignment.
_M, _N, _K = 272, 304, 2064
#: For the kernel of small matrices, whose last block is then partly empty.
_SMALL_MATRICES, _SMALL_SIZES = 301, (7, 6, 5)
#: Of contractions.
_EXTENTS = {"a": 21, "b": 49, "k": 37, "n": 25, "c": 16, "d": 24, "l": 200, "m": 40}
#: So few that workers take several tiles, and share those of the last wave.
_COMPUTE_UNITS = 7
#: Later launches meet the workspace as earlier ones left it, with other operands.
_ROUNDS = 3
#: Fills the workspace, and the bands around it and the result.
_POISON, _GUARD_BYTES = b"\xff", 256


_Draw = Callable[[Request], tuple[list[Any], Any]]


class _Guarded:
    """Poisoned memory on the GPU, between two bands that nothing may write."""

    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        self._gpu, self._nbytes = gpu, nbytes + 2 * _GUARD_BYTES
        self.address = gpu.upload(_POISON * self._nbytes) + _GUARD_BYTES

    def read(self) -> bytes | None:
        """None if a band was written."""
        data = self._gpu.download(self.address - _GUARD_BYTES, self._nbytes)
        intact = data[:_GUARD_BYTES] == data[-_GUARD_BYTES:] == _POISON * _GUARD_BYTES
        return data[_GUARD_BYTES:-_GUARD_BYTES] if intact else None


def _mistakes(memory: bytes | None, expected: Any, pitch: int) -> str:
    """How `memory` differs from the matrix that it should start with, whose rows are `pitch` elements apart."""
    if memory is None:
        return "wrote outside its memory"
    rows, columns = expected.shape
    found = np.frombuffer(memory, expected.dtype, rows * pitch).reshape(rows, pitch)[:, :columns]
    wrong = np.count_nonzero(found != expected)
    return f"gave {wrong} wrong elements of {expected.size}" if wrong else ""


def _draw(generator: np.random.Generator, spec: Spec) -> Any:
    lowest = 0 if spec.dtype.startswith("uint") else -2
    real, imaginary = generator.integers(lowest, 3, (2, *spec.shape))
    values = real + 1j * imaginary if spec.dtype in dtypes.COMPLEXES else real
    return values.astype(dtypes.to_numpy(spec.dtype))


def _widened(x: Any) -> Any:
    return x.astype(np.complex64 if x.dtype.kind == "c" else np.float32)


class _Trial:
    def __init__(self, family: Family, gpu: Gpu, device: Device) -> None:
        self.family, self.gpu, self.device = family, gpu, replace(device, compute_units=_COMPUTE_UNITS)
        self.features = capabilities.device_features(device)
        self.generator = np.random.default_rng(0)

    def _request(
        self, m: int, n: int, k: int, batch: tuple[int, ...] = (), precision: str = "full"
    ) -> Request:
        dtype = self.family.dtype
        result = dtype if dtype in dtypes.FLOATS else self.family.sum_dtype
        a, b = Spec((*batch, m, k), dtype), Spec((*batch, k, n) if batch else (n, k), dtype)
        specs = dict(zip(operand_names(not batch), (a, b), strict=True), bias=Spec((n,), result))
        constraints = Constraints(precision=precision)
        return bind(
            specs, linear=not batch, out_dtype=result, promote=_NUMPY.promote, constraints=constraints
        ).request

    def _points(self, request: Request) -> list[space.Point]:
        return list(space.Space(request.problem, self.device, self.features, request.constraints).points())

    def _own_points(self, request: Request) -> list[space.Point]:
        own = (p for p in self._points(request) if p.kernel == self.family.kernel and not p.packings)
        return sorted(own, key=lambda point: point.tiling.tile.m * point.tiling.tile.n)

    def pack(self) -> str:
        request = self._request(_M, _N, _K - 3)
        point = next(point for point in self._points(request) if point.packings)
        packing, values = point.packings[0], _draw(self.generator, request.specs[0])
        assert packing.original.source == 0 == packing.packed.offset
        (call,) = backend.load_kernels(point.launches(self.device, self.features)[:1], self.device)
        workspace = _Guarded(self.gpu, packing.nbytes)
        call((self.gpu.upload(values.tobytes()), workspace.address), (), 0)
        padded = np.pad(values, ((0, 0), (0, packing.packed.columns - values.shape[1])))
        return _mistakes(workspace.read(), padded, packing.packed.operand.row)

    def product(self) -> str:
        """With whole tiles and with shared ones, each in the largest tile that has such a schedule."""
        request = self._request(_M, _N, _K)
        own = self._own_points(request)
        points = list({point.tiling.schedule.shared > 0: point for point in own}.values())
        assert len(points) == 2, "the trial's problem must have both kinds of schedule"
        return self._mistakes_of(points, request)

    def elementwise(self) -> str:
        """Also as a permutation of groups of modes."""
        request, permuting = self._request(_M, _N, 0), self._contraction("adbc", output="cbda")
        return self._mistakes_of(self._points(request), request) or self._mistakes_of(
            self._points(permuting), permuting, self._contracted
        )

    def hopper(self) -> str:
        """Also with a and out as lines, whose PTX relies on how the compiler names parameters and lays out memory."""
        request = self._request(_M, _N - 1, _K)
        request = request.with_specs({0: replace(request.specs[0], alignment=2)})
        return self.product() or self._mistakes_of(self._own_points(request)[-1:], request)

    def small(self) -> str:
        """With the least and the most that a thread can take of a matrix."""
        request = self._request(*_SMALL_SIZES, batch=(_SMALL_MATRICES,))
        own = self._own_points(request)
        return self._mistakes_of([own[0], own[-1]], request)

    def split(self) -> str:
        """Also with each way to bring the pieces, and on values that need every bit of them, or the plain path."""
        request = self._request(_M, _N, _K, precision="high")
        by_planes = {tuple(x.pieces for x in point.planes): point for point in self._own_points(request)}
        exact = [point for pieces, point in by_planes.items() if 2 not in pieces]
        return (
            self.product()
            or self._mistakes_of(list(by_planes.values()), request)
            or self._mistakes_of(exact, request, self._selecting)
            or self._mistakes_of(exact, request, self._nearly_too_large)
        )

    def _integers(self, request: Request) -> tuple[list[Any], Any]:
        """Operands, and twice their product plus the bias."""
        inputs = [_draw(self.generator, spec) for spec in request.specs[:-1]]
        x, w, bias = map(_widened, inputs)
        return inputs, 2 * x @ (w.T if request.linear else w) + bias

    def _nearly_too_large(self, request: Request) -> tuple[list[Any], Any]:
        """Integers whose first pieces add up to more than 2^24, though they do not."""
        x, w = (self.generator.integers(0, 2, spec.shape).astype(request.dtype) for spec in request.specs[:2])
        x[:, 5] = 2**24 - _K - np.arange(_M)
        return [x, w, np.zeros(_N, request.dtype)], 2 * x @ w.T

    def _selecting(self, request: Request) -> tuple[list[Any], Any]:
        """As `_integers`, with a weight that picks columns. Only the last rows have huge values."""
        largest = np.where(np.arange(_M) < _M - 8, 70, 125)[:, None]
        x = self.generator.uniform(-1, 1, (_M, _K)) * 2.0 ** self.generator.integers(-149, largest, (_M, _K))
        picked = self.generator.permutation(_K)[:_N]
        inputs = [v.astype(request.dtype) for v in (x, picked[:, None] == np.arange(_K), np.zeros(_N))]
        return inputs, 2 * inputs[0][:, picked]

    def _contraction(self, *terms: str, output: str) -> Request:
        specs = {
            name: Spec(map(_EXTENTS.__getitem__, term), self.family.dtype)
            for name, term in zip("ab", terms, strict=False)
        }
        labels = tuple((name, tuple(map(ord, term))) for name, term in zip("ab", terms, strict=False))
        subscripts = Subscripts(labels, tuple(map(ord, output)))
        return bind(specs, linear=False, subscripts=subscripts, promote=_NUMPY.promote).request

    def _contracted(self, request: Request) -> tuple[list[Any], Any]:
        """Small integers, and twice their contraction. The request's views of them have their axes lined up."""
        inputs, views = [], []
        for spec in request.specs[:-1]:
            inputs.append(
                _draw(self.generator, Spec((spec.nbytes // dtypes.ITEMSIZE[spec.dtype],), spec.dtype))
            )
            views.append(_NUMPY.laid_out(_widened(inputs[-1]), spec))
        terms = views[0] * views[1] if request.multiplies else views[-1]
        return inputs, 2 * terms.reshape(*request.shape, -1).sum(-1)

    def streaming(self) -> str:
        """With runs of odd lengths and of even ones, and in one step along K and in several."""
        for terms, output in ((("akb", "nk"), "nba"), (("dcl", "lm"), "cdm")):
            request = self._contraction(*terms, output=output)
            found = list(streams.streams(request, self.device))
            runs = [(x.algorithm(1), [streaming.launch(x, 2, self.device)], 0) for x in (found[0], found[-1])]
            if mistakes := self._mistakes_of_runs(runs, request, self._contracted):
                return mistakes
        return ""

    def _mistakes_of(self, points: list[space.Point], request: Request, draw: _Draw | None = None) -> str:
        runs = [
            (x.algorithm(), x.launches(self.device, self.features), x.tiling.workspace_bytes) for x in points
        ]
        return self._mistakes_of_runs(runs, request, draw or self._integers)

    def _mistakes_of_runs(
        self, runs: list[tuple[Algorithm, list[Launch], int]], request: Request, draw: _Draw
    ) -> str:
        """Each run ends with its bytes of workspace."""
        n = request.out.shape[-1]
        for algorithm, launches, workspace_bytes in runs:
            calls, workspace = (
                backend.load_kernels(launches, self.device),
                _Guarded(self.gpu, workspace_bytes),
            )
            for _ in range(_ROUNDS):
                (inputs, exact), out = draw(request), _Guarded(self.gpu, request.out.nbytes)
                # A driver refuses to allocate nothing, which an empty operand is.
                uploaded = (self.gpu.upload(x.tobytes() or _POISON) for x in inputs)
                addresses = (*uploaded, out.address, workspace.address)
                for call in calls:
                    call(addresses, (2, 1), 0)
                expected = exact.astype(dtypes.to_numpy(request.out.dtype)).reshape(-1, n)
                if mistakes := _mistakes(None if workspace.read() is None else out.read(), expected, n):
                    return f"{mistakes}, with {algorithm}"
        return ""


def failure_of(family: Family, gpu: Gpu, device: Device) -> str:
    trial = _Trial(family, gpu, device)
    special = {
        "pack": trial.pack,
        "small": trial.small,
        "hopper": trial.hopper,
        "elementwise": trial.elementwise,
        "streaming": trial.streaming,
    }
    return (trial.split if family.kernel.endswith("_split") else special.get(family.kernel, trial.product))()


def main(report: Callable[[Any], None], driver: str, where: Any, arch: str, family: Any) -> None:
    # The caller's copy, which the runtime then finds loaded.
    ctypes.CDLL(driver)
    location = Location(*where)
    device = device_at(location)
    if device.arch != arch:
        raise SystemExit(f"{location} is {device.arch} here; the visibility variables have changed")
    report(failure_of(Family(*family), gpu_at(location), device))
