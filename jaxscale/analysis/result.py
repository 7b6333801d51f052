"""The result of a fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxscale import laws
from jaxscale.analysis import anchors, document, words
from jaxscale.core import storage
from jaxscale.core.columns import SIZES
from jaxscale.core.errors import InputError, warn
from jaxscale.core.evidence import UNKNOWN, Bandwidth, Estimate, Finding
from jaxscale.core.results import ChartedResult
from jaxscale.core.tables import Doubt, Measurements
from jaxscale.diagnosis import findings, paces, utilisation
from jaxscale.diagnosis.checks import SelfCheck, self_check
from jaxscale.diagnosis.memory import impossible_memory, unexplained_peak
from jaxscale.diagnosis.ranks import RankDiagnosis, diagnose_ranks
from jaxscale.fitting import choice, prediction
from jaxscale.fitting.allreduce.fit import CollectiveFit
from jaxscale.fitting.allreduce.words import headline
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request
from jaxscale.fitting.scaling import TrainingFit
from jaxscale.fitting.scaling.bandwidth import allreduce_time, summarise
from jaxscale.fitting.scaling.observations import Anchors
from jaxscale.fitting.scaling.trend import Trend
from jaxscale.fitting.transformer import TransformerFit
from jaxscale.readers import doubts


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(ChartedResult):
    """What a set of measurements says about scaling. `fit` and `load` return one.

    Attributes:
        measurements: what was read.
        training: the fit of one job at several sizes, which gives the serial fraction, the
            bandwidth and the causes of a loss.
        transformer: the fit of runs whose models' shapes are known.
        posterior: the one of those two that every prediction comes from.
        upgrades: what changed in opening an older file.
    """

    measurements: Measurements
    training: TrainingFit | None
    collective: CollectiveFit | None
    link: float | None
    transformer: TransformerFit | None = None
    posterior: Posterior | None = None
    stored_check: SelfCheck | None = None
    upgrades: tuple[str, ...] = ()

    @property
    def _training(self) -> TrainingFit:
        if self.training is None:
            raise InputError(
                "this fit holds no training runs of one layout on two or more device counts, which "
                "this needs. Fit again with such runs."
            )
        return self.training

    @property
    def _trend(self) -> Trend:
        return Trend(self._training, self.measurements.runs)

    @property
    def serial_fraction(self) -> Estimate:
        """The s of Amdahl's law."""
        return UNKNOWN if self.training is None else self.training.amdahl.serial_fraction

    @property
    def max_speedup(self) -> Estimate:
        """Amdahl's ceiling, 1 / s."""
        return UNKNOWN if self.training is None else self.training.amdahl.max_speedup

    @property
    def bandwidth(self) -> Bandwidth:
        """Effective all-reduce bandwidth inside and between nodes, in bytes a second."""
        own = summarise(() if self.training is None else self.training.bandwidths)
        if self.collective is None:
            return own
        pairs = zip(own, self.collective.bandwidth, strict=True)
        if self.collective.traced:  # these are the same runs, with their collectives timed apart
            pairs = zip(self.collective.bandwidth, own, strict=True)
        return Bandwidth(*(a if a.status == "measured" or b == UNKNOWN else b for a, b in pairs))

    @property
    def parameters(self) -> laws.Parameters:
        """The best fit, for `laws.step_time`."""
        return self._training.as_parameters(self._training.carried_best)

    @property
    def draws(self) -> laws.Parameters:
        """Parameters along a leading axis. With no shape, predictions are their quantiles."""
        return self._training.as_parameters(self._training.draws)

    @cached_property
    def diagnosis(self) -> RankDiagnosis | None:
        """The split of the gap to ideal scaling, where parts of a step were timed."""
        found = diagnose_ranks(self.measurements.runs, self.measurements.ranks)
        return found if found.gaps else None

    @cached_property
    def _paces(self) -> dict[Finding, str]:
        return dict(paces.findings(self.measurements))

    @cached_property
    def _benchmarked(self) -> Anchors | None:
        return anchors.benchmarked(self._training.job, self.collective, self.measurements)

    @property
    def _decisive_doubt(self) -> Doubt | None:
        """A reading that makes the job look slow, where another is as plausible."""
        curve = None if self.training is None else self.training.curve
        slow = curve is not None and curve.throughput[-1] < words.GAINS * curve.throughput[0]
        codes = ("no_batch", "whole_job") if slow else ("no_batch",)
        return next((one for one in self.measurements.doubts if one.code in codes), None)

    @cached_property
    def _standings(self) -> tuple[utilisation.Standing, ...]:
        fit = self.transformer
        return () if fit is None else utilisation.standings(fit.runs, fit.step_times)

    @cached_property
    def _utilisation(self) -> list[Finding]:
        fit = self.transformer
        if fit is None or (outcomes := fit.calibration.outcomes) is None:
            return []
        slow = utilisation.findings(fit.runs, self._standings, outcomes)
        return impossible_memory(fit.calibration) + slow

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What the data show, the largest cause first."""
        found = list(self.diagnosis.findings) if self.diagnosis else []
        if self.training and self.posterior and not self._decisive_doubt:
            # Ranks tell the whole story. A log's timers tell a part, and the curve the rest.
            if not found or not len(self.measurements.ranks):
                by_curve = findings.causes(self.training, self.posterior, self.measurements.runs)
                found = findings.joined(found, by_curve)
            found += findings.remarks(self.training)
            odd = anchors.disagreement(self.training.job, self.training.runs, self._benchmarked)
            found += [odd] if odd else []
        if self._utilisation:
            said = {"healthy", *(finding.code for finding in self._utilisation)}
            found = self._utilisation + [finding for finding in found if finding.code not in said]
        if self._paces:
            found = [*self._paces, *(finding for finding in found if finding.code != "healthy")]
        found += findings.transport(self.measurements.runs)
        if self.collective is not None:
            codes = {finding.code for finding in found if finding not in self._paces}
            found += [f for f in self.collective.findings(self.link) if f.code not in codes]
        return tuple(found)

    @cached_property
    def self_check(self) -> SelfCheck | None:
        """The largest run, predicted from the others. None with under three device counts."""
        if self.training is None or self.posterior is None:
            return None
        return self.stored_check or self_check(self.posterior, self.training)

    @property
    def _converged(self) -> bool:
        return all(part.converged for part in (self.training, self.posterior) if part)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What deserves a look in the input or the fit."""
        said = {change.warning for change in paces.slowdowns(self.measurements)}
        found = [*self.upgrades, *(one for one in self.measurements.warnings if one not in said)]
        if self.collective is not None:
            found += self.collective.warnings
        if self.transformer is not None:
            found += unexplained_peak(self.transformer.calibration)
        if not self._converged:
            found.append(
                "The fit did not converge, so do not rely on it. Check the runs' columns, and that "
                "no other job is mixed in."
            )
        if self.training is None:
            if self.transformer and np.any(self.transformer.table.get("emulated", False)):
                found.append("A CPU's times say nothing of accelerators: the model alone predicts.")
            worst = choice.misses(self.posterior).max(initial=0) if self.posterior else 0
            if worst > 2 * choice.MISSED:
                found.append(
                    f"The fit misses one of its own runs by {np.expm1(worst):.0%}: something that "
                    "it does not know of set that run's speed. Check its columns, and repeat it."
                )
            return tuple(found)
        devices, outliers = self.training.runs.devices, self.training.outliers
        largest = devices.max()
        if largest > self.training.curve.devices[-1] and outliers[devices == largest].all():
            found.append(
                f"The largest run, on {largest:,.0f} devices, is set aside as an outlier. If it is "
                "what that size really gives, the predictions are wrong. Repeat it."
            )
        if self.training.job.emulated:
            found.append("The devices were emulated on a CPU: this says nothing of accelerators.")
        if self.collective and not self.collective.traced and self._benchmarked is None:
            missing = self.training.job.missing_for_bandwidth or "a larger benchmark"
            found.append(f"The all-reduce times do not inform the predictions without {missing}.")
        return tuple(found)

    def predict(
        self,
        devices: Any = None,
        nodes: Any = None,
        batch_per_device: Any = None,
        accumulation: Any = None,
        global_batch: Any = None,
        level: float = 0.9,
        *,
        layouts: pd.DataFrame | storage.PathLike | None = None,
        **columns: Any,
    ) -> pd.DataFrame:
        """Median throughput, with `low` and `high` at `level`, a row a layout.

        Each argument is a whole number or one for each layout. `devices` defaults to 2, 4 and 8
        times the largest run, `nodes` to full ones, and the batch to the runs' own kind of
        scaling. `global_batch` is held fixed, with the accumulation worked out.

        Where the model's shape is known, the rows also give memory, and any layout can be asked
        for: as `layouts`, a table with the columns of the runs table; or as `columns` that hold for
        every row, such as `tensor_parallel`, `model` or `hardware`. What is not said is as in the
        largest run.
        """
        sizes = devices, nodes, batch_per_device, accumulation, global_batch
        posterior, share = self.posterior or self._trend, prediction.parse_level(level)
        rows = request(posterior, layouts, **dict(zip(SIZES, sizes, strict=True)), **columns)
        doubts = [one.message for one in self._utilisation if one.code == "impossible_memory"]
        warn(doubts + prediction.cautions(posterior, rows))
        return pd.DataFrame(prediction.predict(posterior, rows, share))

    def allreduce_time(self, size_bytes: Any, devices: Any, nodes: Any) -> np.ndarray:
        """Seconds for one all-reduce. Arrays broadcast."""
        if self.collective is not None:
            return self.collective.allreduce_time(size_bytes, devices, nodes)
        fit = self._training
        if missing := fit.job.missing_for_bandwidth:
            raise InputError(f"the bandwidth is unknown. Fit again with {missing}.")
        if np.max(nodes) > 1 and not fit.boundary_measured:
            raise InputError("no run sent gradients between nodes. Add one on two nodes.")
        return allreduce_time(fit.job, fit.posterior, size_bytes, devices, nodes)

    def to_dict(self, **layout: Any) -> dict[str, Any]:
        """The JSON document. Keywords choose its predictions, as in `predict`."""
        return storage.plain(self._document(**layout))

    def _document(self, **layout: Any) -> dict[str, Any]:
        read, sections = self.measurements, dict(document.WITHOUT_TRAINING)
        asked = {name: value for name, value in layout.items() if value is not None}
        if asked or self.posterior:
            posterior = self.posterior or self._trend
            sections |= document.training_sections(posterior, self.training, read.runs, asked)
        shaped = self.transformer and document.transformer_section(
            self.transformer, self._standings
        )
        sections["transformer"] = shaped and shaped | sections["transformer"]
        missing = self.training and self.training.job.missing_for_bandwidth
        return {
            **storage.header(document.FORMAT),
            "verdict": self._verdict,
            "serial_fraction": self.serial_fraction,
            "max_speedup": self.max_speedup,
            "bandwidth": self.bandwidth,
            "bandwidth_note": f"give {missing}" if missing and UNKNOWN in self.bandwidth else None,
            "findings": self.findings,
            "self_check": self.self_check,
            "converged": self._converged,
            "input_warnings": read.warnings,
            "doubts": read.doubts,
            "changes": read.changes,
            "set_aside": read.set_aside,
            "link": self.link,
            "runs": read.runs,
            "diagnosis": self.diagnosis and self.diagnosis.to_dict(),
            "ranks": read.ranks,
            "collectives": read.collectives,
            "other_collectives": read.other_collectives,
            "collective_model": self.collective and self.collective.to_dict(),
            **sections,
            "warnings": [*self.warnings, *sections["warnings"]],
        }

    @property
    def _verdict(self) -> str:
        if self._decisive_doubt is not None:
            return f"These runs cannot tell yet. {doubts.sentence(self._decisive_doubt)}"
        return " ".join([*list(self._paces.values())[:1], self._grade])

    @property
    def _grade(self) -> str:
        codes = [finding.code for finding in self.findings if finding not in self._paces]
        alarms = self.diagnosis.alarms if self.diagnosis else ()
        if self.transformer is not None and (self.training is None or self._utilisation):
            is_sound = not (alarms or self._paces)
            grade = utilisation.verdict(
                self._standings, self.transformer.step_times, codes, is_sound
            )
            return f"{words.timed_verdict(alarms[0])} {grade}" if alarms else grade
        curve = None if self.training is None else self.training.curve
        if self.diagnosis and (curve is None or len(curve.devices) < 2):
            return words.timed_verdict(alarms[0] if alarms else self.diagnosis.gaps[0])
        if self.training is None and self.collective is not None:
            return words.allreduce_verdict(self.bandwidth) + headline(
                self.findings, self.collective.sweeps, self.link
            )
        return words.scaling_verdict(curve, codes[0] if codes else None)

    def _inputs(self) -> list[str]:
        return [file["path"] for file in self.measurements.files]

    def __repr__(self) -> str:
        return f"<FitResult: {self._verdict}>"
