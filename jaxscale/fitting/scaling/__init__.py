"""Fit Amdahl's law and the step-time model to one job at several sizes. `Trend` predicts."""

from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.training import TrainingFit, fit_training

__all__ = ["Job", "Runs", "TrainingFit", "fit_training"]
