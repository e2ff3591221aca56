import itertools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import anylt as lt
from anylt import api, dtypes, timing
from anylt.bench import contenders, runner, startup, suites
from anylt.bench.case import LAYOUTS, Case
from anylt.bench.check import Reference
from anylt.bench.results import Result
from anylt.bench.rigs import RIGS
from anylt.bench.session import open_session
from anylt.cli import make_app
from anylt.device import HOST
from anylt.epilogue import ACTIVATIONS
from support.bench import bench, cases_of, quick, rig  # noqa: F401


@pytest.fixture
def shapes(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("name,m,n,k\n[/bold]\x1b[2J,2,3,4\nsecond,5,6,7\nagain,5,6,7\n")
    return path


def test_one_product_is_timed_and_checked():
    run = bench("-m 5 -n 7 -k 9 --layout NT --bias --activation gelu --json")
    (case,) = cases_of(run)
    assert run.exit_code == 0
    assert (case["m"], case["n"], case["k"], case["activation"], case["backend"]) == (
        5,
        7,
        9,
        "gelu",
        "native",
    )
    assert set(case["us"]) == {"anylt", "numpy"}
    assert 0 < case["error"]["anylt"] < 1e-5


def test_the_table_shows_names_as_text_and_duplicates_once(shapes, tmp_path):
    run = bench("--output", tmp_path / "run.json", shapes)
    assert "[/bold]?[2J" in run.stdout
    assert "2 of 3 cases differ" in run.stdout
    assert "Geometric mean" in run.stdout
    assert len(json.loads((tmp_path / "run.json").read_text())["suites"][0]["cases"]) == 2


@pytest.mark.parametrize("damage", [1.0, np.nan])
def test_one_wrong_element_fails_the_run(monkeypatch, damage):
    def wrong(a, b, **options):
        result = a @ b
        result[-1, -1] += damage
        return result

    monkeypatch.setattr(api, "matmul", wrong)
    run = bench("-m 700 -n 600 -k 9 --json")
    assert run.exit_code == 1
    assert "wrong result" in cases_of(run)[0]["failures"]["anylt"]
    assert cases_of(run)[0]["vs_vendor"] is None


def test_a_failing_case_does_not_lose_the_others(monkeypatch, shapes):
    monkeypatch.setattr(api, "matmul", lambda a, b, **options: a @ b if len(a) == 5 else 1 / 0)
    run = bench("--json", shapes)
    first, second = cases_of(run)
    assert run.exit_code == 1
    assert (first["ok"], list(first["us"]), second["ok"]) == (False, ["numpy"], True)


def test_a_failing_peer_is_reported_and_does_not_fail_the_run(monkeypatch):
    monkeypatch.setitem(contenders.PEERS, "numpy", contenders.Peer("numpy", "numpy", lambda *_: 1 / 0))
    run = bench("-m 2 -n 2 -k 2")
    assert run.exit_code == 0
    assert "numpy failed on 2x2x2 fp32 NN: ZeroDivisionError" in run.stdout


def test_an_interrupted_run_keeps_what_it_measured(monkeypatch, shapes):
    def interrupted(session, roofline, case):
        if case.m == 5:
            raise KeyboardInterrupt
        return Result(case, "numpy")

    monkeypatch.setattr(runner, "measure", interrupted)
    run = bench("--json", shapes)
    assert (run.exit_code, len(cases_of(run))) == (1, 1)


@pytest.mark.parametrize(("second", "behind"), [(10e-6, False), (12e-6, True)])
def test_a_case_is_behind_only_if_it_is_so_when_timed_again(monkeypatch, second, behind):
    timings = iter([{"anylt": 20e-6, "numpy": 10e-6}, {"anylt": second, "numpy": 10e-6}])
    monkeypatch.setattr(timing, "interleave", lambda *_: next(timings))
    (case,) = cases_of(bench("-m 2 -n 2 -k 2 --json"))
    assert (case["retimed"], case["behind"]) == (True, behind)


@pytest.mark.parametrize(("ours", "vendor", "behind"), [(2.2, 2, False), (102, 100, False), (10.4, 10, True)])
def test_behind_needs_both_margins(ours, vendor, behind):
    result = Result(Case(1, 1, 1, "float32"), "torch", seconds={"anylt": ours / 1e6, "torch": vendor / 1e6})
    assert result.behind == behind


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--suite fast", "use layers, unaligned"),
        ("--peers mkl", "use torch, compile"),
        ("--peers cupy", "does not run on cpu"),
        ("-m 4 -k 4", "add -n"),
        ("--tokens 0", "not a count"),
        ("--suite square --tokens 4", "--tokens applies"),
        ("--seconds nan", "between 0 and 3600"),
        ("--dtype int8", "floating-point and complex"),
        ("--backend mkl", "does not exist"),
        ("no-such-file.csv", "cannot be read"),
        ("--output no-such-folder/run.json", "cannot be written"),
    ],
)
def test_bad_input_names_the_fix(options, message):
    with pytest.raises(lt.Error, match=message):
        bench(options)


