"""What is trained."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxscale.core import storage
from jaxscale.core.arrays import Array
from jaxscale.core.attention import softmax_params
from jaxscale.core.catalogue.configs import digest
from jaxscale.core.catalogue.models import load_shape
from jaxscale.core.errors import warn
from jaxscale.core.storage import PathLike


class Model(NamedTuple):
    """What is trained: a transformer's shape, any model's traced counts, or only its parameters.

    0 stands for none. A trace's counts are for one micro-step, forward and backward.

    Attributes:
        params: parameters in the whole model.
        layers: transformer blocks; for a trace, its parameters over those of its largest matrix.
        hidden: the width of the residual stream.
        heads: query heads.
        kv_heads: key and value heads.
        head_dim: the width of one query or key head, `rope_dim` included.
        ffn: the inner width of a dense MLP.
        gated: 1 where an MLP has three matrices, as SwiGLU does, and 0 where it has two.
        vocab: tokens in the vocabulary.
        tied: 1 where the output layer shares the embedding's weights.
        experts: routed experts in each layer that has them.
        experts_per_token: those that one token visits.
        expert_ffn: the inner width of one routed expert.
        shared_expert_ffn: that of all the shared experts together.
        dense_layers: layers with a dense MLP, in a model with experts.
        query_latent: the rank to which latent attention compresses queries.
        kv_latent: the rank to which it compresses keys and values.
        rope_dim: the part of a key that bypasses that compression, and that all heads share.
        value_dim: the width of one value head, where it is not `head_dim`.
        window: tokens that a sliding window looks back over.
        window_layers: layers that have that window.
        linear_share: the share of the layers that have no softmax attention.
        mixer_params: weights in an average layer's token mixer, where the heads do not give them.
        lookup_params: weights in embedding tables other than the tokens' own.
        qk_norm: 1 where queries and keys are normalised.
        post_norms: 1 where a norm follows attention and the MLP, beside the one before each.
        expert_groups: the groups of neighbouring experts, where routing is limited to some.
        groups_per_token: those that one token may visit.
        causal: 1 where a token attends only to earlier ones, and 0 in an encoder.
        patches: the tokens in one image, for a vision transformer.
        positions: the most tokens that a text encoder takes.
        flops_per_sample: with `fixed_flops`, those of a trace's products, convolutions and
            attention. `recomputed_flops` of them are forward work that is run again.
        bytes_per_sample: with `fixed_bytes`, what its kernels read and write. `operand_bytes` of
            them are the products'.
        kernels_per_sample: with `fixed_kernels`, those that are launched.
        activations_per_sample: with `fixed_activations`, the bytes at its peak, beside the state.
        product_flops: with `grouped_flops` and `attention_flops`, a sample's FLOPs by the kind of
            kernel. Those in another type than `traced_precision` count by their width.
        padding_flops: what a sample's products would add, if each filled whole tiles.
        frozen_params: those that get no gradient.
        constant_bytes: of the other arrays that the loss uses.
        traced_precision: bits in most products' operands; `traced_weight_bytes` is for a weight.
        shard_limit: the largest power of two that divides an axis of nearly all the weights.
        traced_batch: the samples that it was traced with. Where its work grows faster than the
            batch, the counts hold up to `batch_limit`.
        eager: 1 for PyTorch, whose host launches each kernel, and 0 for JAX.
        caveats: the loops and kernels that the trace could not count in full.
    """

    params: Array
    layers: Array = 0.0
    hidden: Array = 0.0
    heads: Array = 0.0
    kv_heads: Array = 0.0
    head_dim: Array = 0.0
    ffn: Array = 0.0
    gated: Array = 0.0
    vocab: Array = 0.0
    tied: Array = 0.0
    experts: Array = 0.0
    experts_per_token: Array = 0.0
    expert_ffn: Array = 0.0
    shared_expert_ffn: Array = 0.0
    dense_layers: Array = 0.0
    query_latent: Array = 0.0
    kv_latent: Array = 0.0
    rope_dim: Array = 0.0
    value_dim: Array = 0.0
    window: Array = 0.0
    window_layers: Array = 0.0
    linear_share: Array = 0.0
    mixer_params: Array = 0.0
    lookup_params: Array = 0.0
    qk_norm: Array = 0.0
    post_norms: Array = 0.0
    expert_groups: Array = 0.0
    groups_per_token: Array = 0.0
    causal: Array = 1.0
    patches: Array = 0.0
    positions: Array = 0.0
    flops_per_sample: Array = 0.0
    fixed_flops: Array = 0.0
    recomputed_flops: Array = 0.0
    bytes_per_sample: Array = 0.0
    fixed_bytes: Array = 0.0
    operand_bytes: Array = 0.0
    kernels_per_sample: Array = 0.0
    fixed_kernels: Array = 0.0
    activations_per_sample: Array = 0.0
    fixed_activations: Array = 0.0
    product_flops: Array = 0.0
    grouped_flops: Array = 0.0
    attention_flops: Array = 0.0
    padding_flops: Array = 0.0
    frozen_params: Array = 0.0
    constant_bytes: Array = 0.0
    traced_precision: Array = 0.0
    traced_weight_bytes: Array = 0.0
    shard_limit: Array = 0.0
    traced_batch: Array = 0.0
    batch_limit: Array = 0.0
    eager: Array = 0.0
    caveats: Array = 0.0

    @classmethod
    def of(cls, **shape: float) -> "Model":
        """A model of floats, whose parameters are counted from its shape unless they are given.

        >>> shape = dict(layers=32, hidden=4096, heads=32, kv_heads=8, ffn=14336, vocab=128256)
        >>> Model.of(**shape, gated=1).params
        8030261248.0
        """
        fields = {name: float(value) for name, value in shape.items()}
        if fields.get("heads"):
            fields.setdefault("kv_heads", fields["heads"])
            fields.setdefault("head_dim", fields["hidden"] / fields["heads"])
        model = cls(**{"params": 0.0, **fields})
        return model._replace(params=model.params or model.counted_params)

    @classmethod
    def load(cls, source: PathLike) -> "Model":
        """A built-in model by its name, or the one in a Hugging Face `config.json` or from `save`.

        >>> round(Model.load("mixtral-8x7b").active_params / 1e9, 1)
        12.9
        """
        return cls.of(**load_shape(source))

    @classmethod
    def trace(cls, loss: Callable[[Any, Any], Any], params: Any, batch: Any) -> "Model":
        """Count what the gradient of `loss(params, batch)` does. Nothing is allocated or run.

        Args:
            params: a pytree of arrays or of their shapes, or a `torch.nn.Module`.
            batch: the same, with the samples along the first axis.

        >>> import jax
        >>> weights, inputs = (jax.ShapeDtypeStruct(s, "bfloat16") for s in ((512, 10), (8, 512)))
        >>> model = Model.trace(lambda w, x: (x @ w).sum(), weights, inputs)
        >>> model.params, model.flops_per_sample
        (5120.0, 20480.0)
        """
        from jaxscale.core.tracing import count  # `--help` need not load JAX

        fields, warnings = count(loss, params, batch)
        warn(warnings)
        return cls.of(**fields)

    def save(self, path: PathLike) -> None:
        """Write a file for `--model` and `Model.load`."""
        fields = {"model": self.stated, "digest": digest(self.stated)}
        storage.write_atomically(path, storage.to_json(storage.header("jaxscale.model") | fields))

    @property
    def stated(self) -> dict[str, float]:
        """The fields that differ from their defaults."""
        fields = self._asdict().items()
        return {name: float(n) for name, n in fields if n != self._field_defaults.get(name)}

    @property
    def traced(self) -> Array:
        """Whether it was counted from its code."""
        return self.traced_precision > 0

    @property
    def value_width(self) -> Array:
        """The width of one value head."""
        return self.value_dim + (self.value_dim == 0) * self.head_dim

    @property
    def attention_params(self) -> Array:
        """Weights in the token mixer of an average layer: attention of any kind, or Mamba."""
        heads = self.heads, self.kv_heads, self.head_dim, self.value_dim
        plain = softmax_params(
            self.hidden, *heads, self.query_latent, self.kv_latent, self.rope_dim
        )
        return self.mixer_params + (self.mixer_params == 0) * plain

    @property
    def attention_share(self) -> Array:
        """The share of the layers whose attention looks at every key, as softmax attention does."""
        return 1 - self.linear_share

    @property
    def expert_layers(self) -> Array:
        """Layers that have experts."""
        return (self.experts > 0) * (self.layers - self.dense_layers)

    def mlp_params(self, width: Array) -> Array:
        """Weights in one MLP of this inner width."""
        return (2 + self.gated) * self.hidden * width

    @property
    def expert_params(self) -> Array:
        """Weights in all the routed experts."""
        return self.expert_layers * self.experts * self.mlp_params(self.expert_ffn)

    @property
    def embedding_params(self) -> Array:
        """Weights in the embedding and the output layer."""
        return (2 - self.tied) * self.vocab * self.hidden

    @property
    def counted_params(self) -> Array:
        """Parameters by the shape. Biases are left out."""
        shared = self.mlp_params(self.shared_expert_ffn) + self.hidden * self.experts
        mlps = (self.layers - self.expert_layers) * self.mlp_params(self.ffn)
        mlps = mlps + self.expert_layers * shared + self.expert_params
        norms = (2 * self.layers + 1) * self.hidden
        tables = self.embedding_params + self.lookup_params
        return self.layers * self.attention_params + mlps + norms + tables

    @property
    def active_params(self) -> Array:
        """Parameters that one token meets: all but the experts that it does not visit."""
        unvisited = self.experts - self.experts_per_token
        return self.params - self.expert_layers * unvisited * self.mlp_params(self.expert_ffn)
