"""Tuning files: the format, sharing them, upgrades, and what happens when they cannot be read or written."""

import copy
import json
import os
from pathlib import Path

import pytest

import anylt as lt
from anylt.device import HOST, Device
from anylt.planning import plan
from anylt.tuned import files, store
from anylt.tuned.entry import Entry
from support.processes import assert_succeed, start_python
from tuning.stand_ins import K, anylt, anylt_json, chosen, operands, restart

#: As version 1 of the format was first written. It must never be changed.
VERSION_1 = Path(__file__).with_name("version-1.json")
DOCUMENT = json.loads(VERSION_1.read_bytes())
GPU = Device(HOST, "Stand-in", "sm_90", 132)


@pytest.fixture(autouse=True)
def two(machine, monkeypatch):
    machine.add("default", 10)
    machine.add("quick", 5)
    monkeypatch.setattr(plan, "device_at", lambda location: GPU)
    monkeypatch.setattr("anylt.probe.live.device_at", lambda location: GPU)
    return machine


@pytest.fixture
def own():
    path = Path(store.own_path())
    path.parent.mkdir(parents=True)
    return path


def document(*changes):
    """With one entry for each dictionary of changes."""
    return DOCUMENT | {"entries": [copy.deepcopy(DOCUMENT["entries"][0]) | change for change in changes]}


def write(path, *changes):
    path.write_text(json.dumps(document(*changes)))
    return path


def algorithm(kernel):
    return {"algorithm": DOCUMENT["entries"][0]["algorithm"] | {"kernel": kernel}}


def test_version_1_is_read_and_written_back_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYLT_TUNINGS", str(VERSION_1))
    assert (chosen(), chosen(16), chosen(17)) == ("quick", "quick", "default")
    anylt("cache merge -o", tmp_path / "copy.json", VERSION_1)
    assert (tmp_path / "copy.json").read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize("change", [{"name": "Another"}, {"arch": "sm_100"}, {"compute_units": 114}])
def test_another_devices_entry_is_kept_and_not_used(own, change):
    write(own, {"device": DOCUMENT["entries"][0]["device"] | change, "added_later": [1]})
    assert chosen() == "default"
    lt.tune(*operands())
    assert sorted("added_later" in entry.data for entry in files.read(str(own))) == [False, True]


def test_after_an_upgrade_an_entry_serves_and_can_be_measured_again(two, own):
    write(own, {"versions": {"anylt": "0.0.1", "triton": "3.0.0"}})
    explanation = lt.plan(*operands()).explain()
    assert explanation.data["algorithm"]["kernel"] == "quick"
    assert f"anylt was 0.0.1 and is {lt.__version__}" in explanation
    assert "triton was 3.0.0" in explanation
    two.add("new", 2)
    assert len(anylt_json("tune --revalidate --device cpu")["cases"]) == 1
    restart()
    assert (chosen(), len(store.loaded().entries())) == ("new", 1)
    assert anylt_json("tune --revalidate --device cpu")["cases"] == []


def test_a_new_tuning_overrules_the_fleets_and_one_from_a_clock_that_is_ahead(
    two, own, tmp_path, monkeypatch
):
    ahead = {"tuned_at": "2999-01-01T00:00:00+00:00"}
    fleet = write(tmp_path / "fleet.json", ahead)
    before = fleet.read_bytes()
    write(own, ahead)
    monkeypatch.setenv("ANYLT_TUNINGS", f"{fleet}{os.pathsep}{VERSION_1}")
    two.add("new", 2)
    lt.tune(*operands())
    restart()
    assert (chosen(), fleet.read_bytes()) == ("new", before)


def test_merging_keeps_the_newer_in_either_order_and_every_other_entry(tmp_path):
    old = write(tmp_path / "old.json", {"tuned_at": "2030-01-01T12:00:00+09:00"}, {"m": 100})
    new = write(tmp_path / "new.json", {"tuned_at": "2030-01-01T04:00:00+00:00"} | algorithm("newer"))
    assert anylt_json("cache merge -o", tmp_path / "a.json", old, new)["entries"] == 2
    anylt("cache merge -o", new, old)
    assert (tmp_path / "a.json").read_bytes() == new.read_bytes()
    assert [entry.algorithm.kernel for entry in files.read(str(new))] == ["newer", "quick"]


def test_export_then_import_on_another_machine(tmp_path):
    with pytest.raises(lt.InvalidInput, match="no tunings"):
        anylt("cache export", tmp_path / "fleet.json")
    lt.tune(*operands())
    anylt("cache export", tmp_path / "fleet.json")
    assert anylt_json("cache clear --tunings")["removed_tunings"] == 1
    restart()
    assert chosen() == "default"
    anylt("cache import", tmp_path / "fleet.json")
    restart()
    assert chosen() == "quick"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "fleet.json"]


