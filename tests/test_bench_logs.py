import json
import tracemalloc
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import anylt as lt
from anylt.bench import contenders
from anylt.bench.case import Case
from anylt.bench.check import Reference
from anylt.bench.files import Wanted, read_file
from anylt.bench.logs import tally
from anylt.bench.roofline import Roofline
from support.bench import bench, cases_of, quick, rig  # noqa: F401

# F.linear(x[5, 16], w[24, 16]) in bfloat16, in each format.
LINEAR = Case(5, 24, 16, "bfloat16", "NT")
HIPBLASLT = (
    "hipblaslt-bench --api_method c -m 24 -n 5 -k 16 --lda 16 --ldb 16 --ldc 24 --stride_a 0 --stride_b 0 "
    "--stride_d 0 --alpha -1.5 --beta 0.000000 --transA T --transB N --batch_count 1 --scaleA 0 --a_type bf16_r "
    "--b_type bf16_r --d_type bf16_r --bias_type f32_r --new_flag --solution_index -1 --iters 0"
)
ROCBLAS = "./rocblas-bench -f gemm_ex --transposeA T --transposeB N -m 24 -n 5 -k 16 -r bf16_r --ldc # -k 9"
TUNABLE = "GemmTunableOp_BFloat16_TN,tn_24_5_16_ld_16_16_24,Default,inf"


def trace(a="rows=16 cols=24 ld=16", b="rows=16 cols=5", d="rows=24 cols=5", op="transa=OP_T", beta=0, at=7):
    descriptors = (
        f"{x}=0X{at:X} {x}desc=[type=R_16BF {y}]" for x, y in zip("ABCD", (a, b, d, d), strict=True)
    )
    return (
        f"[2026-01-05 08:00:00][cublasLt][{at}][Trace][cublasLtTSTMatmul] {' '.join(descriptors)} "
        f"computeDesc=[computeType=COMPUTE_32F {op} biasPointer=0x{at:x}] algo=[algoId=3] beta={beta} stream=0X0"
    )


@pytest.fixture
def log(tmp_path):
    def write(*lines, end="\n"):
        (tmp_path / "run.log").write_bytes(end.join(lines).encode(errors="surrogateescape"))
        return tmp_path / "run.log"

    return write


