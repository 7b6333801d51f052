"""From a table to rows: every blank gets a likely value, and a doubt about it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxscale.core.catalogue.hardware import catalogue, ratings
from jaxscale.core.catalogue.models import identify
from jaxscale.core.cluster import Cluster
from jaxscale.core.columns import DEGREES, SHAPE_COLUMNS
from jaxscale.core.frameworks import framework_name, habits
from jaxscale.core.layout import (
    MOMENT_BYTES,
    PRECISION_BITS,
    RECOMPUTE_LEVELS,
    SHARDING_STAGES,
    Layout,
)
from jaxscale.core.model import Model
from jaxscale.core.units import DTYPE_BYTES
from jaxscale.fitting.blanks import Columns, each
from jaxscale.fitting.rows import FULLNESS, MEMORY_KINDS, RATINGS, Guesswork, Rows
from jaxscale.fitting.transformer import programs, shapes
from jaxscale.fitting.transformer.coordinates import MEMORY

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
)
_SEQUENCE_LENGTH = 4096
_MICRO_BATCH_TOKENS = 8192
# Hardly anyone keeps attention's scores for a longer sequence than this.
_LONGEST_SCORED = 4096
# A blank `sharding` or `recompute` is taken to be the least with which a run is this full.
_COMFORTABLE = 0.95


def has_shape(table: pd.DataFrame) -> bool:
    """Whether every row gives a transformer's shape, or names a model whose shape is known."""
    columns = Columns(table)
    named = each(columns.texts("model"), lambda m: m.endswith(".json") or bool(identify(m)))
    return bool(np.all(named | (columns.numbers("layers") * columns.numbers("hidden") > 0)))


def _models(columns: Columns) -> Model:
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
    columns: Columns, replicas: np.ndarray, length: np.ndarray, turn: np.ndarray
) -> dict[str, np.ndarray]:
    """The micro-batch and the accumulation, which should be a multiple of `turn`.

    `length` is the tokens of a sample on one device.
    """
    samples = columns.numbers("global_batch") / replicas
    steps = columns.numbers("accumulation")
    usual = 2 ** np.floor(np.log2(np.maximum(_MICRO_BATCH_TOKENS / length, 1)))
    whole = np.maximum(np.nan_to_num(samples), 1).astype(int)
    whole //= np.gcd(whole, turn.astype(int))
    implied = samples / steps
    guess = np.where(np.isnan(implied), np.gcd(whole, usual.astype(int)), implied)
    batch = columns.guess("batch_per_device", guess, np.isnan(implied))
    steps = np.where(np.isnan(samples), np.nan_to_num(steps, nan=1), samples / batch)
    return {"batch_per_device": batch, "accumulation": steps}


def _layouts(columns: Columns, model: Model, cluster: Cluster, frameworks: np.ndarray) -> Layout:
    """The layouts, with NaN for a blank `sharding` or `recompute`."""
    devices, degrees = columns.numbers("devices"), _degrees(columns, model, cluster)
    replicas = devices / np.prod([degrees[name] for name in DEGREES], axis=0)
    length = columns.guess("sequence_length", float(_SEQUENCE_LENGTH))
    bits = columns.levels("precision", PRECISION_BITS)
    columns.note("precision", np.isnan(bits), "bf16")
    bits = np.nan_to_num(bits, nan=16)
    width = each(frameworks, lambda name: habits(name).gradient_width)
    width = np.where(columns.texts("precision") == "fp16", 2, np.maximum(width, bits / 8))
    typed = columns.levels("gradient_dtype", DTYPE_BYTES)
    for stated in (typed, columns.numbers("gradient_bytes") / model.params):
        width = np.where(np.isnan(stated), width, stated)
    turn = np.where(degrees["virtual_stages"] > 1, degrees["pipeline_parallel"], 1)
    # Nobody shards over the network between TPU slices.
    slices = (cluster.fast_domain > 128) & (devices > cluster.fast_domain)
    layout = Layout(
        devices=devices,
        nodes=columns.numbers("nodes", np.ceil(devices / cluster.devices_per_node)),
        sequence_length=length,
        **degrees,
        **_batch(columns, replicas, length / degrees["context_parallel"], turn),
        sharding=columns.levels("sharding", SHARDING_STAGES),
        shard_size=columns.guess("shard_size", slices * cluster.fast_domain, slices),
        recompute=columns.levels("recompute", RECOMPUTE_LEVELS),
        sequence_parallel=columns.guess("sequence_parallel", 1.0, degrees["tensor_parallel"] > 1),
        flash_attention=columns.guess("flash_attention", 1.0),
        precision=bits,
        gradient_width=columns.numbers("gradient_width", width),
        moment_bytes=np.nan_to_num(
            columns.levels("optimizer", MOMENT_BYTES), nan=MOMENT_BYTES["adam"]
        ),
        weight_width=np.maximum(bits / 8, 2),
    )
    return Layout(*np.broadcast_arrays(*layout))


