"""Any layout of a known shape. A plan chooses every degree, sharding, recompute and the batch."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from jaxscale.core import units
from jaxscale.core.catalogue.hardware import Offer, catalogue
from jaxscale.core.columns import DEGREES
from jaxscale.core.errors import InputError
from jaxscale.core.frameworks import GPUS, framework_name, framework_of, options_of
from jaxscale.core.layout import Layout
from jaxscale.fitting import rules
from jaxscale.fitting.blanks import Columns, is_adapted
from jaxscale.fitting.posterior import Posterior
from jaxscale.fitting.request import request, shape_columns
from jaxscale.fitting.rows import Rows, first
from jaxscale.fitting.transformer import traced
from jaxscale.laws.parallelism import AXES
from jaxscale.planning.choices import Choice
from jaxscale.planning.frameworks import ENCODERS, FINE_TUNING, PRE_TRAINING, lacked, plain_launcher
from jaxscale.planning.launchers import LAUNCHERS, MESH, Launch, Launcher
from jaxscale.planning.limits import MAX_BATCH, Excluded, Limits, rentable
from jaxscale.planning.space import ALL_DEVICES, LayoutSpace
from jaxscale.planning.transformer_space import Means, transformer_space
from jaxscale.readers.keywords import global_batch_of

_USUAL_MOST_NODES = 4096
_USUAL_SEQUENCE_LENGTH, _USUAL_BATCH_TOKENS = 4096, 4 * 2**20
_FEWEST_STEPS = 1000  # with less work than this, the usual batch is too large
_FINE_TUNING_BATCH, _FEW_DEVICES = 64, 8
_PRE_TRAINING_TOKENS = 10  # for each parameter. Fewer make a fine-tune.
_HOST_MEMORY = 1.2  # a cloud's host is taken to have this many times its devices' memory
_LARGE_DEVICE, _LARGE_HOST = 64 * 2**30, 140 * 2**30  # and this much for each large device
# DeepEP crosses nodes by InfiniBand or RoCE, which these lack.
_NO_INFINIBAND = re.compile(r"aws |gcp a3-(?:high|mega)")
# The columns that the search sets, at values that make a first description unambiguous.
_CHOSEN = {
    **dict.fromkeys((*(axis.column for axis in AXES), "virtual_stages"), 1),
    **dict.fromkeys(("sharding", "recompute", "offload"), "none"),
    **dict.fromkeys(("shard_size", "pipeline_schedule", "expert_tensor_parallel")),
    **dict.fromkeys(("expert_overlap", "expert_dispatcher")),
}


def _shared_evenly(batch: int, devices: int) -> int:
    """The batch near `batch` that needs no odd degree of parallelism on `devices`."""
    while devices > batch and devices % 2 == 0:
        devices //= 2
    return max(round(batch / devices), 1) * devices


class AnyLayout:
    """The layouts that can be launched. A layout column among the limits holds that choice."""

    free = True

    def __init__(self, posterior: Posterior, limits: Limits, has_critical_batch: bool) -> None:
        self.posterior, self.limits, self._notes = posterior, limits, list[str]()
        job = {**posterior.usual.columns, **limits.columns}
        shape = shape_columns(limits.columns) if "model" in limits.columns else job
        self._traced = bool(shape.get("traced_precision"))
        own_length = 1 if self._traced else shape.get("patches")
        usual = min(round(shape.get("positions") or _USUAL_SEQUENCE_LENGTH), _USUAL_SEQUENCE_LENGTH)
        if "sequence_length" not in job and not own_length:
            self._notes.append(f"sequences of {usual:,} tokens (--sequence-length)")
        length = round(job.get("sequence_length", own_length or usual))
        self._in_samples = bool(own_length)
        precision = traced.PRECISIONS.get(shape.get("traced_precision"), "bf16")
        self._fine_tunes = is_adapted(job) or (limits.devices or math.inf) <= _FEW_DEVICES
        self._tokens = limits.tokens or (limits.samples or 0) * length
        batch, is_free = self._batch(length, has_critical_batch)
        self.base_batch, self.global_batch = float(batch), None if is_free else batch
        self.max_nodes = limits.max_nodes or _USUAL_MOST_NODES
        self._notes += [f"{precision} (--precision)"] * ("precision" not in job)
        self._held = {name: value for name, value in limits.columns.items() if name in _CHOSEN}
        self._job, self._spaces = job, dict[str, LayoutSpace]()
        self._columns: dict[str, Any] = {
            "sequence_parallel": 1,
            "flash_attention": int(job.get("flash_attention", 1)),
            "precision": job.get("precision", precision),
            "sequence_length": None if self._traced else length,
            **limits.columns,
            **_CHOSEN,
            # Some frameworks widen their state when it is sharded.
            "sharding": "none" if limits.devices == 1 else "fsdp",
            **dict.fromkeys(("devices", "batch_per_device", "accumulation"), 1),
        }
        on_any_device: dict[str, Any] = self._columns | {"precision": None, "weight_dtype": None}
        row = request(posterior, **on_any_device)
        traced.settle(Columns({name: [one] for name, one in limits.columns.items()}), row.model)
        self._check_held(row)
        self._is_decoder = bool(row.model.causal[0] and row.model.vocab[0])
        self._frameworks = self._suitable(row)
        self._is_plain = not self._is_decoder or self._has_no_lines()

    def _has_no_lines(self) -> bool:
        """Whether the runs did what their framework's launcher cannot, as a wrapper may allow."""
        usual, origin = self.posterior.usual, self.posterior.origin
        run, name = self.posterior.runs.take(usual.curve[-1:]), self._frameworks[0]
        if not (origin and name in LAUNCHERS and run.framework[0] == name):
            return False
        job = {"precision": "bf16", "flash_attention": 1, **_CHOSEN}
        job |= {"sequence_length": round(run.layout.sequence_length[0]), **usual.columns}
        return bool(LAUNCHERS[name].refusal(first(run.model), origin.accelerator, job))

    def _launcher(self, name: str) -> Launcher:
        if self._traced and framework_of(name).compiled:
            return MESH
        return plain_launcher(name) if self._is_plain or name not in LAUNCHERS else LAUNCHERS[name]

    def _suitable(self, row: Rows) -> tuple[str, ...]:
        """The frameworks to try on each offer, in order.

        Runs that name none keep theirs, since what they measured holds only in part for another.
        """
        if self._traced:
            return (str(row.framework[0]),)
        if "framework" in self._job or len(self.posterior.runs):
            return (framework_name(self._job.get("framework", "")),)
        if not self._is_decoder:
            return ENCODERS
        is_small = self._fine_tunes or self.limits.max_nodes == 1
        is_short = self._tokens < _PRE_TRAINING_TOKENS * row.model.params[0]
        return FINE_TUNING if is_adapted(self._job) or (is_small and is_short) else PRE_TRAINING

    def _batch(self, length: int, has_critical_batch: bool) -> tuple[int, bool]:
        """The global batch, and whether a critical batch lets the plan choose another.

        That needs a known batch for the work. A small batch in the runs is taken for a test's.
        """
        limits, runs = self.limits, self.posterior.runs.take(self.posterior.usual.curve[-1:]).layout
        if batch := global_batch_of(limits.global_batch_tokens, length, limits.global_batch):
            if batch > MAX_BATCH:
                raise InputError(
                    f"--global-batch-tokens: {batch:,} sequences are too many. Use fewer."
                )
            return batch, False
        measured = float(np.sum(runs.global_batch * runs.sequence_length))
        if self._in_samples and not (measured or limits.critical_batch):
            raise InputError("Only a language model has a usual batch. Give --global-batch.")
        is_short = self._tokens < _FEWEST_STEPS * _USUAL_BATCH_TOKENS
        is_short |= self._fine_tunes or self._in_samples
        is_kept = measured > (0 if is_short else 0.9 * _USUAL_BATCH_TOKENS)
        is_free = has_critical_batch and (is_kept or not limits.critical_batch)
        if limits.critical_batch and not is_kept:
            batch = 2 ** math.floor(math.log2(min(limits.critical_batch, MAX_BATCH)))
            why = ", within the critical batch (--base-batch lets the plan choose)"
        else:
            usual = _FINE_TUNING_BATCH * length if self._fine_tunes else _USUAL_BATCH_TOKENS
            size = (measured if is_kept else usual) / length
            batch = round(size) if size % 1 == 0 else 2 ** max(round(math.log2(size)), 0)
            batch = batch if is_kept else _shared_evenly(batch, limits.devices or 1)
            test = f", since the runs' {runs.global_batch.sum():,.0f} is a test's" * bool(measured)
            given = "--global-batch" if self._in_samples else "--global-batch-tokens"
            why = f"{', as measured' if is_kept else test} ({given})"
        size_in_words = f"sequences, {units.format_count(batch * length)} tokens"
        if not is_free:
            kind = "samples" if self._in_samples else size_in_words
            self._notes.append(f"a global batch of {batch:,} {kind}{why}")
        return batch, is_free

    def _with_held(self, layout: Layout) -> Layout:
        numbers = Layout.of(devices=1, **self._held)
        return layout._replace(**{name: getattr(numbers, name) for name in self._held})

    def _check_held(self, row: Rows) -> None:
        """Refuse a held choice as `estimate` would, whatever the search chooses for the rest."""
        limits = self.limits
        sizes = {name: getattr(limits, name) or np.nan for name in ("devices", "accumulation")}
        layout = self._with_held(row.layout._replace(**sizes))
        # Other degrees break the fewest rules at 1, but some choices need a pipeline or experts.
        needs = {
            "pipeline_parallel": layout.virtual_stages > 1 or layout.pipeline_schedule > 0,
            "expert_parallel": layout.expert_overlap > 0 and row.model.experts[0] > 0,
            "sharding": True,
        }
        chosen = {name for name, is_needed in needs.items() if is_needed} - self._held.keys()
        rules.misfits(row.replace(layout=layout), self._held.keys(), chosen)
        if limits.devices:
            degrees = {name: [self._held.get(name, 1)] for name in DEGREES}
            rules.check_sizes(Columns({"devices": [limits.devices], **degrees}))

    def row(self, offer: Offer) -> Rows:
        """The job in the first suitable framework that can run it there."""
        chip, precision = offer.accelerator, self._columns["precision"]
        # The kernels for 4-bit weights are written for GPUs.
        if chip and self._job.get("adapter") == "qlora" and chip.maker not in GPUS:
            raise Excluded(f"bitsandbytes does not run on {chip.maker}'s devices (--adapter qlora)")
        if chip and not chip.supports(precision):
            other = "bf16" if chip.supports("bf16") else "fp16"
            raise Excluded(f"the devices have no {precision} (--precision {other})")
        # No framework mends a lack of nodes, or nodes that are filled unequally.
        nodes, devices = rentable(offer, self.limits, self.max_nodes)
        if (devices % nodes).any():
            size = offer.devices_per_node
            raise Excluded(
                f"{devices[0]:,} devices do not spread evenly over {nodes[0]:,} nodes of {size}. "
                f"Give --devices {(nodes[0] - 1) * size} or {nodes[0] * size}"
            )
        *preferred, last = self._frameworks
        for name in preferred:
            with suppress(Excluded, InputError):
                row = self._row(offer, name)
                self._check_held(row)
                self._spaces[offer.name] = self.space(offer, row)
                return row
        return self._row(offer, last)

    def _row(self, offer: Offer, framework: str) -> Rows:
        chip, launcher = offer.accelerator, self._launcher(framework)
        if chip and launcher.makers and chip.maker not in launcher.makers:
            remedy = "trace the model in JAX" if self._traced else "--framework"
            raise Excluded(f"{framework} does not run on {chip.maker}'s devices ({remedy})")
        unmeasured = {k: v for k, v in self._held.items() if k not in self._measured_splits}
        if setting := lacked(framework, unmeasured):
            raise Excluded(f"{framework} has no {setting}. Drop that, or give another --framework")
        columns: dict[str, Any] = self._columns | {"framework": framework or None}
        if framework_of(framework).fused_loss and len(self.posterior.runs):
            columns.setdefault("fused_loss", self._job.get("fused_loss", 1))  # a launch must choose
        is_untried = "expert_parallel" not in self._measured_splits
        if is_untried and _NO_INFINIBAND.match(f"{offer.provider} {offer.name}"):
            columns["expert_dispatcher"] = "all-to-all"
        row = request(self.posterior, hardware=offer, **columns)
        job = {**self._job, **self._columns, **self._held}
        if reason := launcher.refusal(first(row.model), chip, job):
            raise Excluded(reason)
        return row

    @property
    def _measured_splits(self) -> set[str]:
        """The degrees that the runs show their framework to have."""
        runs = self.posterior.runs
        layout = runs.take(runs.framework == self._frameworks[0]).layout
        return {axis.column for axis in AXES if np.any(getattr(layout, axis.column) > 1)}

    def space(self, offer: Offer, row: Rows) -> LayoutSpace:
        if offer.name in self._spaces:
            return self._spaces.pop(offer.name)
        counts = rentable(offer, self.limits, self.max_nodes)[1]
        if not counts.size:
            raise Excluded("no node of it can be had")
        base = self._with_held(first(row.layout)._replace(shard_size=ALL_DEVICES))
        # What the framework cannot vary is held at its plainest.
        framework = str(row.framework[0])
        offered = options_of(framework, is_adapted(self._job))
        splits = {*offered.splits, *self._measured_splits}
        fixed: dict[str, Any] = {axis.column: 1 for axis in AXES if axis.column not in splits}
        if self._traced:
            fixed = {axis.column: 1 for axis in AXES} | {"recompute": "none", "offload": "none"}
        if not (offered.fine_tunes and (self._fine_tunes or self.limits.max_nodes == 1)):
            fixed["offload"] = "none"
        limits = self.limits._replace(columns=fixed | dict(self.limits.columns))
        size = row.cluster.memory[0]
        host = offer.devices_per_node * max(
            _HOST_MEMORY * size, _LARGE_HOST * (size > _LARGE_DEVICE)
        )
        means = Means(
            self._launcher(framework), offered.selective, host if offer.provider else math.inf
        )
        given = counts, limits, self.global_batch, means
        return transformer_space(first(row.model), base, first(row.cluster), *given)

    def particulars(self, choice: Choice, row: Rows, steps: int) -> Choice:
        found = self.posterior.columns(row, np.array([choice.step_time]), 0.9)
        names = "memory", "sequence_length", *Choice._field_defaults.keys() & found.keys()
        figures: dict = {name: np.asarray(found[name]).tolist()[0] for name in names}
        choice = choice._replace(precision=self._columns["precision"], **figures)
        between = max(round(choice.checkpoint_interval / (choice.step_time or 1)), 1)
        parts = first(row.model), first(row.layout), first(row.cluster)
        chip = catalogue().identify(str(row.accelerator[0]))
        launch = Launch(choice, *parts, chip, str(row.label("model")[0]), steps, between)
        launcher = self._launcher(str(row.framework[0]))
        lines = "\n".join(launcher.lines(launch))
        return choice._replace(launch=lines, environment=launcher.environment(launch))

    def _framework_notes(self, framework: str) -> list[str]:
        if self._traced:
            return []
        if "framework" in self._job:
            setup = "the runs' own setup" if self._is_decoder else "an encoder"
            return [f"{setup}, for which {framework} has no launch lines"] * self._is_plain
        if len(self.posterior.runs):
            return ["the framework of the runs, which they do not name (fit --framework)"]
        if not framework:
            return ["a typical framework, since none with launch lines runs this (--framework)"]
        return [f"the framework {framework}, chosen to suit this job and hardware (--framework)"]

    def assumptions(self, offer: Offer, row: Rows) -> list[str]:
        notes = [*self._framework_notes(str(row.framework[0])), *self._notes]
        if not (row.doubt.link[0] and row.layout.nodes[0] > 1) or offer.pod_size:
            return notes
        link = units.format_bandwidth(self.posterior.cluster(row).link[0])
        runs = self.posterior.runs
        is_learned = np.any((runs.layout.nodes > 1) & (runs.accelerator == row.accelerator[0]))
        network = "the network that the runs suggest" if is_learned else "a usual network"
        return [*notes, f"{network}, of {link} a node (--link, --offers)"]
