"""A fit as JSON, so that a stored one predicts the same whatever later priors say."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxscale import laws
from jaxscale.core.coefficients import Coefficients, Continuation
from jaxscale.core.evidence import Estimate
from jaxscale.core.layout import Layout
from jaxscale.fitting.scaling.amdahl import Amdahl
from jaxscale.fitting.scaling.bandwidth import LayoutBandwidth
from jaxscale.fitting.scaling.evaluation import DRAWS, as_matrix
from jaxscale.fitting.scaling.inference import run_noise, with_run_noise
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import Anchors
from jaxscale.fitting.scaling.reference import scaling_curve
from jaxscale.fitting.scaling.training import TrainingFit, kept_rows, usual_layout
from jaxscale.fitting.stored_arrays import pack_array, unpack_array
from jaxscale.laws.parameters import from_parameters


def pack(fit: TrainingFit) -> dict[str, Any]:
    """The `model` section of a stored fit."""
    flat = fit.posterior._replace(drift=None, continuation=None)._asdict()
    names = [name for name, value in flat.items() if value is not None]
    return {
        "coefficients": {name: getattr(fit.best, name) for name in (*names, "drift")},
        "amdahl": fit.amdahl,
        "outliers": np.flatnonzero(fit.outliers),
        "anchors": fit.anchors,
        "layout_fields": Layout._fields,
        "layouts": pack_array(fit.runs.layout, "<f8"),
        "runs": pack_array(fit.runs[1:], "<f8"),
        "draw_fields": names,
        "draws": pack_array([flat[name] for name in names], "<f4"),
        "drift": pack_array(fit.posterior.drift, "<f4"),
        "continuation": fit.posterior.continuation
        and pack_array(fit.posterior.continuation, "<f4"),
        "noise": pack_array(fit.noise, "<f4"),
    }


def _estimate(stored: Mapping[str, Any]) -> Estimate:
    sides = (stored[key] for key in ("value", "low", "high"))
    value, low, high = (None if side is None else float(side) for side in sides)
    return Estimate(value, low, high, stored["status"])


def _job(stored: Mapping[str, Any]) -> Job:
    job = Job(**{**stored, "assumptions": tuple(map(str, stored["assumptions"]))})
    for name, kind in Job.__annotations__.items():
        value = getattr(job, name)
        if name != "assumptions" and not isinstance(value, kind):
            raise ValueError(f"job.{name} is {value!r}")
        unset = value == 0 and name in ("overlap", "pipeline_bubble")
        if type(value) in (int, float) and not unset and not 0 < value < math.inf:
            raise ValueError(f"job.{name} is {value!r}")
    return job


def _draws(model: Mapping[str, Any], kind: Any) -> Any:
    """The stored draws as a `kind`. A later field takes its default, which changes nothing."""
    matrix = unpack_array(model["draws"])
    defaults = {
        name: np.full(matrix.shape[1], value)
        for name, value in kind._field_defaults.items()
        if value is not None
    }
    stored = dict(zip(model["draw_fields"], matrix, strict=True))
    return kind(**defaults | stored | {"drift": unpack_array(model["drift"])})


def _arrays(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.array(value, float) for name, value in fields.items()}


def _version_1(model: Mapping[str, Any], job: Job) -> tuple[Job, Runs, Coefficients, Coefficients]:
    """Version 1 holds `laws.Parameters`, and four fields of each run's layout."""
    devices, nodes, batch, steps, *measured = unpack_array(model["runs"])
    layout = job.layout(devices, nodes=nodes, batch_per_device=batch, accumulation=steps)
    runs = Runs(Layout(*as_matrix(layout)), *measured)

    def converted(parameters: laws.Parameters) -> Coefficients:
        found = from_parameters(parameters, job.model, usual_layout(runs), job.cluster)
        return found._replace(reference_flops=np.full_like(found.sample_time, job.cluster.flops))

    best = converted(laws.Parameters(**_arrays(model["parameters"])))
    job = job._replace(scaling_assumed=any("--scaling" in note for note in job.assumptions))
    return job, runs, best, converted(_draws(model, laws.Parameters))


def _named(model: Mapping[str, Any], job: Job) -> tuple[Job, Runs, Coefficients, Coefficients]:
    """Later versions hold `Coefficients` and `Layout` by the names of their fields."""
    layout = Layout(
        **dict(zip(model["layout_fields"], unpack_array(model["layouts"]), strict=True))
    )
    runs = Runs(Layout(*as_matrix(layout)), *unpack_array(model["runs"]))
    return job, runs, Coefficients(**_arrays(model["coefficients"])), _draws(model, Coefficients)


def unpack(document: Mapping[str, Any]) -> TrainingFit:
    """The fit in a stored document. Damage raises KeyError, TypeError, ValueError or zlib.error."""
    model = document["model"]
    read = _version_1 if document["version"] == 1 else _named
    job, runs, best, posterior = read(model, _job(document["job"]))
    if rules := model.get("continuation"):
        posterior = posterior._replace(continuation=Continuation(*unpack_array(rules)))
    noise = unpack_array(model["noise"])
    point, drawn = jax.tree.leaves(best), jax.tree.leaves(posterior)
    shapes = [np.shape(leaf) for leaf in (*point, *[0] * len(posterior.continuation or ()))]
    if [(DRAWS, *shape) for shape in shapes] != [leaf.shape for leaf in drawn]:
        raise ValueError("the best fit does not match the draws")
    numbers = (*point, *drawn, *runs.layout, runs.step_time, runs.throughput)
    if not all(np.isfinite(leaf).all() for leaf in numbers):
        raise ValueError("a parameter is not a number")
    outliers = np.isin(np.arange(len(runs.devices)), model["outliers"])
    law, anchors = model["amdahl"], model["anchors"]
    return TrainingFit(
        job=job,
        runs=runs,
        curve=scaling_curve(runs.take(kept_rows(job, runs, outliers))),
        outliers=outliers,
        model=job.model,
        layout=usual_layout(runs),
        cluster=job.cluster,
        best=best,
        draws=with_run_noise(posterior, noise * run_noise()),
        posterior=posterior,
        noise=noise,
        anchors=anchors and Anchors(*(np.array(anchors[key], float) for key in Anchors._fields)),
        amdahl=Amdahl(
            _estimate(law["serial_fraction"]),
            _estimate(law["max_speedup"]),
            float(law["least_squares"]),
            float(law["one_device"]),
            bool(law["converged"]),
        ),
        bandwidths=tuple(
            LayoutBandwidth(int(row["devices"]), int(row["nodes"]), _estimate(row["bandwidth"]))
            for row in document["bandwidth_by_layout"]
        ),
        converged=bool(document["converged"]),
    )
