"""`anylt explain --plot`."""

import collections
import sys

import pytest

import anylt as lt
from anylt.backends.base import pieces_of
from anylt.cli import plot
from anylt.schedule import Schedule
from support.interpreter import host_as_gpu
from support.kernels import needs_triton
from tuning.stand_ins import anylt, anylt_json

EXPLAIN = "explain --device cpu -m 300 -n 300 -k 2048 --dtype fp16"
#: Two whole tiles for each of three workers, and one that the first two share.
SCHEDULE = Schedule.of(tiles=7, depth=4, capacity=3, shared_tiles=1, sharers=2)


@pytest.fixture
def chart():
    return plot.Chart("title", pieces_of(SCHEDULE))


def test_the_terminal_has_a_row_for_each_worker_and_marks_shared_tiles(chart, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "24")
    chart.print()
    summary, _, *rows = capsys.readouterr().out.splitlines()
    assert "7 tiles of 4 steps, 1 of them shared, on 3 workers that are busy for 93%" in summary
    assert rows == ["0 |========--------####|", "1 |========--------####|", "2 |========--------    |"]


@needs_triton
def test_a_real_plans_pieces_cover_each_step_of_each_tile_once():
    with host_as_gpu():
        data = anylt_json(f"{EXPLAIN} --plot")
        assert "a row is a worker" in anylt(f"{EXPLAIN} --plot").stdout
    m, n, k = map(int, data["algorithm"]["knobs"]["tile"].split("x"))
    steps = collections.Counter(
        (p["tile"], s) for p in data["plot"]["pieces"] for s in range(p["first"], p["last"])
    )
    assert steps == {
        (tile, step): 1 for tile in range(-(-300 // m) * -(-300 // n)) for step in range(2048 // k)
    }


@pytest.mark.parametrize("capacity", [100, 1 << 23])
def test_a_huge_schedule_is_cut_short_and_says_so(capacity):
    chart = plot.Chart("title", pieces_of(Schedule.of(1 << 40 if capacity == 100 else capacity, 1, capacity)))
    assert "only the start is drawn" in chart._summary()
    assert len(chart.as_data()["pieces"]) in (plot.MAX_PIECES, plot.MAX_WORKERS)


def test_another_backends_tiles_are_not_known(tmp_path):
    assert "the tiles of native/matmul are not known" in anylt(f"{EXPLAIN} --plot").stdout
    assert anylt(f"{EXPLAIN} --plot", tmp_path / "tiles.png").exit_code == 1
    assert not list(tmp_path.glob("*.png"))
    with pytest.raises(lt.InvalidInput, match="write --plot"):
        anylt(EXPLAIN, "tiles.png")


def test_an_image_has_a_bar_for_each_piece(chart, tmp_path):
    pytest.importorskip("matplotlib")
    chart.save(tmp_path / "tiles.svg")
    image = (tmp_path / "tiles.svg").read_text()
    # One more for the legend.
    assert [image.count(f"fill: {style[0][1]}") for style in (plot._WHOLE, plot._SHARED)] == [3 + 1, 2 + 1]
    for name, cause in [("shapes.csv", "does not name an image"), ("none/tiles.png", "cannot be written")]:
        with pytest.raises(lt.InvalidInput, match=cause):
            chart.save(tmp_path / name)


def test_an_image_without_matplotlib_names_the_extra(chart, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(lt.BackendNotFound, match=r"anylt\[plot\]"):
        chart.save(tmp_path / "tiles.png")
