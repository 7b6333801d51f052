"""The fit of one job's runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.layout import Layout
from jaxscale.core.model import Model
from jaxscale.fitting.scaling.amdahl import Amdahl, fit_amdahl
from jaxscale.fitting.scaling.bandwidth import LayoutBandwidth, by_layout
from jaxscale.fitting.scaling.evaluation import at_point, over_draws, take
from jaxscale.fitting.scaling.inference import infer, run_noise, with_run_noise
from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.observations import Anchors
from jaxscale.fitting.scaling.priors import Priors, learned_priors
from jaxscale.fitting.scaling.reference import curve_positions, curve_rows, scaling_curve
from jaxscale.fitting.scaling.stacking import blend, last_sizes, with_middle_rule
from jaxscale.laws.parameters import Parameters, to_parameters
from jaxscale.laws.timing import Step

_OUTLYING = 0.08  # in log time: a run nearer the fit than this is never called an outlier


@dataclass(frozen=True, eq=False)
class TrainingFit:
    """Amdahl's law and the step-time model, fitted to one job.

    Attributes:
        runs: every run, in the table's order.
        curve: one run for each device count, at one batch, outliers left out.
        outliers: a mask of the runs that look bad.
        layout: how the largest run was spread, which predictions keep unless told otherwise.
        best: the best fit.
        draws: draws of one future run: `posterior` with the noise between runs.
        posterior: draws of the job itself.
        noise: for each draw, the scatter of one run that is all compute.
        anchors: the benchmarked all-reduce times that were fitted beside the runs.
    """

    job: Job
    runs: Runs
    curve: Runs
    outliers: np.ndarray
    model: Model
    layout: Layout
    cluster: Cluster
    best: Coefficients
    draws: Coefficients
    posterior: Coefficients
    noise: np.ndarray
    anchors: Anchors | None
    amdahl: Amdahl
    bandwidths: tuple[LayoutBandwidth, ...]
    converged: bool

    @cached_property
    def carried_best(self) -> Coefficients:
        """The best fit, which goes on past the runs as the draws do."""
        rules = self.posterior.continuation
        return with_middle_rule(self.job, self.runs, self.best, rules) if rules else self.best

    def at_best_fit(self, layout: Layout) -> Step:
        """Each layout's step."""
        return at_point(self.best, self.model, layout, self.cluster)

    def over_draws(self, layout: Layout, draws: Coefficients | None = None) -> Step:
        """Each layout's step under each of `draws`, by default those of one future run."""
        return over_draws(draws or self.draws, self.model, layout, self.cluster)

    def as_parameters(self, coefficients: Coefficients) -> Parameters:
        """The job under `coefficients`, as the flat tuple that `laws.step_time` takes."""
        parameters = to_parameters(coefficients, self.model, self.layout, self.cluster)
        tokens_per_unit = {"tokens/s": 1, "samples/s": self.job.sequence_length}.get(self.job.unit)
        if tokens_per_unit is None:
            return parameters
        tokens = np.full(
            np.shape(parameters.sample_time), tokens_per_unit * self.job.units_per_sample
        )
        return parameters._replace(tokens_per_sample=tokens)

    @property
    def on_curve(self) -> np.ndarray:
        """For each point of `curve`, the position of a run with its layout."""
        kept = np.flatnonzero(kept_rows(self.job, self.runs, self.outliers))
        return kept[curve_positions(self.runs.take(kept))]

    @property
    def boundary_measured(self) -> bool:
        """Whether any run or benchmark sent gradients between nodes."""
        crossing = (self.runs.nodes > 1) & (self.runs.devices > self.job.model_parallel)
        return bool(crossing.any() or (self.anchors and (self.anchors.nodes > 1).any()))


def usual_layout(runs: Runs) -> Layout:
    """The largest run's layout."""
    return take(runs.layout, runs.devices.argmax())


def kept_rows(job: Job, runs: Runs, outliers: np.ndarray) -> np.ndarray:
    """A mask of the runs that Amdahl's law is fitted to."""
    rows = curve_rows(job, runs)
    return rows & ~outliers if len(np.unique(runs.devices[rows & ~outliers])) > 1 else rows


def _strays(misses: np.ndarray) -> np.ndarray:
    """Runs far outside the others' scatter, such as one bad repeat that the median hid."""
    typical = 1.5 * np.median(np.abs(misses))
    return (np.abs(misses) > max(6 * typical, 2.5 * _OUTLYING)) & (len(misses) > 5)


def fit_training(
    job: Job, runs: Runs, anchors: Anchors | None = None, priors: Priors | None = None
) -> TrainingFit:
    """Fit both models. `priors` replaces the shipped ones, for judging them."""
    priors = priors or learned_priors()
    fitted = infer(job, runs, anchors, priors)
    outliers = (fitted.outlier_posterior > 0.5) & (np.abs(fitted.misses) > _OUTLYING) | _strays(
        fitted.misses
    )
    kept = runs.take(kept_rows(job, runs, outliers))
    amdahl = fit_amdahl(kept.devices, kept.throughput, min(fitted.scatter, 0.1))
    draws = fitted.draws
    if last := last_sizes(job, runs, draws, anchors):
        draws = draws._replace(continuation=blend(last, priors.weights, fitted.exact))
    return TrainingFit(
        job=job,
        runs=runs,
        curve=scaling_curve(kept),
        outliers=outliers,
        model=job.model,
        layout=usual_layout(runs),
        cluster=job.cluster,
        best=fitted.best,
        draws=with_run_noise(draws, fitted.noise * run_noise()),
        posterior=draws,
        noise=fitted.noise,
        anchors=anchors,
        amdahl=amdahl,
        bandwidths=by_layout(job, runs, fitted.draws, anchors),
        converged=fitted.converged and amdahl.converged,
    )
