"""Predictions for transformers in words and table cells, shared by the terminal and the page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxscale.core.transformer import STATE
from jaxscale.core.units import format_count, format_duration, format_gib, plural
from jaxscale.planning import words
from jaxscale.report.fit_text import throughputs
from jaxscale.report.text import Cells, Document, listed, span

# The parts of a step, as the reader would group them.
TIME_GROUPS = {
    "matrix products": ("matmul",),
    "attention": ("attention",),
    "other compute": ("elementwise", "launch", "optimiser", "contention"),
    "recompute": ("recompute",),
    "model-parallel traffic": ("tensor", "context", "expert", "pipeline"),
    "pipeline bubble": ("bubble",),
    "data-parallel traffic": ("intra_node", "inter_node"),
    "waiting": ("stragglers", "data_loading"),
    "offload": ("offload",),
}
_DEGREES = {
    "tensor_parallel": "TP",
    "pipeline_parallel": "PP",
    "virtual_stages": "VP",
    "context_parallel": "CP",
    "expert_parallel": "EP",
}
_PINNED, _TOUCHED = 0.3, 0.1  # shares of the prior's spread that the runs removed


def breakdowns(document: Document) -> list[Document]:
    """Those of a fit or of an estimate."""
    return (document.get("transformer") or document).get("breakdown") or []


def grouped_seconds(breakdown: Document) -> dict[str, float]:
    """A step's seconds, by `TIME_GROUPS`."""
    seconds = breakdown["seconds"]
    return {name: sum(seconds[part] for part in parts) for name, parts in TIME_GROUPS.items()}


def spread(row: Document) -> str:
    """A layout in the short form that people use: `TP8 PP4 zero1`."""
    parts = [f"{short}{row[name]:g}" for name, short in _DEGREES.items() if row[name] > 1]
    if split := words.expert_split(row):
        parts.append(f"ETP{split}")
    parts += [text.removesuffix(" schedule") for text in words.traffic_in_words(row)]
    if row["sharding"] != "none":
        group = f"/{row['shard_size']:g}" if row["shard_size"] < row["devices"] else ""
        parts.append(row["sharding"] + group)
    if row["recompute"] != "none":
        parts.append(f"{row['recompute']} recompute")
    if row["offload"] != "none":
        parts.append(f"offload {row['offload']}")
    if row.get("fused_loss"):
        parts.append("fused loss")
    return " ".join(parts) or ("data parallel" if row["devices"] > 1 else "unsharded")


def _model(row: Document) -> str:
    size = f"{format_count(row['params'])} parameters"
    return f"{row['model']} ({size})" if row["model"] else size


def _trained(row: Document) -> str:
    if row["adapter"] == "none":
        return "all weights"
    kind = {"lora": "LoRA", "qlora": "QLoRA"}[row["adapter"]]
    return (
        f"{kind} r{row['lora_rank']} {row['lora_targets']} ({format_count(row['trained_params'])})"
    )


_SETTINGS: dict[str, Callable[[Document], str]] = {
    "model": _model,
    "trains": _trained,
    "optimiser": lambda row: row["optimizer"],
    "hardware": lambda row: row["accelerator"] or "an unknown accelerator",
    "sequence": lambda row: row["sequence_length"] and f"{row['sequence_length']:,.0f} tokens",
    "precision": lambda row: row["precision"],
    "layout": spread,
}


def _differing(rows: Sequence[Document]) -> dict[str, Callable[[Document], str]]:
    return {name: show for name, show in _SETTINGS.items() if len(set(map(show, rows))) > 1}


def shared_settings(rows: Sequence[Document]) -> str:
    """What all of `rows` have in common, which their table leaves out."""
    differing = _differing(rows)
    shared = (show(rows[0]) for name, show in _SETTINGS.items() if name not in differing)
    return ", ".join(text for text in shared if text not in (None, "all weights", "adamw", "adam"))


