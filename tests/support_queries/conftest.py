import shutil
from pathlib import Path

import pytest

from support_queries.machine import Machine, run


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder, source = tmp_path_factory.mktemp("stand-ins"), Path(__file__).with_name("fake_nvidia.c")
    for name, flags in (("nvml", []), ("driver", ["-DDRIVER"])):
        run("cc", "-shared", "-fPIC", *flags, source, "-o", folder / name)
    return {name: (folder / name).read_bytes() for name in ("nvml", "driver")}


@pytest.fixture
def machine(tmp_path, monkeypatch, stand_ins, capfd):
    """One with no GPU. Whatever a test makes of it, queries must print nothing."""
    yield Machine(tmp_path, monkeypatch, stand_ins)
    assert capfd.readouterr() == ("", "")
