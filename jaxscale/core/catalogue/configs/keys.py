"""A `config.json`'s settings, under one name for all the spellings of each."""

import re
import tomllib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from jaxscale.core.errors import InputError

Shape = dict[str, float]
_LARGEST_SIZE = 2**24
_WORDS = {"true": True, "false": False, "null": None, "none": None, "auto": None, "": None}


@cache
def table(name: str) -> dict[str, Any]:
    """`keys.toml` or `families.toml`."""
    return tomllib.loads(resources.files(__package__).joinpath(f"{name}.toml").read_text("utf-8"))


@cache
def _spellings(name: str, kind: str = "") -> tuple[str, ...]:
    known = ChainMap(*table("keys")["spellings"].values())
    return tuple(f"{known.get(f'{kind}_{name}', '')} {known[name]}".split())


def every_key(*sections: str) -> set[str]:
    """The keys that these sections of `keys.toml` know, or that any does."""
    known = table("keys")["spellings"]
    return {key for name in sections or known for key in " ".join(known[name].values()).split()}


def matches(pattern: str, text: str) -> bool:
    """Whether `text` holds one of the patterns in `keys.toml`."""
    return bool(re.search("|".join(table("keys")["patterns"][pattern].split()), text))


def _unquoted(value: Any) -> Any:
    if isinstance(value, str):
        is_number = re.fullmatch(r"\s*-?\d{1,18}(\.\d*)?\s*", value)
        value = float(value) if is_number else _WORDS.get(value.strip().lower(), value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flattened(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The settings, and those of their sections as `section.key`. Quoted numbers become numbers."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", _unquoted(one)) for inner, one in value.items())
        yield key, list(map(_unquoted, value)) if isinstance(value, list) else _unquoted(value)


@dataclass(frozen=True)
class Config:
    """A model's settings, or one layer's. It records which keys were asked for.

    Attributes:
        defaults: what the family takes for a setting that the file leaves out.
        layer: whose entry to take from a list that has one for each layer.
        kind: that layer's kind. `sliding_heads` then comes before `heads`.
    """

    settings: Mapping[str, Any]
    defaults: Mapping[str, Any]
    place: str
    asked: set[str] = field(default_factory=set)
    layer: int = 0
    kind: str = ""

    def _find(self, name: str) -> tuple[str, Any]:
        keys = _spellings(name, self.kind)
        self.asked.update(keys)
        stated = ((key, self.settings[key]) for key in keys if self.settings.get(key) is not None)
        return next(stated, (_spellings(name)[0], self.defaults.get(name)))

    def key(self, name: str) -> str:
        """The file's spelling of `name`, or else the usual one."""
        return self._find(name)[0]

    def get(self, name: str) -> Any:
        """The value of `name`, or None."""
        return self._find(name)[1]

    def has(self, name: str) -> bool:
        """Whether the file has a key for `name`, even a null one."""
        return not self.settings.keys().isdisjoint(_spellings(name))

    def entry(self, name: str) -> Any:
        """This layer's value of `name`."""
        value = self.get(name)
        if not isinstance(value, list):
            return value
        if len(value) != 1 and len(value) <= self.layer:
            raise self.refusal(f"{self.key(name)} has {len(value)} entries, not one for each layer")
        return value[self.layer % len(value)]

    def size(self, name: str) -> int:
        """This layer's value of `name` as a whole number, or 0."""
        value = self.entry(name)
        if value is not None and (type(value) is not int or not 0 <= value <= _LARGEST_SIZE):
            raise InputError(
                f"{self.place}: {self.key(name)} is {str(value)[:40]}. It must be a whole number "
                f"up to {_LARGEST_SIZE:,}."
            )
        return value or 0

    def needed(self, name: str) -> int:
        """The same, for a size without which nothing can be counted."""
        if size := self.size(name):
            return size
        key = self.key(name)
        raise InputError(f"{self.place}: has no {key}. Add it, or give the shape as flags.")

    def lists(self, name: str, first: int = 0) -> bool:
        """Whether this layer is among those that `name` lists, which count from `first`."""
        return str(self.layer + first) in re.findall(r"\d+", str(self.get(name)))

    def excuse(self, section: str) -> None:
        """Accept the keys of a part that the file has switched off."""
        self.asked.update(every_key(section))

    def refusal(self, cause: str) -> InputError:
        """The error for a file that cannot be counted, with the flags that can stand in for it."""
        sizes = {name: self.get(name) for name in ("layers", "hidden", "heads", "ffn", "vocab")}
        flags = " ".join(f"--{n} {s if type(s) is int else 'N'}" for n, s in sizes.items())
        return InputError(
            f"{self.place}: {cause}, so the model cannot be counted. In place of the file, give a "
            f"shape as flags ({flags}, and any --experts), or count it from its code with "
            "jaxscale.Model.trace."
        )
