"""The log formats. Each module here has a `FORMAT`, unless its name starts with an underscore."""

import pkgutil
from importlib import import_module

from jaxscale.readers.logs.log import Format


def find_formats() -> list[Format]:
    """Every format, in the order that they are tried: by priority, then by module name."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    formats = [import_module(f"{__name__}.{name}").FORMAT for name in names if name[0] != "_"]
    return sorted(formats, key=lambda format: -format.priority)


FORMATS = find_formats()