def read(path, **wanted):
    return read_file(path, Wanted(wanted.pop("given", {}), "float32", **wanted))


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        (HIPBLASLT, {}),
        ("[rank 3] /opt/bin/" + HIPBLASLT.replace(" --transA", " \\\n  --transA"), {}),
        (HIPBLASLT.replace("--transA T", "\N{EM DASH}transA=t"), {}),
        (HIPBLASLT + " --bias_vector --activation_type gelu", {"bias": True, "activation": "gelu_tanh"}),
        (HIPBLASLT.replace("0.000000", "1").replace("--lda 16", "--lda 19"), {"c": True, "b_padding": 3}),
        (HIPBLASLT.replace("d_type bf16_r", "d_type f32_r"), {"out_dtype": "float32"}),
        (HIPBLASLT.replace("count 1", "count 3"), {"batch": 3}),
        (ROCBLAS, {}),
        (ROCBLAS.replace("bf16_r", "z").replace("B N", "B C"), {"dtype": "complex128", "layout": "TT"}),
        (
            ROCBLAS.replace("--ldc", "--batch_count 2 --stride_a 0 --stride_c 120"),
            {"batch": 2, "shared": "b"},
        ),
        (trace(), {}),
        (trace().replace("cublasLtTSTMatmul", "rocblaslt_matmul").replace("transa", "transA"), {}),
        (trace(op="transa=OP_T epilogue=EPILOGUE_RELU_BIAS"), {"bias": True, "activation": "relu"}),
        (trace(a="rows=24 cols=16", op="", beta="?"), {"layout": "NN", "c": True}),
        (trace(a="rows=24 cols=16 ld=16 order=ORDER_ROW", op=""), {}),
        (
            trace(
                *(f"rows={r} cols={c} order=ORDER_ROW" for r, c in ((5, 16), (24, 16), (5, 24))),
                "transb=OP_T",
            ),
            {},
        ),
        (
            trace(b="rows=16 cols=5 batchCount=4", d="rows=24 cols=5 batchCount=4"),
            {"batch": 4, "shared": "b"},
        ),
        (TUNABLE, {}),
        ("\x1b[1mGemmTunableOp_BFloat16_TN\x1b[0m,,tn_24_5_16", {}),
        ('\ufeff"GemmTunableOp_BFloat16_TN";"tn_24_5_16"', {}),
        (
            TUNABLE.replace("Gemm", "GemmAndBias").replace("BFloat16", "Half"),
            {"bias": True, "dtype": "float16"},
        ),
        ("GemmStridedBatchedTunableOp_BFloat16_TN,tn_24_5_16_B_6_ld_16_16_24", {"batch": 6}),
        (TUNABLE.replace("BFloat16", "tf32"), {"dtype": "float32", "precision": "tf32", "peers_tf32": True}),
    ],
    ids=lambda value: "",
)
def test_a_line_is_read_as_the_row_major_product(log, line, changes):
    section = read(log(line))
    assert (section.cases, section.unusable) == ([replace(LINEAR, **changes)], [])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_other_output_is_passed_over_and_calls_are_counted(log, end):
    others = [
        "m,n,k",
        "caf\udce9 \x00 hipblaslt-bench was not found",
        "x" * 20_000,
        "# " + HIPBLASLT,
        "rocblas-bench -f axpy -n 9",
        trace().replace("Trace", "Info"),
        "Validator,PT_VERSION,2.11.0",
        "finding fastest for GemmTunableOp_float_NN(nn_1_1_1)",
    ]
    lines = [
        HIPBLASLT,
        *others,
        " 10%\r 20%\r" + trace(),
        trace(at=9),
        f"     40 {ROCBLAS}",
        "hipblaslt-bench -m 1",
    ]
    section = read(log(*lines, end=end))
    assert [(case, case.count) for case in section.cases] == [(LINEAR, 43)]
    assert [*map(str, section.unusable)] == [f"line {len(lines)}: n is missing"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (HIPBLASLT.replace("a_type bf16_r", "a_type f8_r"), "no type 'f8_r'"),
        (HIPBLASLT.replace("a_type bf16_r", "a_type f16_r"), "operands of one type"),
        (HIPBLASLT.replace("scaleA 0", "scaleA 2"), "scaled operands"),
        (HIPBLASLT.replace("-m 24", "-m 0"), "m must be 1 or more"),
        (HIPBLASLT.replace("-k 16", "-k 1e3"), "k is '1e3'"),
        (HIPBLASLT + " -m 25", "m has two values"),
        (HIPBLASLT + " --pad " + "x" * tally.MAX_LINE, "over the limit"),
        (trace()[:150], "descriptors"),
        (trace(op=""), "do not multiply"),
        (trace(op="transa=OP_T epilogue=EPILOGUE_DGELU"), "no epilogue 'EPILOGUE_DGELU'"),
        (trace(b="rows=16 cols=5 order=ORDER_COL32"), "no order"),
        ("ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_1_2_3", "no operation"),
        ("GemmTunableOp_Half_TN,tn_24_5", "are not like"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_unusable_line_is_reported_with_its_number_and_reason(log, line, reason):
    (unusable,) = read(log("starting", line, TUNABLE, line)).unusable
    assert (unusable.lines, reason in unusable.reason) == ([2, 4], True)
    with pytest.raises(lt.InvalidInput, match=f"no product that can be used: line 1: .*{reason}"):
        read(log(line))


def test_memory_does_not_grow_with_the_length_of_a_log(log):
    def peak(count):
        path = log(*(line for at in range(count) for line in (trace(at=at), trace()[:150])))
        tracemalloc.start()
        section = read(path)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (section.cases[0].count, section.unusable[0].count) == (count, count)
        return most

    assert peak(12_000) < peak(3_000) + 50_000


def test_too_many_different_problems_are_refused(log, monkeypatch):
    monkeypatch.setattr(tally, "MAX_PROBLEMS", 3)
    with pytest.raises(lt.InvalidInput, match="by line 4 there are over 3 different problems"):
        read(log(*(f"GemmTunableOp_Half_NN,nn_{m}_1_1" for m in range(1, 9))))


def test_the_problems_with_the_most_work_come_first(log):
    path = log("GemmTunableOp_Half_NN,nn_1_1_1", TUNABLE, TUNABLE, "GemmTunableOp_Half_NN,nn_4000_4000_4000")
    section = read(path, top=2, given={"dtype": "float64"})
    assert [(case.m, case.dtype) for case in section.cases] == [(4000, "float64"), (5, "float64")]
    assert "Only the 2 with the most work" in section.notes[-1]


@pytest.mark.parametrize(
    "changes",
    [
        {"c": True, "bias": True, "activation": "relu"},
        {"c": True, "batch": 3, "shared": "b", "layout": "TN", "padding": 1, "b_padding": 4},
        {"residual": True, "bias": True, "activation": "swiglu"},
        {"residual": True, "layout": "NN"},
        {"out_dtype": "float32", "c": True, "bias": True},
    ],
    ids=str,
)
def test_what_logs_add_to_a_case_is_computed_by_every_contender(rig, changes):
    case = replace(LINEAR, dtype="float16", **changes)
    (operands,) = rig.operands(case, 1)
    reference = Reference(rig, case, operands)
    ours = contenders.our_function(case, {})
    assert reference.accuracy(ours(*operands)).right
    assert reference.accuracy(rig.eager(case)(*operands)).right
    assert not reference.accuracy(ours(*operands[:-1], operands[-1] * 0)).right


def test_a_run_ends_with_the_time_saved_over_all_calls(log, tmp_path):
    huge = "GemmTunableOp_float_NN,nn_9000000_9000000_9"
    path = log(*[TUNABLE] * 7, "GemmTunableOp_float_NN,nn_3_4_5", huge, "GemmTunableOp_Char_NN,nn_1_1_1")
    run = bench("--output", tmp_path / "run.json", path)
    data = json.loads((tmp_path / "run.json").read_text())
    cases = data["suites"][0]["cases"]
    saved = sum(case["count"] * (case["us"]["numpy"] - case["us"]["anylt"]) for case in cases)
    assert (run.exit_code, [case["count"] for case in cases]) == (0, [7, 1])
    assert data["total"]["saved_seconds"] == pytest.approx(saved / 1e6, abs=1e-8)
    assert "Not used, line 10: the benchmark has no type 'Char'" in run.stdout
    assert "9000000x9000000x9 fp32 NN: not attempted" in run.stdout
    assert run.stdout.splitlines()[-1].startswith("Total time")


def test_a_hipblaslt_bench_command_can_be_given_as_flags():
    program, _, flags = HIPBLASLT.partition(" ")
    for words in (flags, f"{program} {flags}", "-m 24 -n 5 -k 16 --precision bf16_r --transA T -i 10 -v"):
        (case,) = cases_of(bench(words + " --json"))
        assert case.items() >= LINEAR.facts().items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m 1 -n 1 -k 1 --transA T --secnds 1", "did you mean --seconds"),
        ("-m 1 -n 1 -k 1 --quickly", "there is no option --quickly"),
        ("-m 1 -n 1 -k 1 --a_type i8_r", "hipblaslt-bench: the benchmark has no type 'i8_r'"),
        ("--html no-such-folder/run.html", "--html: .* cannot be written"),
    ],
)
def test_bad_flags_name_the_cause(options, message):
    with pytest.raises(lt.InvalidInput, match=message):
        bench(options)


def test_the_page_is_self_contained_and_shows_names_as_text(tmp_path, monkeypatch):
    def measured(roofline, case):
        roofline.bandwidth, roofline.ceilings["fp32"] = 1e10, 1e11
        return 1e-9

    monkeypatch.setattr(Roofline, "seconds", measured)
    name = "</title><b>&amp; <img src=x>"
    (path := tmp_path / "<i>.csv").write_text(f"name,m,n,k\n{name},2,3,4\nlarge,90,80,70\n")
    assert bench("--html", tmp_path / "run.html", path).exit_code == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, x: tags.append((tag, dict(x))), texts.append
    parser.feed((tmp_path / "run.html").read_text())
    assert not any(tag in ("b", "i", "img", "script", "link") or {"src", "href"} & {*x} for tag, x in tags)
    assert name in texts
    small, large = np.reshape([float(x["cx"]) for tag, x in tags if tag == "circle"][2:], (2, 2))
    assert small[0] == small[1] < large[0] == large[1]
