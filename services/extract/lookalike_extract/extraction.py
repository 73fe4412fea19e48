"""Computes an image's thumbnail and features from its encoded bytes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lookalike.descriptors.base import Descriptor, Features, get_shared_decode_side
from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.records import Generation
from lookalike.encoders.base import EncoderProvider, NoEncoders
from lookalike.imaging.arrays import DecodedImage
from lookalike.imaging.decoding import decoder
from lookalike.runtime import metrics
from lookalike.storage.repositories.entries import GenerationFeatures


@dataclass(frozen=True, slots=True)
class ExtractionResult:
    """The size in pixels of the original image, its encoded thumbnail, and its features."""

    width: int
    height: int
    thumbnail: bytes
    features: GenerationFeatures


def create_descriptors(generation: Generation, encoders: EncoderProvider) -> list[Descriptor]:
    """Create every descriptor of `generation`."""
    return [create_descriptor(name, parameters, encoders) for name, parameters in generation.descriptors.items()]


def select_reusable_features(
    features: Mapping[str, Features], previous: Generation, generation: Generation
) -> dict[str, Features]:
    """Return those of `features`, from `previous`, whose parameters and model are the same in `generation`."""
    return {
        descriptor.name: features[descriptor.name]
        for descriptor in create_descriptors(generation, NoEncoders())
        if previous.descriptors.get(descriptor.name) == generation.descriptors[descriptor.name]
        and previous.models.get(descriptor.model_id or "") in (None, generation.models.get(descriptor.model_id or ""))
    }


def extract_image(
    decode: Callable[[decoder.Side], DecodedImage],
    generations: Sequence[Generation],
    encoders: EncoderProvider,
    stored_features: Mapping[str, Features] | None = None,
) -> ExtractionResult:
    """Return the thumbnail of the image that `decode` produces, and its features for each of `generations`.

    There are two generations only during a reindex. Each decodes separately, because scores depend on the decode size.
    `stored_features` were extracted from the same file with the same parameters, and may save model runs.
    So may the first generation's features for the second.
    """
    features_by_generation: dict[int, dict[str, Features]] = {}
    for previous, generation in zip([None, *generations], generations, strict=False):
        if previous:
            shared_features = select_reusable_features(features_by_generation[previous.number], previous, generation)
            stored_features = {**shared_features, **(stored_features or {})}
        descriptors = create_descriptors(generation, encoders)
        with metrics.measure_duration("stage", "decode"):
            image = decode(partial(get_shared_decode_side, descriptors))
        features_by_generation[generation.number] = _extract_features(image, descriptors, stored_features or {})
    with metrics.measure_duration("stage", "thumbnail"):
        return ExtractionResult(image.width, image.height, decoder.encode_thumbnail(image), features_by_generation)


def _extract_features(
    image: DecodedImage, descriptors: Sequence[Descriptor], stored_features: Mapping[str, Features]
) -> dict[str, Features]:
    """Return the features of `image` by descriptor name.

    A corrected decoder changes the pixels of a file. So a model's `stored_features` are reused only if the descriptors
    without a model, which are cheap, reproduce theirs.
    """

    def run_descriptor(descriptor: Descriptor) -> Features:
        with metrics.measure_duration("stage", descriptor.name):
            return descriptor.extract_features(image)

    features = {descriptor.name: run_descriptor(descriptor) for descriptor in descriptors if not descriptor.model_id}
    checked_names = features.keys() & stored_features.keys()
    if checked_names and all(
        np.array_equal(features[name].global_vector, stored_features[name].global_vector)
        and np.array_equal(features[name].region_vectors, stored_features[name].region_vectors)
        for name in checked_names
    ):
        features = {**stored_features, **features}
    return {descriptor.name: features.get(descriptor.name) or run_descriptor(descriptor) for descriptor in descriptors}