@pytest.mark.parametrize(("layout", "batch"), list(itertools.product(LAYOUTS, (1, 3))))
def test_operands_are_laid_out_as_planned_and_do_not_overlap(layout, batch):
    case, rig = (
        Case(5, 6, 7, "float32", layout, batch, bias=True, offset=1, padding=3),
        RIGS["numpy"](HOST, 0),
    )
    sets = rig.operands(case, 2)
    a, b, bias = sets[1]
    for array, spec in zip((a, b.T if case.is_linear else b, bias), case.specs(), strict=True):
        assert (array.shape, tuple(stride // 4 for stride in array.strides)) == (spec.shape, spec.strides)
    assert (a.ctypes.data - rig.pool("float32", 1).ctypes.data) % 16 == 4
    assert not any(np.may_share_memory(x, y) for x, y in itertools.combinations(sets[0] + sets[1], 2))


@pytest.mark.parametrize(
    "case",
    [Case(33, 300, 70, dtype, "TN", batch=2, bias=True) for dtype in dtypes.FLOATS + dtypes.COMPLEXES]
    + [
        Case(40, 50, 3, dtype, "NT", bias=True, activation=name)
        for name in ACTIVATIONS
        for dtype in dtypes.FLOATS
    ],
    ids=str,
)
def test_the_check_passes_right_results_and_fails_slightly_wrong_ones(rig, case):
    (operands,) = rig.operands(case, 1)
    reference = Reference(rig, case, operands)
    result = contenders.our_function(case, {})(*operands)
    assert reference.accuracy(result).right
    assert reference.accuracy(rig.eager(case)(*operands)).right
    assert not reference.accuracy(result * (1.1 if case.dtype in dtypes.HALVES else 1.001)).right


def test_torchs_switches_are_strict_during_a_run_and_restored_after():
    switches = pytest.importorskip("torch").backends.cuda.matmul

    def state():
        return switches.fp32_precision, switches.allow_bf16_reduced_precision_reduction

    before = state()
    with RIGS["torch"](HOST, 0).active():
        assert state() == ("ieee", False)
    assert state() == before


@pytest.mark.parametrize(("name", "on_gpu"), list(itertools.product(suites.PRODUCTS, (False, True))))
def test_suites_list_distinct_cases_that_fit_a_small_device(name, on_gpu):
    cases = list(suites.PRODUCTS[name](suites.Scale(on_gpu, "float32")))
    assert len(set(cases)) == len(cases) > 1
    assert max(case.nbytes for case in cases) < (2 << 30 if on_gpu else 256 << 20)


def test_host_and_startup_suites_report_their_figures():
    run = bench("--suite host,startup --json")
    host, start = (suite["overheads"] for suite in json.loads(run.stdout)["suites"])
    assert run.exit_code == 0
    calls = ["plan(out=)", "lt.matmul"] * 2 + ["lt.einsum"] * 2 + ["lt.plan"] * 2
    assert [cost["name"].split()[0] for cost in host] == calls
    assert [cost["peer"] for cost in host[:6]] == ["numpy.matmul"] * 4 + ["numpy.einsum"] * 2
    assert all(cost["fraction_of_peer"] for cost in host[:6])
    assert start[0]["us"]


def test_first_calls_run_in_fresh_processes():
    costs = startup.first_calls(open_session("cpu", ["numpy"], {}, 0, 0), Case(4, 5, 6, "float32"))
    assert [(cost.backend, cost.failure) for cost in costs] == [("native", None)] * 2


def test_a_name_that_the_terminal_cannot_show_does_not_lose_the_table(shapes):
    shapes.write_text("name,m,n,k\nZo\u00eb,2,3,4\n", encoding="utf-8")
    run = CliRunner(charset="ascii").invoke(
        make_app(), ["bench", "--device", "cpu", "--seconds", "0", str(shapes)]
    )
    assert (run.exit_code, "Zo?" in run.stdout) == (0, True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_jax_computes_the_same_product(layout):
    pytest.importorskip("jax")
    (case,) = cases_of(bench(f"-m 5 -n 7 -k 9 --layout {layout} --bias --activation gelu --peers jax --json"))
    assert (case["failures"], "jax" in case["us"]) == ({}, True)