def _fullness(rows: Rows, **choices: Any) -> np.ndarray:
    """The log of the share of its device that each row needs, by its framework's habits alone."""
    tried = rows.replace(layout=rows.layout._replace(**choices), memory_kind=FULLNESS)
    usual = each(rows.framework, MEMORY.usual)
    return programs.parts("memory", usual.T, tried.inputs)[1] - np.log(_COMFORTABLE)


def _least_that_fits(rows: Rows, columns: Columns) -> Layout:
    """The layouts with `sharding` and `recompute` filled. People use no more than they need."""
    layout = rows.layout
    sharding, recompute = layout.sharding, layout.recompute
    if np.isnan(sharding).any():
        habit = each(
            rows.framework, lambda name: SHARDING_STAGES.get(habits(name).sharding or "", -1)
        )
        least = np.nan_to_num(recompute)
        fits = [_fullness(rows, sharding=stage, recompute=least) <= 0 for stage in (0.0, 1.0)]
        piped = layout.pipeline_parallel > 1
        guess = np.select([habit >= 0, fits[0], fits[1] | piped], [habit, 0, 1], 3)
        columns.note("sharding", np.isnan(sharding), np.array([*SHARDING_STAGES])[guess])
        sharding = np.where(np.isnan(sharding), guess, sharding)
    if np.isnan(recompute).any():
        over = [np.exp(_fullness(rows, sharding=sharding, recompute=1.0 * k)) for k in range(3)]
        # A fraction stands for recomputing some of the layers.
        needed = [
            np.clip((over[k] - 1) / np.maximum(over[k] - over[k + 1], 1e-9), 0, 1) for k in (0, 1)
        ]
        guess = np.sum(needed, axis=0)
        words = np.array([*RECOMPUTE_LEVELS])[np.ceil(guess).astype(int)]
        columns.note("recompute", np.isnan(recompute), words)
        recompute = np.where(np.isnan(recompute), guess, recompute)
    return layout._replace(sharding=sharding, recompute=recompute)


def _batch_that_fits(rows: Rows, guessed: np.ndarray) -> Layout:
    """The layouts, with each guessed micro-batch halved until the run fits."""
    while (even := guessed & (rows.layout.batch_per_device % 2 == 0)).any():
        guessed = even & (_fullness(rows) > 0)
        batch, steps = rows.layout.batch_per_device, rows.layout.accumulation
        halved = {"batch_per_device": batch / 2**guessed, "accumulation": steps * 2**guessed}
        rows = rows.replace(layout=rows.layout._replace(**halved))
    return rows.layout


def _doubts(columns: Columns, layout: Layout, listed: np.ndarray) -> Guesswork:
    blank = {name: columns.guessed(name) for name in Guesswork._fields}
    blank["flash_attention"] &= layout.sequence_length <= _LONGEST_SCORED
    blank["aspect"] = columns.guessed("layers") | columns.guessed("hidden")
    blank |= {n: ~listed & np.isnan(columns.numbers(n)) for n in ("flops", "intra_node_bandwidth")}
    blank["memory"] = columns.guessed("device_memory")
    blank["link"] = np.isnan(columns.numbers("link"))
    return Guesswork(**{name: getattr(_DOUBTS, name) * mask for name, mask in blank.items()})


def labels(columns: Columns) -> dict[str, np.ndarray]:
    """The columns whose words a prediction repeats."""
    return {name: columns.texts(name) for name in ("model", "precision")}


def as_chosen(rows: Rows) -> Rows:
    """`rows`, with each guess at what a user is free to choose taken as that choice."""
    sure = {name: 0 * rows.doubt.link for name in Guesswork._fields if name in Layout._fields}
    layout = rows.layout._replace(recompute=np.ceil(rows.layout.recompute))
    return replace(rows, layout=layout, doubt=rows.doubt._replace(**sure))


def describe(table: pd.DataFrame | Columns) -> Rows:
    """The rows of a runs table, as `readers` gives one. Only `devices` and a model are needed.

    >>> rows = describe(pd.DataFrame({"model": ["llama-3.1-8b"], "devices": [64]}))
    >>> rows.assumed["sharding"].tolist(), rows.layout.sequence_length.tolist()
    (['zero1'], [4096.0])
    """
    columns = table if isinstance(table, Columns) else Columns(table)
    model = _models(columns)
    cluster, accelerators, listed = _clusters(columns)
    frameworks = each(columns.texts("framework"), framework_name)
    layout = _layouts(columns, model, cluster, frameworks)
    kinds = each(columns.texts("memory_kind"), lambda word: MEMORY_KINDS.index(word or "reserved"))
    sure = Guesswork(*np.zeros((len(Guesswork._fields), len(table))))
    rows = Rows(model, layout, cluster, sure, kinds, frameworks, accelerators)
    layout = _least_that_fits(rows, columns)
    guessed = columns.guessed("batch_per_device")
    layout = _batch_that_fits(rows.replace(layout=layout), guessed)
    columns.note("batch_per_device", guessed, layout.batch_per_device)
    doubt = _doubts(columns, layout, listed)
    return replace(
        rows, layout=layout, doubt=doubt, assumed=columns.assumed, labels=labels(columns)
    )
