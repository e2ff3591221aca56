"""The examples run, and show what they say."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def example(name):
    pytest.importorskip("torch")
    return runpy.run_path(str(ROOT / "examples" / name))


def test_the_iteration_converges_as_well_as_with_pytorch(capsys):
    example("orthogonalise.py")["main"](128)
    distances = [float(x) for x in re.findall(r"(\S+) from orthogonal", capsys.readouterr().out)]
    assert distances[1] <= 1.5 * distances[0] < 1e-5


def test_the_plot_has_a_line_for_each_precision(tmp_path):
    pytest.importorskip("matplotlib")
    script, depths, path = example("error_against_k.py"), [16, 256], tmp_path / "errors.svg"
    found = script["errors"](depths, 64)
    assert all(0.1 < error < 16 for by_name in found.values() for error in by_name["full"])
    script["plot"](depths, found, path)
    assert all(name in path.read_text() for name in ("full", "high", "ieee", "tf32", "SGEMM"))


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/api.md", "docs/blas.md", "docs/einsum.md", "docs/accuracy.md", "docs/epilogues.md"],
)
def test_the_python_in_a_page_runs(page):
    blocks, scope = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, scope)
