"""From a table to rows: every blank gets a likely value, and a doubt about it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import catalogue, ratings
from jaxscale.core.catalogue.models import identify
from jaxscale.core.cluster import Cluster
from jaxscale.core.columns import DEGREES, SHAPE_COLUMNS
from jaxscale.core.frameworks import framework_name, framework_of, options_of
from jaxscale.core.layout import (
    PRECISION_BITS,
    RECOMPUTE_LEVELS,
    SHARDING_STAGES,
    Layout,
)
from jaxscale.core.model import Model
from jaxscale.fitting.blanks import Columns, each
from jaxscale.fitting.rows import MEMORY_KINDS, RATINGS, Guesswork, Rows
from jaxscale.fitting.transformer import programs, recipes, shapes, traced
from jaxscale.fitting.transformer.coordinates import MEMORY, TIME

# The doubt about a guess. At 0.4, a level is another one about one time in ten each way.
_DOUBTS = Guesswork(
    batch_per_device=0.5,
    sequence_length=0.7,
    sharding=0.35,
    recompute=0.5,
    sequence_parallel=0.5,
    flash_attention=0.28,
    precision=0.28,
    aspect=0.15,
    kv_heads=0.7,
    vocab=0.6,
    flops=0.8,
    memory=0.5,
    intra_node_bandwidth=0.9,
    link=0.7,
    fused_loss=0.5,
    saves_gathered=0.5,
    expert_overlap=0.5,
)
_SEQUENCE_LENGTH = 4096
_MICRO_BATCH_TOKENS = 8192
# Hardly anyone keeps attention's scores for a longer sequence than this.
_LONGEST_SCORED = 4096
# A blank `sharding` or `recompute` is taken to leave a device no fuller than this.
_COMFORTABLE = 0.95
# A choice that is made for a user must also fit if all but the state is this much larger.
_MARGIN = 0.25


def has_shape(table: pd.DataFrame) -> bool:
    """Whether every row gives a transformer's shape, or names a model whose shape is known."""
    columns = Columns(table)
    named = each(columns.texts("model"), lambda m: m.endswith(".json") or bool(identify(m)))
    width = np.fmax(columns.numbers("hidden"), columns.numbers("traced_precision"))
    return bool(np.all(named | (columns.numbers("layers") * width > 0)))


def models_of(columns: Columns) -> Model:
    """Each row's model."""
    names = [name for name in Model._fields if name in columns]
    sizes = np.nan_to_num([columns.numbers(name) for name in names], nan=-1)
    keys = list(zip(columns.texts("model").tolist(), *sizes.tolist(), strict=True))
    position = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    found = [
        shapes.complete(label, {n: s for n, s in zip(names, given, strict=True) if s >= 0})
        for label, *given in position
    ]
    where = [position[key] for key in keys]
    for name in SHAPE_COLUMNS:
        guess = np.array([guessed.get(name, np.nan) for _, guessed in found])[where]
        columns.note(name, ~np.isnan(guess), guess)
    return Model(*np.array([model for model, _ in found], float)[where].T)


def _usual_node(label: str) -> tuple[str, bool, Cluster]:
    """An accelerator's name, whether the catalogue has it, and the ratings of a usual node."""
    chip = catalogue().identify(label)
    if chip is None:
        return label, False, Cluster()
    return chip.name, True, Cluster(**ratings(chip.node()))


def _clusters(columns: Columns) -> tuple[Cluster, np.ndarray, np.ndarray]:
    """Each row's cluster, its accelerator's name, and whether its ratings are known."""
    labels, where = np.unique(columns.texts("accelerator"), return_inverse=True)
    found = zip(*map(_usual_node, labels.tolist()), strict=True)
    names, listed, rated = (np.array(part)[where] for part in found)
    usual = Cluster(*rated.T)
    usual = usual._replace(**{n: columns.numbers(n, getattr(usual, n)) for n in RATINGS})
    listed = listed | ~np.isnan(columns.numbers("memory_bandwidth"))  # as a benchmark gives it
    columns.note("accelerator", ~listed, "H100 SXM")
    devices, nodes = columns.numbers("devices"), columns.numbers("nodes")
    per_node = np.where(nodes > 1, np.ceil(devices / nodes), usual.devices_per_node)
    per_node = np.where(nodes == 1, np.maximum(per_node, devices), per_node)
    per_node = columns.guess("devices_per_node", per_node, np.isnan(nodes))
    spans = devices > np.maximum(per_node, usual.fast_domain)
    cluster = usual._replace(
        devices_per_node=per_node,
        memory=columns.guess("device_memory", usual.memory, ~listed),
        link=columns.guess("link", usual.link * per_node / usual.devices_per_node, spans),
    )
    return cluster, names, listed


