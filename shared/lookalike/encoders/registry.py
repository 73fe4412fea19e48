"""The supported models, by id."""

from collections.abc import Mapping

from lookalike.encoders.base import ModelSpec
from lookalike.encoders.clip import graph as clip
from lookalike.encoders.dinov2 import encoder as dinov2
from lookalike.encoders.dinov2.graph import Dinov2Tower
from lookalike.encoders.siglip2 import graph as siglip2
from lookalike.errors import InvalidError

DINOV2_SMALL = ModelSpec(
    id="dinov2-small",
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    file_sha256={"model.safetensors": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"},
    subdirectory=".",
    dimension=dinov2.DIMENSION,
    license="Apache-2.0",
    preprocessing=dinov2.PREPROCESSING,
    image_tower=Dinov2Tower(),
)
CLIP = ModelSpec(
    id="clip",
    repository="laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
    revision="1a25a446712ba5ee05982a381eed697ef9b435cf",
    file_sha256={
        "model.safetensors": "74813fbcdc750f235c9784c367ca1394d2a5c25eb0aac92761752ac239db7cff",
        "tokenizer.json": "b556ac8c99757ffb677208af34bc8c6721572114111a6e0aaf5fa69ff0b8d842",
    },
    subdirectory="clip",
    dimension=512,
    license="MIT",
    preprocessing=clip.IMAGE_TOWER.preprocessing,
    image_tower=clip.IMAGE_TOWER,
    text_tower=clip.TEXT_TOWER,
)
SIGLIP2 = ModelSpec(
    id="siglip2",
    repository="google/siglip2-base-patch16-224",
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    file_sha256={
        "model.safetensors": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        "tokenizer.json": "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
    },
    subdirectory="siglip2",
    dimension=768,
    license="Apache-2.0",
    preprocessing=siglip2.IMAGE_TOWER.preprocessing,
    image_tower=siglip2.IMAGE_TOWER,
    text_tower=siglip2.TEXT_TOWER,
)

MODELS: Mapping[str, ModelSpec] = {spec.id: spec for spec in (DINOV2_SMALL, CLIP, SIGLIP2)}


def get_model_spec(model_id: str) -> ModelSpec:
    """Return the model called `model_id`. Raise InvalidError if there is none."""
    if model_id not in MODELS:
        raise InvalidError(f"Unknown model {model_id!r}. The models are: {', '.join(MODELS)}.")
    return MODELS[model_id]
