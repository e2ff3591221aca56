"""Two backends whose kernels take the times that a test gives them, on a clock that only they advance."""

import dataclasses
import itertools
import json

import numpy as np
from typer.testing import CliRunner

import anylt as lt
from anylt import timing
from anylt.backends.base import Backend, Candidate, Offer
from anylt.backends.native.backend import Native
from anylt.cli import make_app
from anylt.planning import calls
from anylt.request import UNCONSTRAINED
from anylt.tuned import store

N, K = 24, 16


def operands(m=12, n=N, k=K, dtype=np.float32):
    return np.ones((m, k), dtype), np.ones((k, n), dtype)


def chosen(m=12, **options):
    return lt.plan(*operands(m), **options).algorithm.kernel


def restart():
    """As in a new process."""
    store.loaded.cache_clear()
    calls.forget()


def anylt(words, *paths):
    return CliRunner().invoke(make_app(), [*words.split(), *map(str, paths)], catch_exceptions=False)


def anylt_json(words, *paths):
    return json.loads(anylt(words, *paths, "--json").stdout)


class _Backend(Backend):
    def __init__(self):
        self.kernels, self.listings = {}, 0

    def offer(self, request, device, workspace_limit):
        plain = dataclasses.replace(request, constraints=UNCONSTRAINED)
        native = Native().offer(plain, device, workspace_limit).candidates()[0].build()
        listed = [
            make(native) for make, rows in self.kernels.values() if rows is None or request.problem.m in rows
        ]
        if not listed:
            raise lt.Unsupported("it has no kernel")

        def candidates():
            self.listings += 1
            return listed

        return Offer(listed[0].seconds, candidates)


class Machine(timing.Timer):
    def __init__(self):
        self.backends = {"triton": _Backend(), "cublaslt": _Backend()}
        self.launched, self.built, self._elapsed = [], [], 0.0
        self._estimates = itertools.count(1)

    def add(self, name, us, backend="triton", *, after=None, on_build=None, rows=None, workspace=0):
        """Estimates grow in the order of adding. `us` may be a function, and `after(arrays)` follows the product."""
        estimate = next(self._estimates) * 1e-6

        def make(native):
            def launch(library, arrays, *rest):
                self.launched.append(name)
                self._elapsed += (us() if callable(us) else us) * 1e-6
                native(library, arrays, *rest)
                if after:
                    after(arrays)

            def build():
                self.built.append(name)
                if on_build:
                    on_build()
                return launch

            return Candidate(lt.Algorithm(backend, name, (("tile", "8x8"),)), estimate, build, workspace)

        self.backends[backend].kernels[name] = make, rows

    def sampler(self, calls):
        def sample():
            self._elapsed = 0.0
            calls[-1]()
            return self._elapsed

        return sample


def raising(error):
    def fail(*arguments):
        raise error

    return fail