def _fill_precision(columns: Columns, accelerators: np.ndarray) -> None:
    """bf16, or fp16 on a device that lacks it."""
    has_bf16 = each(accelerators, lambda name: getattr(catalogue().identify(name), "bf16", True))
    usual = np.where(has_bf16, "bf16", "fp16")
    columns.note("precision", columns.texts("precision") == "", usual)
    if not has_bf16.all():
        columns.fill({"precision": usual})


def _degrees(columns: Columns, model: Model, cluster: Cluster) -> dict[str, np.ndarray]:
    """The degrees. What `model_parallel` leaves unexplained is tensor ranks, then stages."""
    stated = {name: columns.numbers(name) for name in DEGREES}
    rest = np.fmax(columns.numbers("model_parallel") / np.nanprod([*stated.values()], axis=0), 1)
    in_a_node = np.gcd(rest.astype(int), cluster.devices_per_node.astype(int))
    tensor = np.where(np.isnan(stated["pipeline_parallel"]), in_a_node, rest)
    tensor = np.where(np.isnan(stated["tensor_parallel"]), tensor, 1.0)
    guesses = {"tensor_parallel": tensor, "pipeline_parallel": rest / tensor}
    degrees = {name: columns.guess(name, guess, guess > 1) for name, guess in guesses.items()}
    # Experts are usually spread over as much of the fast domain as they divide.
    devices = columns.numbers("devices")
    data_ranks = devices / degrees["tensor_parallel"] / degrees["pipeline_parallel"]
    domain = np.maximum(cluster.fast_domain, cluster.devices_per_node)
    sizes = np.maximum(model.experts, 1), data_ranks, 2 ** np.floor(np.log2(domain))
    spread = np.gcd.reduce(np.array(sizes, int)) * 1.0
    degrees["expert_parallel"] = columns.guess("expert_parallel", spread, spread > 1)
    others = ("context_parallel", "virtual_stages")
    return degrees | {name: columns.guess(name, 1.0, False) for name in others}


def _batch(
    columns: Columns, replicas: np.ndarray, length: np.ndarray, turn: np.ndarray, model: Model
) -> dict[str, np.ndarray]:
    """The micro-batch and the accumulation, which should be a multiple of `turn`.

    `length` is the tokens of a sample on one device. A trace takes its share of a global batch at
    once, if that fits.
    """
    samples = columns.numbers("global_batch") / replicas
    steps = columns.numbers("accumulation")
    usual = 2 ** np.floor(np.log2(np.maximum(_MICRO_BATCH_TOKENS / length, 1)))
    alone = np.select([model.traced, model.causal == 0], [model.traced_batch, usual], 1)
    whole = np.maximum(np.where(np.isnan(samples), alone, samples), 1).astype(int)
    whole //= np.gcd(whole, turn.astype(int))
    usual = np.where(model.traced, whole, usual)
    implied = samples / steps
    guess = np.where(np.isnan(implied), np.gcd(whole, usual.astype(int)), implied)
    batch = columns.guess("batch_per_device", guess, np.isnan(implied))
    steps = np.where(np.isnan(samples), np.nan_to_num(steps, nan=1), samples / batch)
    return {"batch_per_device": batch, "accumulation": steps}


def _layouts(columns: Columns, model: Model, cluster: Cluster, frameworks: np.ndarray) -> Layout:
    """The layouts, with NaN for a blank `sharding` or `recompute`."""
    devices, degrees = columns.numbers("devices"), _degrees(columns, model, cluster)
    replicas = devices / np.prod([degrees[name] for name in DEGREES], axis=0)
    longest = np.where(model.positions > 0, model.positions, np.inf)
    length = columns.guess("sequence_length", np.minimum(longest, _SEQUENCE_LENGTH))
    bits = np.nan_to_num(columns.levels("precision", PRECISION_BITS), nan=16)
    turn = np.where(degrees["virtual_stages"] > 1, degrees["pipeline_parallel"], 1)
    # Nobody shards over the network between TPU slices.
    slices = (cluster.fast_domain > 128) & (devices > cluster.fast_domain)
    layout = Layout(
        devices=devices,
        nodes=columns.numbers("nodes", np.ceil(devices / cluster.devices_per_node)),
        sequence_length=length,
        **degrees,
        **_batch(columns, replicas, length / degrees["context_parallel"], turn, model),
        sharding=columns.levels("sharding", SHARDING_STAGES),
        shard_size=columns.guess("shard_size", slices * cluster.fast_domain, slices),
        recompute=columns.levels("recompute", RECOMPUTE_LEVELS),
        sequence_parallel=columns.guess("sequence_parallel", 1.0, degrees["tensor_parallel"] > 1),
        flash_attention=columns.guess("flash_attention", 1.0),
        precision=bits,
        **recipes.settings(columns, frameworks),
        weight_width=np.maximum(bits / 8, 2),
    )
    return Layout(*np.broadcast_arrays(*layout))


