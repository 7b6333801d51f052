"""Fit Amdahl's law and the step-time model to runs, and predict from them."""

from jaxscale.fitting.scaling.job import Job, Runs
from jaxscale.fitting.scaling.prediction import predict
from jaxscale.fitting.scaling.training import TrainingFit, fit_training

__all__ = ["Job", "Runs", "TrainingFit", "fit_training", "predict"]
