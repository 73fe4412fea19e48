"""The in-memory search of `benchmarks.feedback`."""

import pytest

from benchmarks.feedback import VARIANTS, create_search_function
from lookalike.descriptors.sectors import SectorsDescriptor
from tests.support.scenes import REGIONS_DESCRIPTOR, create_scene


@pytest.mark.parametrize(
    "descriptor", [REGIONS_DESCRIPTOR, SectorsDescriptor()], ids=lambda descriptor: descriptor.name
)
def test_every_variant_ranks_until_all_images_are_labeled(descriptor):
    features_by_id = {str(seed): descriptor.extract_features(create_scene(seed, ["red"])[0]) for seed in range(3)}
    for create_variant in VARIANTS[descriptor.name].values():
        search = create_search_function(descriptor, features_by_id, create_variant)
        assert search("0", descriptor.name, 10, ["1"]).ids == ["2"]
        assert search("0", descriptor.name, 10, ["1"], ["2"]).ids == []
