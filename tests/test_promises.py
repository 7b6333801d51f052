"""What a release promised: its names and flags, and that its stored files open."""

import json
import pkgutil
import re
from pathlib import Path

import pandas as pd
import pytest
import typer

import jaxscale
from jaxscale.cli.app import build_app

HERE = Path(__file__).parent
STORED = HERE / "stored"
LISTED = (HERE / "public.txt").read_text().splitlines()


def test_every_flag_of_a_release_is_still_taken():
    flags = {
        f"jaxscale {name} {flag}"
        for name, command in typer.main.get_command(build_app()).commands.items()
        for parameter in command.params
        for flag in parameter.opts
        if flag[0] == "-"
    }
    assert {line for line in LISTED if " " in line} == flags


def test_the_listed_names_exist_and_the_manual_shows_them():
    pages = [HERE.parent / "README.md", *HERE.parent.glob("docs/*.md")]
    shown = set(re.findall(r"\w+", " ".join(page.read_text() for page in pages)))
    for line in (line for line in LISTED if " " not in line):
        owner, _, name = line.rpartition(".")
        owner = pkgutil.resolve_name(owner)
        assert name in shown, line
        assert hasattr(owner, name) or name in owner.__annotations__, line
    assert {f"jaxscale.{name}" for name in jaxscale.__all__} <= set(LISTED)


def keys(value, path=""):
    """The path of every key in a JSON document."""
    if isinstance(value, list):
        return set().union(*(keys(item, path) for item in value))
    if isinstance(value, dict):
        return {path}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


@pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
@pytest.mark.parametrize("name", ["fit-v1.json", "fit-of-steps-and-sweep-v1.json"])
def test_a_version_1_fit_opens_whole_and_predicts_the_same(name):
    stored, loaded = json.loads((STORED / name).read_text()), jaxscale.load(STORED / name)
    stored["model"] = None  # the packed draws, whose inside is not public
    assert keys(stored) <= keys(loaded.to_dict())
    assert loaded.serial_fraction._asdict() == pytest.approx(stored["serial_fraction"])
    assert loaded.bandwidth.inter_node._asdict() == pytest.approx(stored["bandwidth"]["inter_node"])
    expected = pd.DataFrame(stored["predictions"])[["devices", "throughput", "low", "high"]]
    found = loaded.predict(expected.devices.tolist())[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-6)


def test_version_1_measurements_open_whole():
    stored = json.loads((STORED / "read-v1.json").read_text())
    read = jaxscale.read(STORED / "read-v1.json")
    for table in ("runs", "collectives"):
        expected = pd.DataFrame(stored[table]).dropna(axis="columns", how="all")
        found = getattr(read, table)[expected.columns]
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.filterwarnings("ignore::jaxscale.JaxscaleWarning")
@pytest.mark.parametrize("name", ["fit-v2.json", "fit-of-transformer-v2.json"])
def test_a_version_2_fit_opens_whole_and_predicts_the_same(name):
    stored, loaded = json.loads((STORED / name).read_text()), jaxscale.load(STORED / name)
    assert stored.keys() <= loaded.to_dict().keys()
    expected = pd.DataFrame(stored["predictions"])[["devices", "throughput", "low", "high"]]
    found = loaded.predict(expected.devices.tolist())[expected.columns]
    # A transformer's calibration is made again on loading, and processors round differently.
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0.01)
