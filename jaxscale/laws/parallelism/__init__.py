"""The kinds of parallelism, a file each. `data` is the exchange between replicas."""

from jaxscale.laws.parallelism import context, expert, pipeline, tensor

AXES = (tensor.AXIS, pipeline.AXIS, context.AXIS, expert.AXIS)
