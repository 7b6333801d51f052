"""What only measurement tells of a transformer, beyond what it tells of any job.

The defaults are round figures, and each `Term` says how far off one may be. The priors' learning
starts from both, and a field that they have not learned keeps both. A pass is one trip through a
layer: a step makes one forward and two backward, and one more where it recomputes.
"""

from typing import Annotated, NamedTuple

from jaxscale.core.arrays import Array


class Term(NamedTuple):
    """What is believed of one coefficient before anything is learned.

    Attributes:
        topic: what it is about, in a user's words.
        site: the standard deviation of its coordinate among clusters.
        framework: what the framework adds to that.
        accelerator: what the kind of device adds.
        share: whether it lies between 0 and 1.
    """

    topic: str
    site: float
    framework: float = 0.0
    accelerator: float = 0.0
    share: bool = False


SPEED, ATTENTION, SMALL = "compute speed", "attention", "small micro-batches"
LOW_PRECISION, RECOMPUTE = "fp8 and fp4", "recompute"
TENSOR, CONTEXT = "tensor parallelism", "context parallelism"
EXPERTS, PIPELINE = "experts", "pipeline parallelism"
FAST_LINK, NETWORK, KNEES = "links inside a node", "network between nodes", "large jobs"
STATE, ACTIVATIONS = "memory for weights and optimiser", "memory for activations"
OVERHEAD = "memory overhead"


class TransformerCoefficients(NamedTuple):
    """What turns a transformer's counted work into seconds.

    Attributes:
        matmul_share: of the peak that a large matrix product reaches.
        low_precision_gain: fp8 and fp4 reach their rated speedup to this power.
        weight_traffic: bytes that a pass moves in memory for each weight, so that a micro-batch of
            few tokens is slow.
        operand_traffic: the same for each input and output of a product, so that a thin one is.
        attention_share: of the peak that flash attention's products reach on a long sequence.
        attention_ceiling: the FLOP/s to which the rest of its work would hold any device. It is
            low for a kernel that was written for an older one.
        attention_ramp: the keys for each query at which it reaches half of its speed.
        score_traffic: bytes that a pass moves for each score, without flash attention.
        stream_traffic: the same for each element of the residual stream: norms, sums, dropout.
        inner_traffic: for each element inside attention and the MLP: rotation and activation.
        cast_traffic: for each operand that is scaled and cast to fp8 or fp4.
        routing_traffic: for each element that is sorted to an expert and back.
        logit_traffic: for each logit.
        optimiser_traffic: bytes that one update moves for each parameter.
        selective_share: of a layer that selective recompute runs again, apart from the scores.
        launch_time: seconds that the host needs to launch one pass of a layer.
        tensor_launch_time: what tensor parallelism adds to that.
        expert_launch_time: what routing adds to it.
        stage_launch_time: what each tensor rank of a pipeline's stage adds to it.
        step_overhead: seconds in each step for clipping, logging and the like.
        expert_slowdown: the time of the experts' products over that of dense ones as large.
        expert_imbalance: work on the busiest device that each doubling of the expert ranks adds.
        context_imbalance: attention time that each doubling of the context ranks adds.
        stage_imbalance: how much of the last stage's extra work no other stage takes over.
        pipeline_stall: waiting in each micro-step that each doubling of the stages adds.
        tensor_exposed: the time that tensor traffic adds, over what its bytes need.
        context_exposed: the same for context traffic.
        expert_exposed: the same for the experts' all-to-all.
        pipeline_exposed: the same for the activations that stages pass on.
        collective_latency: seconds in each of a layer's collectives, for each doubling of ranks.
        crossing_latency: the same for each doubling of the domains that it spans.
    """

    matmul_share: Annotated[Array, Term(SPEED, 0.05, 0.02, 0.1)] = 0.78
    low_precision_gain: Annotated[Array, Term(LOW_PRECISION, 0.5, 0.4, 0.4, share=True)] = 0.85
    weight_traffic: Annotated[Array, Term(SMALL, 0.4, 0.3, 0.2)] = 4.0
    operand_traffic: Annotated[Array, Term(SMALL, 0.4, 0.0, 0.3)] = 1.0
    attention_share: Annotated[Array, Term(ATTENTION, 0.18, 0.12, 0.15)] = 0.7
    attention_ceiling: Annotated[Array, Term(ATTENTION, 0.55, 0.4, 0.3)] = 8e14
    attention_ramp: Annotated[Array, Term(ATTENTION, 0.4, 0.0, 0.3)] = 250.0
    score_traffic: Annotated[Array, Term(ATTENTION, 0.25, 0.2, 0.1)] = 11.0
    stream_traffic: Annotated[Array, Term(SPEED, 0.4, 0.35, 0.2)] = 30.0
    inner_traffic: Annotated[Array, Term(SPEED, 0.4, 0.35, 0.2)] = 6.0
    cast_traffic: Annotated[Array, Term(LOW_PRECISION, 0.5, 0.4, 0.2)] = 3.0
    routing_traffic: Annotated[Array, Term(EXPERTS, 0.6, 0.4)] = 10.0
    logit_traffic: Annotated[Array, Term(SPEED, 0.4, 0.4)] = 10.0
    optimiser_traffic: Annotated[Array, Term(SMALL, 0.4, 0.3)] = 60.0
    selective_share: Annotated[Array, Term(RECOMPUTE, 0.5, 0.8, share=True)] = 0.05
    launch_time: Annotated[Array, Term(SMALL, 0.4, 0.35)] = 4e-4
    tensor_launch_time: Annotated[Array, Term(TENSOR, 0.5, 0.4)] = 2e-4
    expert_launch_time: Annotated[Array, Term(EXPERTS, 0.6, 0.4)] = 6e-4
    stage_launch_time: Annotated[Array, Term(PIPELINE, 1.2, 1.3)] = 2e-5
    step_overhead: Annotated[Array, Term(SMALL, 0.8, 0.4)] = 0.01
    expert_slowdown: Annotated[Array, Term(EXPERTS, 0.2, 0.15, 0.1)] = 1.2
    expert_imbalance: Annotated[Array, Term(EXPERTS, 0.8)] = 0.03
    context_imbalance: Annotated[Array, Term(CONTEXT, 0.7, 0.4)] = 0.04
    stage_imbalance: Annotated[Array, Term(PIPELINE, 1.0, 0.8, share=True)] = 0.7
    pipeline_stall: Annotated[Array, Term(PIPELINE, 0.7, 0.4)] = 0.015
    tensor_exposed: Annotated[Array, Term(TENSOR, 0.3, 0.25, 0.15)] = 0.8
    context_exposed: Annotated[Array, Term(CONTEXT, 0.5, 0.3)] = 0.8
    expert_exposed: Annotated[Array, Term(EXPERTS, 0.5, 0.3)] = 0.8
    pipeline_exposed: Annotated[Array, Term(PIPELINE, 0.6, 0.4)] = 0.8
    collective_latency: Annotated[Array, Term(FAST_LINK, 0.6, 0.3, 0.2)] = 1e-5
    crossing_latency: Annotated[Array, Term(NETWORK, 0.8)] = 5e-5


