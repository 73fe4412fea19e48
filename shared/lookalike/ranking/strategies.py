"""The ranking strategy of each descriptor. This is the only dispatch from a descriptor to a ranking algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast, override

from lookalike.descriptors.base import Descriptor, Features
from lookalike.descriptors.hybrid import HybridDescriptor, split_vectors
from lookalike.descriptors.regions.descriptor import RegionsDescriptor
from lookalike.descriptors.sectors import SectorsDescriptor
from lookalike.descriptors.semantic import SemanticDescriptor
from lookalike.ranking.corpus import Concept, Corpus, Example, Ranker, Ranking
from lookalike.ranking.diffusion import center_vectors
from lookalike.ranking.feedback.base import FeedbackModel
from lookalike.ranking.feedback.global_vectors import GlobalVectorFeedback
from lookalike.ranking.feedback.labels import Labels, trim_labels
from lookalike.ranking.feedback.regions import RegionsFeedback
from lookalike.ranking.feedback.sectors import SectorsFeedback
from lookalike.ranking.feedback.semantic import SemanticFeedback
from lookalike.ranking.global_search import rank_by_global_vector
from lookalike.ranking.hybrid_corpus import HybridCorpus
from lookalike.ranking.region_search import RegionQuery, SecondModel, rank_by_region
from lookalike.ranking.template_matching import find_template_matches, merge_template_matches


@dataclass(frozen=True, slots=True)
class RankingStrategy[DescriptorType: Descriptor]:
    """The ranking and relevance feedback algorithms of one descriptor. By default they use only global vectors.

    A feedback round calls `trim_labels` and `build_context` in the query service, `learn_concept` in the feedback
    service, and `create_ranker` in the query service. It requires an `example` or at least one positive. A `collection`
    is a corpus in which all images are eligible, so that no filter affects a score.

    Every ranking has at least `depth` eligible images, or all if there are fewer. No score depends on `depth`.
    """

    descriptor: DescriptorType
    feedback_class: ClassVar[type[FeedbackModel]] = GlobalVectorFeedback

    @property
    def feedback(self) -> FeedbackModel:
        """The model of relevance feedback, which searches and saved concepts share."""
        return self.feedback_class(self.descriptor)

    def rank_by_example(self, corpus: Corpus, example: Example, depth: int) -> Ranking:
        """Rank `corpus` by similarity to `example`, or to its crop if it has a box."""
        return rank_by_global_vector(corpus, self.descriptor, example.crop_features or example.features, depth)

    def trim_labels(
        self, example: Example | None, positives: Sequence[Example], negatives: Sequence[Example]
    ) -> tuple[Example | None, list[Example], list[Example]]:
        """Return the same labels with few enough regions for a queue message."""
        return trim_labels(self.descriptor, example, positives, negatives)

    def build_context(
        self, collection: Corpus, example: Example | None, positives: Sequence[Example], negatives: Sequence[Example]
    ) -> Concept:
        """Return the statistics of `collection` that `learn_concept` needs."""
        return self.feedback.build_context(collection, Labels.from_examples(example, positives, negatives))

    def learn_concept(
        self, example: Example | None, positives: Sequence[Example], negatives: Sequence[Example], context: Concept
    ) -> Concept:
        """Train a concept on the labels. `context` is the result of `build_context` for the same labels."""
        return self.feedback.learn_concept(Labels.from_examples(example, positives, negatives), context)

    def create_ranker(self, collection: Corpus, concept: Concept) -> Ranker:
        """Return the function that ranks any subset of `collection` by a `concept` from `learn_concept`."""
        return self.feedback.create_ranker(collection, concept)


class SectorsStrategy(RankingStrategy[SectorsDescriptor]):
    """Adds EM-DD over sectors to feedback."""

    feedback_class = SectorsFeedback


class SemanticStrategy(RankingStrategy[SemanticDescriptor]):
    """Adds diffusion to the first ranking and to feedback."""

    feedback_class = SemanticFeedback

    @override
    def rank_by_example(self, corpus: Corpus, example: Example, depth: int) -> Ranking:
        features = example.crop_features or example.features
        return rank_by_global_vector(corpus, self.descriptor, features, depth, use_diffusion=True)


class RegionsStrategy(RankingStrategy[RegionsDescriptor]):
    """Adds diffusion, region search, template matching, and EM-DD over regions."""

    feedback_class = RegionsFeedback

    @override
    def rank_by_example(self, corpus: Corpus, example: Example, depth: int) -> Ranking:
        if example.crop_features:
            return self.rank_by_box(corpus, example, depth)
        ranking = rank_by_global_vector(corpus, self.descriptor, example.features, depth, use_diffusion=True)
        return self.add_template_matches(corpus, example, ranking)

    def rank_by_box(
        self, corpus: Corpus, example: Example, depth: int, second_model: SecondModel | None = None
    ) -> Ranking:
        """Rank `corpus` by the regions that match the crop of `example`."""
        query = RegionQuery(corpus, self.descriptor, example)
        ranking = rank_by_region(corpus, self.descriptor, example, query, depth, second_model)
        return merge_template_matches(ranking, find_template_matches(query)) if self.descriptor.tile_side else ranking

    def add_template_matches(self, corpus: Corpus, example: Example, ranking: Ranking) -> Ranking:
        """Return `ranking` merged with the tiled images that contain the full `example`."""
        if not self.descriptor.tile_side:
            return ranking
        return merge_template_matches(ranking, find_template_matches(RegionQuery(corpus, self.descriptor, example)))


class HybridStrategy(RankingStrategy[HybridDescriptor]):
    """Compares global vectors by both models, and leaves regions to `RegionsStrategy`."""

    feedback_class = RegionsFeedback

    @override
    def rank_by_example(self, corpus: Corpus, example: Example, depth: int) -> Ranking:
        corpora, regions_strategy = cast("HybridCorpus", corpus), RegionsStrategy(self.descriptor.regions)
        regions_example = _select_regions_block(example)
        if example.crop_features:
            second_model = self._create_second_model(corpora.semantic, example.crop_features)
            return regions_strategy.rank_by_box(corpora.regions, regions_example, depth, second_model)
        ranking = rank_by_global_vector(corpus, self.descriptor, example.features, depth, use_diffusion=True)
        return regions_strategy.add_template_matches(corpora.regions, regions_example, ranking)

    def _create_second_model(self, semantic_corpus: Corpus, crop_features: Features) -> SecondModel | None:
        """Return the `semantic` side of a box query, or None if images are tiled."""
        # One vector for a tiled image says little about a small part of it.
        if self.descriptor.regions.tile_side:
            return None
        descriptor = self.descriptor.semantic
        return SecondModel(
            center_vectors(split_vectors(crop_features.global_vector)[1], semantic_corpus, descriptor),
            lambda rows: center_vectors(semantic_corpus.get_global_vectors(rows), semantic_corpus, descriptor),
        )


def _select_regions_block(example: Example) -> Example:
    """Return the hybrid `example` with only the `regions` block of its global vectors."""

    def select_block(features: Features) -> Features:
        return replace(features, global_vector=split_vectors(features.global_vector)[0])

    crop_features = example.crop_features and select_block(example.crop_features)
    return Example(select_block(example.features), crop_features, example.box)


def get_strategy(descriptor: Descriptor) -> RankingStrategy[Any]:
    """Return the strategy bound to `descriptor`, which is the base class unless it has its own."""
    match descriptor:
        case SemanticDescriptor():
            return SemanticStrategy(descriptor)
        case RegionsDescriptor():
            return RegionsStrategy(descriptor)
        case HybridDescriptor():
            return HybridStrategy(descriptor)
        case SectorsDescriptor():
            return SectorsStrategy(descriptor)
        case _:
            return RankingStrategy(descriptor)
