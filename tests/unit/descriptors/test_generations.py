"""The descriptors and models of a new generation, and the features that a reindex reuses."""

from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from lookalike.descriptors.registry import create_generation
from lookalike.domain.records import CollectionRecord
from lookalike.errors import InvalidError
from lookalike.imaging.decoding.sequences import FrameSequence
from lookalike.models import CollectionOptions
from lookalike_extract.extraction import extract_image, select_reusable_features
from tests.support.images import create_image
from tests.support.scenes import FakeEncoder

FORMER_DEFAULTS = ["regions", "sectors", "wavelet"]


def create_next_generation(previous, **options):
    return create_generation(CollectionOptions(**options), CollectionRecord(uid="uid", name="name", active=previous))


def create_first_generation(**options):
    return create_generation(CollectionOptions(**options))


def test_default_generation_records_both_models():
    generation = create_first_generation()
    assert (generation.text_model, list(generation.models)) == ("clip", ["dinov2-small", "clip"])
    assert all(model.keys() == {"revision", "precision"} for model in generation.models.values())


def test_plain_reindex_adds_new_defaults_only_if_descriptors_were_not_chosen():
    chosen = create_first_generation(descriptors=FORMER_DEFAULTS)
    assert create_next_generation(chosen).text_model is None
    assert create_next_generation(chosen.copy_with(uses_default_descriptors=True)).text_model == "clip"


def test_model_option_adds_semantic_and_survives_later_reindex():
    generation = create_next_generation(create_first_generation(descriptors=["wavelet"]), model="siglip2")
    later = create_next_generation(generation, detail="high")
    assert (list(later.descriptors), later.text_model, list(later.models)) == (
        ["semantic", "wavelet"],
        "siglip2",
        ["siglip2"],
    )


def test_regions_have_reduced_input_only_beside_semantic_and_if_no_full_size_features_exist():
    reduced, full_size = create_first_generation(), create_first_generation(descriptors=FORMER_DEFAULTS)
    assert reduced.descriptors["regions"] == create_next_generation(reduced).descriptors["regions"]
    assert reduced.descriptors["regions"] == {"input_side": 140}
    for generation in (
        full_size,
        create_next_generation(full_size, model="clip"),
        create_next_generation(reduced, descriptors=["regions"]),
        create_next_generation(reduced, detail="high"),
    ):
        assert "input_side" not in generation.descriptors["regions"]


def test_model_option_is_rejected_with_descriptors_that_do_not_use_it():
    with pytest.raises(InvalidError, match="lacks `semantic`"):
        create_first_generation(descriptors=["wavelet"], model="clip")


class CountingEncoders:
    """Provides fake encoders, and counts the requests for each model."""

    def __init__(self):
        self.request_counts = Counter()

    def get_image_encoder(self, model_id):
        self.request_counts[model_id] += 1
        return FakeEncoder() if model_id == "dinov2-small" else SimpleNamespace(encode_image=lambda _: np.ones(4))


def list_models_run_by_reindex(previous, generation, *, is_decoder_changed=False):
    decode = partial(FrameSequence(create_image(1), 10**6).decode_frame, 0)
    features = extract_image(decode, [previous], CountingEncoders()).features[previous.number]
    if is_decoder_changed:
        features["wavelet"] = replace(features["wavelet"], global_vector=features["wavelet"].global_vector / 2)
    stored_features = select_reusable_features(features, previous, generation)
    encoders = CountingEncoders()
    result = extract_image(decode, [generation], encoders, stored_features)
    assert list(result.features[generation.number]) == list(generation.descriptors)
    return list(encoders.request_counts)


def test_reindex_runs_only_missing_or_changed_models():
    previous = create_first_generation(descriptors=FORMER_DEFAULTS)
    with_clip = create_next_generation(previous, model="clip")
    assert list_models_run_by_reindex(previous.copy_with(models={}), with_clip) == ["clip"]
    assert list_models_run_by_reindex(with_clip, create_next_generation(with_clip, model="siglip2")) == ["siglip2"]
    assert list_models_run_by_reindex(with_clip, create_next_generation(with_clip, detail="high")) == ["dinov2-small"]
    older_clip = with_clip.copy_with(models={"clip": {"revision": "older", "precision": "int8"}})
    assert list_models_run_by_reindex(older_clip, create_next_generation(with_clip)) == ["clip"]


def test_reindex_runs_every_model_if_decoded_pixels_changed():
    previous = create_first_generation()
    model_ids = list_models_run_by_reindex(previous, create_next_generation(previous), is_decoder_changed=True)
    assert model_ids == ["dinov2-small", "clip"]


def test_image_that_arrives_during_reindex_runs_each_model_once():
    previous, encoders = create_first_generation(), CountingEncoders()
    decode = partial(FrameSequence(create_image(1), 10**6).decode_frame, 0)
    extract_image(decode, [previous, create_next_generation(previous)], encoders)
    assert encoders.request_counts == {"dinov2-small": 1, "clip": 1}
