"""`jaxscale schedule`."""

from typing import Annotated

from typer import Context

from jaxscale.cli import flags, output
from jaxscale.cli.flags import Text, option

_OPTIMIZERS = (
    "Sets the default rule. Linear: sgd, momentum, lars. Square root: adam, adamw, adafactor, "
    "adagrad, lamb, rmsprop, muon. A schedule in tokens needs it; any other assumes sgd."
)


def command(
    context: Context,
    base_lr: Annotated[str, option("RATE", "The rate that works at --base-batch.")],
    base_batch: Annotated[Text, option("N", "The global batch it was tuned at.")] = None,
    devices: Annotated[Text, option("N", "Devices in the new job.")] = None,
    batch_per_device: Annotated[Text, option("N", "The new micro-batch, in samples.")] = None,
    accumulation: Annotated[str, option("N", "Micro-steps in one optimiser step.")] = "1",
    model_parallel: Annotated[str, option("N", "Devices that make one replica.")] = "1",
    global_batch: Annotated[Text, option("N", "The new batch, in place of a layout.")] = None,
    optimizer: Annotated[Text, option("NAME", _OPTIMIZERS)] = None,
    rule: Annotated[Text, option("NAME", "linear, sqrt, or noise (with --critical-batch).")] = None,
    critical_batch: flags.CriticalBatch = None,
    warmup_steps: Annotated[
        Text, option("N", "By default 2,000, or a tenth of the run if that is less.")
    ] = None,
    warmup_from: Annotated[
        Text, option("base|zero", "By default zero in tokens, or where the rate does not rise.")
    ] = None,
    decay: Annotated[
        str, option("NAME", "constant, cosine, linear, or wsd: stable, then a short linear decay.")
    ] = "constant",
    decay_to: Annotated[str, option("SHARE", "The last rate, as a share of the peak.")] = "0",
    decay_share: Annotated[Text, option("SHARE", "Of the steps, for wsd. Default: 0.2.")] = None,
    total_steps: Annotated[Text, option("N", "The run's optimiser steps, warmup included.")] = None,
    samples: Annotated[Text, option("N", "The run's samples, in place of --total-steps.")] = None,
    ramp_from: Annotated[Text, option("N", "A first batch, which doubles to the new one.")] = None,
    ramp_samples: Annotated[Text, option("N", "Samples before the new batch is reached.")] = None,
    sequence_length: Annotated[Text, option("N", "Tokens in one sample.")] = None,
    base_batch_tokens: Annotated[Text, option("N", "--base-batch in tokens: 1Mi.")] = None,
    global_batch_tokens: Annotated[Text, option("N", "--global-batch in tokens: 4Mi.")] = None,
    critical_batch_tokens: Annotated[Text, option("N|FILE", "--critical-batch in tokens.")] = None,
    tokens: flags.Tokens = None,
    warmup_tokens: Annotated[Text, option("N", "The warmup's length in tokens.")] = None,
    ramp_from_tokens: Annotated[Text, option("N", "--ramp-from in tokens.")] = None,
    ramp_tokens: Annotated[Text, option("N", "--ramp-samples in tokens.")] = None,
    plot: output.Plot = None,
    as_json: output.Json = False,
    as_csv: output.Csv = False,
) -> None:
    """Scale a learning rate to a new global batch, and warm it up."""
    output.check_paths(flags.files_among(critical_batch, critical_batch_tokens), [plot])

    from jaxscale.learning import scale_schedule
    from jaxscale.report.terminal.schedule import layout, lines_to_paste

    document = scale_schedule(**flags.keywords(context)).to_dict()
    output.emit(document, layout, rows=document["curve"], **output.flags(context))
    if not (as_json or as_csv):
        output.write(lines_to_paste(document))
    output.warn(*document["warnings"])
