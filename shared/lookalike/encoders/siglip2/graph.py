"""The image and text towers of SigLIP 2 Base (Tschannen et al. 2025)."""

import numpy as np
from PIL import Image

from lookalike.encoders.base import ImagePreprocessing
from lookalike.encoders.checkpoint import Layer
from lookalike.encoders.image import PooledImageTower
from lookalike.encoders.text import TextTower
from lookalike.encoders.transformer import (
    TransformerBuilder,
    TransformerConfig,
    fold_pixel_normalization,
    subtract_mean,
)

_EPSILON = 1e-6
_HEAD_COUNT = 12
_IMAGE_CONFIG = TransformerConfig("vision_model.encoder.layers", _HEAD_COUNT, _EPSILON, gelu_approximation="tanh")
# Attention is bidirectional and unmasked, so the padding tokens affect the output and must all be computed.
_TEXT_CONFIG = TransformerConfig(
    "text_model.encoder.layers", _HEAD_COUNT, _EPSILON, gelu_approximation="tanh", pooled_index=-1
)
_PREPROCESSING = ImagePreprocessing(input_size=224, patch_size=16, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


def _add_image_layers(builder: TransformerBuilder, patches: str) -> str:
    checkpoint = builder.checkpoint
    projection = fold_pixel_normalization(
        checkpoint.read_layer("vision_model.embeddings.patch_embedding"), _PREPROCESSING
    )
    positions = subtract_mean(checkpoint.read_tensor("vision_model.embeddings.position_embedding.weight"), axis=1)
    tokens = builder.graph.add_node("Add", builder.add_pixel_linear(patches, projection), positions)
    return _add_attention_pooling(builder, builder.add_blocks(tokens, _IMAGE_CONFIG))


def _add_attention_pooling(builder: TransformerBuilder, tokens: str) -> str:
    """Pool `tokens`, shape (196, 768), into shape (1, 768) by attention from a learned query, followed by an MLP."""
    graph, checkpoint, head = builder.graph, builder.checkpoint, "vision_model.head"
    weights = np.split(checkpoint.read_tensor(f"{head}.attention.in_proj_weight"), 3)
    biases = np.split(checkpoint.read_tensor(f"{head}.attention.in_proj_bias"), 3)
    query_layer, *layers = map(Layer, weights, biases, strict=True)
    query = graph.add_constant(checkpoint.read_tensor(f"{head}.probe")[0] @ query_layer.weight.T + query_layer.bias)
    normalized, layers = builder.add_folded_norm(tokens, "vision_model.post_layernorm", layers, _EPSILON)
    key, value = (builder.add_linear(normalized, layer) for layer in layers)
    attended = builder.add_attention(query, key, value, _HEAD_COUNT)
    pooled = builder.add_float_linear(attended, checkpoint.read_layer(f"{head}.attention.out_proj"))
    hidden = builder.add_layer_norm(pooled, f"{head}.layernorm", _EPSILON)
    hidden = builder.add_float_linear(hidden, checkpoint.read_layer(f"{head}.mlp.fc1"))
    hidden = graph.add_node("Gelu", hidden, approximate=_IMAGE_CONFIG.gelu_approximation)
    return graph.add_node("Add", pooled, builder.add_float_linear(hidden, checkpoint.read_layer(f"{head}.mlp.fc2")))


def _add_text_layers(builder: TransformerBuilder, tokens: str) -> str:
    pooled = builder.add_layer_norm(builder.add_blocks(tokens, _TEXT_CONFIG), "text_model.final_layer_norm", _EPSILON)
    return builder.add_float_linear(pooled, builder.checkpoint.read_layer("text_model.head"))


# Accurate int8 kernels give cosines of 0.998 for the image and 0.999 for the text.
IMAGE_TOWER = PooledImageTower(_PREPROCESSING, Image.Resampling.BILINEAR, _add_image_layers, min_int8_cosine=0.994)
TEXT_TOWER = TextTower(_add_text_layers, min_int8_cosine=0.994)
