"""A fit's document in words and table cells, shared by the terminal and the page."""

from collections.abc import Sequence

from jaxscale.core.evidence import describe
from jaxscale.core.units import (
    format_bandwidth,
    format_duration,
    format_number,
    known_digits,
    plural,
    significant,
)
from jaxscale.report.text import Cells, Document, listed, percent

_LEAST_SHARE, _LEAST_LOSS = 0.015, 0.005
_NOISE = 1.03  # a lucky run may pass a ceiling by this much
PART_NAMES = {
    "compute": "compute",
    "intra_node": "all-reduce in a node",
    "inter_node": "all-reduce between nodes",
    "contention": "contention",
    "stragglers": "stragglers",
    "data_loading": "data loading",
    "unexplained": "unexplained",
}


def _times(multiple: float) -> str:
    return format_number(significant(multiple, 2)) + "x"


def _serial_fraction(document: Document) -> str:
    """The serial fraction, and its ceiling if the runs and the predictions keep to it."""
    law, ceiling, note = document["amdahl"], document["max_speedup"], document["amdahl"]["note"]
    if document["serial_fraction"]["value"] is None:
        return f"unknown. {note}"
    text = describe(document["serial_fraction"], percent)
    text += f" at {law['batch']}" if law["batch"] else ""
    if law["borne_out"]:
        rows, one = (*document["predictions"], *document["curve"]), law["one_device_throughput"]
        quickest = max(row["throughput"] for row in rows)
        hoped = max(row.get("high", 0) for row in rows)
        if quickest < ceiling["value"] * one and hoped < _NOISE * (ceiling["high"] or hoped) * one:
            text += f"; ceiling {describe(ceiling, _times)} one device"
        else:
            note = "That describes these runs. Larger ones seldom keep to its ceiling."
    text += "."
    left_out = sorted(
        {run["devices"] for run in document["runs"] if run["outlier"] and run["on_curve"]}
    )
    if left_out:
        text += f" Outliers left out at {', '.join(map(str, left_out[:6]))} devices."
    return f"{text} {note or ''}".strip()


def _bandwidth(document: Document) -> str:
    """Effective bandwidth inside and between nodes, and by layout where it varies."""
    inside, across = (describe(found, format_bandwidth) for found in document["bandwidth"].values())
    note = document["bandwidth_note"]
    if inside == across == "unknown":
        return f"unknown{f' ({note})' if note else ''}."
    text = f"{inside} inside a node; {across} between nodes"
    layouts = [
        (row["nodes"], row["bandwidth"]["value"])
        for row in document["bandwidth_by_layout"]
        if row["nodes"] > 1 and row["bandwidth"]["status"] == "measured"
    ]
    speeds = [speed for _, speed in layouts]
    if speeds and max(speeds) > 1.2 * min(speeds):
        each = (f"{format_bandwidth(speed)} on {nodes}" for nodes, speed in layouts)
        text += f" ({', '.join(each)} nodes)"
    return text + "."


def _time_split(document: Document) -> str | None:
    """Where the largest run's step goes, as far as the runs tell. None if they add nothing."""
    last = document["measured"][-1]
    step = f" ({format_duration(last['step_time'])})" if last["step_time"] else ""
    where = f"At {plural(last['devices'], 'device')}{step}"
    told = {part: last["shares"][part] for part in ("compute", *document["pinned_shares"])}
    told = {part: share for part, share in told.items() if share >= _LEAST_SHARE}
    if told.keys() <= {"compute"}:
        untold = "these runs cannot tell where the time goes. `jaxscale.Recorder` can."
        alone = len({(run["devices"], run["nodes"]) for run in document["runs"]}) == 1
        return f"{where}, {untold}" if alone else None  # several sizes have their findings
    named = [
        f"{PART_NAMES[part]} {told[part]:.0%}" for part in sorted(told, key=lambda p: -told[p])
    ]
    if (rest := 1 - sum(told.values())) >= _LEAST_SHARE:
        named.append(f"and {rest:.0%} that the runs cannot place")
    return f"{where}, about: {', '.join(named)}."


def figures(document: Document, with_step: bool = True) -> list[tuple[str, str]]:
    """The serial fraction, the bandwidth and the parts of a step, each under its label."""
    found = [("Serial fraction", _serial_fraction(document)), ("Bandwidth", _bandwidth(document))]
    counted = (document["transformer"] or {}).get("sets_speed")  # the shape gives its own parts
    split = _time_split(document) if with_step and not counted else None
    return [*found, ("Step time", split)] if split else found


