"""The image and text towers of CLIP ViT-B/32 (Radford et al. 2021)."""

import numpy as np
from PIL import Image

from lookalike.encoders.base import ImagePreprocessing
from lookalike.encoders.checkpoint import Layer
from lookalike.encoders.clip.scripts import validate_latin_script
from lookalike.encoders.image import PooledImageTower
from lookalike.encoders.text import TextTower
from lookalike.encoders.transformer import TransformerBuilder, TransformerConfig, fold_pixel_normalization

_EPSILON = 1e-5
_IMAGE_CONFIG = TransformerConfig("vision_model.encoder.layers", head_count=12, epsilon=_EPSILON, pooled_index=0)
# Attention is causal, so the end token is the last one that matters and the text needs no padding.
_TEXT_CONFIG = TransformerConfig(
    "text_model.encoder.layers", head_count=8, epsilon=_EPSILON, causal=True, pooled_index=-1
)
# The published preprocessor crops the central square. Resizing the whole image instead keeps its edges searchable,
# and gives the same caption recall.
_PREPROCESSING = ImagePreprocessing(
    input_size=224,
    patch_size=32,
    mean=(0.48145466, 0.4578275, 0.40821073),
    std=(0.26862954, 0.26130258, 0.27577711),
)


def _add_image_layers(builder: TransformerBuilder, patches: str) -> str:
    graph, checkpoint = builder.graph, builder.checkpoint
    kernel = checkpoint.read_tensor("vision_model.embeddings.patch_embedding.weight")
    projection = fold_pixel_normalization(Layer(kernel, np.zeros(len(kernel))), _PREPROCESSING)
    class_token = checkpoint.read_tensor("vision_model.embeddings.class_embedding")[None]
    tokens = graph.add_node("Concat", class_token, builder.add_pixel_linear(patches, projection), axis=0)
    tokens = graph.add_node("Add", tokens, checkpoint.read_tensor("vision_model.embeddings.position_embedding.weight"))
    # "layrnorm" is the checkpoint's spelling.
    tokens = builder.add_mean_subtraction(builder.add_layer_norm(tokens, "vision_model.pre_layrnorm", _EPSILON))
    pooled = builder.add_layer_norm(builder.add_blocks(tokens, _IMAGE_CONFIG), "vision_model.post_layernorm", _EPSILON)
    return graph.add_node("MatMul", pooled, checkpoint.read_tensor("visual_projection.weight").T)


def _add_text_layers(builder: TransformerBuilder, tokens: str) -> str:
    pooled = builder.add_layer_norm(builder.add_blocks(tokens, _TEXT_CONFIG), "text_model.final_layer_norm", _EPSILON)
    return builder.graph.add_node("MatMul", pooled, builder.checkpoint.read_tensor("text_projection.weight").T)


# Accurate int8 kernels give cosines of 0.998 for the image and 0.995 for the text.
IMAGE_TOWER = PooledImageTower(_PREPROCESSING, Image.Resampling.BICUBIC, _add_image_layers, min_int8_cosine=0.994)
TEXT_TOWER = TextTower(_add_text_layers, min_int8_cosine=0.99, validate_text=validate_latin_script)
