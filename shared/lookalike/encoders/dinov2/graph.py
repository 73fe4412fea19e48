"""The graph of DINOv2-small. Stored descriptors depend on its exact output, calibration included."""

from pathlib import Path

import numpy as np

from lookalike.encoders.base import GraphInputs
from lookalike.encoders.checkpoint import Checkpoint
from lookalike.encoders.dinov2.encoder import DIMENSION, PATCH_SIZE, PREPROCESSING, Dinov2Encoder, Dinov2Preprocessor
from lookalike.encoders.patches import generate_calibration_images
from lookalike.encoders.session import Session
from lookalike.encoders.transformer import (
    BlockNames,
    TransformerBuilder,
    TransformerConfig,
    fold_pixel_normalization,
    subtract_mean,
)

POSITIONS_FILE = "positions.npy"
_POSITIONS_TENSOR = "embeddings.position_embeddings"
_POSITION_GRID_SIZE = 37
_CONFIG = TransformerConfig(
    prefix="encoder.layer",
    head_count=6,
    epsilon=1e-6,
    scale_per_token=False,
    names=BlockNames(
        attention_norm="norm1",
        query="attention.attention.query",
        key="attention.attention.key",
        value="attention.attention.value",
        attention_output="attention.output.dense",
        attention_scale="layer_scale1.lambda1",
        mlp_norm="norm2",
        mlp_scale="layer_scale2.lambda1",
    ),
)


class Dinov2Tower:
    """The `Tower` of DINOv2-small, which accepts any grid of patches."""

    min_int8_cosine = 0.994
    """Accurate int8 kernels give 0.997."""

    def write_assets(self, checkpoint: Checkpoint, directory: Path) -> None:
        """Write the patches' zero-mean position embeddings, shape (37, 37, 384)."""
        table = subtract_mean(checkpoint.read_tensor(_POSITIONS_TENSOR)[0, 1:], axis=1)
        np.save(directory / POSITIONS_FILE, table.reshape(_POSITION_GRID_SIZE, _POSITION_GRID_SIZE, DIMENSION))

    def create_calibration_inputs(self, directory: Path) -> list[GraphInputs]:
        """Return the inputs for the generated calibration images."""
        preprocessor = _load_preprocessor(directory)
        return [preprocessor.create_inputs(image) for image in generate_calibration_images(PREPROCESSING.input_size)]

    def define_graph(self, builder: TransformerBuilder) -> str:
        """Map `patches` and their `positions` to tokens, shape (1 + patch_count, 384), with the class token first."""
        graph, checkpoint = builder.graph, builder.checkpoint
        patches = graph.add_input("patches", np.uint8, ["patch_count", PATCH_SIZE * PATCH_SIZE * 3])
        positions = graph.add_input("positions", np.float32, ["patch_count", DIMENSION])
        projection = fold_pixel_normalization(
            checkpoint.read_layer("embeddings.patch_embeddings.projection"), PREPROCESSING
        )
        embeddings = builder.add_float_linear(graph.add_cast(patches, np.float32), projection)
        embeddings = graph.add_node("Add", embeddings, positions)
        class_token = checkpoint.read_tensor("embeddings.cls_token") + checkpoint.read_tensor(_POSITIONS_TENSOR)[:, :1]
        tokens = graph.add_node("Concat", subtract_mean(class_token[0], axis=1), embeddings, axis=0)
        return builder.add_layer_norm(builder.add_blocks(tokens, _CONFIG), "layernorm", _CONFIG.epsilon)

    def create_encoder(self, session: Session, directory: Path) -> Dinov2Encoder:
        """Wrap `session` in an encoder."""
        return Dinov2Encoder(session, _load_preprocessor(directory))


def _load_preprocessor(directory: Path) -> Dinov2Preprocessor:
    return Dinov2Preprocessor(np.load(directory / POSITIONS_FILE))