def _tried(rows: Rows, columns: Columns, **choices: Any) -> Rows:
    """The rows with these fields of their layout, and the state that goes with them."""
    layout = rows.layout._replace(**choices)
    return rows.replace(layout=recipes.with_state(columns, rows.framework, rows.model, layout))


def _fullness(rows: Rows, margin: float) -> np.ndarray:
    """The memory that each row needs by its framework's habits, over what is comfortable."""
    held = programs.usual_parts(MEMORY, rows)[0]
    return (held.needed + margin * (held.needed - held.least)) / (
        _COMFORTABLE * rows.cluster.memory
    )


def _usual_sharding(rows: Rows, columns: Columns, margin: float) -> np.ndarray:
    """The framework's habit, or else the quickest ZeRO stage that fits, or else the leanest."""
    layout = rows.layout
    # An optimiser is usually offloaded under ZeRO-2 or 3, and weights only under ZeRO-3.
    stages = np.maximum(np.c_[[0.0, 1.0, 3.0]], (layout.offload > 0) * (1 + layout.offload))
    habit = each(rows.framework, lambda n: SHARDING_STAGES.get(framework_of(n).sharding or "", -1))
    settled = np.where((layout.devices > layout.weight_ranks) | (layout.offload > 0), habit, 0)
    if (settled >= 0).all():
        return settled
    least = np.nan_to_num(layout.recompute)
    tried = [_tried(rows, columns, sharding=stage, recompute=least) for stage in stages]
    times = np.array([programs.usual_parts(TIME, one)[1] for one in tried])
    times = np.where(rows.model.traced, stages, times)  # people shard their own code when they must
    times[np.array([_fullness(one, margin) > 1 for one in tried])] = np.inf
    piped = layout.pipeline_parallel > 1
    times[2, piped] = np.inf
    best = np.where(np.isinf(times).all(axis=0), 2 - piped, times.argmin(axis=0))
    guess = np.choose(best, stages)
    return np.where(settled >= 0, settled, guess).astype(int)


def _filled(rows: Rows, columns: Columns, margin: float) -> Rows:
    """The rows with `sharding` and `recompute` filled. People recompute no more than they must."""
    sharding, recompute = rows.layout.sharding, rows.layout.recompute
    if np.isnan(sharding).any():
        guess = _usual_sharding(rows, columns, margin)
        blank = np.isnan(sharding) & ((rows.layout.devices > 1) | (guess > 0))
        columns.note("sharding", blank, np.array([*SHARDING_STAGES])[guess])
        sharding = np.where(np.isnan(sharding), guess, sharding)
    rows = _tried(rows, columns, sharding=sharding)
    if np.isnan(recompute).any():
        over = [_fullness(rows.at(recompute=1.0 * level), margin) for level in range(3)]
        # A fraction stands for recomputing some of the layers.
        room = np.maximum(over[2], 1)
        needed = [
            np.clip((over[k] - room) / np.maximum(over[k] - over[k + 1], 1e-9), 0, 1)
            for k in (0, 1)
        ]
        guess, adapted = np.sum(needed, axis=0), rows.layout.lora_rank > 0
        partly = each(
            rows.framework, lambda n: [options_of(n, a).selective for a in (True, False)]
        ).T
        guess = np.where(np.where(adapted, *partly), guess, 2.0 * (guess > 0))
        words = np.array([*RECOMPUTE_LEVELS])[np.ceil(guess).astype(int)]
        columns.note("recompute", np.isnan(recompute), words)
        recompute = np.where(np.isnan(recompute), guess, recompute)
    return rows.at(recompute=recompute)


