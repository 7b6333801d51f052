"""Sentences for input that can be read in two ways."""

from jaxscale.core.tables import Doubt

_SENTENCES = {
    "whole_job": "{column} was read as the whole job's. If it is one device's, {remedy}.",
    "one_device": "{column} was read as one device's, since it hardly changes with the devices. "
    "If it is the whole job's, {remedy}.",
    "no_unit": "{column} names no unit, and was read as samples a second for the whole job. "
    "Megatron-LM logs one device's TFLOP/s under the name throughput. To say what it counts, and "
    "whether it is per device, {remedy}.",
    "no_batch": "step rates say nothing until the batches are known. Steps get so much longer that "
    "the job would be slower on more devices, but the larger runs may do more work in a step. "
    "If every device had the same batch in every run, {remedy}; if not, add a global_batch column.",
}


def sentence(doubt: Doubt) -> str:
    """The reading that was taken, the other one, and what settles it."""
    return f"{doubt.source}: {_SENTENCES[doubt.code].format(**doubt._asdict())}"
