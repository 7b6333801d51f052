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
        counted: whether its default follows from a count. Published runs then teach only its
            spread, and a framework whose habits are known adds none.
    """

    topic: str
    site: float
    framework: float = 0.0
    accelerator: float = 0.0
    share: bool = False
    counted: bool = False


SPEED, ATTENTION, SMALL = "compute speed", "attention", "small micro-batches"
LOW_PRECISION, RECOMPUTE = "fp8 and fp4", "recompute"
TENSOR, CONTEXT = "tensor parallelism", "context parallelism"
EXPERTS, PIPELINE = "experts", "pipeline parallelism"
FAST_LINK, NETWORK, KNEES = "links inside a node", "network between nodes", "large jobs"
ADAPTERS, OFFLOAD, TRACED = "adapters", "offload", "traced kernels"
STATE, ACTIVATIONS = "memory for weights and optimiser", "memory for activations"
OVERHEAD = "memory overhead"
SHAPES_ONLY = RECOMPUTE, TENSOR, CONTEXT, EXPERTS, PIPELINE, ADAPTERS, OFFLOAD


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
        optimiser_traffic: bytes that one update moves for each parameter with 16 bytes of state.
        selective_share: of a layer that selective recompute runs again, apart from the scores.
        launch_time: seconds that the host needs to launch one pass of a layer.
        tensor_launch_time: what tensor parallelism adds to that.
        expert_launch_time: what routing adds to it.
        gather_launch_time: what the hooks that gather sharded weights add to it.
        stage_launch_time: what each tensor rank of a pipeline's stage adds to it.
        step_overhead: seconds in each step for clipping, logging and the like.
        expert_slowdown: the time of the experts' products over that of dense ones as large.
        expert_imbalance: work on the busiest device that each doubling of the expert ranks adds.
        context_imbalance: attention time that each doubling of the context ranks adds.
        stage_imbalance: how much of the last stage's extra work no other stage takes over.
        pipeline_stall: waiting in each micro-step that each doubling of the stages adds.
        tensor_overlap: the share of tensor traffic that can run beside the layer's products.
        context_overlap: that of a ring's traffic, beside attention.
        expert_overlap: that of the experts' all-to-all, beside another micro-batch.
        pipeline_overlap: that of what interleaved stages pass on, beside another chunk.
        all_to_all_share: of an all-reduce's bandwidth that an all-to-all reaches.
        collective_latency: seconds in each of a layer's collectives, for each doubling of ranks.
        crossing_latency: the same for each doubling of the domains that it spans.
        adapter_traffic: bytes that a pass moves for each input and output of an adapter.
        adapter_launches: the share of `launch_time` that each adapter or 4-bit matrix adds.
        dequantise_traffic: bytes that a pass moves to widen each 4-bit weight.
        host_share: of its rating that the link to the host reaches.
        host_update_time: seconds that a node's host needs to update one such parameter.
        kernel_traffic: the time of a traced kernel that is no product, over that of its bytes.
        padding_share: of the FLOPs that would fill a traced product's tiles, those that are paid.
        grouped_slowdown: the time of a grouped convolution's FLOPs, over a product's.
        kernel_time: seconds that the device needs to start and to drain each traced kernel.
        dispatch_time: seconds that PyTorch's host needs to launch it.
        loop_time: the `step_overhead` of a traced model's plain training loop.
    """

    matmul_share: Annotated[Array, Term(SPEED, 0.05, 0.02, 0.1)] = 0.78
    low_precision_gain: Annotated[Array, Term(LOW_PRECISION, 0.5, 0.4, 0.4, share=True)] = 0.85
    weight_traffic: Annotated[Array, Term(SMALL, 0.4, 0.3, 0.2)] = 4.0
    operand_traffic: Annotated[Array, Term(SMALL, 0.4, 0.0, 0.3)] = 1.0
    attention_share: Annotated[Array, Term(ATTENTION, 0.18, 0.12, 0.15)] = 0.8
    attention_ceiling: Annotated[Array, Term(ATTENTION, 0.55, 0.4, 0.3)] = 5.5e14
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
    gather_launch_time: Annotated[Array, Term(SMALL, 0.4, 0.35)] = 5e-4
    stage_launch_time: Annotated[Array, Term(PIPELINE, 1.2, 1.3)] = 2e-5
    step_overhead: Annotated[Array, Term(SMALL, 0.8, 0.4)] = 0.01
    expert_slowdown: Annotated[Array, Term(EXPERTS, 0.2, 0.15, 0.1)] = 1.2
    expert_imbalance: Annotated[Array, Term(EXPERTS, 0.8)] = 0.03
    context_imbalance: Annotated[Array, Term(CONTEXT, 0.7, 0.4)] = 0.04
    stage_imbalance: Annotated[Array, Term(PIPELINE, 1.0, 0.8, share=True)] = 0.7
    pipeline_stall: Annotated[Array, Term(PIPELINE, 0.7, 0.4)] = 0.015
    tensor_overlap: Annotated[Array, Term(TENSOR, 0.9, 0.8, 0.4, share=True)] = 0.25
    context_overlap: Annotated[Array, Term(CONTEXT, 0.9, 0.6, share=True)] = 0.7
    expert_overlap: Annotated[Array, Term(EXPERTS, 0.7, share=True)] = 0.85
    pipeline_overlap: Annotated[Array, Term(PIPELINE, 0.9, 0.6, share=True)] = 0.7
    all_to_all_share: Annotated[Array, Term(EXPERTS, 0.35, 0.2)] = 1.0
    collective_latency: Annotated[Array, Term(FAST_LINK, 0.6, 0.3, 0.2)] = 1e-5
    crossing_latency: Annotated[Array, Term(NETWORK, 0.8)] = 5e-5
    adapter_traffic: Annotated[Array, Term(ADAPTERS, 0.5, 0.4)] = 3.0
    adapter_launches: Annotated[Array, Term(ADAPTERS, 0.5, 0.4)] = 0.1
    dequantise_traffic: Annotated[Array, Term(ADAPTERS, 0.7, 0.4)] = 6.0
    host_share: Annotated[Array, Term(OFFLOAD, 0.8, share=True)] = 0.6
    host_update_time: Annotated[Array, Term(OFFLOAD, 0.8, 0.4)] = 2.5e-10
    kernel_traffic: Annotated[Array, Term(TRACED, 0.25, 0.2, 0.25)] = 1.5
    padding_share: Annotated[Array, Term(TRACED, 0.4, 0.0, 0.5, share=True)] = 0.25
    grouped_slowdown: Annotated[Array, Term(TRACED, 0.5, 0.3, 0.5)] = 16.0
    kernel_time: Annotated[Array, Term(TRACED, 0.4, 0.3, 0.3)] = 3e-6
    dispatch_time: Annotated[Array, Term(TRACED, 0.4)] = 2e-5
    loop_time: Annotated[Array, Term(TRACED, 0.8)] = 3e-3