def _batch_that_fits(rows: Rows, guessed: np.ndarray, margin: float) -> Layout:
    """The layouts, with each guessed micro-batch halved until the run fits."""
    while (even := guessed & (rows.layout.batch_per_device % 2 == 0)).any():
        guessed = even & (_fullness(rows, margin) > 1)
        batch, steps = rows.layout.batch_per_device, rows.layout.accumulation
        halved = {"batch_per_device": batch / 2**guessed, "accumulation": steps * 2**guessed}
        rows = rows.replace(layout=rows.layout._replace(**halved))
    return rows.layout


def _doubts(columns: Columns, rows: Rows, listed: np.ndarray) -> Guesswork:
    layout, cluster = rows.layout, rows.cluster
    blank = {name: columns.guessed(name) for name in Guesswork._fields}
    blank["flash_attention"] &= layout.sequence_length <= _LONGEST_SCORED
    blank["aspect"] = columns.guessed("layers") | columns.guessed("hidden")
    blank |= {n: ~listed & np.isnan(columns.numbers(n)) for n in ("flops", "intra_node_bandwidth")}
    # A PCIe card may have fewer lanes, or no path to its peers but through the host.
    blank["intra_node_bandwidth"] |= cluster.intra_node_bandwidth <= cluster.host_bandwidth
    blank["saves_gathered"] = rows.inputs.habits.saves_gathered % 1 > 0
    blank["memory"] = columns.guessed("device_memory")
    blank["link"] = np.isnan(columns.numbers("link"))
    return Guesswork(**{name: getattr(_DOUBTS, name) * mask for name, mask in blank.items()})


def labels(columns: Columns, rows: Rows) -> dict[str, np.ndarray]:
    """The columns whose words a prediction repeats."""
    said = {name: columns.texts(name) for name in ("model", "precision")}
    names = recipes.optimisers(columns, rows.framework, rows.model, rows.layout)[0]
    return said | {"optimizer": names}


def _as_chosen(rows: Rows) -> Rows:
    """`rows`, with each guess at what a user is free to choose taken as that choice."""
    sure = {name: 0 * rows.doubt.link for name in Guesswork._fields if name in Layout._fields}
    either = ("fused_loss", "expert_overlap")
    layout = rows.layout._replace(
        **{n: np.ceil(getattr(rows.layout, n)) for n in ("recompute", *either)}
    )
    assumed = {
        n: np.where(pd.notna(put), 1.0, put) if n in either else put
        for n, put in rows.assumed.items()
    }
    return replace(rows, layout=layout, doubt=rows.doubt._replace(**sure), assumed=assumed)


def describe(table: pd.DataFrame | Columns, chosen: bool = False) -> Rows:
    """The rows of a runs table, as `readers` gives one. Only `devices` and a model are needed.

    Where the rows are `chosen`, a blank that a user is free to choose is not in doubt.

    >>> rows = describe(pd.DataFrame({"model": ["llama-3.1-8b"], "devices": [64]}))
    >>> rows.assumed["sharding"].tolist(), rows.layout.sequence_length.tolist()
    (['zero1'], [4096.0])
    """
    columns = table if isinstance(table, Columns) else Columns(table)
    model = models_of(columns)
    traced.settle(columns, model)
    columns.fill({"sequence_length": np.where(model.patches > 0, model.patches, np.nan)})
    cluster, accelerators, listed = _clusters(columns)
    frameworks = each(columns.texts("framework"), framework_name)
    _fill_precision(columns, accelerators)
    layout = _layouts(columns, model, cluster, frameworks)
    narrow = (model.expert_ffn < model.hidden) & (not chosen)
    layout = layout._replace(**recipes.schedules(columns, frameworks, accelerators, layout, narrow))
    kinds = each(columns.texts("memory_kind"), lambda word: MEMORY_KINDS.index(word or "reserved"))
    sure = Guesswork(*np.zeros((len(Guesswork._fields), len(table))))
    rows = Rows(model, layout, cluster, sure, kinds, frameworks, accelerators)
    guessed = columns.guessed("batch_per_device")
    margin = _MARGIN * chosen
    rows = _filled(rows, columns, margin)
    rows = rows.replace(layout=_batch_that_fits(rows, guessed, margin))
    said = labels(columns, rows)
    columns.note("optimizer", columns.texts("optimizer") == "", said["optimizer"])
    columns.note("batch_per_device", guessed, rows.layout.batch_per_device)
    rows = replace(rows, doubt=_doubts(columns, rows, listed), assumed=columns.assumed, labels=said)
    return _as_chosen(rows) if chosen else rows
