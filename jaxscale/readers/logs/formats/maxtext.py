"""MaxText."""

from jaxscale.readers.logs.clock import steady_time
from jaxscale.readers.logs.log import (
    NUMBER,
    WHOLE,
    Fact,
    Facts,
    Format,
    Log,
    Run,
    product,
    to_number,
)
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.logs.shape import shape
from jaxscale.readers.logs.state import state_facts
from jaxscale.readers.measures import SECONDS, TOKENS_PER_DEVICE

_STEP = r"completed step: (?P<step>\d{1,12}+), seconds: "
_START_UP = 2  # the first step compiles, and the second reads many times too fast
# The axes of the mesh, by what they do.
_AXES = {
    "data": ("data",),
    "fsdp": ("fsdp", "fsdp_transpose"),
    "expert_parallel": ("expert",),
    "tensor_parallel": ("tensor", "tensor_transpose", "tensor_sequence"),
    "pipeline_parallel": ("pipeline",),
    "context_parallel": ("context", "sequence"),
}


def _devices_by_weights(log: Log) -> Fact:
    """The tokens of the whole step over those of one device, which holds only without padding."""
    pattern = (
        rf"seconds: ({NUMBER}), [^\n]{{0,80}}?Tokens/s/device: ({NUMBER}), total_weights: ({WHOLE})"
    )
    matches = list(log.matches(pattern))
    if len({match[3] for match in matches}) != 1:
        return Fact()
    match = max(matches, key=lambda match: float(match[1]))
    seconds, rate, total = map(to_number, match.groups())
    if not 1 <= seconds * rate < 1e15 or not (count := round(total / (seconds * rate))):
        return Fact()
    exact = abs(total / count / rate - seconds) < 0.001 and total % (32 * count) == 0
    how = "total_weights over the tokens of one device"
    return log.fact(count, match.start()).by(how) if exact else Fact()


def _mesh(settings: Settings, network: str, devices: Fact) -> Facts:
    """The sizes inside a slice (ici) or between slices (dcn). A size of -1 takes what is left."""
    sizes = {
        job: product(*(settings.number(f"{network}_{axis}_parallelism") for axis in axes))
        for job, axes in _AXES.items()
    }
    left = devices / abs(product(*sizes.values()).value)
    return {job: size * -left.value if size.value < 0 else size for job, size in sizes.items()}


def _shape(settings: Settings) -> Facts:
    facts = shape(
        settings, layers="num_decoder_layers", hidden="emb_dim", heads="num_query_heads",
        ffn="mlp_dim", tied="logits_via_embedding", expert_ffn="moe_mlp_dim",
        dense_layers="first_num_dense_layers",
    )  # fmt: skip
    if "experts" in facts:
        facts["shared_expert_ffn"] = facts["expert_ffn"] * settings.number("shared_experts")
    linear = settings.phrase(r"mlp_activations: [\[(]([^\n]{1,60})")
    return facts and facts | {"gated": linear.means(int("linear" in str(linear.value)))}


def _facts(settings: Settings, devices: Fact) -> Facts:
    slices = settings.number("num_slices") or Fact(1)
    inside, between = _mesh(settings, "ici", devices / slices), _mesh(settings, "dcn", slices)
    facts = {job: product(inside[job], between[job]) for job in _AXES if job != "data"}
    shard_size, fsdp = product(*facts.values()), facts.pop("fsdp")
    replica = product(*(facts[f"{kind}_parallel"] for kind in ("tensor", "pipeline", "context")))
    batch = settings.number("per_device_batch_size")
    eight_bits = settings.choice({"fp8": "fp8", "fp8_full": "fp8"}, "quantization")
    remat = settings.word("remat_policy")
    name = settings.word("Config param model_name")
    return {
        **facts,
        **_shape(settings),
        **state_facts(settings, settings.word("weight_dtype")),
        "devices": devices,
        "sharding": fsdp.means("fsdp" if fsdp.value > 1 else "none"),
        "shard_size": shard_size if fsdp.value > 1 else Fact(),
        "batch_per_device": batch * (replica or 1),
        "accumulation": settings.number("gradient_accumulation_steps"),
        "sequence_length": settings.number("max_target_length"),
        "recompute": remat.means(remat.value if remat.value in ("none", "full") else "selective"),
        "flash_attention": settings.choice(
            {"flash": 1, "cudnn_flash_te": 1, "dot_product": 0}, "attention"
        ),
        "precision": eight_bits or settings.precision(),
        "params": settings.number("number parameters") * 1e9,
        "model": name if name.value != "default" else Fact(),
    }


def _read(log: Log) -> Run:
    times = log.series(rf"{_STEP}(?P<value>{NUMBER})")
    rates = log.series(rf"{_STEP}[^\n]{{0,100}}?Tokens/s/device: (?P<value>{NUMBER})")
    settings = Settings(log, times)
    facts = _facts(settings, settings.number("Num_devices") or _devices_by_weights(log))
    facts |= log.peak_memory("allocated", rf"Total memory size: (?P<value>{NUMBER}) GB", 2**30)
    facts["step_time"] = steady_time(times.where(times.steps >= _START_UP))
    pace, measure = (rates, TOKENS_PER_DEVICE) if rates.size else (times, SECONDS)
    # A resumed run starts up too. An excerpt of a few lines is taken for steady steps.
    warm_up = _START_UP if pace.size > _START_UP + 1 else 0
    return Run(pace, measure, facts, warm_up, first_step=_START_UP, counter=pace)


FORMAT = Format(
    "MaxText",
    ("completed step: ",),
    _read,
    start=r"Num_devices: \d+",
    context=("Num_devices: ",),
    framework="maxtext",
    opens_last=True,
    priority=50,  # its steps are a better pace than MLPerf's time to train
)
