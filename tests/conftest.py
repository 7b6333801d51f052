import json
import os
import warnings
from typing import NamedTuple

import pytest

from jaxscale.cli import main


def pytest_configure(config):
    """Keep compiled programs out of the user's cache, and share them with subprocesses."""
    os.environ["JAXSCALE_CACHE"] = str(config.rootpath / ".pytest_cache" / "programs")


@pytest.fixture
def new_programs(monkeypatch):
    """The programs that this process has had to load or compile since the test began."""
    from jaxscale.core import compilation

    asked, build = [], compilation._build
    monkeypatch.setattr(compilation, "_build", lambda *given: asked.append(given) or build(*given))
    return asked


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    """Run the command in this process: `cli("fit", path, "--json").json`."""

    def run(*arguments):
        capsys.readouterr()
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.simplefilter("default")
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
