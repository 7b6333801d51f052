"""A user's law: checked once, then evaluated and fitted as compiled programs on the host."""

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxscale.core.compilation import compiled
from jaxscale.core.errors import InputError
from jaxscale.core.numerics import host_float64
from jaxscale.fitting.custom.solver import Solution, solve

LawFunction = Callable[[dict[str, Any], dict[str, Any]], Any]
Columns = dict[str, np.ndarray]

# Fits are made this many at a time, so that one program serves for any multiple of it.
FITS_AT_ONCE = 200


class Law(NamedTuple):
    """A function, the names of its parameters, and the columns that it reads."""

    function: LawFunction
    names: tuple[str, ...]
    columns: tuple[str, ...]

    def log_throughput(self, position: Any, runs: Columns) -> jax.Array:
        """The law's log throughput, with the parameters as one vector. Call it inside `jit`."""
        return jnp.log(self.function(dict(zip(self.names, position, strict=True)), dict(runs)))

    def evaluate(self, positions: np.ndarray, runs: Columns) -> np.ndarray:
        """The log throughput: a row for each position, a column for each run."""
        return _program(_evaluate, self)(positions, runs)

    def jacobian(self, position: np.ndarray, runs: Columns) -> np.ndarray:
        """Of the log throughput: a row for each run, a column for each parameter."""
        return _program(_jacobian, self)(position, runs)

    def fit(
        self,
        starts: np.ndarray,
        targets: np.ndarray,
        runs: Columns,
        bounds: np.ndarray,
        tolerance: float,
    ) -> Solution:
        """Fit each row of log throughputs in `targets`, from that row of `starts`."""
        starts, targets = (x.reshape(-1, FITS_AT_ONCE, x.shape[-1]) for x in (starts, targets))
        fit = _program(_fit, self)
        parts = [fit(*pair, runs, bounds, tolerance) for pair in zip(starts, targets, strict=True)]
        return Solution(*map(np.concatenate, zip(*parts, strict=True)))


@lru_cache(maxsize=48)
def _program(function: Callable[..., Any], law: Law) -> Callable[..., Any]:
    """`function` compiled for one law, and kept so that the next table reuses it."""
    return compiled(partial(function, law))


def _evaluate(law: Law, positions: jax.Array, runs: Columns) -> jax.Array:
    return jax.vmap(law.log_throughput, (0, None))(positions, runs)


def _jacobian(law: Law, position: jax.Array, runs: Columns) -> jax.Array:
    return jax.jacfwd(law.log_throughput)(position, runs)


def _fit(
    law: Law, starts: Any, targets: Any, runs: Columns, bounds: Any, tolerance: Any
) -> Solution:
    def fit_one(pair: tuple[jax.Array, jax.Array]) -> Solution:
        start, target = pair
        low, high = bounds
        return solve(lambda at: law.log_throughput(at, runs) - target, start, low, high, tolerance)

    return jax.lax.map(fit_one, (starts, targets))


class _Watched(UserDict):
    """A dict that notes which keys are read, and explains one that it lacks."""

    def __init__(self, values: Mapping[str, Any], kind: str, remedy: str) -> None:
        super().__init__(values)
        self.kind, self.remedy, self.read = kind, remedy, set[str]()

    def __getitem__(self, key: str) -> Any:
        if key not in self.data:
            known = ", ".join(self.data)
            raise InputError(
                f"law: reads the {self.kind} {key!r}, which is not among {known}. {self.remedy}"
            )
        self.read.add(key)
        return self.data[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self.data else default


def trace_law(function: LawFunction, start: dict[str, float], runs: Columns, rows: int) -> Law:
    """Refuse a function that cannot be compiled or has the wrong shape, and find its columns."""
    if not callable(function):
        raise InputError(f"law: {function!r:.60} is no function. Give law(parameters, runs) first.")
    read: set[str] = set()

    def watched(parameters: dict[str, Any], columns: dict[str, Any]) -> Any:
        remedy = "For a column of your own, give a DataFrame that has `devices` and `throughput`."
        table = _Watched(columns, "column", remedy)
        result = function(_Watched(parameters, "parameter", "Add it to start."), table)  # type: ignore[arg-type]
        read.update(table.read)
        return result

    try:
        with host_float64():
            result = jax.eval_shape(watched, start, runs)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"law: JAX cannot compile it ({type(error).__name__}). Use jax.numpy in place of numpy "
            "and math, and jnp.where in place of `if`."
        ) from error
    shape = getattr(result, "shape", None)
    if shape != (rows,):
        found = f"a {type(result).__name__}" if shape is None else f"the shape {shape}"
        raise InputError(
            f"law: returns {found}. Return a throughput for each run: the shape ({rows},)."
        )
    return Law(function, tuple(start), tuple(sorted(read)))


def check_finite(law: Law, position: np.ndarray, runs: Columns, what: str) -> None:
    """Refuse the first run at which the law has no positive throughput, or no gradient."""
    values, slopes = law.evaluate(position[None], runs)[0], law.jacobian(position, runs)
    for row in np.flatnonzero(~np.isfinite(values) | ~np.isfinite(slopes).all(axis=1))[:1]:
        run = ", ".join(f"{name}={column[row]:g}" for name, column in runs.items())
        place = f"at {run} with the {what} parameters"
        if not np.isfinite(values[row]):
            raise InputError(
                f"law: returns NaN, infinity or no positive throughput {place}. Mend the law or "
                "that run, or change start and bounds."
            )
        name = law.names[np.argmin(np.isfinite(slopes[row]))]
        raise InputError(
            f"law: its gradient in {name!r} is NaN or infinite {place}. Start further from where "
            "it takes a root or a log of zero, and keep both branches of a jnp.where finite."
        )
