"""A cache is only a cache: whatever happens to its files is a miss at worst."""

import pytest

from anylt import cache
from support.processes import assert_succeed, start_python

PAYLOAD = bytes(range(256)) * 16


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYLT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"],
    ids=["emptied", "truncated", "changed"],
)
def test_a_damaged_entry_is_a_miss_until_it_is_stored_again(directory, damage):
    cache.store("kernels", "key", PAYLOAD)
    (path,) = (directory / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.load("kernels", "key") is None
    cache.store("kernels", "key", PAYLOAD)
    assert cache.load("kernels", "key") == PAYLOAD


def test_a_directory_that_cannot_be_written(directory):
    directory.touch()
    cache.store("kernels", "key", PAYLOAD)
    assert cache.load("kernels", "key") is None


def test_a_full_disk_leaves_nothing_behind(directory):
    source = """
import resource
from anylt import cache

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
cache.store("kernels", "key", bytes(4096))
"""
    assert_succeed(start_python(source, cache=directory))
    assert list((directory / "kernels").iterdir()) == []


@pytest.mark.slow
def test_eight_processes_store_one_entry_at_once(directory):
    source = """
from anylt import cache

payload = bytes(range(256)) * 1024
for _ in range(50):
    cache.store("kernels", "key", payload)
    assert cache.load("kernels", "key") == payload
"""
    assert_succeed(*[start_python(source, cache=directory) for _ in range(8)])
    assert len(list((directory / "kernels").iterdir())) == 1