MALFORMED = {
    "empty": ("", "not JSON"),
    "truncated": (json.dumps(DOCUMENT)[:-9], "not JSON"),
    "deep": ("[" * 100_000, "not JSON"),
    "other JSON": ("[1]", "not a tuning file"),
    "later version": (json.dumps(DOCUMENT | {"version": 2}), "format version 2"),
    "no entries": (json.dumps(DOCUMENT | {"entries": None}), "no list of entries"),
    "wrong type": (json.dumps(document({}, {"m": "12"})), "entry 2: m has the wrong type"),
    "missing": (json.dumps(document({"device": {}})), "device.name is missing"),
    "knob": (json.dumps(DOCUMENT).replace('"8x8"', "[]"), "algorithm.knobs.tile has the wrong type"),
    "NaN": (json.dumps(document({"us": float("nan")})), "positive and finite"),
    "date": (json.dumps(document({"tuned_at": "2030-01-01"})), "no time zone"),
}
malformed = pytest.mark.parametrize(("content", "cause"), MALFORMED.values(), ids=MALFORMED)


@malformed
def test_a_named_file_that_is_malformed_is_refused_by_name_and_left_alone(
    content, cause, tmp_path, monkeypatch
):
    bad = tmp_path / "bad.json"
    bad.write_text(content)
    for words, *paths in [("cache import", VERSION_1, bad), ("cache merge -o", bad, VERSION_1)]:
        with pytest.raises(lt.InvalidInput, match=rf"bad\.json.*{cause}"):
            anylt(words, *paths)
    assert (bad.read_text(), os.path.exists(store.own_path())) == (content, False)
    monkeypatch.setenv("ANYLT_TUNINGS", str(bad))
    with pytest.raises(lt.InvalidInput, match=rf"ANYLT_TUNINGS: .*bad\.json.*{cause}"):
        chosen()


@pytest.mark.parametrize(
    ("make", "cause"), [(id, "No such file"), (os.mkdir, "regular"), (os.mkfifo, "regular")]
)
def test_what_is_not_a_file_is_refused(make, cause, tmp_path):
    make(tmp_path / "odd")
    with pytest.raises(lt.InvalidInput, match=f"odd.*{cause}"):
        anylt("cache import", tmp_path / "odd")


@malformed
def test_a_malformed_file_in_the_cache_costs_no_result_and_is_set_aside(own, content, cause):
    own.write_text(content)
    assert (lt.matmul(*operands()) == K).all()
    assert cause in lt.plan(*operands()).explain()
    lt.tune(*operands())
    restart()
    assert chosen() == "quick"
    assert [path.read_text() for path in own.parent.glob("*.unreadable-*")] == [content]


def test_a_cache_that_cannot_be_written_serves_this_process(cache):
    cache.touch()
    with pytest.warns(RuntimeWarning, match="this process only.*cannot be written"):
        assert "v1.json" in lt.tune(*operands()).tuning.storage_failure
    assert "not stored" in lt.plan(*operands()).explain()
    assert chosen() == "quick"
    assert anylt("tune -m 2 -n 2 -k 2 --device cpu").exit_code == 1


def test_the_size_limit_holds_for_writing_and_reading(own, monkeypatch):
    before = write(own, {}).read_bytes()
    monkeypatch.setattr(files, "MAX_BYTES", len(before))
    with pytest.warns(RuntimeWarning, match="would pass the limit"):
        lt.tune(*operands(40))
    assert own.read_bytes() == before
    monkeypatch.setattr(files, "MAX_BYTES", len(before) - 1)
    with pytest.raises(lt.InvalidInput, match="over the limit"):
        files.read(str(own))


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(own, error, monkeypatch):
    def fail(descriptor):
        raise error

    before = write(own, {}).read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((lt.InvalidInput, KeyboardInterrupt)):
        store.keep([Entry(document({"m": 99})["entries"][0])], overrule=False)
    assert [(path, path.read_bytes()) for path in own.parent.iterdir()] == [(own, before)]


def test_a_writer_that_never_finishes_is_not_waited_for_for_ever(own, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0.05)
    with files._locked(os.path.realpath(own)), pytest.raises(lt.InvalidInput, match="another process"):
        anylt("cache import", VERSION_1)


@pytest.mark.slow
def test_eight_processes_lose_no_entry(cache):
    source = """
import sys
from anylt.tuned import files, store
from anylt.tuned.entry import Entry

(model,) = files.read(sys.argv[1])
for m in range(int(sys.argv[2]), 161, 8):
    assert store.record(Entry(model.data | {"m": m})) == ""
    assert m in [entry.m for entry in files.read(store.own_path())]
"""
    assert_succeed(*[start_python(source, str(VERSION_1), str(first), cache=cache) for first in range(1, 9)])
    assert [entry.m for entry in files.read(store.own_path())] == list(range(1, 161))