class MemoryCoefficients(NamedTuple):
    """What no count of memory tells. The rest follows from the layout and the framework's `Habits`.

    Attributes:
        activation_factor: on the counted activations and logits.
        workspace: bytes for the libraries' scratch space.
        working_slack: what the allocator reserves beyond what is allocated, as a share of all that
            comes and goes within a micro-step.
        stored_slack: the same, as a share of the stored activations.
        stream_slack: what several devices add to both. Each stream of collectives has a cache of
            its own, and holds a block until the collective has ended.
        runtime: bytes outside the allocator, for the driver and its kernels.
        communicator: the same for each kind of parallelism, for its collectives.
        fragmented: the share of that slack which an allocator cannot give back when it is short.
        scale: what a user's runs show the count to miss, as a factor on all that is allocated.
            It takes nothing from weights, gradients or optimiser state.
    """

    activation_factor: Annotated[Array, Term(ACTIVATIONS, 0.15, 0.15, counted=True)] = 1.0
    workspace: Annotated[Array, Term(OVERHEAD, 0.7, counted=True)] = 7e7
    working_slack: Annotated[Array, Term(OVERHEAD, 0.4, 0.2)] = 0.2
    stream_slack: Annotated[Array, Term(OVERHEAD, 0.6, 0.3)] = 0.2
    stored_slack: Annotated[Array, Term(OVERHEAD, 0.6, 0.3)] = 0.06
    runtime: Annotated[Array, Term(OVERHEAD, 0.4, 0.0, 0.2)] = 8e8
    communicator: Annotated[Array, Term(OVERHEAD, 0.6, 0.3)] = 6e8
    fragmented: Annotated[Array, Term(OVERHEAD, 1.2, 0.6, share=True)] = 0.4
    scale: Annotated[Array, Term(OVERHEAD, 0.04, 0.06, counted=True)] = 1.0
