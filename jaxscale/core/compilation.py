"""`jit` on the host in float64, with its programs kept in the user's cache folder.

Two steps are slow in a new process. `jax.export` saves the tracing, until a source file changes.
JAX's compilation cache saves the compiling, until the traced program itself changes.
"""

import hashlib
import os
import stat
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import platformdirs
from jax import export
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxscale.core.errors import JaxscaleError, JaxscaleWarning
from jaxscale.core.numerics import host_float64
from jaxscale.core.storage import write_atomically

_KEEP_SECONDS = 30 * 86400
# On programs this small, XLA's newer code generators double the compile time and gain nothing, and
# handing operations to other threads costs more than running them.
_QUICK: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_cpu_multi_thread_eigen": False,
}
_building = threading.RLock()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` for a function of pytrees, run on the host in float64. It returns NumPy arrays.

    A function made at run time is traced in every process, since its name does not identify it.
    """
    programs: dict[Any, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        with host_float64() as device:
            if device is None or jax.config.values["jax_disable_jit"]:
                return jax.device_get(jax.jit(function)(*arguments))
            leaves, tree = jax.tree.flatten(arguments)
            leaves = [np.asarray(leaf) for leaf in leaves]
            signature = (tree, device.id, *((leaf.shape, leaf.dtype) for leaf in leaves))
            with _building:
                if signature not in programs:
                    programs[signature] = _build(function, tree, leaves)
            return jax.tree.map(np.asarray, programs[signature](*leaves))

    return call


def cache_folder() -> Path | None:
    """JAXSCALE_CACHE, or the user's cache folder. None if it is off, unusable or not private."""
    chosen = os.environ.get("JAXSCALE_CACHE", platformdirs.user_cache_dir("jaxscale"))
    if not chosen:
        return None
    folder = Path(os.path.realpath(chosen))
    try:
        for path in [*reversed(folder.parents), folder]:
            path.mkdir(mode=0o700, exist_ok=True)
            if _others_can_write(path, is_parent=path != folder):
                message = (
                    f"other users can write to {path}, so no compiled program is kept in {folder}. "
                    "For a quicker start, set JAXSCALE_CACHE to a new folder of your own."
                )
                warnings.warn(message, JaxscaleWarning, stacklevel=1)
                return None
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _others_can_write(folder: Path, is_parent: bool) -> bool:
    if os.name != "posix":
        return False
    status = folder.stat()
    # In a sticky parent, such as /tmp, nobody can replace another user's folder.
    sticky = is_parent and status.st_mode & stat.S_ISVTX
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky
    return bool(shared) or status.st_uid not in (0, os.geteuid())


def _build(function: Callable[..., Any], tree: Any, leaves: list[np.ndarray]) -> Any:
    """The program for `function`, which takes the leaves of its arguments."""
    folder, name = cache_folder(), getattr(function, "__qualname__", "<anonymous>")

    def jaxscale_program(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves))

    program = jax.jit(jaxscale_program)
    if folder and name.isidentifier() and function.__module__.startswith("jaxscale."):
        call = function.__module__, tree, [(leaf.shape, leaf.dtype) for leaf in leaves]
        key = hashlib.sha256(_sources() + repr(call).encode()).hexdigest()[:24]
        program = _exported(program, leaves, folder / f"{name}-{key}.export")
    lowered, options = program.lower(*leaves), _quick_options()
    if folder:
        try:
            with _compilation_cache(folder):
                return lowered.compile(options)
        except Exception:  # a damaged entry, which JAX never replaces, or a full disk
            _remove_programs(folder, older_than=0)
    with _compilation_cache(None):
        return lowered.compile(options)


def _exported(program: Any, leaves: list[np.ndarray], path: Path) -> Any:
    """`program`, traced only if `path` does not hold it yet."""
    for kind in tuple.__subclasses__():
        if kind.__module__.startswith("jaxscale."):
            with suppress(ValueError):  # already registered
                export.register_namedtuple_serialization(kind, serialized_name=repr(kind))
    try:
        traced = export.deserialize(bytearray(zlib.decompress(path.read_bytes())))
    except (OSError, ValueError, zlib.error):
        _remove_programs(path.parent, older_than=_KEEP_SECONDS)
        try:
            traced = export.export(program, platforms=["cpu"])(*leaves)
            write_atomically(path, zlib.compress(traced.serialize()))
        except (JaxscaleError, ValueError):  # no room, or a program that cannot be exported
            return program

    def jaxscale_program(*leaves: Any) -> Any:
        return traced.call(*leaves)

    return jax.jit(jaxscale_program)


@contextmanager
def _compilation_cache(folder: Path | None) -> Iterator[None]:
    """Point JAX's cache at `folder`, and afterwards put back the caller's settings."""
    ours = {
        "jax_compilation_cache_dir": folder and str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",
        "jax_raise_persistent_cache_errors": True,
    }
    callers = {name: jax.config.values[name] for name in ours}

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    apply(ours)
    try:
        yield
    finally:
        apply(callers)


def _remove_programs(folder: Path, older_than: float) -> None:
    for path in [*folder.glob("*-*.export"), *folder.glob("jit_jaxscale_program-*")]:
        with suppress(OSError):
            if path.stat().st_mtime <= time.time() - older_than:
                path.unlink()


@cache
def _sources() -> bytes:
    """A digest of all that tracing depends on, apart from the arguments."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(f"{jax.__version__} {optax.__version__}".encode() + code).digest()


@cache
def _quick_options() -> dict[str, Any]:
    """Those of `_QUICK` that this XLA has."""
    probe, accepted = jax.jit(lambda x: x).lower(np.float32(0)), {}
    for name, value in _QUICK.items():
        with suppress(jax.errors.JaxRuntimeError):
            probe.compile({name: value})
            accepted[name] = value
    return accepted
