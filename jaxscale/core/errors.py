"""What the library raises and warns with."""

import warnings
from collections.abc import Iterable


class JaxscaleError(Exception):
    """A failure that is not the input's fault. The command prints it and exits 1."""


class InputError(JaxscaleError, ValueError):
    """Refused input. The message gives the place, the value and the remedy."""


class JaxscaleWarning(UserWarning):
    """A result was produced, but something about it deserves a look."""


def flag(name: str) -> str:
    """The command's flag for a Python keyword, which is how messages name it."""
    return "--" + name.replace("_", "-")


def warn(messages: Iterable[str]) -> None:
    """Raise each as a warning, in the name of whoever called the public function."""
    for message in messages:
        warnings.warn(message, JaxscaleWarning, stacklevel=3)
