"""`jaxscale predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxscale.cli import flags, output
from jaxscale.cli.flags import Text, option

_SCALE = (
    "What if a part were this multiple of the measured one? The names are inter_node_bandwidth, "
    "intra_node_bandwidth, compute_speed, memory_bandwidth, loader_speed, latency and "
    "gradient_bytes. Repeatable."
)
_WHAT_IF = (
    "link", "gradient_dtype", "sharding", "shard_size", "hardware", "offers", "measured_on",
    "device_memory",
)  # fmt: skip


@flags.with_columns("memory_kind", *flags.JOB)
def command(
    context: typer.Context,
    fit: flags.Fit,
    devices: Annotated[
        Text, option("N,N", "Device counts. Default: 2, 4 and 8 times the largest run.")
    ] = None,
    nodes: Annotated[
        Text, option("N,N", "Nodes, one count or one each. Default: full ones.")
    ] = None,
    batch_per_device: Annotated[Text, option("N,N", "The micro-batch, one or one each.")] = None,
    accumulation: Annotated[Text, option("N,N", "Micro-steps in a step, one or one each.")] = None,
    global_batch: flags.GlobalBatch = None,
    level: Annotated[str, option("SHARE", "The probability that each interval covers.")] = "0.9",
    samples: flags.Samples = None,
    tokens: flags.Tokens = None,
    price_per_hour: flags.Price = None,
    goodput: flags.Goodput = None,
    mtbf: flags.Mtbf = None,
    checkpoint_time: flags.CheckpointTime = None,
    restart_time: flags.RestartTime = None,
    critical_batch: flags.CriticalBatch = None,
    base_batch: flags.BaseBatch = None,
    target_efficiency: Annotated[
        Text, option("SHARE", "Give the bandwidth at which each layout reaches this efficiency.")
    ] = None,
    link: Annotated[
        Text, option("SPEED", "What if a node's whole network, one way, were this: 8x400Gbit/s?")
    ] = None,
    scale: Annotated[list[str] | None, option("NAME=MULTIPLE", _SCALE)] = None,
    hardware: Annotated[
        Text, option("NAME", "What if it ran on this node of the catalogue, or of --offers?")
    ] = None,
    offers: flags.Offers = None,
    measured_on: flags.MeasuredOn = None,
    device_memory: flags.DeviceMemory = None,
    layouts: Annotated[
        Path | None, option("FILE", "For a fit with --model: a table with a row for each layout.")
    ] = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
    **columns: Any,
) -> None:
    """Predict throughput, time to train and cost from a saved fit, with what-ifs."""
    output.check_paths([fit, offers, *flags.files_among(critical_batch), layouts])

    from jaxscale.analysis import load
    from jaxscale.planning import forecast, what_if
    from jaxscale.report.terminal.predict import layout

    changes = {name: context.params[name] for name in _WHAT_IF}
    changed = what_if(load(fit), scale=",".join(scale or ()), **changes)
    document = forecast(changed, **flags.keywords(context, "fit", "scale", *changes)).to_dict()
    output.emit(document, layout, as_json=as_json, as_csv=as_csv, rows=document["predictions"])
