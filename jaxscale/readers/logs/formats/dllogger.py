"""NVIDIA's DLLogger, as `DLLL {json}` lines or as its console's `DLL date - key : value`."""

import re

from jaxscale.readers.logs.formats import megatron
from jaxscale.readers.logs.log import NUMBER, Fact, Facts, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.tags import Tags, run_from_tags
from jaxscale.readers.measures import RATE, SAMPLES

_JSON_PAIR = re.compile(rf'"([^"\n]{{1,80}}+)": "?({NUMBER})', re.ASCII)
_CONSOLE_PAIR = re.compile(
    rf" ([^\s:]{{1,80}}+(?: in s)?) ?: ({NUMBER})(?: ([a-z]{{1,12}}+/s)\b)?", re.ASCII
)
_RECOMMENDERS = ("grads_accumulated", "negative_samples", "embedding_dim", "interaction_op")
# Steps are numbered, or given as [epoch, step]; an epoch's summary has [epoch], the run's [].
_STEP = re.compile(
    r'Iteration: (\d{1,12})|"step": (?:\[\d{1,9}, )?(\d{1,12})|^ \(\d{1,9}, (\d{1,12})'
)


def _tags(log: Log) -> tuple[Tags, Tags]:
    """The figures of steps, and those that sum up an epoch or the run."""
    steps: dict[str, list[tuple[float, float, int]]] = {}
    summaries: dict[str, list[tuple[float, float, int]]] = {}
    for match in log.matches(r"DLL(?:L (\{[^\n]++)| \d[\d: .-]{10,30} -([^\n]++\n?))"):
        text = (match[1] or match[2])[:5000]
        if "PARAMETER" in text[:250]:
            continue
        if match[1]:
            pairs = _JSON_PAIR.findall(text.partition('"data":')[2])
        else:
            pairs = [(f"{k} ({u})" if u else k, v) for k, v, u in _CONSOLE_PAIR.findall(text)]
        step, line = _STEP.search(text), int(log.line(match.start()))
        number = float(step[1] or step[2] or step[3]) if step else float("nan")
        for key, value in pairs:
            (steps if step else summaries).setdefault(key, []).append((float(value), number, line))
    return (
        {key: Series.of(rows) for key, rows in steps.items()},
        {key: Series.of(rows[-1:]) for key, rows in summaries.items()},
    )


def _facts(settings: Settings) -> Facts:
    facts = megatron.core_facts(settings)  # NeMo logs its configuration here
    by_nodes = settings.number("trainer/devices") * settings.number("num_nodes")
    usual = Fact() if facts["global_batch"] else Fact(1, how="none is set")
    devices = settings.number("world_size") or by_nodes
    batch = settings.number("micro_batch_size", "batch_size_per_gpu", "batch_size")
    # The ConvNets accumulate up to this batch. The recommenders share batch_size among devices.
    total = settings.number("optimizer_batch_size")
    if total.value > 0:
        facts["global_batch"], usual = total, Fact()
    elif settings.word(*_RECOMMENDERS):
        facts["global_batch"], batch = batch, Fact()
    return facts | {
        "devices": devices,
        "batch_per_device": batch,
        "accumulation": settings.number("gradient_accumulation_steps", "grads_accumulated")
        or usual,
        "sequence_length": facts["sequence_length"] or settings.number("max_seq_length"),
        "model": settings.word("arch"),
        "framework": settings.word("cfg/micro_batch_size").means("nemo"),
    }


def _read(log: Log) -> Run:
    steps, summaries = _tags(log)
    waits = [s for key, s in {**summaries, **steps}.items() if key.endswith("train.data_time")]
    for tags in (steps, summaries):
        # compute_ips leaves out the wait for data.
        whole = {key: series for key, series in tags.items() if "compute" not in key}
        if run := run_from_tags(log.name, whole) or run_from_tags(log.name, tags):
            stated = {name: fact for name, fact in run.facts.items() if fact}
            settings = Settings(log, run.pace)
            run.facts = _facts(settings) | stated
            if run.measure == RATE and settings.word(*_RECOMMENDERS):
                run.measure = SAMPLES
            run.timers |= {"data_time": waits[0]} if waits else {}
            run.warm_up = int(tags is steps)
            return run
    return Run(Series.of([]), SAMPLES)


FORMAT = Format(
    "DLLogger",
    ('DLLL {"', "DLL 201", "DLL 202", "DLL 203"),
    _read,
    start=r'world_size"? ?: ?\d+',
    priority=30,  # NeMo may log through it
)
