import json

import pytest
from typer.testing import CliRunner

import anylt as lt
from anylt.cli import make_app
from support_queries.machine import INTEGRATED, MI300X


def anylt(*arguments):
    return CliRunner().invoke(
        make_app(), [*arguments[0].split(), *map(str, arguments[1:])], catch_exceptions=False
    )


@pytest.fixture
def fleet(machine):
    machine.amd(MI300X, INTEGRATED)
    machine.hipblaslt("gfx942")
    return machine


def test_devices(fleet):
    found = json.loads(anylt("devices --json").stdout)
    assert [(d["index"], d["location"], d["arch"], d["backends"]["hipblaslt"]["answer"]) for d in found] == [
        (0, "hip:0", "gfx942", "yes"),
        (1, "hip:1", "gfx1036", "no"),
        (2, "cpu", "", "no"),
    ]
    assert "gfx942, 304 compute units, 8 chiplets" in anylt("devices").stdout


@pytest.mark.parametrize(
    ("question", "status", "answer"),
    [
        ("hipblaslt --device 0", 0, "yes"),
        ("hipblaslt --device 1", 1, "no"),
        ("hipblaslt --device 9", 1, "no"),
        ("hipblaslt --arch gfx90a", 1, "no"),
        ("hipblaslt --arch gfx90a --buildable", 0, "yes"),
        ("hipblaslt --arch xe2", 3, "unknown"),
        ("triton --arch gfx90a --feature xcc_mapping", 1, "no"),
        ("native --device cpu --dtype BF16 --layout nt --bias --activation relu -m 3 -n 4 -k 5", 0, "yes"),
        ("native --device cpu --activation swiglu --dtype int8", 1, "no"),
    ],
)
def test_supports(fleet, question, status, answer):
    text, data = anylt(f"supports {question}"), anylt(f"supports {question} --json")
    assert text.exit_code == data.exit_code == status
    assert text.stdout == f"{lt.Support(**json.loads(data.stdout))}\n"
    assert text.stdout.startswith(f"{answer}: ")


def test_archs(fleet):
    assert anylt("archs hipblaslt").stdout == "hipblaslt (installed): gfx942\n"
    for flags, installed in (("--json", True), ("--format json --buildable", False)):
        for backend, catalog in json.loads(anylt(f"archs {flags}").stdout).items():
            assert catalog["supported"] == lt.supported_archs(backend, installed=installed)


def test_archs_says_why_a_list_is_empty(machine):
    machine.hipblaslt(files=["TensileLibrary.dat"])
    assert "not named by architecture" in anylt("archs hipblaslt").stdout


def test_caps():
    columns = json.loads(anylt("caps --arch GFX942 --arch 9.0 --json").stdout)["architectures"]
    assert {arch: column["wave_size"] for arch, column in columns.items()} == {"gfx942": 64, "sm_90": 32}
    for arch, column in columns.items():
        for feature, present in column["features"].items():
            assert bool(lt.supports("triton", arch=arch, feature=feature)) == present
    rows = [line.split() for line in anylt("caps --arch gfx942 --arch sm_90").stdout.splitlines()]
    assert ["tma", "-", "yes"] in rows and ["chiplets", "8", "1"] in rows


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("archs native", "has no list"),
        ("archs --format toml", "json, cmake, c, bazel"),
        ("archs --format c --json", "not both"),
        ("archs hiptensor -o /", "cannot be written"),
        ("caps --arch xe2", "not an architecture"),
        ("supports triton -m 3", "add -n and -k"),
    ],
)
def test_bad_input_names_the_fix(arguments, words):
    with pytest.raises(lt.Error, match=words):
        anylt(arguments)
