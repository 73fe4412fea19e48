"""The graph builder that all towers share: a pre-norm transformer in fp32 or int8.

The arithmetic is that of Transformers, rearranged so that little remains besides matrix products. Pixel
normalization, layer scales and the layer norms' weights and biases are folded into the linear layers. Everything that
is added to the residual stream has zero mean over its channels, which reduces each layer norm to an RMS norm.

Weights are quantized per output channel when the graph is built, and activations dynamically on each run.
Tensors are referred to by name, and have shape (token_count, channel_count) unless stated otherwise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from lookalike.encoders.base import Array, ImagePreprocessing
from lookalike.encoders.checkpoint import Checkpoint, Layer

if TYPE_CHECKING:
    from lookalike.encoders.onnx_writer import OnnxWriter

_MAX_WEIGHT_CODE = 100
"""Below 127, because x86 CPUs without VNNI add pairs of products in 16 bits, where the largest would saturate."""
_MAX_PIXEL_WEIGHT_CODE = 63
"""Adjacent pixels are often both 255, so these codes are small enough never to saturate."""
_OUTLIER_QUANTILE = 0.995
_MIN_OUTLIER_RATIO = 2.5


@dataclass(frozen=True, slots=True)
class BlockNames:
    """The checkpoint names of a block's layers, relative to the block. The defaults are those of CLIP and SigLIP."""

    attention_norm: str = "layer_norm1"
    query: str = "self_attn.q_proj"
    key: str = "self_attn.k_proj"
    value: str = "self_attn.v_proj"
    attention_output: str = "self_attn.out_proj"
    attention_scale: str | None = None
    mlp_norm: str = "layer_norm2"
    mlp_input: str = "mlp.fc1"
    mlp_output: str = "mlp.fc2"
    mlp_scale: str | None = None


@dataclass(frozen=True, slots=True)
class TransformerConfig:
    """The architecture of a stack of blocks.

    Attributes:
        prefix: Block `index` is called `{prefix}.{index}` in the checkpoint.
        head_count: Attention heads in each block.
        epsilon: The layer norms' epsilon.
        block_count: Blocks in the stack.
        gelu_approximation: The `approximate` attribute of ONNX's Gelu.
        causal: Whether a token attends only to itself and earlier tokens.
        pooled_index: The only token that the last block computes: the first (0), the last (-1), or None for all.
        scale_per_token: Whether each token's MLP activations get their own quantization scale. This is needed where
            a few tokens have activations that are orders of magnitude larger than the others'. Otherwise outlier
            channels are scaled down.
        names: The checkpoint names within a block.
    """

    prefix: str
    head_count: int
    epsilon: float
    block_count: int = 12
    gelu_approximation: Literal["none", "tanh"] = "none"
    causal: bool = False
    pooled_index: Literal[0, -1] | None = None
    scale_per_token: bool = True
    names: BlockNames = BlockNames()


def subtract_mean(values: Array, axis: int = 0) -> Array:
    """Return `values` with zero mean along `axis`."""
    centered: Array = values - values.mean(axis=axis, keepdims=True)
    return centered


def fold_pixel_normalization(convolution: Layer, preprocessing: ImagePreprocessing) -> Layer:
    """Convert a patch `convolution`, weight shape (outputs, 3, size, size), to a linear layer on raw pixel values.

    The result's weight has shape (outputs, size * size * 3), and its outputs have zero mean.
    """
    kernel = convolution.weight.transpose(0, 2, 3, 1) / (np.array(preprocessing.std) * 255)
    bias = convolution.bias - (kernel * (np.array(preprocessing.mean) * 255)).sum(axis=(1, 2, 3))
    return Layer(subtract_mean(kernel.reshape(len(kernel), -1)), subtract_mean(bias))


