"""Carry a fit to hardware that it was not measured on, with the doubt that adds."""

from typing import NamedTuple

import numpy as np

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer
from jaxscale.core.cluster import Cluster
from jaxscale.core.coefficients import Coefficients
from jaxscale.core.errors import InputError
from jaxscale.fitting.scaling.evaluation import DRAWS
from jaxscale.fitting.scaling.priors import TYPICAL_LINK_SHARE, link_share, normal_draws
from jaxscale.fitting.scaling.training import TrainingFit

# A job gains less than the ratings do: the ratio of two ratings is raised to a power, whose mean
# and standard deviation these are.
_FLOPS_POWER = 0.8, 0.15
_LINK_POWER = 0.85, 0.15
# Standard deviations of log speed.
_SAME_CHIP, _OTHER_CHIP, _OTHER_MAKER, _STATED_SPEED = 0.07, 0.2, 0.35, 0.1
_OTHER_CLUSTER = 0.05


class Noise(NamedTuple):
    """Standard normal values for each doubt: one a draw, or zeros for the best fit."""

    step: np.ndarray
    sharding: np.ndarray
    speed: np.ndarray
    speed_power: np.ndarray
    intra_node: np.ndarray
    inter_node: np.ndarray


NO_NOISE = Noise(*np.zeros(len(Noise._fields)))


def noise_draws() -> Noise:
    """A value of each doubt for each draw."""
    return Noise(*normal_draws(len(Noise._fields), DRAWS))


def widen(coefficients: Coefficients, log_change: np.ndarray) -> Coefficients:
    """`coefficients` with every step's time multiplied by exp(`log_change`)."""
    drift = np.array(coefficients.drift)
    drift[..., 0] += log_change
    return coefficients._replace(drift=drift)


class Transfer:
    """The move of one fit from `origin` to `target`. `notes` collects what it assumes."""

    def __init__(self, training: TrainingFit, origin: Offer, target: Offer) -> None:
        self.training, self.job = training, training.job
        self.origin, self.target = origin, target
        self.notes: list[str] = []

    @property
    def cluster(self) -> Cluster:
        """The target's ratings, and the fit's where it has none."""
        was, new = self.training.cluster, self.target
        return was._replace(
            flops=new.accelerator.flops if new.accelerator else was.flops,
            intra_node_bandwidth=new.intra_node_bandwidth or was.intra_node_bandwidth,
            link=new.inter_node_bandwidth or was.link,
            devices_per_node=float(new.devices_per_node),
        )

    def apply(self, c: Coefficients, noise: Noise) -> Coefficients:
        """The coefficients on `cluster`."""
        c = self._resize(c)
        rated_speed = self.cluster.flops / self.training.cluster.flops
        c = c._replace(
            reference_flops=c.reference_flops * rated_speed / self._speed(noise),
            intra_node_share=self._share("intra_node", c.intra_node_share, noise.intra_node),
            inter_node_share=self._share("inter_node", c.inter_node_share, noise.inter_node),
        )
        return widen(c, _OTHER_CLUSTER * noise.step) if self.elsewhere else c

    @property
    def elsewhere(self) -> bool:
        """Whether the target is another cluster, and not the measured one with a part changed."""
        old, new = self.origin, self.target
        parts = ("accelerator", "devices_per_node", "intra_node_bandwidth", "inter_node_bandwidth")
        differs = any(getattr(new, part) not in (None, getattr(old, part)) for part in parts)
        return new.name != old.name and (differs or new.relative_speed not in (None, 1))

    def _resize(self, c: Coefficients) -> Coefficients:
        """A smaller node is a measured one partly filled, with its share of the loader's cores."""
        old, new = self.job.devices_per_node, self.target.devices_per_node
        if new >= old:
            return c
        if self.target.inter_node_bandwidth is None:  # with fewer network cards, too
            c = c._replace(inter_node_share=c.inter_node_share * (new / old) ** c.card_scaling)
        crowding = c.contention * (new - 1) / (old - 1)
        return c._replace(contention=crowding, loader_time=c.loader_time * old / new)

    def _speed(self, noise: Noise) -> np.ndarray | float:
        old, new, stated = (
            self.origin.accelerator,
            self.target.accelerator,
            self.target.relative_speed,
        )
        if stated is not None:
            return stated * np.exp(_STATED_SPEED * noise.speed) if stated != 1 else 1.0
        if new is None:
            if self.target.name != self.origin.name:
                self.notes.append("an offer with no accelerator or relative_speed is as measured")
            return 1.0
        if old is None:
            raise InputError(
                f"{self.target.name} has {new.name} devices, and a fit does not know what it was "
                "measured on. Name that with --measured-on, or give offers a relative_speed."
            )
        if new == old:
            return 1.0
        self.notes.append(
            f"compute speed follows peak 16-bit FLOP/s to the power {_FLOPS_POWER[0]}, from "
            f"{old.name}, and the code runs as well there (relative_speed in --offers)"
        )
        spread = _OTHER_CHIP if new.flops != old.flops else _SAME_CHIP
        spread = spread if new.maker == old.maker else _OTHER_MAKER
        power = _FLOPS_POWER[0] + _FLOPS_POWER[1] * noise.speed_power
        return (new.flops / old.flops) ** power * np.exp(spread * noise.speed)

    def _was_measured(self, link: str) -> bool:
        if link == "inter_node":
            return self.training.boundary_measured
        runs = self.training.runs
        return bool((runs.devices / runs.nodes > self.job.model_parallel).any())

    def _share(self, link: str, fitted: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """The share of its rating that the target's `intra_node` or `inter_node` link reaches."""
        job, cluster = self.job, self.training.cluster
        reached = fitted * (cluster.link if link == "inter_node" else cluster.intra_node_bandwidth)
        old, new = (getattr(offer, f"{link}_bandwidth") for offer in (self.origin, self.target))
        where = "between nodes" if link == "inter_node" else "inside a node"
        if new is None:
            if self.elsewhere:
                self.notes.append(f"the link {where} is as measured, where none is given")
            return fitted
        informed = self._was_measured(link) or (link == "inter_node" and job.link is not None)
        if new == old and (informed or not self.elsewhere):
            return reached / new
        sized = job.gradient_bytes is not None and job.time_known
        if old is not None and (informed or not sized):
            self.notes.append(
                f"bandwidth {where} follows the link's rating to the power {_LINK_POWER[0]}, from "
                f"{units.format_bandwidth(old)}"
            )
            power = np.clip(_LINK_POWER[0] + _LINK_POWER[1] * normal, 0.4, 1)
            share = reached * (new / old) ** power / new
            # No link passes its rating, though a better one is at least as quick as the measured.
            most = np.maximum(1, reached / new) if new > old else 1
            return np.minimum(share, most) if sized else share
        flags = (
            "`jaxscale fit --link` or --measured-on" if link == "inter_node" else "--measured-on"
        )
        if not sized:
            missing = "--batch-per-device" if job.gradient_bytes else "--params"
            raise InputError(
                f"This fit has no bandwidth {where} to set {units.format_bandwidth(new)} against. "
                f"Fit again with {missing}, or name the measured link with {flags}."
            )
        self.notes.append(
            f"the link {where} reaches about {TYPICAL_LINK_SHARE:.0%} of its rating, whatever the "
            "measured one reached" + (f" ({flags})" if informed else "")
        )
        return link_share(normal)