def loss(document: Document, row: Document) -> str:
    """Where the efficiency that a row of the curve has lost goes, the largest cause first.

    A part of the step causes loss as far as it takes more device time for a sample than it did in
    the smallest run. So the causes add up to what the efficiency lacks.
    """
    first, lost = document["curve"][0], 1 - row["efficiency"]
    kept = row["efficiency"] / first["efficiency"]
    grown = {p: max(share - first["shares"][p] * kept, 0) for p, share in row["shares"].items()}
    if row is first or lost < _LEAST_LOSS or not any(grown.values()):
        return "next to none, against the smallest run."
    smaller = (row["batch_per_device"] or 0) < (first["batch_per_device"] or 0)
    names = PART_NAMES | {"compute": "a smaller batch per device" if smaller else "slower compute"}
    shares = {part: lost * grown[part] / sum(grown.values()) for part in grown}
    order = sorted(shares, key=lambda part: -shares[part])
    parts = [part for part in order if shares[part] >= _LEAST_LOSS] or order[:1]

    def figure(share: float) -> str:
        seconds = row["step_time"] and significant(share * row["step_time"], 2)
        return percent(share) + (f" ({format_duration(seconds)})" if seconds else "")

    named = [f"{names[part]} {figure(shares[part])}" for part in parts]
    if (rest := lost - sum(shares[part] for part in parts)) > 0.05 * lost:
        named.append(f"others {figure(rest)}")
    text = f"{figure(lost)} of a step: {', '.join(named)}."
    told = [names[part] for part in parts if part in document["pinned_shares"]]
    if len(told) == len(parts):
        return text
    pinned = f"pin down only {', '.join(told)}" if told else "do not pin that split down"
    return f"{text} Your runs {pinned}, so it leans on published ones."


def throughputs(row: Document) -> list[str]:
    """A prediction's median, low and high, to the digits that are known."""
    return [*map(format_number, known_digits(row["throughput"], row["low"], row["high"]))]


def rate(row: Document) -> str:
    """A prediction's throughput, with its unit."""
    return f"{throughputs(row)[0]} {row['unit']}"


def interval(row: Document) -> str:
    """The two ends of a prediction's throughput."""
    return " to ".join(throughputs(row)[1:])


def self_check(document: Document) -> str | None:
    """How the largest run would have been predicted from the others."""
    check = document["self_check"]
    if check is None:
        return None
    error = f"{abs(check['error']):.0%} too {'high' if check['error'] > 0 else 'low'}"
    return (
        f"Left out, {plural(check['devices'], 'device')} would have been predicted "
        f"{error if abs(check['error']) >= 0.01 else 'within 1%'}, "
        f"{'inside' if check['inside_interval'] else 'OUTSIDE'} its interval."
    )


def _batch(row: Document) -> str:
    return "unknown" if row["global_batch"] is None else f"{row['global_batch']:,.0f}"


def measured_cells(rows: Sequence[Document]) -> Cells:
    """Measured against fitted."""
    headers = ["devices", "nodes", "global batch", f"measured {rows[0]['unit']}", "fitted"]
    return [*headers, "speedup", "efficiency"], [
        [
            f"{row['devices']:,}",
            f"{row['nodes']:,}",
            _batch(row),
            format_number(row["throughput"]),
            format_number(significant(row["fitted"], 3)),
            format_number(row["speedup"]),
            f"{row['efficiency']:.0%}",
        ]
        for row in rows
    ]


def prediction_cells(rows: Sequence[Document], level: float = 0.9) -> Cells:
    """Predictions, each with its unit and its global batch."""
    columns = {
        "devices": lambda row: f"{row['devices']:,}",
        "nodes": lambda row: f"{row['nodes']:,}",
        "global batch": _batch,
        "batch x accum": lambda row: f"{row['batch_per_device']:g} x {row['accumulation']:g}",
        f"predicted {rows[0]['unit']}": lambda row: throughputs(row)[0],
        f"{100 * level:g}% interval": interval,
        "efficiency": lambda row: f"{row['efficiency']:.0%}",
        "one run": lambda row: format_duration(1 / row["throughput"]),
        "MFU": lambda row: f"{row['mfu']:.0%}",
    }
    splits = {(row["batch_per_device"], row["accumulation"]) for row in rows}
    if len(splits) == 1 and rows[0]["accumulation"] in (None, 1):
        del columns["batch x accum"]
    if "mfu" not in rows[0]:
        del columns["MFU"]
    if rows[0]["unit"] != "runs/s":
        del columns["one run"]
    return list(columns), [[show(row) for show in columns.values()] for row in rows]


def closing_notes(document: Document) -> list[tuple[str, str]]:
    """The labelled lines that follow the findings."""
    notes = {
        "Other reading": document["other_reading"] and document["other_reading"]["message"],
        "Self-check": self_check(document),
        "Measure next": document["next_run"] and document["next_run"]["message"],
        "Assumed": document["assumptions"] and listed(document["assumptions"]),
    }
    return [(label, text) for label, text in notes.items() if text]


def lost_time(run: Document) -> dict[str, Document]:
    """A recorded run's causes of lost time by name, largest first."""
    known = [(name.replace("_", " "), cause) for name, cause in run["causes"].items() if cause]
    return dict(sorted(known, key=lambda pair: -pair[1]["time"]))


def own_work(run: Document) -> str:
    """What a rank's `compute_time` holds."""
    return "compute or idle" if run["causes"].get("idle") else "compute"


def latest_first(run: Document) -> list[Document]:
    """A recorded run's slow rank, then those that wait least, since the others wait for them."""
    return sorted(run["ranks"], key=lambda r: (r["rank"] != run["slow_rank"], r["wait_time"] or 0))
