"""In-process decoding and feature extraction, for the benchmarks that bypass the extract service."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from lookalike.descriptors.base import Descriptor, get_shared_decode_side
from lookalike.descriptors.registry import create_descriptor
from lookalike.encoders.loader import ModelCache
from lookalike.imaging.arrays import DecodedImage
from lookalike.imaging.decoding.decoder import decode_image
from lookalike.settings import Settings


def create_descriptors(parameters_by_name: Mapping[str, Any]) -> dict[str, Descriptor]:
    """Return a descriptor for each name in `parameters_by_name`. They share one model cache."""
    model_cache = ModelCache(Settings())
    return {name: create_descriptor(name, parameters, model_cache) for name, parameters in parameters_by_name.items()}


def decode_for_descriptors(content: bytes, descriptors: Collection[Descriptor]) -> DecodedImage:
    """Decode `content` at the size that a collection with `descriptors` uses."""
    return decode_image(content, side=partial(get_shared_decode_side, descriptors), max_pixels=10**9)