def _cells(rows: Sequence[Document], figures: Mapping[str, Callable[[Document], Any]]) -> Cells:
    columns = {
        **_differing(rows),
        "devices": lambda row: f"{row['devices']:,}",
        "batch": lambda row: f"{row['batch_per_device']:g} x {row['accumulation']:g}",
        **figures,
    }
    cells = {name: [show(row) or "" for row in rows] for name, show in columns.items()}
    known = {name: column for name, column in cells.items() if any(column)}
    return list(known), [list(row) for row in zip(*known.values(), strict=True)]


def _chance(probability: float) -> str:
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def prediction_cells(rows: Sequence[Document]) -> Cells:
    """Step time and memory, each with its interval."""
    figures: dict[str, Callable[[Document], Any]] = {
        "step time, s": lambda row: span(row, "step_time"),
        rows[0]["unit"]: lambda row: throughputs(row)[0],
        "MFU": lambda row: row["mfu"] and f"{row['mfu']:.0%}",
        "memory, GiB": lambda row: span(row, "memory", unit=2**30),
        "fits": lambda row: _chance(row["fits"]),
    }
    return _cells(rows, figures)


def remedy_cells(document: Document) -> Cells:
    """An estimate's remedies, each with its time against that of the layout that it mends."""
    was = document["predictions"][document["remedied"]]["step_time"]
    lines = [
        [
            one["flags"] + " *" * bool(one["changes_learning"]),
            f"{one['memory'] / 2**30:.1f}",
            f"{one['host_memory'] / 2**30:.0f}" if one["host_memory"] else "",
            _chance(one["fits"]),
            f"{format_duration(one['step_time'])} ({one['step_time'] / was - 1:+.0%})",
        ]
        for one in document["remedies"]
    ]
    return ["add or change", "GiB", "host GiB", "fits", "step time"], lines


def run_cells(rows: Sequence[Document]) -> Cells:
    """Measured against fitted, and against what such a layout usually reaches."""
    figures: dict[str, Callable[[Document], Any]] = {
        "step time": lambda row: row["step_time"] and format_duration(row["step_time"]),
        "fitted": lambda row: row["step_time"] and format_duration(row["fitted_step_time"]),
        "MFU": lambda row: row["mfu"] and f"{row['mfu']:.0%}",
        "usual": lambda row: (
            row["usual_mfu"] and f"{row['usual_mfu_low']:.0%} to {row['usual_mfu_high']:.0%}"
        ),
        "memory": lambda row: (
            "ran out" if row["status"] == "oom" else row["memory"] and format_gib(row["memory"])
        ),
    }
    return _cells(rows, figures)


def where_it_goes(document: Document) -> list[tuple[str, str]]:
    """The seconds and the bytes of the first prediction that should fit."""
    rows, parts = document["predictions"], breakdowns(document)
    one = next((one for one in parts if rows[one["row"]]["fits"] >= 0.5), parts[-1])
    row = rows[one["row"]]
    seconds = sorted(grouped_seconds(one).items(), key=lambda part: -part[1])
    shares = [(name, time / row["step_time"]) for name, time in seconds]
    sizes = sorted(one["bytes"].items(), key=lambda part: -part[1])
    times = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.015)
    held = ", ".join(f"{name} {size / 2**30:.1f}" for name, size in sizes if size >= 2**26)
    where = plural(row["devices"], "device")
    if "layout" in _differing(rows):
        where += f" ({spread(row)})"
    peak = f"{format_gib(row['memory'])} {row['memory_kind']} on the fullest device"
    host = f" The host holds {format_gib(row['host_memory'])} for each." * bool(row["host_memory"])
    return [
        ("Time", f"On {where}: {times}."),
        ("Memory", f"{peak}, of {format_gib(row['device_memory'])}: {held}.{host}"),
    ]


def what_is_known(section: Document) -> list[tuple[str, str]]:
    """What the runs pinned down, and what still rests on other people's."""
    shares = {topic: share for topic, share in section["pinned"].items() if topic != STATE}
    groups = {
        "Pinned down": [topic for topic, share in shares.items() if share >= _PINNED],
        "Partly known": [topic for topic, share in shares.items() if _TOUCHED <= share < _PINNED],
        "Still the prior": [topic for topic, share in shares.items() if share < _TOUCHED],
    }
    return [(label, listed(topics)) for label, topics in groups.items() if topics]
