"""`anylt tune`, `anylt cache` and the no-compile mode."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import anylt as lt
from anylt import cache as disk
from anylt.backends.base import NotCompiled
from anylt.backends.triton import backend, compiler
from anylt.planning.selection import MAX_CACHE_MISSES
from anylt.tuned import store
from support.interpreter import host_as_gpu
from support.kernels import needs_triton
from support.processes import assert_succeed, start_python
from tuning.stand_ins import anylt, anylt_json, chosen, operands, raising

TUNE = "tune --device cpu"


@pytest.fixture
def shapes(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("name,n,k\n[/bold]\x1b[2J,24,16\nagain,24,16\n")
    return path


@pytest.fixture
def two(machine):
    machine.add("default", 12)
    machine.add("quick", 3, rows=[1])
    return machine


def stored_rows():
    return [entry.m for entry in store.Tunings().entries()]


def test_each_shape_has_both_times_and_the_run_their_mean(two, shapes):
    run = anylt_json(f"{TUNE} --tokens 1,9", shapes)
    assert [(case["m"], case["untuned_us"], case["tuned_us"]) for case in run["cases"]] == [
        (1, 12, 3),
        (9, 12, 12),
    ]
    assert (run["geometric_mean_speedup"], run["ok"], stored_rows()) == (pytest.approx(2), True, [1, 9])
    table = anylt(f"{TUNE} --tokens 1,9", shapes).stdout
    assert ("[/bold]?[2J" in table, "4.00x" in table, "Geometric mean: 2.000x" in table) == (True,) * 3


def test_tokens_with_n_and_k_tune_a_linear_layer(two):
    anylt(f"{TUNE} -n 24 -k 16 --tokens 1")
    lt.linear(np.ones((1, 16), np.float32), np.ones((24, 16), np.float32))
    assert two.launched[-1] == "quick"


@pytest.mark.parametrize(("error", "stored"), [(KeyboardInterrupt, [1]), (MemoryError, [1, 20])])
def test_finished_shapes_outlive_an_interruption_or_a_lack_of_memory(two, shapes, error, stored):
    two.add("fatal", 1, after=raising(error), rows=[9])
    run = anylt(f"{TUNE} --tokens 1,9,20", shapes)
    assert (run.exit_code, stored_rows()) == (1, stored)
    assert f"Stored {len(stored)} of 3" in run.stdout


def test_the_budget_ends_the_run(machine, shapes):
    machine.add("slow to compile", 1, on_build=lambda: time.sleep(0.3))
    run = anylt_json(f"{TUNE} --tokens 1,9 --budget 0.25", shapes)
    assert (run["ok"], run["cases"][1]["failure"], stored_rows()) == (True, "not reached", [1])
    assert run["notes"] == ["The time budget ran out after 1 of 2 products."]


@pytest.mark.parametrize("command", [TUNE, "cache warm --device cpu"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no product is named"),
        ("-n 4 -k 4", "add -m"),
        ("-m 4 -n 4 -k 4 --tokens 2", "keep one"),
        ("-n 4 -k 4 --tokens x", "not a count"),
        ("-m 4 -n 4 -k 4 --backend mkl", "does not exist"),
        ("missing.csv", "cannot be read"),
    ],
)
def test_bad_input_names_the_fix(command, words, message):
    with pytest.raises(lt.Error, match=message):
        anylt(f"{command} {words}")


def test_clearing_takes_only_our_entries_and_tunings_only_when_asked(two, cache, tmp_path):
    lt.tune(*operands())
    for section in disk.SECTIONS:
        disk.store(section, "key", b"payload")
    (ours,) = (cache / "kernels").iterdir()
    theirs = [
        cache / "notes",
        cache / "kernels" / "mine.cu",
        cache / "kernels" / ("a" * 40),
        cache / "tunings" / "x",
    ]
    for path in theirs:
        path.write_text("mine")
    shown = anylt_json("cache")
    assert shown["sections"]["kernels"] == {"entries": 1, "bytes": ours.stat().st_size}
    assert (shown, len(shown["tunings"])) == (anylt_json("cache show"), 1)
    assert "12x24x16 float32: triton/default" in anylt("cache").stdout
    assert anylt_json("cache clear")["removed"] == len(disk.SECTIONS)
    assert stored_rows() == [12]
    anylt("cache clear --tunings")
    assert sorted(path for path in cache.rglob("*") if path.is_file()) == sorted(theirs)


def test_clearing_leaves_a_file_that_is_not_a_tuning_file(empty_cache):
    own = Path(store.own_path())
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    assert (anylt("cache clear --tunings").exit_code, own.read_text()) == (1, "mine")


def test_warming_a_cache_that_cannot_be_written_is_refused(empty_cache):
    empty_cache.touch()
    with pytest.raises(lt.InvalidInput, match="cannot be written"):
        anylt("cache warm --device cpu -m 4 -n 4 -k 4")


@pytest.fixture
def compiling_gpu(empty_cache, monkeypatch):
    """Kernels are really compiled, and then interpreted. Returns a function that empties the compiler's memory."""

    def restart():
        fresh = type(compiler.COMPILER)()
        for module in (backend, compiler):
            patch.setattr(module, "COMPILER", fresh)

    def load_kernels(launches, device):
        backend.COMPILER.binaries([launch.variant() for launch in launches], device.arch)
        return interpret(launches, device)

    with host_as_gpu(every_tile=True), monkeypatch.context() as patch:
        interpret = backend.load_kernels
        patch.setattr(backend, "load_kernels", load_kernels)
        restart()
        yield restart


