import json

import pytest
from typer.testing import CliRunner

import anylt as lt
from anylt.cli import make_app


def explain(arguments):
    return CliRunner().invoke(
        make_app(), ["explain", "--device", "cpu", *arguments.split()], catch_exceptions=False
    )


def test_text_is_the_plans_own_explanation():
    plan = lt.plan(lt.Spec((5, 9), "float32"), lt.Spec((9, 7), "float32"), device="cpu")
    assert explain("-m 5 -n 7 -k 9").stdout == f"{plan.explain()}\n"


def test_json_reflects_every_option():
    options = "-m 5 -n 7 -k 9 --batch 3 --dtype BF16 --layout nt --bias --activation relu --backend native"
    data = json.loads(explain(f"{options} --json").stdout)
    assert data["problem"] == {"m": 5, "n": 7, "k": 9, "batch": 3}
    assert data["operands"]["b"] == "bfloat16[3, 9, 7] strides (63, 1, 9)"
    assert data["epilogue"] == "relu(alpha * a@b + bias)"
    assert data["backend"] == "native"


def test_a_product_too_large_to_allocate_is_explained():
    assert json.loads(explain("-m 1000000 -n 1000000 -k 64 --json").stdout)["problem"]["m"] == 10**6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m 5", "add -n and -k"),
        ("-m 5 -n 5 -k 5 --layout XY", "use NN, NT, TN, TT"),
        ("-m 5 -n 5 -k 5 --dtype floaty", "--dtype"),
        ("-m 5 -n 5 -k 5 --backend mkl", "does not exist"),
    ],
)
def test_bad_input_names_the_fix(arguments, message):
    with pytest.raises(lt.Error, match=message):
        explain(arguments)
