"""What is said of transformers of known shape, in words."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxscale.core.errors import flag
from jaxscale.core.units import format_bandwidth, format_number, plural

if TYPE_CHECKING:
    from jaxscale.diagnosis.next_layout import NextLayout
    from jaxscale.diagnosis.utilisation import Standing

_NEXT_TESTS = {
    "network": "The likely cause is the network between nodes. Run the same batch per device on "
    "one node: if that is normal, test the network with nccl-tests or `jaxscale bench`, and look "
    "for a fallback to sockets with NCCL_DEBUG=INFO.",
    "rate": "Times the devices it would be normal: is the rate one device's, as torchtitan's `tps` "
    "is? If so, give the whole job's.",
    "host": "With so few tokens in a micro-batch, the likely cause is the host: kernel launches or "
    "the loader. Double the micro-batch, and rerun on synthetic data.",
    "device": "A slow network would not explain it. Rerun on synthetic data to rule out the "
    "loader; then check for fp32 arithmetic, unfused attention, offloading, and throttling "
    "(`jaxscale bench --compute`).",
}
_POOR_MFU = 0.2
_SHAPE = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated", "vocab", "tied")


def format_gib(size: float) -> str:
    """Bytes as frameworks and `nvidia-smi` count them."""
    return f"{format_number(size / 2**30)} GiB"


def _guess(name: str, value: Any) -> str:
    if name in ("sequence_parallel", "flash_attention"):
        return "on" if value else "off"
    if name in ("link", "device_memory"):
        return format_bandwidth(value) if name == "link" else format_gib(value)
    return value if isinstance(value, str) else f"{value:,.0f}"


def assumptions(guesses: Mapping[str, Sequence[Any]]) -> list[str]:
    """`guesses` holds the values that were put in each column's blanks."""
    notes = [
        f"{name.replace('_', ' ')} {' or '.join(_guess(name, value) for value in values[:3])} "
        f"({flag(name)})"
        for name, values in guesses.items()
        if name not in (*_SHAPE, "accelerator")
    ]
    if "accelerator" in guesses:
        notes.insert(0, "any recent accelerator (--hardware, or --measured-on in a fit)")
    if shape := [name for name in _SHAPE if name in guesses]:
        notes.append(f"a usual shape, for what was not given ({', '.join(map(flag, shape))})")
    return notes


def unseen_accelerator(name: str) -> str:
    if not name:
        return (
            "The accelerator is not known, so the intervals allow for any. Name it with "
            "--hardware, or --measured-on in a fit."
        )
    return (
        f"No published run that the priors learned from used {name}, so its intervals are wider. "
        "One short run on it would narrow them."
    )


def beyond_the_data(devices: float, largest: int) -> str:
    return (
        f"{devices:,.0f} devices is far beyond the published runs that the priors learned from (up "
        f"to {largest:,}). Even the interval is a guess."
    )


def fits_nowhere(needed: float, held: float) -> str:
    return (
        f"No layout here is likely to fit: the least takes {format_gib(needed)}, and a device has "
        f"{format_gib(held)}. Lower the micro-batch, recompute, or shard or split the model "
        "further; `jaxscale plan --model` finds a layout that fits."
    )


def verdict(standings: Sequence["Standing"], runs: int, codes: Sequence[str]) -> str:
    """Whether the runs are normal for their layouts."""
    if not standings:
        return (
            f"Calibrated on {plural(runs, 'run')}. With a step time and --measured-on, it would "
            "say whether that speed is normal."
        )
    if "impossible_figure" in codes:
        return "These figures cannot be right: no training gets so much from these devices."
    grade = "Slower than usual" if "low_utilisation" in codes else "Normal for this hardware"
    worst = min(standings, key=lambda one: one.mfu / one.usual_mfu)
    which = "the run" if len(standings) == 1 else "the weakest run"
    if worst.mfu > worst.usual_mfu_high:
        grade = "Faster than usual"
    elif worst.usual_mfu < _POOR_MFU and "low_utilisation" not in codes:
        grade = "Normal for the layout, but the layout is a slow one"
    return (
        f"{grade}: {which} reaches {worst.mfu:.0%} of the peak, where such a layout usually "
        f"reaches {worst.usual_mfu:.0%} ({worst.usual_mfu_low:.0%} to {worst.usual_mfu_high:.0%})."
    )


def above_the_peak(standing: "Standing", devices: float) -> str:
    return (
        f"The run on {plural(devices, 'device')} would be at {standing.mfu:.0%} of their peak. One "
        "of --model, --measured-on, --sequence-length, the batch or the rate's unit is wrong."
    )


def low_utilisation(
    standing: "Standing", devices: float, accelerator: str, cause: str, others: int
) -> str:
    more = f" So {'does' if others == 1 else 'do'} {plural(others, 'other')}." if others else ""
    return (
        f"On {devices:,.0f} x {accelerator} the run reaches {standing.mfu:.0%} of the peak, "
        f"far below the usual {standing.usual_mfu:.0%}."
        f"{more} {_NEXT_TESTS[cause]}"
    )


def next_layout(run: "NextLayout") -> str:
    return (
        f"The same layout on {plural(run.devices, 'device')}, at batch {run.batch_per_device:g} x "
        f"{run.accumulation:g}: about {format_number(run.device_hours)} device-hours for 20 steps. "
        f"It should narrow the interval at {plural(run.target_devices, 'device')} by about "
        f"{run.narrowing:.0%}."
    )
