"""The cache of programs: what it saves, and where it must not be used."""

import os
from typing import NamedTuple

import jax
import numpy as np
import pytest

from jaxscale import JaxscaleWarning
from jaxscale.core import compilation
from jaxscale.core.evidence import Bandwidth

NEW, KEPT = ["traced", "compiled"], []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSCALE_CACHE", str(tmp_path / "parent" / "cache"))
    return tmp_path / "parent" / "cache"


def work_of_a_new_process():
    """Call a function of the package for the first time, and list what had to be done."""
    done = []

    def double(pair):
        done.append("traced")
        return Bandwidth(2 * pair.intra_node, None)

    def note(event, **_):
        if event.endswith("/cache_hits"):
            done.append("hit")

    double.__module__, double.__qualname__ = "jaxscale.example", "double"
    jax.monitoring.register_event_listener(note)
    try:
        result = compilation.compiled(double)(Bandwidth(0.1, None))
    finally:
        jax.monitoring.unregister_event_listener(note)
    assert result == Bandwidth(0.2, None) and isinstance(result.intra_node, np.ndarray)
    return done[:-1] if "hit" in done else [*done, "compiled"]


def test_a_program_is_kept_and_the_settings_are_put_back(folder):
    before = dict(jax.config.values)
    assert [work_of_a_new_process(), work_of_a_new_process()] == [NEW, KEPT]
    assert dict(jax.config.values) == before


def test_an_edit_elsewhere_compiles_nothing(folder, monkeypatch):
    work_of_a_new_process()
    monkeypatch.setattr(compilation, "_sources", lambda: b"edited")
    assert work_of_a_new_process() == ["traced"]


def test_functions_from_one_factory_are_not_confused(folder):
    class Pair(NamedTuple):
        given: float
        absent: None

    def times(factor):
        return compilation.compiled(lambda pair: pair._replace(given=factor * pair.given))

    assert [times(factor)(Pair(1.0, None)) for factor in (2, 3)] == [(2, None), (3, None)]


@pytest.mark.parametrize("pattern", ["*.export", "*-cache"])
def test_a_damaged_entry_is_mended(folder, pattern):
    work_of_a_new_process()
    [entry] = folder.glob(pattern)
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [work_of_a_new_process() == KEPT for _ in range(3)][::2] == [False, True]


def test_the_cache_may_be_unwritable_or_off(folder, monkeypatch):
    folder.parent.write_text("a file in the folder's place")
    assert [work_of_a_new_process(), work_of_a_new_process()] == [NEW, NEW]
    monkeypatch.setenv("JAXSCALE_CACHE", "")
    assert [work_of_a_new_process(), work_of_a_new_process()] == [NEW, NEW]


@pytest.mark.parametrize(
    ("which", "mode"), [(".", 0o777), (".", 0o1777), (".", 0o770), ("..", 0o777)]
)
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, which, mode):
    work_of_a_new_process()
    (folder / which).chmod(mode)
    with pytest.warns(JaxscaleWarning, match="other users can write"):
        assert work_of_a_new_process() == NEW
        for entry in folder.iterdir():
            entry.unlink()
        work_of_a_new_process()
    assert not any(folder.iterdir())


def test_a_sticky_parent_is_safe(folder):
    folder.parent.mkdir()
    folder.parent.chmod(0o1777)
    assert compilation.cache_folder() == folder


def test_a_folder_of_another_user_is_not_used(folder, monkeypatch):
    folder.mkdir(parents=True, mode=0o700)
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.warns(JaxscaleWarning, match="other users can write"):
        assert compilation.cache_folder() is None
