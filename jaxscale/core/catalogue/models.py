"""The built-in models, and a model's shape from its name or its `config.json`."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jaxscale.core.catalogue.configs import digest, read_config
from jaxscale.core.catalogue.configs.keys import Shape
from jaxscale.core.errors import InputError
from jaxscale.core.storage import PathLike

# What a checkpoint's name adds that leaves its shape as it is.
_VARIANT = re.compile(r"^meta-|([-_ ](hf|instruct|chat|base|it|v0\.1))+$")


class Described(str):
    """The name under which a `Model` itself is passed for `--model`. It carries the shape."""

    shape: Shape


def described(model: Any) -> str:
    """A model as a table holds it: by its name, its file, or a digest of its fields."""
    if not hasattr(model, "stated"):
        return model if isinstance(model, Described) else str(model)
    name = Described(f"model-{digest(model.stated)}")
    name.shape = model.stated
    return name


def _key(name: str) -> str:
    """`meta-llama/Llama-3.1-8B-Instruct` and `llama31_8b` have the same key."""
    return re.sub(r"[^a-z0-9]", "", _VARIANT.sub("", name.lower().rpartition("/")[2]))


@cache
def _tables() -> dict[str, dict]:
    text = resources.files(__package__).joinpath("models.toml").read_text("utf-8")
    return tomllib.loads(text)


@cache
def _names_by_key() -> dict[str, str]:
    return {
        _key(other): name
        for name, table in _tables().items()
        for other in (name, *table.get("also", ()))
    }


def built_in() -> dict[str, Shape]:
    """Each built-in model's shape, by name."""
    return {
        name: {field: size for field, size in table.items() if field != "also"}
        for name, table in _tables().items()
    }


def identify(label: str) -> str | None:
    """The name of the built-in model that a log calls `label`, or None.

    >>> identify("meta-llama/Meta-Llama-3-8B-Instruct"), identify("resnet50")
    ('llama-3.1-8b', None)
    """
    return _names_by_key().get(_key(label))


def _is_file(text: str) -> bool:
    # os.path answers False for a name that is too long to be a path, where pathlib raises.
    return any(map(os.path.isfile, (text, os.path.join(text, "config.json"))))  # noqa: PTH118


def config_warnings(labels: Iterable[object]) -> list[str]:
    """What was left out or assumed in counting the `config.json` files among `labels`."""
    found = []
    for label in dict.fromkeys(labels):
        if isinstance(label, str) and label and _is_file(label):
            with suppress(InputError):  # beside a whole shape, a label is only a name
                found += read_config(Path(label))[1]
    return found


def load_shape(source: PathLike, place: str = "--model") -> Shape:
    """The shape in a `config.json`, its folder or a saved model, or else a built-in model's."""
    if isinstance(source, Described):
        return source.shape
    text = os.fspath(source)
    if text.endswith(".json") or _is_file(text):
        return read_config(Path(text))[0]
    if name := identify(text):
        return built_in()[name]
    close = difflib.get_close_matches(_key(text[:80]), _names_by_key(), n=1)
    nearest = f" The nearest is {_names_by_key()[close[0]]}." if close else ""
    raise InputError(
        f"{place}: {text[:80]!r} is neither a built-in model nor a file.{nearest} "
        "`jaxscale models` lists the names. Give any other model as the path of its config.json."
    )
