"""What a framework can run, and its lines. A module has its framework's name, and a `LAUNCHER`."""

import pkgutil
from importlib import import_module

from jaxscale.planning.launchers._launcher import Launch, Launcher
from jaxscale.planning.launchers._mesh import MESH

__all__ = ["LAUNCHERS", "MESH", "Launch", "Launcher"]

LAUNCHERS: dict[str, Launcher] = {
    module.name: import_module(f"{__name__}.{module.name}").LAUNCHER
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