class MemoryCoefficients(NamedTuple):
    """What a framework keeps on a device. The defaults are for 16-bit training with Adam.

    Attributes:
        weight_bytes: for each parameter's working copy.
        gradient_bytes: for its gradient.
        optimiser_bytes: for its moments, and for a master copy where there is one.
        gathered_layers: layers whose weights and gradients are whole at once, when sharded.
        stream_bytes: kept for each element of a layer's residual stream.
        gathered_bytes: the same, for the copies that tensor ranks gather and keep.
        inner_bytes: for each element inside attention and the MLP.
        score_bytes: for each score, without flash attention.
        routed_bytes: for each element that is sent to an expert.
        logit_bytes: for each logit, at the peak of the loss.
        selective_share: of a layer's activations that selective recompute keeps.
        working_layers: layers' worth of activations that the backward pass works in.
        low_precision_bytes: for each weight's fp8 or fp4 copies.
        low_precision_share: of a layer's 16-bit activations that is kept in fp8 or fp4 training.
        workspace: bytes for the libraries' scratch space.
        cache_share: what the allocator reserves beyond what is allocated, as a share of all that
            comes and goes.
        runtime: bytes outside the allocator, for the driver and the collectives.
        headroom: a run needs this much more than its peak, as a share, not to run out.
        scale: what the terms above miss, as a factor on all that is allocated.
    """

    weight_bytes: Annotated[Array, Term(STATE, 0.05, 0.25)] = 2.0
    gradient_bytes: Annotated[Array, Term(STATE, 0.15, 0.3)] = 3.0
    optimiser_bytes: Annotated[Array, Term(STATE, 0.06, 0.15)] = 12.0
    gathered_layers: Annotated[Array, Term(STATE, 0.4, 0.3)] = 2.0
    stream_bytes: Annotated[Array, Term(ACTIVATIONS, 0.2, 0.25)] = 10.0
    gathered_bytes: Annotated[Array, Term(ACTIVATIONS, 0.6, 0.8)] = 1.0
    inner_bytes: Annotated[Array, Term(ACTIVATIONS, 0.12, 0.15)] = 2.4
    score_bytes: Annotated[Array, Term(ACTIVATIONS, 0.2, 0.2)] = 5.0
    routed_bytes: Annotated[Array, Term(ACTIVATIONS, 0.4, 0.3)] = 4.0
    logit_bytes: Annotated[Array, Term(ACTIVATIONS, 0.35, 0.35)] = 10.0
    selective_share: Annotated[Array, Term(ACTIVATIONS, 0.5, 1.0, share=True)] = 0.7
    working_layers: Annotated[Array, Term(ACTIVATIONS, 0.5, 0.3)] = 0.6
    low_precision_bytes: Annotated[Array, Term(STATE, 0.6, 0.5)] = 1.0
    low_precision_share: Annotated[Array, Term(ACTIVATIONS, 0.08, 0.1)] = 0.85
    workspace: Annotated[Array, Term(OVERHEAD, 0.6, 0.3)] = 4e8
    cache_share: Annotated[Array, Term(OVERHEAD, 0.6, 0.4)] = 0.12
    runtime: Annotated[Array, Term(OVERHEAD, 0.4, 0.0, 0.3)] = 2e9
    headroom: Annotated[Array, Term(OVERHEAD, 0.9)] = 0.02
    scale: Annotated[Array, Term(OVERHEAD, 0.07, 0.03)] = 1.0