class TransformerBuilder:
    """Adds transformer layers, with weights from `checkpoint`, to `graph`.

    Args:
        graph: Receives the nodes.
        checkpoint: The published weights.
        peaks: For an int8 graph, each channel's largest magnitude, shape (channel_count,), under each key of the fp32
            builder's `observed_tensors`. None builds the fp32 graph.

    Attributes:
        observed_tensors: The tensors to measure during calibration, by a key that is the same in both precisions.
    """

    def __init__(self, graph: OnnxWriter, checkpoint: Checkpoint, peaks: Mapping[str, Array] | None = None) -> None:
        self.graph = graph
        self.checkpoint = checkpoint
        self.observed_tensors: dict[str, str] = {}
        self._peaks = peaks

    def add_blocks(self, tokens: str, config: TransformerConfig) -> str:
        """Apply all blocks to `tokens`, which must have zero mean. With `config.pooled_index`, one token remains."""
        for index in range(config.block_count):
            block = f"{config.prefix}.{index}"
            query_index = config.pooled_index if index == config.block_count - 1 else None
            attended = self._add_self_attention(tokens, block, config, query_index)
            tokens = self.graph.add_node("Add", self._select_token(tokens, query_index), attended)
            tokens = self.graph.add_node("Add", tokens, self._add_mlp(tokens, block, config))
        return tokens

    def add_attention(self, query: str, key: str, value: str, head_count: int, *, causal: bool = False) -> str:
        """Apply multi-head attention to projected tokens. The result has the shape of `query`."""
        batch_axis = np.array([0])
        batches = [self.graph.add_node("Unsqueeze", tensor, batch_axis) for tensor in (query, key, value)]
        attended = self.graph.add_node(
            "Attention", *batches, q_num_heads=head_count, kv_num_heads=head_count, is_causal=int(causal)
        )
        return self.graph.add_node("Squeeze", attended, batch_axis)

    def add_mean_subtraction(self, tokens: str) -> str:
        """Give each of `tokens` zero mean over its channels."""
        return self.graph.add_node("Sub", tokens, self.graph.add_node("ReduceMean", tokens, np.array([1])))

    def add_layer_norm(self, tokens: str, name: str, epsilon: float) -> str:
        """Apply the layer norm called `name`, without folding."""
        return self.graph.add_node("LayerNormalization", tokens, *self.checkpoint.read_layer(name), epsilon=epsilon)

    def add_float_linear(self, tokens: str, layer: Layer) -> str:
        """Apply `layer` in fp32, whatever the graph's precision."""
        return self.graph.add_node("Gemm", tokens, layer.weight.T, layer.bias)

    def add_linear(self, tokens: str, layer: Layer) -> str:
        """Apply `layer` in the graph's precision."""
        if self._peaks is None:
            return self.add_float_linear(tokens, layer)
        scales = np.abs(layer.weight).max(axis=1) / _MAX_WEIGHT_CODE
        codes = np.rint(layer.weight.T / scales).astype(np.int8)
        return self.graph.add_node(
            "DynamicQuantizeMatMul", tokens, codes, scales, np.int8(0), layer.bias, domain="com.microsoft"
        )

    def add_pixel_linear(self, patches: str, layer: Layer) -> str:
        """Apply `layer` to uint8 `patches`, shape (patch_count, patch_size² * 3), in the graph's precision."""
        if self._peaks is None:
            return self.add_float_linear(self.graph.add_cast(patches, np.float32), layer)
        scales = np.abs(layer.weight).max(axis=1) / _MAX_PIXEL_WEIGHT_CODE
        # Neighbouring pixels are correlated, so independent rounding errors would add up. Rounding the cumulative sum
        # of each colour channel carries each weight's error over to the next pixel, where it cancels.
        totals = np.rint((layer.weight / scales[:, None]).reshape(len(scales), -1, 3).cumsum(axis=1))
        codes = np.diff(totals, axis=1, prepend=0).reshape(len(scales), -1).T.astype(np.int8)
        inputs = (patches, codes, np.float32(1), scales, np.uint8(0), np.int8(0), layer.bias)
        return self.graph.add_node("MatMulIntegerToFloat", *inputs, domain="com.microsoft")

    def add_folded_norm(
        self, tokens: str, name: str, layers: Sequence[Layer], epsilon: float
    ) -> tuple[str, list[Layer]]:
        """Normalize zero-mean `tokens`, and fold the layer norm called `name` into the `layers` that follow it.

        In int8, one scale serves all channels, so channels with large peaks are scaled down and their weights up
        (SmoothQuant, Xiao et al. 2023).

        Returns:
            The normalized tokens, and the layers to apply to them.
        """
        gain, shift = self.checkpoint.read_layer(name)
        smoothing = np.ones(len(gain))
        if self._peaks is not None:
            weight_std = np.abs(gain) * np.concatenate([layer.weight for layer in layers]).std(axis=0)
            smoothing = np.sqrt(np.maximum(weight_std, 1e-9) / self._peaks[name])
        normalized = self.graph.add_node("RMSNormalization", tokens, smoothing, epsilon=epsilon)
        self.observed_tensors[name] = normalized
        return normalized, [Layer(weight * gain / smoothing, bias + weight @ shift) for weight, bias in layers]

    def _add_self_attention(self, tokens: str, block: str, config: TransformerConfig, query_index: int | None) -> str:
        names = config.names
        layers = [self.checkpoint.read_layer(f"{block}.{name}") for name in (names.query, names.key, names.value)]
        normalized, (query, key, value) = self.add_folded_norm(
            tokens, f"{block}.{names.attention_norm}", layers, config.epsilon
        )
        attended = self.add_attention(
            self.add_linear(self._select_token(normalized, query_index), query),
            self.add_linear(normalized, key),
            self.add_linear(normalized, value),
            config.head_count,
            # The last token attends to every token, so it needs no mask.
            causal=config.causal and query_index != -1,
        )
        return self.add_linear(attended, self._read_output_layer(block, names.attention_output, names.attention_scale))

    def _add_mlp(self, tokens: str, block: str, config: TransformerConfig) -> str:
        names = config.names
        normalized, (input_layer,) = self.add_folded_norm(
            tokens,
            f"{block}.{names.mlp_norm}",
            [self.checkpoint.read_layer(f"{block}.{names.mlp_input}")],
            config.epsilon,
        )
        hidden = self.add_linear(normalized, input_layer)
        hidden = self.graph.add_node("Gelu", hidden, approximate=config.gelu_approximation)
        self.observed_tensors[block] = hidden
        output_layer = self._read_output_layer(block, names.mlp_output, names.mlp_scale)
        if self._peaks is None:
            return self.add_float_linear(hidden, output_layer)
        if config.scale_per_token:
            return self._add_per_token_linear(hidden, output_layer)
        return self.add_linear(*self._scale_outlier_channels(hidden, output_layer, self._peaks[block]))

    def _scale_outlier_channels(self, hidden: str, layer: Layer, peaks: Array) -> tuple[str, Layer]:
        """Scale down the channels of `hidden` with outlying `peaks`, if any, and scale up their weights in `layer`."""
        threshold = np.quantile(peaks, _OUTLIER_QUANTILE)
        if peaks.max() <= _MIN_OUTLIER_RATIO * threshold:
            return hidden, layer
        smoothing = threshold / np.maximum(peaks, threshold)
        return self.graph.add_node("Mul", hidden, smoothing), Layer(layer.weight / smoothing, layer.bias)

    def _add_per_token_linear(self, hidden: str, layer: Layer) -> str:
        """Apply `layer` to the GELU output `hidden`, with each token divided by its maximum during the product."""
        # GELU is at least -0.17, so a floor of 1 keeps negative values within a small part of the quantized range.
        scales = self.graph.add_node("Max", self.graph.add_node("ReduceMax", hidden, np.array([1])), np.float32(1))
        scaled = self.graph.add_node("Div", hidden, scales)
        product = self.add_linear(scaled, Layer(layer.weight, np.zeros_like(layer.bias)))
        return self.graph.add_node("Add", self.graph.add_node("Mul", product, scales), layer.bias)

    def _read_output_layer(self, block: str, name: str, scale_name: str | None) -> Layer:
        """Read a layer that writes to the residual stream, with its layer scale folded in and zero-mean outputs."""
        weight, bias = self.checkpoint.read_layer(f"{block}.{name}")
        if scale_name is not None:
            scale = self.checkpoint.read_tensor(f"{block}.{scale_name}")
            weight, bias = weight * scale[:, None], bias * scale
        return Layer(subtract_mean(weight), subtract_mean(bias))

    def _select_token(self, tokens: str, index: int | None) -> str:
        return tokens if index is None else self.graph.add_node("Gather", tokens, np.array([index]))