@needs_triton
@pytest.mark.slow
def test_without_compiling_a_warmed_shape_runs_our_kernel_and_others_fall_back(compiling_gpu, monkeypatch):
    warmed = anylt_json("cache warm --device cpu -m 12 -n 24 -k 16")
    assert (warmed["new_kernels"], warmed["cases"][0]["algorithm"]["backend"]) == (1, "triton")
    compiling_gpu()
    monkeypatch.setenv("ANYLT_NO_COMPILE", "1")
    monkeypatch.setattr(subprocess, "Popen", raising(AssertionError("a process was started")))
    for arrays, expected in ((operands(), "triton"), (operands(300, 300, 300, np.float16), "native")):
        plan = lt.plan(*arrays)
        assert plan.backend == expected
        assert (plan(*arrays) == len(arrays[1])).all()
    assert "ANYLT_NO_COMPILE is set" in plan.explain()
    assert not backend.COMPILER._prepared
    with pytest.raises(lt.Unsupported, match="anylt cache warm"):
        lt.plan(*arrays, backend="triton")
    for refused in (lambda: lt.tune(*arrays), lambda: anylt("cache warm -m 1 -n 1 -k 1")):
        with pytest.raises(lt.Unsupported, match="ANYLT_NO_COMPILE forbids"):
            refused()


def test_finish_waits_for_the_background(monkeypatch, empty_cache):
    done, fresh = [], type(compiler.COMPILER)()
    monkeypatch.setattr(fresh, "binary", lambda variant, *rest: time.sleep(0.02) or done.append(variant))
    fresh.prepare("weight", lambda: ["first", "second"], "sm_90")
    fresh.finish()
    assert sorted(done) == ["first", "second"]


def test_few_missing_kernels_are_looked_up_unless_the_backend_is_forced(machine):
    for place in range(100):
        machine.add(f"missing{place}", 1, on_build=raising(NotCompiled("not in the cache")))
    machine.add("cached", 1)
    machine.add("vendor", 1, "cublaslt")
    assert (chosen(), len(machine.built)) == ("vendor", MAX_CACHE_MISSES + 1)
    assert chosen(backend="triton") == "cached"


def test_a_cached_kernel_does_not_displace_a_better_vendor(machine):
    machine.add("missing", 1, on_build=raising(NotCompiled("not in the cache")))
    machine.add("vendor", 1, "cublaslt")
    machine.add("cached", 1)
    assert chosen() == "vendor"


def test_a_process_without_tunings_imports_nothing_for_them(cache):
    source = """
import sys, numpy, anylt
anylt.matmul(numpy.ones((2, 2)), numpy.ones((2, 2)))
assert not {"anylt.tuning", "anylt.measuring", "anylt.tuned.entry", "anylt.timing"} & set(sys.modules)
"""
    assert_succeed(start_python(source, cache=cache))
