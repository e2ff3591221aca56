"""Runs `anylt bench` quickly, on the CPU."""

import json

import pytest
from typer.testing import CliRunner

from anylt import timing
from anylt.bench.rigs import RIGS
from anylt.bench.roofline import Roofline
from anylt.cli import make_app
from anylt.device import HOST


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(Roofline, "seconds", lambda self, case: 1e-9)
    monkeypatch.setattr(timing, "MAX_LAUNCHES", 3)


@pytest.fixture(params=["numpy", "torch"])
def rig(request):
    pytest.importorskip(request.param)
    rig = RIGS[request.param](HOST, 0)
    with rig.active():
        yield rig


def bench(options, *paths):
    arguments = ["bench", "--device", "cpu", "--peers", "numpy", "--seconds", "0", *options.split()]
    return CliRunner().invoke(make_app(), [*arguments, *map(str, paths)], catch_exceptions=False)


def cases_of(run):
    return json.loads(run.stdout)["suites"][0]["cases"]
